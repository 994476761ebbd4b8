"""A tutorial on overlap: one array in chunks, with a stream for each chunk."""

import numpy as np
import pycuda.autoinit
import pycuda.driver as drv
from pycuda.compiler import SourceModule

module = SourceModule("""
__global__ void square(float *out, const float *in) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * in[i];
}
""")
square = module.get_function("square")
N, STREAMS = 256, 4


def separate_buffers():
    streams, data, results, d_data, d_results = [], [], [], [], []
    for k in range(STREAMS):
        streams.append(drv.Stream())
        data.append(drv.pagelocked_empty(N, np.float32))
        data[k][:] = np.random.randn(N)
        results.append(drv.pagelocked_empty(N, np.float32))
        d_data.append(drv.mem_alloc(data[k].nbytes))
        d_results.append(drv.mem_alloc(data[k].nbytes))
    for k in range(STREAMS):
        drv.memcpy_htod_async(d_data[k], data[k], stream=streams[k])
    for k in range(STREAMS):
        square(d_results[k], d_data[k], block=(N, 1, 1), grid=(1, 1), stream=streams[k])
    for k in range(STREAMS):
        drv.memcpy_dtoh_async(results[k], d_results[k], stream=streams[k])
    for stream in streams:
        stream.synchronize()
    for k in range(STREAMS):
        assert np.allclose(results[k], data[k] ** 2)


def one_buffer():
    x = drv.pagelocked_zeros(N * STREAMS, np.float32)
    y = drv.pagelocked_empty_like(x)
    d_x, d_y = drv.mem_alloc(x.nbytes), drv.mem_alloc(y.nbytes)
    streams = [drv.Stream() for _ in range(STREAMS)]
    for k, stream in enumerate(streams):
        part, offset = slice(k * N, (k + 1) * N), k * N * x.itemsize
        source, target = np.uintp(int(d_x) + offset), np.uintp(int(d_y) + offset)
        drv.memcpy_htod_async(int(source), x[part], stream)
        square(target, source, block=(N, 1, 1), grid=(1, 1), stream=stream)
        drv.memcpy_dtoh_async(y[part], int(target), stream)
    drv.Context.synchronize()
    print("largest error", abs(y - x * x).max())


def poll():
    x = drv.pagelocked_zeros(N, np.float32)
    d_x, stream, finished = drv.mem_alloc(x.nbytes), drv.Stream(), drv.Event()
    drv.memcpy_htod_async(d_x, x, stream)
    square(d_x, d_x, block=(N, 1, 1), stream=stream)
    drv.memcpy_dtoh_async(x, d_x, stream)
    finished.record(stream)
    polls = 0
    while not finished.query():
        polls += 1
    print(polls, x[:4])


separate_buffers()
one_buffer()
poll()
