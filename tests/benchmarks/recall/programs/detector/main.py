"""Object detection in a thread: parallel lists of buffers, and a context that is pushed."""

import threading

import cv2
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
import tensorrt as trt


class Detector:
    def __init__(self, plan):
        self.ctx = pycuda.autoinit.context
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan)
        host_in, device_in, host_out, device_out, bindings = [], [], [], [], []
        for name in engine:
            host = cuda.pagelocked_empty(trt.volume(engine.get_binding_shape(name)), np.float32)
            device = cuda.mem_alloc(host.nbytes)
            bindings.append(int(device))
            if engine.binding_is_input(name):
                host_in.append(host)
                device_in.append(device)
            else:
                host_out.append(host)
                device_out.append(device)
        self.context = engine.create_execution_context()
        self.stream = cuda.Stream()
        self.host_in, self.device_in = host_in, device_in
        self.host_out, self.device_out = host_out, device_out
        self.bindings = bindings

    def detect(self, image):
        self.ctx.push()
        stream, host_out = self.stream, self.host_out
        np.copyto(self.host_in[0], image.ravel())
        cuda.memcpy_htod_async(self.device_in[0], self.host_in[0], stream)
        self.context.execute_async(bindings=self.bindings, stream_handle=stream.handle)
        cuda.memcpy_dtoh_async(host_out[0], self.device_out[0], stream)
        cuda.memcpy_dtoh_async(host_out[1], self.device_out[1], stream)
        stream.synchronize()
        self.ctx.pop()
        return self.keep_best(host_out[0], host_out[1])

    def keep_best(self, scores, boxes):
        boxes = np.reshape(boxes, (-1, 4))
        return boxes[scores > 0.5]

    def raw_outputs(self, image):
        self.ctx.push()
        try:
            self.host_in[0][:] = image.ravel()
            for host, device in zip(self.host_in, self.device_in):
                cuda.memcpy_htod_async(device, host, self.stream)
            self.context.execute_async_v2(self.bindings, self.stream.handle)
            for i in range(len(self.host_out)):
                cuda.memcpy_dtoh_async(self.host_out[i], self.device_out[i], self.stream)
            self.stream.synchronize()
            return [each.copy() for each in self.host_out]
        finally:
            self.ctx.pop()


class Worker(threading.Thread):
    def __init__(self, detector, path):
        super().__init__()
        self.detector, self.path = detector, path

    def run(self):
        image = cv2.imread(self.path)
        print(len(self.detector.detect(image)), len(self.detector.raw_outputs(image)))


if __name__ == "__main__":
    worker = Worker(Detector(b""), "street.jpg")
    worker.start()
    worker.join()
