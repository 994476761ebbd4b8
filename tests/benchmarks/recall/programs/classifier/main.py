"""Image classification with TensorRT: lists of records, made and used by a shared module."""

import common
import cv2
import numpy as np


def load_image(path, into):
    image = cv2.resize(cv2.imread(path), (8, 8))
    np.copyto(into, (image.transpose(2, 0, 1) / 255).ravel())


def classify(engine, path):
    inputs, outputs, addresses, stream = common.make_buffers(engine)
    context = engine.create_execution_context()
    load_image(path, inputs[0].host)
    scores, _ = common.run(context, addresses, inputs=inputs, outputs=outputs, stream=stream)
    print("label", np.argmax(scores))


class Evaluator:
    def __init__(self, engine):
        self.context = engine.create_execution_context()
        self.inputs, self.outputs, self.addresses, self.stream = common.make_buffers(engine)

    def accuracy(self, samples):
        right = 0
        for image, label in samples:
            self.inputs[0].host = np.ascontiguousarray(image)
            results = common.run_batch(
                self.context, self.addresses, self.inputs, self.outputs, self.stream
            )
            right += int(results[0].reshape(1, -1).argmax(axis=1)[0] == label)
        return right / len(samples)


if __name__ == "__main__":
    engine = common.load_engine(b"")
    classify(engine, "cat.jpg")
    print(Evaluator(engine).accuracy([(np.zeros(192, np.float32), 0)] * 2))
