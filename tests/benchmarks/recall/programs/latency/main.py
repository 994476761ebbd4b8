"""A script that checks and times an engine, with its buffers in global names."""

import time

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
import tensorrt as trt

engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(b"")
context = engine.create_execution_context()
h_input = cuda.pagelocked_empty(trt.volume(engine.get_binding_shape("images")), np.float32)
h_output = cuda.pagelocked_empty(trt.volume(engine.get_binding_shape("scores")), np.float32)
d_input = cuda.mem_alloc(h_input.nbytes)
d_output = cuda.mem_alloc(h_output.nbytes)
stream = cuda.Stream()


def predict(batch):
    np.copyto(h_input, batch.ravel())
    cuda.memcpy_htod_async(d_input, h_input, stream)
    context.execute_async_v2([int(d_input), int(d_output)], stream.handle)
    cuda.memcpy_dtoh_async(h_output, d_output, stream)
    stream.synchronize()
    return h_output


prediction = predict(np.ones(192, np.float32))
print("top five", (-prediction).argsort()[:5])

times = []
for _ in range(3):
    h_input[:] = np.random.rand(h_input.size)
    began = time.perf_counter()
    cuda.memcpy_htod_async(d_input, h_input, stream)
    context.execute_async_v2(bindings=[int(d_input), int(d_output)], stream_handle=stream.handle)
    stream.synchronize()
    times.append(time.perf_counter() - began)
print(f"{np.median(times) * 1e3:.2f} ms")
