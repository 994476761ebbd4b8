from dataclasses import dataclass, field

import numpy as np
import pycuda.driver as cuda


@dataclass
class Slot:
    frame: np.ndarray
    scores: np.ndarray
    d_frame: cuda.DeviceAllocation
    d_scores: cuda.DeviceAllocation
    stream: cuda.Stream = field(default_factory=cuda.Stream)
    done: cuda.Event = field(default_factory=cuda.Event)


def make_slot(frame_shape, classes):
    frame = cuda.pagelocked_empty(frame_shape, np.float32)
    scores = cuda.pagelocked_empty(classes, np.float32)
    return Slot(frame, scores, cuda.mem_alloc(frame.nbytes), cuda.mem_alloc(scores.nbytes))


def submit(slot, context, frame):
    slot.frame[...] = frame
    cuda.memcpy_htod_async(slot.d_frame, slot.frame, slot.stream)
    context.execute_async_v2([int(slot.d_frame), int(slot.d_scores)], slot.stream.handle)
    cuda.memcpy_dtoh_async(slot.scores, slot.d_scores, slot.stream)
    slot.done.record(slot.stream)
