"""pycuda.driver, and the modules that make contexts and kernels."""

import array
import ctypes
from typing import Any

import numpy as np
import pycuda.autoinit
import pycuda.autoprimaryctx
import pycuda.driver as cuda
from numpy.typing import DTypeLike, NDArray
from pycuda import gpuarray, tools
from pycuda.compiler import DynamicModule, SourceModule
from typing_extensions import assert_type

F = np.float32
stream, event = cuda.Stream(), cuda.Event(cuda.event_flags.DISABLE_TIMING | 1)
device, pooled = cuda.mem_alloc(32), tools.DeviceMemoryPool().allocate(32)
pinned, pageable = cuda.pagelocked_empty(8, F), np.zeros(8, F)
on_gpu = gpuarray.to_gpu(pageable)
module = SourceModule("", options=["-O3"], cache_dir=False)
kernel = module.get_function("k")
rows, planes = cuda.Memcpy2D(), cuda.Memcpy3D()


class Holder(cuda.PointerHolderBase):
    def get_pointer(self) -> int:
        return int(device)


# Whatever PyCUDA takes as a device pointer, and as host memory
cuda.memcpy_htod(device, pageable)
cuda.memcpy_htod(int(device) + 4, pinned[1:])
cuda.memcpy_htod(pooled, b"1234")
cuda.memcpy_htod(Holder(), F(1))
cuda.memcpy_htod(on_gpu.gpudata, array.array("f", [1]))
cuda.memcpy_htod(on_gpu[1:].gpudata + 4, (ctypes.c_float * 2)())
cuda.memcpy_htod(module.get_global("table")[0], pageable.data)
cuda.memcpy_dtoh(bytearray(4), on_gpu.ptr)
cuda.memcpy_dtoh_async(dest=pinned, src=device, stream=None)
cuda.memcpy_dtod_async(device, pooled, size=pinned.nbytes, stream=stream)
cuda.memset_d32_async(dest=device, data=0, size=8, stream=stream)
rows.set_src_host(pinned)
rows.set_dst_device(device)
rows(stream)
rows(aligned=True)
planes()
planes(stream)

# Source and destination swapped
cuda.memcpy_htod(pageable, device)  # error
cuda.memcpy_htod_async(pinned, device, stream)  # error
cuda.memcpy_htod_async(pinned, on_gpu.gpudata, stream)  # error
cuda.memcpy_dtoh(device, pageable)  # error
cuda.memcpy_dtoh(on_gpu.gpudata, pageable)  # error
cuda.memcpy_dtoh_async(int(device) + 4, pinned, stream)  # error
cuda.memcpy_dtod(device, pageable, 32)  # error
cuda.memset_d8(pinned, 0, 32)  # error
rows.set_src_host(device)  # error
rows.set_dst_device(pinned)  # error

# Something else in the place of a stream
cuda.memcpy_htod_async(device, pinned, stream.handle)  # error
cuda.memcpy_dtoh_async(pinned, device, stream=stream.handle)  # error
cuda.memcpy_dtod_async(device, pooled, 32, event)  # error
cuda.memset_d32_async(device, 0, 8, stream.handle)  # error
kernel(device, block=(1, 1, 1), stream=stream.handle)  # error
kernel.prepared_async_call((1, 1), (1, 1, 1), stream.handle, device)  # error
kernel.prepared_async_call((1, 1), (1, 1, 1), device)  # error
event.record(stream.handle)  # error
rows(stream.handle)  # error
planes(None)  # error
stream.wait_for_event(stream)  # error

# Calls that PyCUDA refuses
cuda.memcpy_htod(device, pageable, stream)  # error
cuda.memcpy_htod(on_gpu, pageable)  # error
cuda.memcpy_htod(device, [1.0])  # error
cuda.memcpy_htod(device + 4, pageable)  # error
cuda.memcpy_htod(dst=device, src=pageable)  # error
cuda.memset_d32(device, 0, count=8)  # error
cuda.memset_d32(device, 1.5, 8)  # error
cuda.mem_alloc(bytes=32)  # error
cuda.mem_alloc(np.int64(32))  # error
cuda.Context.set_limit(0, 1024)  # error
tools.PageLockedMemoryPool().allocate(8, F)  # error
kernel(device, grid=(1, 1))  # error
kernel(device, block=256)  # error
kernel(device, block=(1, 1, 1), grid=(pinned.size / 2, 1))  # error
cuda.memcpy_htoa  # error

# Launches
arguments = [device, on_gpu, np.int32(8), cuda.InOut(pageable)]
sizes = {"block": (8, 1, 1), "grid": (1, 1)}
kernel(*arguments, **sizes)
kernel(device, stream=stream, **sizes)
options = {"block": (8, 1, 1), "shared": 0}
kernel(device, **options)
kernel(device, block=(8, 1, 1), grid=(np.int64(2), 1))  # error
kernel(device, block=(8, 1, 1), gird=(1, 1))  # error
kernel(*arguments, block=tuple(pinned.shape), stream=stream, shared=kernel.shared_size_bytes)
kernel.prepare("Pi").prepared_call((1, 1), (8, 1, 1), device, 8, shared_size=4)
kernel.prepare([np.intp, None, np.dtype(F)])
assert_type(kernel.prepared_timed_call((1, 1), (8, 1, 1))(), float)
assert_type(DynamicModule().add_source("").link().get_function("k"), cuda.Function)

# Host arrays keep their dtype, have their allocation as `base`, and mix with ordinary arrays.
singles: NDArray[F] = cuda.pagelocked_zeros_like(pageable)
doubles: NDArray[np.float64] = pinned  # error
from_pool = tools.PageLockedMemoryPool().allocate((8,), F)
integers: NDArray[np.int32] = from_pool  # error
assert_type(cuda.from_device(device, 8, F), NDArray[F])
memoryview(pinned), pinned.base.get_device_pointer(), pinned.base.free()
cuda.managed_zeros((2, 4), "f4", mem_flags=cuda.mem_attach_flags.GLOBAL).base.attach(1, stream)
result = cuda.pagelocked_empty(8, F)
result = pageable


def staging(dtype: DTypeLike) -> NDArray[Any]:
    return cuda.pagelocked_empty([2, 4], dtype)


# Options that are kept in a dict or a variable
settings = {"dtype": F, "alignment": 4096}
cuda.aligned_zeros(shape=(8,), **settings)
flags = {"options": ["-O3"], "keep": True}
SourceModule("", **flags)
uses_cache = False
SourceModule("", cache_dir=uses_cache)
SourceModule("", options="-O3")  # error

# A call that returns None can be made in a comprehension, and is still None.
[cuda.memcpy_htod_async(device, each, stream) for each in (pinned, pageable)]
[each.synchronize() for each in [stream]], [each.free() for each in [device]]
[on_gpu.set_async(each) for each in [pageable]]
count: int = stream.synchronize()  # error


def wait() -> None:
    return stream.synchronize()


# Contexts
assert_type(pycuda.autoinit.context, cuda.Context)
assert_type(pycuda.autoprimaryctx.device.multiprocessor_count, int)
assert_type(event.record(stream).synchronize().time_since(event), float)
cuda.Context.get_current().pop()
cuda.Context.synchronize()
tools.make_default_context(lambda each: each.retain_primary_context())
