"""Several frames in flight at once, each in a slot with a stream of its own."""

from collections import deque

import cv2
import pycuda.autoinit
import tensorrt as trt
from slots import make_slot, submit


def frames(source):
    video = cv2.VideoCapture(source)
    ok, frame = video.read()
    while ok:
        yield frame
        ok, frame = video.read()


def label_video(context, source, depth=2):
    free = [make_slot((8, 8, 3), 10) for _ in range(depth)]
    busy, labels = deque(), []
    for frame in frames(source):
        if not free:
            oldest = busy.popleft()
            oldest.done.synchronize()
            labels.append(oldest.scores.argmax())
            free.append(oldest)
        slot = free.pop()
        submit(slot, context, frame)
        busy.append(slot)
    for slot in busy:
        slot.done.synchronize()
        labels.append(slot.scores.argmax())
    return labels


def label_cameras(context, images):
    slots = [make_slot((8, 8, 3), 10) for _ in images]
    for slot, image in zip(slots, images):
        submit(slot, context, image)
    for slot in slots:
        slot.stream.synchronize()
    return [int(slot.scores.argmax()) for slot in slots]


if __name__ == "__main__":
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(b"")
    context = engine.create_execution_context()
    print(label_video(context, "door.mp4"), label_cameras(context, list(frames(0))))
