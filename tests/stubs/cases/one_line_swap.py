"""`safecopy.driver` has the types of `pycuda.driver`."""

import numpy as np
import pycuda.driver
from typing_extensions import assert_type

import safecopy as sc
from safecopy import driver as cuda
from safecopy.driver import Stream

stream, host, device = Stream(), cuda.pagelocked_empty(8, np.float32), cuda.mem_alloc(32)
typed = sc.HostBuffer.zeros(8, np.float32)

assert_type(stream, pycuda.driver.Stream)
assert_type(cuda.LogicError(), pycuda.driver.LogicError)
cuda.memcpy_htod_async(device, host, stream)
cuda.memcpy_htod_async(sc.DeviceBuffer.empty(8, np.float32).inner, typed.inner, sc.Stream().inner)

cuda.memcpy_htod_async(host, device, stream)  # error
cuda.memcpy_htod_async(device, host, stream.handle)  # error
cuda.memcpy_htod_async(device, host, sc.Stream())  # error
cuda.memcpy_htod_async(device, sc.DeviceBuffer.empty(8, np.float32), stream)  # error
cuda.Streem  # error
