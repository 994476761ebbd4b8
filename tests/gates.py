"""Holds a stream up until the test lets it go, so that no test depends on timing."""

import gc
import time
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np

import safecopy as sc
from safecopy._session.state import get_backend
from safecopy.sim import _queues

# It gives up after about 20 s, since a free would wait for it with the GIL held.
GATE = """
__global__ void gate(volatile int *open) {
    for (long long start = clock64(); !*open && clock64() - start < 40000000000LL;);
}
"""


@cache
def _gate():
    return sc.Kernel(GATE, "gate", reads=["open"], stand_in=lambda _: None)


@contextmanager
def held(stream):
    """In the block, no poll finds the stream's later work done. Free nothing in there."""
    gc.collect()
    flag = sc.HostBuffer.zeros(1, np.int32)
    if get_backend().simulated:
        cu_stream = stream._raw._cu_stream
        cu_stream.enqueue(None)
        (gate,), poll = cu_stream.end(), _queues.poll

        def gated(points):
            with _queues.atomically():
                return _queues._required_counts(points).get(gate.queue, 0) < gate.count and poll(
                    points
                )

        with mock.patch.object(_queues, "poll", gated):
            yield
        return
    sc.DeviceBuffer.zeros(4, np.int32).fill(1)  # loading a memset's code would wait for the gate
    _gate()(flag, grid=1, block=1, stream=stream)
    try:
        yield
    finally:
        flag.inner[0] = 1


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)
