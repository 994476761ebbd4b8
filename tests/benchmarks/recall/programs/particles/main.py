"""Particle tracking with GPUArray, an elementwise kernel, and a shared pool of streams."""

import pickle

import gpu
import numpy as np
import pycuda.driver as drv
from pycuda import gpuarray
from pycuda.elementwise import ElementwiseKernel

drift = ElementwiseKernel("float *x, float *v, float dt", "x[i] += v[i] * dt", "drift")
kick = ElementwiseKernel("float *v, float *x, float k", "v[i] -= k * x[i]", "kick")


class Bunch:
    def __init__(self, count):
        self.x = gpuarray.to_gpu(np.random.rand(count).astype(np.float32))
        self.v = gpuarray.to_gpu(np.zeros(count, np.float32))
        self.mirror = {name: drv.pagelocked_empty(count, np.float32) for name in ("x", "v")}

    def advance(self, dt):
        first, second = gpu.streams[0], gpu.streams[1]
        drift(self.x, self.v, dt, stream=first)
        first.synchronize()
        kick(self.v, self.x, 0.1, stream=second)
        second.synchronize()

    def centre(self):
        stream = gpu.streams[2]
        self.x.get_async(stream, self.mirror["x"])
        stream.synchronize()
        return np.mean(self.mirror["x"])

    def checkpoint(self):
        for name, host in self.mirror.items():
            getattr(self, name).get_async(stream=next(gpu.next_stream), ary=host)
        gpu.wait_for_all()
        return pickle.dumps(self.mirror)


if __name__ == "__main__":
    bunch = Bunch(64)
    for turn in range(3):
        bunch.advance(0.01)
        print(turn, bunch.centre())
    print(len(bunch.checkpoint()))
