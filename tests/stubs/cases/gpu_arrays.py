"""GPUArray, and the modules that compute with it."""

from __future__ import annotations

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray
from pycuda import cumath, gpuarray, tools
from pycuda.elementwise import ElementwiseKernel
from pycuda.gpuarray import GPUArray
from pycuda.reduction import ReductionKernel
from typing_extensions import assert_type

F = np.float32
stream = cuda.Stream()
singles, doubles = np.zeros(8, F), np.zeros(8, np.float64)
pinned_integers = cuda.pagelocked_empty(8, np.int32)
a = gpuarray.to_gpu(singles)
double = ElementwiseKernel("float *x", "x[i] *= 2", preamble="")
total = ReductionKernel(F, neutral="0", reduce_expr="a + b", arguments="float *in")

# Results have the right dtype.
assert_type(a, GPUArray[F])
assert_type(gpuarray.empty((2, 4), F), GPUArray[F])
assert_type(gpuarray.zeros(8), GPUArray[np.float64])
assert_type(gpuarray.ones(np.int64(8), np.dtype(F)), GPUArray[F])
assert_type(gpuarray.zeros_like(a), GPUArray[F])
assert_type(gpuarray.empty_like(a, np.int32), GPUArray[np.int32])
assert_type(gpuarray.arange(0, 8, dtype=F), GPUArray[F])
assert_type(a.astype(np.int32).view(np.uint32), GPUArray[np.uint32])
assert_type(a.reshape(2, 4).T[1:, ...].get(), NDArray[F])
assert_type(gpuarray.sum(cumath.sin(a + a, stream=stream)), GPUArray[F])
assert_type(total(a, stream=stream), GPUArray[F])


def accumulate(into: GPUArray[F], more: GPUArray) -> GPUArray[F]:
    into += 2 * more / F(3) - gpuarray.max(more).get() ** 2
    return into


accumulate(a, gpuarray.zeros(8, "i4", allocator=tools.DeviceMemoryPool().allocate))
a.set_async(cuda.pagelocked_zeros(8, F), stream)
a.get_async(stream, cuda.pagelocked_empty_like(a))
a.set(a[::-1])
a.get(singles), a.fill(0).gpudata.free()
a[:4] = singles[:4]
GPUArray(8, F, gpudata=a.ptr + 4, base=a)
gpuarray.if_positive(a > 0, a, -a)
gpuarray.zeros(8, gpuarray.vec.float4).fill(gpuarray.vec.make_float4(1, 2, 3, 4))
double(a, range=slice(0, 4, 1), stream=stream)

a.set(doubles)  # error
a.get(doubles)  # error
a.get_async(stream, pinned_integers)  # error
accumulate(gpuarray.zeros(8), a)  # error
total(a, out=gpuarray.zeros(1))  # error
a.get_async(singles, stream)  # error
a.set_async(stream, singles)  # error
a.set(singles, steam=stream)  # error
a.set_async(singles, stream.handle)  # error
gpuarray.to_gpu_async(singles, stream)  # error
gpuarray.to_gpu_async(singles, stream=stream.handle)  # error
double(a, stream=stream.handle)  # error
total(a, stream=stream.handle)  # error
cumath.exp(a, stream=stream.handle)  # error
cumath.exp(singles)  # error
gpuarray.to_gpu([1.0])  # error
gpuarray.empty(8)  # error
gpuarray.zeros_like(singles)  # error
