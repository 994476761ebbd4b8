import asyncio
import threading

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from tests.gates import held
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
def test_a_full_pool_waits_for_a_blocks_work(ends, stream, how, forgotten):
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
    assert pool.statistics().in_flight == 1
    taken = pool.take(2, device.dtype)
    taken[0] = 5
    stream.synchronize()
    assert list(taken) == [5, 2] and pool.statistics().reuses == 1


@pytest.mark.parametrize("is_freed", [False, True])
def test_a_take_waits_for_no_later_work(ends, stream, is_freed):
    (device, later), pool = ends, sc.HostPool(max_buffers=1)
    buffer = device.copy_to_async(pool.take(2, device.dtype), stream)._destination
    if is_freed:
        buffer.free()
    del buffer
    device.copy_to_async(later, stream)
    pool.take(2, device.dtype)
    with pytest.raises(sc.ReadAfterWriteError):
        later[0]


@pytest.mark.parametrize("kind", [sc.HostPool, sc.DevicePool])
def test_a_take_waits_for_another_threads_free_only_if_it_has_a_timeout(kind):
    pool = kind(max_buffers=1)
    first = pool.take(2, int)
    for timeout in (0, 0.01):
        with refused(sc.PoolExhaustedError, "max_buffers=1.* not been freed or dropped: 1,"):
            pool.take(2, int, timeout=timeout)
    with refused(sc.UsageError, "timeout"):
        pool.take(2, int, timeout=-1)
    threading.Timer(0.01, first.free).start()
    assert pool.take(2, int, timeout=None).shape == (2,)


def test_many_tasks_share_a_few_blocks(stream):
    pool, frames = sc.HostPool(max_buffers=2), sc.DeviceBuffer.from_array(np.arange(20))

    async def fetch(frame):
        with await pool.take_async(1, frame.dtype) as host:
            return (await frame.copy_to_async(host, stream))[0]

    async def main():
        return await asyncio.gather(*map(fetch, frames.chunks(1)))

    assert asyncio.run(main()) == list(range(20)) and pool.statistics().allocations == 2


def test_a_cancelled_take_leaves_the_work_in_flight_and_takes_nothing(ends, stream):
    pool = sc.HostPool(max_buffers=1)
    pool.take(2, ends[0].dtype)

    async def main():
        with held(stream):
            ends[0].copy_to_async(pool.take(2, ends[0].dtype), stream)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(pool.take_async(2, ends[0].dtype), 0.01)
            assert pool.statistics().in_flight == 1
        return await pool.take_async(2, ends[0].dtype)

    assert list(asyncio.run(main())) == [1, 2]


def test_a_device_block_is_reused_at_once_only_by_a_stream_that_follows_its_work(stream):
    pool, follower, other = sc.DevicePool(), sc.Stream(), sc.Stream()

    def use(stream):
        with pool.take(64, np.int32, stream) as scratch:
            scratch.fill_async(1, stream)
            return scratch.address

    first = use(stream)
    assert use(stream) == first
    follower.wait_for(stream)
    assert use(follower) == first and use(other) != first
    assert pool.statistics().in_flight == 2


def test_a_full_device_pool_makes_the_stream_wait_and_not_the_host(stream):
    pool, other, host = sc.DevicePool(max_buffers=1), sc.Stream(), sc.HostBuffer.zeros(4, np.int32)
    with pool.take(4, np.int32, stream) as first:
        first.fill_async(1, stream)
        first.copy_to_async(host, stream)
    second = pool.take((2, 2), np.float32, other)
    with pytest.raises(sc.HazardError):
        second.fill_async(3, sc.Stream())  # the previous buffer's work is still checked
    with pytest.raises(sc.UseAfterFreeError):
        first.fill_async(3, other)
    with pytest.raises(sc.ReadAfterWriteError):
        host[0]
    second.fill_async(2, other).wait()
    assert list(host) == [1] * 4 and (second.to_array() == 2).all()


def test_small_device_blocks_in_flight_make_room_for_a_large_one(stream):
    pool = sc.DevicePool(max_bytes=1024)
    for each in [pool.take(512, np.int8, stream) for _ in range(2)]:
        each.fill_async(1, stream)
        each.free()
    assert pool.take(1024, np.int8, stream).size == 1024 and pool.statistics().peak_bytes == 1024


def test_a_dropped_device_pool_frees_its_blocks_only_after_their_work(stream):
    buffer = sc.DevicePool().take(1 << 20, np.int8, stream)
    buffer.fill_async(1, stream)
    at = buffer.address
    del buffer
    assert is_allocated(at)
    stream.synchronize()
    assert not is_allocated(at)


def test_a_device_block_that_is_never_idle_keeps_no_growing_state(stream):
    pool = sc.DevicePool()
    for _ in range(100):
        with pool.take(4, np.int32, stream) as scratch:
            scratch.fill_async(1, stream)
    assert len(scratch._safecopy.history.idle_callbacks) == 1
    assert len(session.tracker._idle_callbacks.waiting[stream._safecopy]) == 1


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
