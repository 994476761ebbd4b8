import ctypes
import struct
from ctypes import c_uint, c_uint64

import pytest

import safecopy as sc
from safecopy._observers.cupti import listener
from safecopy._session.state import get_backend, session
from tests.observers.cupti.fake_cupti import FakeCupti, as_library

KERNEL = "_ZN7example5scaleIfEEvPT_S2_"  # example::scale<float>(float *, float *)
PTX = f"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry {KERNEL}(.param .u64 a, .param .u64 b) {{ ret; }}
"""


@as_library
class Library:
    """Another library, which calls the driver directly: the real one on a GPU, or else a fake.

    Each function of the driver is a method. An integer argument has 64 bits, and bytes are passed
    by their address.
    """

    def __init__(self, fake):
        self.fake = fake
        if fake:
            self.kernel = fake.new_kernel(KERNEL, [8, 8])
        else:
            self._driver = ctypes.CDLL("libcuda.so.1")
            module = self.new("cuModuleLoadData", PTX.encode())
            self.kernel = self.new("cuModuleGetFunction", module, KERNEL.encode())

    def call(self, name, *arguments):
        values, buffers = [], []
        for each in arguments:
            if isinstance(each, bytes):
                buffers.append(ctypes.create_string_buffer(each))
                each = ctypes.addressof(buffers[-1])
            values.append(each if isinstance(each, c_uint) else c_uint64(int(each)))
        return self.fake.call(name, *values) if self.fake else self._driver[name](*values)

    def __getattr__(self, name):
        return Library._checked.__get__((self, name))

    def _checked(method, *arguments):
        self, name = method
        assert self.call(name, *arguments) == 0

    def new(self, name, *arguments):
        """Call a function whose first parameter is its output, and return that."""
        output = c_uint64()
        assert self.call(name, ctypes.addressof(output), *arguments) == 0
        return output.value

    def stream(self, is_blocking=False):
        return self.new("cuStreamCreate", not is_blocking)

    def recorded(self, stream):
        event = self.new("cuEventCreate", 0)
        self.cuEventRecord(event, stream)
        return event

    def launch(self, stream, first, second=0, name="cuLaunchKernel"):
        values = c_uint64(int(first)), c_uint64(int(second))
        parameters = struct.pack("2Q", *map(ctypes.addressof, values))
        sizes = [c_uint(1)] * 6 + [c_uint(0)]
        assert self.call(name, self.kernel, *sizes, stream, parameters, 0) == 0


@pytest.fixture
def library(cuda):
    fake = FakeCupti() if get_backend().simulated else None
    if fake:
        listener.Listener(fake, fake)
    else:
        listener.start()
        assert session.cupti, session.cupti_problem
    yield Library(fake)
    try:
        sc.synchronize()  # raises any hazard that the test has left unreported
    finally:
        if fake:
            session.cupti and session.cupti.stop()
            session.cupti_problem = None
