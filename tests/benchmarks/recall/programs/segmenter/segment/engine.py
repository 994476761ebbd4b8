import numpy as np

try:
    import pycuda.autoinit
    import pycuda.driver as cuda
    import tensorrt as trt
except ImportError:
    cuda = trt = None


class Engine:
    def __init__(self, plan):
        if cuda is None:
            raise RuntimeError("install pycuda and tensorrt")
        self.engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan)
        self.context = self.engine.create_execution_context()
        self.stream = cuda.Stream()
        self.inputs, self.outputs = [], []
        self._allocate()

    def _allocate(self):
        for i in range(self.engine.num_io_tensors):
            name = self.engine.get_tensor_name(i)
            shape = self.engine.get_tensor_shape(name)
            host = cuda.pagelocked_empty(trt.volume(shape), np.float32)
            device = cuda.mem_alloc(host.nbytes)
            self.context.set_tensor_address(name, int(device))
            is_input = self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            tensor = {"name": name, "shape": shape, "host": host, "device": device}
            (self.inputs if is_input else self.outputs).append(tensor)

    def _enqueue(self, image):
        np.copyto(self.inputs[0]["host"], image.ravel())
        cuda.memcpy_htod_async(self.inputs[0]["device"], self.inputs[0]["host"], self.stream)
        self.context.execute_async_v3(stream_handle=self.stream.handle)

    def __call__(self, image):
        self._enqueue(image)
        for out in self.outputs:
            cuda.memcpy_dtoh_async(out["host"], out["device"], self.stream)
        self.stream.synchronize()
        return {out["name"]: out["host"].reshape(out["shape"]) for out in self.outputs}

    def warm_up(self, rounds=3):
        for _ in range(rounds):
            self._enqueue(np.random.rand(3, 8, 8))
            self.stream.synchronize()

    def confidence(self, image):
        self._enqueue(image)
        first = self.outputs[0]
        cuda.memcpy_dtoh_async(first["host"], first["device"], self.stream)
        self.stream.synchronize()
        return float(first["host"].max())
