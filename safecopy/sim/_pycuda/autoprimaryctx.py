"""The simulator's `pycuda.autoprimaryctx`: importing it makes the primary context current."""

from .._contexts import Device
from .tools import make_default_context

context = make_default_context(Device.retain_primary_context)
context.push()
device = context.get_device()
