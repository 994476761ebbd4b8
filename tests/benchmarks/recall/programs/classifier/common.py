import pycuda.autoinit
import pycuda.driver as cuda
import tensorrt as trt


class Binding:
    def __init__(self, host, device):
        self.host = host
        self.device = device


def load_engine(plan):
    with trt.Runtime(trt.Logger()) as runtime:
        return runtime.deserialize_cuda_engine(plan)


def make_buffers(engine):
    inputs, outputs, addresses = [], [], []
    for name in engine:
        count = trt.volume(engine.get_binding_shape(name))
        host = cuda.pagelocked_empty(count, trt.nptype(engine.get_binding_dtype(name)))
        device = cuda.mem_alloc(host.nbytes)
        addresses.append(int(device))
        if engine.binding_is_input(name):
            inputs.append(Binding(host, device))
        else:
            outputs.append(Binding(host, device))
    return inputs, outputs, addresses, cuda.Stream()


def run(context, addresses, inputs, outputs, stream):
    [cuda.memcpy_htod_async(b.device, b.host, stream) for b in inputs]
    context.execute_async_v2(bindings=addresses, stream_handle=stream.handle)
    [cuda.memcpy_dtoh_async(b.host, b.device, stream) for b in outputs]
    stream.synchronize()
    return [b.host for b in outputs]


def run_batch(context, addresses, inputs, outputs, stream, batch_size=1):
    for b in inputs:
        cuda.memcpy_htod_async(b.device, b.host, stream)
    context.execute_async(batch_size, addresses, stream.handle)
    for b in outputs:
        cuda.memcpy_dtoh_async(b.host, b.device, stream)
    stream.synchronize()
    return [b.host for b in outputs]
