"""Two streams load their images into the memory behind one texture. The clean twin's wait is made by cuda-bindings."""
# kind: write-after-read
# tags: suspected

import os

os.environ["CUDA_MODULE_LOADING"] = (
    "LAZY"  # the libraries are large; each call is warmed up before the stall
)

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
from cuda.bindings import driver
from pycuda.compiler import SourceModule

N = 1 << 16
spin = SourceModule(
    "__global__ void k(long long n) { long long t = clock64(); while (clock64() - t < n); }"
).get_function("k")


def stall(stream):
    if os.environ.get("CORPUS_STALL"):
        spin(np.int64(600_000_000), block=(1, 1, 1), stream=stream)


def result(right):
    cuda.Context.synchronize()
    print("result: right" if right else "result: wrong", flush=True)


sample = SourceModule("""
__global__ void k(float *out, cudaTextureObject_t image) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = tex1Dfetch<float>(image, i);
}""").get_function("k")


def checked(status, *values):
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values


def texture_over(memory):
    resource = driver.CUDA_RESOURCE_DESC()
    resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_LINEAR
    resource.res.linear.devPtr = int(memory)
    resource.res.linear.format = driver.CUarray_format.CU_AD_FORMAT_FLOAT
    resource.res.linear.numChannels = 1
    resource.res.linear.sizeInBytes = 4 * N
    (made,) = checked(*driver.cuTexObjectCreate(resource, driver.CUDA_TEXTURE_DESC(), None))
    return np.uint64(int(made))


def filter_image(image, out, stream):
    cuda.memcpy_htod_async(texels, image, stream)  # second
    stream.synchronize()
    stall(stream)
    sample(out, texture, block=(256, 1, 1), grid=(N // 256, 1), stream=stream)  # first
    checked(*driver.cuStreamSynchronize(driver.CUstream(stream.handle)))  # clean only


texels = cuda.mem_alloc(4 * N)
texture = texture_over(texels)
images = cuda.pagelocked_empty((2, N), np.float32)
images[0], images[1] = 1, 2
outs, streams = [cuda.mem_alloc(4 * N) for _ in range(2)], [cuda.Stream() for _ in range(2)]
for image, out, stream in zip(images, outs, streams):
    filter_image(image, out, stream)
cuda.Context.synchronize()
result(
    all((cuda.from_device(out, N, np.float32) == value).all() for value, out in enumerate(outs, 1))
)
