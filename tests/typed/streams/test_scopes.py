"""`with stream:`, `async with stream:`, names and priorities, and asyncio's own ways to wait."""

import asyncio
import gc
import sys
from itertools import count

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from tests.gates import held
from tests.support import refused


class RealError(Exception):
    pass


@pytest.mark.parametrize("make", [sc.Stream, sc.Stream.default])
def test_a_block_waits_on_every_way_out(ends, make):
    device, host = ends
    with make() as stream:
        device.copy_to_async(host, stream)
    assert host[0] == 1
    with pytest.raises(RealError), host, stream:
        device.copy_to_async(host, stream)
        raise RealError
    assert not session.findings and not session.tracker.unwaited_actions()


@pytest.mark.sim
@pytest.mark.parametrize("is_async", [False, True])
def test_a_failed_wait_is_raised_only_if_no_exception_is_passing(stream, is_async):
    failing = sc.Kernel("__global__ void k() {}", "k", stand_in=lambda: 1 / 0)

    def body(error):
        failing(grid=1, block=1, stream=stream)
        if error:
            raise error

    async def main(error):
        if is_async:
            async with stream:
                body(error)
        else:
            with stream:
                body(error)

    with pytest.raises(sc.DriverError):
        asyncio.run(main(None))
    with pytest.raises(RealError) as caught:
        asyncio.run(main(RealError))
    assert sys.version_info < (3, 11) or "ZeroDivisionError" in caught.value.__notes__[0]


@pytest.mark.parametrize("error", [None, RealError])
def test_cancelling_during_the_wait_takes_effect_after_it(ends, stream, error):
    device, host = ends

    async def download():
        async with stream:
            device.copy_to_async(host, stream)
            if error:
                raise error

    async def main():
        with held(stream):
            task = asyncio.create_task(download())
            for _ in range(3):
                await asyncio.sleep(0.001)
                task.cancel()
            await asyncio.sleep(0.001)
            assert not task.done()
        await task

    with pytest.raises(error or asyncio.CancelledError):
        asyncio.run(main())
    assert host[1] == 2


@pytest.mark.sim  # on a GPU, the copy may end before the wait can suspend
def test_closing_a_coroutine_waits_too(ends, stream):
    async def download():
        async with stream:
            ends[0].copy_to_async(ends[1], stream)
            await asyncio.sleep(0)

    for steps in (1, 2):  # in the block, and in its wait
        stream.synchronize()
        coroutine = download()

        async def main(coroutine=coroutine, steps=steps):
            for _ in range(steps):
                coroutine.send(None)
            coroutine.close()

        asyncio.run(main())
        assert ends[1][1] == 2


def test_await_an_event(ends, stream):
    async def main():
        ends[0].copy_to_async(ends[1], stream)
        assert await stream.record() is None
        return ends[1][1]

    assert asyncio.run(main()) == 2


@pytest.mark.parametrize("when", [asyncio.FIRST_COMPLETED, asyncio.FIRST_EXCEPTION])
@pytest.mark.parametrize("is_request", [False, True])
def test_asyncio_wait_counts_only_for_what_has_finished(ends, stream, is_request, when):
    device, quick = ends
    slow, slow_stream = sc.HostBuffer.zeros(2, device.dtype), sc.Stream(blocking=False)

    def start(host, stream):
        return (
            device.submit_download(stream, into=host)
            if is_request
            else device.copy_to_async(host, stream)
        )

    async def main():
        with held(slow_stream):
            both = [start(slow, slow_stream), start(quick, stream)]
            while not (sets := await asyncio.wait(both, timeout=0.02, return_when=when))[0]:
                pass
            assert [each.result() is quick for each in sets[0]] == [True] and quick[1] == 2
            with pytest.raises(sc.ReadAfterWriteError):
                slow[0]
        await asyncio.wait(sets[1])
        return slow[1]

    assert asyncio.run(main(), debug=True) == 2


def test_a_name_is_shown_in_reports_and_a_fix_still_uses_the_variable(ends):
    streams = [sc.Stream("down`load\n")]
    ends[0].copy_to_async(ends[1], streams[0])
    with pytest.raises(sc.HazardError) as caught:
        ends[1][0]
    assert "on stream 'down`load\\n'" in str(caught.value)
    assert "streams[0].synchronize()" in str(caught.value)
    assert (streams[0].name, sc.Stream().name) == ("down`load\n", None)


def test_priorities():
    assert [sc.Stream(priority=each).priority for each in (0, -1, 7)] == [0, -1, 0]
    assert -100 < sc.Stream(priority=-(10**30)).priority < 0
    for wrong in ({"name": 1}, {"priority": 0.5}):
        with refused(sc.ArgumentError, next(iter(wrong))):
            sc.Stream(**wrong)


async def pipeline(data, pools, step):
    """Upload, copy and download each batch in a task of its own. `step` precedes every call."""
    host_pool, device_pool = pools
    results = np.zeros_like(data)

    async def process(index, upload, compute, download):
        with await step(host_pool.take_async)(data.shape[1], data.dtype) as host:
            step(host.array.__setitem__)(..., data[index])
            with (
                await step(device_pool.take_async)(host.shape, host.dtype, upload) as x,
                await step(device_pool.take_async)(host.shape, host.dtype, compute) as y,
            ):
                step(compute.wait_for)(step(x.copy_from_async)(host, upload))
                step(download.wait_for)(step(y.copy_from_async)(x, compute))
                results[index] = await step(y.copy_to_async)(host, download)

    async with step(sc.Stream)() as up, step(sc.Stream)() as middle, step(sc.Stream)() as down:
        tasks = [asyncio.create_task(process(n, up, middle, down)) for n in range(len(data))]
        try:
            await step(asyncio.gather)(*tasks)
        finally:
            for task in tasks:
                task.cancel()
    return results


@pytest.mark.parametrize("how", ["raise", "cancel"])
def test_a_pipeline_that_stops_at_any_point_leaks_nothing_and_gives_the_real_error(how):
    data = np.arange(12, dtype=np.float32).reshape(3, 4)
    expected = RealError if how == "raise" else asyncio.CancelledError

    async def stopped_at(point, pools):
        calls = count()

        def step(function):
            if how == "raise" and next(calls) == point:
                raise RealError
            return function

        task = asyncio.create_task(pipeline(data, pools, step))
        while how == "cancel" and not task.done():  # at each turn of the loop from `point` on
            if next(calls) >= point:
                task.cancel()
            await asyncio.sleep(0)
        return await task

    for point in count():
        pools = sc.HostPool(max_buffers=2), sc.DevicePool(max_buffers=4)
        try:
            assert np.array_equal(asyncio.run(stopped_at(point, pools)), data)
            break
        except expected as error:
            assert not isinstance(error.__context__, sc.SafecopyError)
        gc.collect()
        assert [each.statistics().in_use for each in pools] == [0, 0]
        assert not session.findings and not session.tracker.unwaited_actions()
    assert point > (25 if how == "raise" else 5)
