"""A launch returns a `Pending`, which stands for the launch and for nothing queued after it."""

import asyncio

import numpy as np
import pytest

import safecopy as sc
from tests.support import refused

SOURCE = "__global__ void put(int *y, int value) { *y = value; }"
ONE = {"grid": 1, "block": 1}


@pytest.fixture(scope="module")
def put():
    return sc.Kernel(SOURCE, "put", writes=["y"], stand_in=lambda y, value: y.fill(value))


async def awaited(pending):
    return await pending


def poll(pending):
    while not pending.done():
        pass


@pytest.mark.parametrize("wait", [sc.Pending.wait, poll, lambda each: asyncio.run(awaited(each))])
@pytest.mark.parametrize("is_default_stream", [False, True])
def test_a_wait_covers_the_launch_and_nothing_later(wait, is_default_stream, put):
    stream = None if is_default_stream else sc.Stream()
    first, second = sc.HostBuffer.zeros(1, np.int32), sc.HostBuffer.zeros(1, np.int32)
    launched = put(first, 1, stream=stream, **ONE)
    put(second, 2, stream=stream, **ONE)
    with refused(sc.ReadAfterWriteError):
        first[0]
    assert wait(launched) is None
    assert first[0] == 1
    with refused(sc.ReadAfterWriteError):
        second[0]


def test_another_stream_waits_for_the_launch_and_nothing_later(put):
    compute, download = sc.Stream(), sc.Stream()
    device = sc.DeviceBuffer.zeros(2, np.int32)
    launched = put(device[:1], 1, stream=compute, **ONE)
    put(device[1:], 2, stream=compute, **ONE)
    download.wait_for(launched)
    assert device[:1].to_array(download) == [1]
    with refused(sc.ReadAfterWriteError):
        device[1:].to_array(download)


def test_a_captured_launch_forks_and_joins_streams(put):
    device, host = sc.DeviceBuffer.zeros(1, np.int32), sc.HostBuffer.zeros(1, np.int32)
    side = sc.Stream(blocking=False)
    with sc.Graph.capture() as graph:
        launched = put(device, 7, stream=graph.stream, **ONE)
        with refused(sc.CaptureError):
            launched.wait()
        side.wait_for(launched)
        graph.stream.wait_for(device.copy_to_async(host, side))
    graph.replay().wait()
    assert host[0] == 7
