"""Embeddings from one of two back ends: the driver in an attribute, buffers in dicts by name."""

import numpy as np


class CpuBackend:
    def infer(self, feed):
        return {"scores": np.zeros(10)}


class TensorRtBackend:
    def __init__(self, plan):
        import pycuda.autoinit
        import pycuda.driver as cuda
        import tensorrt as trt

        self._cuda = cuda
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan)
        self._context = engine.create_execution_context()
        self._stream = cuda.Stream()
        self._host, self._device, self._output_names = {}, {}, []
        for name in engine:
            self._host[name] = cuda.pagelocked_empty(engine.get_tensor_shape(name), np.float32)
            self._device[name] = cuda.mem_alloc(self._host[name].nbytes)
            if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
                self._output_names.append(name)

    def infer(self, feed):
        for name, value in feed.items():
            self._host[name][...] = value
            self._cuda.memcpy_htod_async(self._device[name], self._host[name], self._stream)
        if not self._context.execute_async_v3(self._stream.handle):
            raise RuntimeError("inference failed")
        for name in self._output_names:
            self._cuda.memcpy_dtoh_async(self._host[name], self._device[name], self._stream)
        self._stream.synchronize()
        return {name: np.array(self._host[name]) for name in self._output_names}

    def embed(self, image):
        cuda = self._cuda
        cuda.memcpy_htod_async(self._device["images"], image, self._stream)
        self._context.execute_async_v3(self._stream.handle)
        vector = cuda.pagelocked_empty(10, np.float32)
        cuda.memcpy_dtoh_async(vector, self._device["scores"], self._stream)
        self._stream.synchronize()
        return vector / (np.linalg.norm(vector) + 1e-9)


def make_backend(name):
    return TensorRtBackend(b"") if name == "tensorrt" else CpuBackend()


if __name__ == "__main__":
    backend = make_backend("tensorrt")
    image = np.zeros((1, 3, 8, 8), np.float32)
    print(backend.infer({"images": image})["scores"].sum(), backend.embed(image))
