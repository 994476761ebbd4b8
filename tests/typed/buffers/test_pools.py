import numpy as np
import pytest

import safecopy as sc
from tests.support import in_threads, is_allocated, refused


def address(buffer):
    return buffer.inner.ctypes.data


def test_a_block_is_reused_for_another_shape_and_dtype():
    pool = sc.HostPool()
    with pool.take(1000, np.float32) as first:
        at = address(first)
    second = pool.take((10, 40), np.float64)
    assert address(second) == at and second.shape == (10, 40)
    assert pool.statistics() == sc.PoolStatistics(1, 0, 0, 4000, 0, 4000, 1, 1)
    del second
    assert address(pool.take(1, np.int8)) != at
    assert pool.take(0, np.int8).size == 0
    pool.trim()
    assert not is_allocated(at) and pool.statistics().bytes_idle == 0


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("how", ["freed", "dropped", "replayed"])
def test_a_block_in_flight_is_never_handed_out(ends, stream, how, forgotten):
    device, pool = ends[0], sc.HostPool(max_buffers=1)
    buffer = pool.take(2, device.dtype)
    if how == "replayed":
        with sc.Graph.capture() as graph:
            device.copy_to_async(buffer, graph.stream)
        graph.replay(stream)
    else:
        device.copy_to_async(buffer, stream)
    if how != "dropped":
        buffer.free()
    del buffer
    if forgotten:
        sc.install()
        sc.uninstall()
    with refused(sc.PoolExhaustedError, "max_buffers=1.*1 in flight"):
        pool.take(2, device.dtype)
    stream.synchronize()
    pool.take(2, device.dtype)[0] = 5
    assert pool.statistics().reuses == 1


def test_a_view_of_a_returned_buffer_is_stale_and_does_not_hold_the_block(ends):
    pool = sc.HostPool(max_buffers=1)
    first = pool.take(2, int)
    view, part = first.array, first[:1]
    first.free()
    second = pool.take(2, int)
    for use in (lambda: view[0], lambda: part[0], lambda: ends[0].copy_from(view)):
        with refused(sc.UseAfterFreeError):
            use()
    with refused(sc.DoubleFreeError):
        first.free()
    assert ends[0].copy_to_async(second).wait()[1] == 2


def test_a_view_of_a_dropped_buffer_holds_the_block():
    pool = sc.HostPool()
    view = pool.take(2, int).array
    assert address(pool.take(2, int)) != view.ctypes.data


def test_idle_blocks_are_freed_to_make_room_but_not_by_a_refused_take():
    pool = sc.HostPool(max_bytes=3000)
    small = [pool.take(1000, np.int8) for _ in range(3)]
    del small[1:]
    with refused(sc.PoolExhaustedError, "2,001 bytes within max_bytes=3000"):
        pool.take(2001, np.int8)
    assert pool.statistics().idle == 2
    large = pool.take(2000, np.int8)
    assert (pool.statistics().idle, pool.statistics().peak_bytes, large.size) == (0, 3000, 2000)


def test_bad_limits():
    with refused(sc.UsageError, "positive"):
        sc.HostPool(max_bytes=0)
    with refused(sc.ArgumentError, "integer"):
        sc.HostPool(max_buffers=1.5)


def test_threads_share_a_pool():
    pool = sc.HostPool(max_buffers=4)

    def work(value):
        device, stream = sc.DeviceBuffer.from_array(np.full(64, value)), sc.Stream()
        for _ in range(50):
            with device.submit_download(stream, into=pool).result(60) as buffer:
                assert (buffer == value).all()

    in_threads(*(lambda value=value: work(value) for value in range(4)))
    statistics = pool.statistics()
    assert (statistics.in_use, statistics.allocations + statistics.reuses) == (0, 200)
