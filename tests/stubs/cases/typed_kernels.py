"""Kernels with and without a signature, and a module's variables."""

import numpy as np
from typing_extensions import assert_type

import safecopy as sc
from safecopy import In, InOut, Kernel, Out

floats, pixels = sc.DeviceBuffer.empty(8, np.float32), sc.DeviceBuffer.empty(8, np.uint8)
host, stream = sc.HostBuffer.empty(8, np.float32), sc.Stream()

scale = Kernel[Out[np.float32], In[np.uint8], float]("", "scale")
assert_type(scale(floats, pixels, 2, grid=1, block=8), sc.Pending[None])
stream.wait_for(scale(host, pixels[:4], 0.5, grid=(1, 1), block=4, stream=stream, shared=0))
scale(floats, pixels, 2, grid=np.int64(1), block=(np.int32(8), 1))
scale(floats, pixels, 2, grid=1.5, block=8)  # error
scale(pixels, floats, 2, grid=1, block=8)  # error
scale(floats, floats, 2, grid=1, block=8)  # error
scale(floats, 2, pixels, grid=1, block=8)  # error
scale(floats, pixels, grid=1, block=8)  # error
scale(floats, pixels, 2, 2, grid=1, block=8)  # error
scale(floats, None, 2, grid=1, block=8)  # error
scale(np.zeros(8, np.float32), pixels, 2, grid=1, block=8)  # error
scale(floats, pixels, 2, block=8)  # error

module = sc.Module("", names=["add<float>"])
add = Kernel[InOut[np.float32], In[np.float32] | None, int](module, "add<float>")
add(floats, None, 8, grid=1, block=8)
add(floats, module.variable("bias", np.float32), 8, grid=1, block=8)
add(floats, module.variable("bias", np.float64), 8, grid=1, block=8)  # error
add(floats, None, 0.5, grid=1, block=8)  # error
assert_type(module.variable("bias", np.float32), sc.DeviceSlice[np.float32])
Kernel[In[float]]("", "k")  # error


def run(kernel: Kernel[Out[np.float32], In[np.uint8], float], plain: Kernel) -> None:
    kernel(floats, pixels, 1, grid=1, block=8)
    plain(floats, None, np.int32(1), 2.0, grid=1, block=8).wait()
    plain("text", grid=1, block=8)  # error


plain = Kernel("", "k", reads=["x"], writes=[0])
plain(floats, pixels, None, 1, np.float32(2), grid=1, block=8)
plain(np.zeros(8), grid=1, block=8)  # error
run(scale, plain)
run(add, plain)  # error
