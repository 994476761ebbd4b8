"""Tiles of a volume, moved with Memcpy2D and Memcpy3D."""

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule

attenuate = SourceModule("""
__global__ void attenuate(float *image, int pitch) {
    float *row = image + blockIdx.x * pitch;
    row[threadIdx.x] = expf(-row[threadIdx.x]);
}
""").get_function("attenuate")


def upload_image(device, pitch, image, stream):
    copy = cuda.Memcpy2D()
    copy.set_src_host(image)
    copy.set_dst_device(device)
    copy.width_in_bytes = copy.src_pitch = image.strides[0]
    copy.dst_pitch = pitch
    copy.height = image.shape[0]
    copy(stream)


def download_volume(volume, device, pitch, stream):
    copy = cuda.Memcpy3D()
    copy.set_src_device(device)
    copy.set_dst_host(volume)
    copy.width_in_bytes = copy.dst_pitch = volume.strides[1]
    copy.src_pitch = pitch
    copy.src_height = copy.dst_height = copy.height = volume.shape[1]
    copy.depth = volume.shape[0]
    copy(stream)


def reconstruct(projections):
    depth, height, width = projections.shape
    device, pitch = cuda.mem_alloc_pitch(4 * width, height * depth, 4)
    staging = cuda.pagelocked_empty((height, width), np.float32)
    volume = cuda.pagelocked_empty(projections.shape, np.float32)
    work, output = cuda.Stream(), cuda.Stream()
    for z in range(depth):
        staging[:] = projections[z]
        upload_image(int(device) + z * height * pitch, pitch, staging, work)
        work.synchronize()
    attenuate(
        device, np.int32(pitch // 4), block=(width, 1, 1), grid=(height * depth, 1), stream=work
    )
    work.synchronize()
    download_volume(volume, device, pitch, output)
    output.synchronize()
    return volume.mean(axis=0)


print(reconstruct(np.ones((3, 8, 16), np.float32)).shape)
