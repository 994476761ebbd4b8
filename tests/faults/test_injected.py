"""Each driver call fails in turn, and an interrupt arrives at each possible point of a wait."""

import asyncio
import ctypes
import gc
import threading
import time
import weakref
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._observers import guard_control
from safecopy._session.state import session
from safecopy._submit import captures
from safecopy._typed.buffers import requests
from safecopy.sim import _arenas, _errors, _queues
from tests.faults import injection
from tests.observers.support import guards

pytestmark = [
    pytest.mark.sim,
    # An injected error's traceback keeps the simulator's frames, and so its objects, alive until
    # the collector runs, perhaps in the waiter thread. Real PyCUDA calls have no frames.
    pytest.mark.filterwarnings("ignore:(stream|event) in out-of-thread context"),
]

SOURCE = "__global__ void seven(int *y) { y[0] = 7; }"


@sim.stand_in("seven")
def seven(y):
    y[0] = 7


def typed(_):
    """Return a stream, a host array, a device array holding 7, and a kernel, from the typed API."""
    env = SimpleNamespace(stream=sc.Stream(), host=sc.HostBuffer.zeros(1, np.int32))
    env.device, env.kernel = sc.DeviceBuffer.from_array([7], np.int32), sc.Kernel(SOURCE, "seven")
    env.download = lambda: env.device.copy_to_async(env.host, env.stream)
    return env


def hooked(cuda):
    """Return the same objects as `typed`, from PyCUDA under the hooks."""
    env = SimpleNamespace(cuda=cuda, stream=cuda.Stream(), host=cuda.pagelocked_zeros(1, np.int32))
    env.device = cuda.to_device(np.int32([7]))
    env.kernel = import_module("pycuda.compiler").SourceModule(SOURCE).get_function("seven")
    env.download = lambda: cuda.memcpy_dtoh_async(env.host, env.device, env.stream)
    return env


def replay(env):
    stream = sc.Stream(blocking=False)
    with sc.Graph.capture(stream) as graph:
        env.device.copy_to_async(env.host, stream)
    graph.replay(env.stream)


def pooled(env):
    pool = sc.HostPool(max_buffers=1)
    try:
        env.device.submit_download(env.stream, into=pool).result()
    finally:
        env.pool = pool


def full_pools(env):
    """Take from each pool while its only block is in flight."""
    pools = sc.HostPool(max_buffers=1), sc.DevicePool(max_buffers=1)
    for stream in (env.stream, None):
        pools[1].take(1, np.int32, stream).copy_from_async(pools[0].take(1, np.int32), stream)


def pointer(env):
    return np.uintp(env.host.ctypes.data)


# Every call here that queues work on `host` writes 7 to it.
CALLS = {
    typed: {
        "download": lambda env: env.download(),
        "launch": lambda env: env.kernel(env.host, grid=1, block=1, stream=env.stream),
        "blocking copy": lambda env: env.device.copy_to(env.host),
        "request": lambda env: env.device.submit_download(env.stream, into=env.host).result(),
        "staged": lambda env: env.device.submit_upload(np.int32([7]), env.stream).result(),
        "pool": pooled,
        "full pools": full_pools,
        "fill": lambda env: sc.PitchedBuffer.empty((3, 2), np.int64).fill(5, env.stream),
        "buffers": lambda env: [
            kind.from_array(np.int32([1])).free()
            for kind in (sc.DeviceBuffer, sc.HostBuffer, sc.ManagedBuffer)
        ],
        "register": lambda env: sc.HostBuffer.register(np.zeros(4096)).free(),
        "order": lambda env: (env.download(), sc.Stream.default().wait_for(env.stream.record())),
        "shared event": lambda env: (
            env.download(),
            sc.Event(shared=True).record(env.stream).done(),
        ),
        "waits": lambda env: (env.download().wait(sc.Polled(0)), sc.synchronize()),
        "graph": replay,
    },
    hooked: {
        "download": lambda env: env.download(),
        "launch": lambda env: env.kernel(pointer(env), block=(1, 1, 1), stream=env.stream),
        "blocking copy": lambda env: env.cuda.memcpy_dtoh(env.host, env.device),
        "memset": lambda env: env.cuda.memset_d32_async(env.device, 7, 1, env.stream),
        "buffers": lambda env: (
            env.cuda.mem_alloc(4).free(),
            env.cuda.pagelocked_empty(1, "i4").base.free(),
        ),
        "pool": lambda env: import_module("pycuda.tools").DeviceMemoryPool().allocate(4).free(),
        "order": lambda env: (
            env.download(),
            env.cuda.Stream().wait_for_event(env.cuda.Event().record(env.stream)),
        ),
        "waits": lambda env: (
            env.download(),
            env.stream.synchronize(),
            env.cuda.Context.synchronize(),
        ),
    },
}

# Each entry is given the download's return value, and returns a function that waits for it.
WAITS = {
    typed: {
        "pending": lambda env, pending: pending.wait,
        "polled": lambda env, pending: lambda: pending.wait(sc.Polled(0)),
        "notified": lambda env, pending: lambda: pending.wait(sc.Notified()),
        "await": lambda env, pending: lambda: asyncio.run(env.stream.synchronize_async()),
        "stream": lambda env, _: env.stream.synchronize,
        "event": lambda env, _: env.stream.record().synchronize,
        "context": lambda env, _: sc.synchronize,
        "copy": lambda env, _: lambda: env.download().wait(),
        "request": lambda env, _: env.device.submit_download(env.stream, into=env.host).result,
    },
    hooked: {
        "stream": lambda env, _: env.stream.synchronize,
        "event": lambda env, _: env.cuda.Event().record(env.stream).synchronize,
        "context": lambda env, _: env.cuda.Context.synchronize,
        "copy": lambda env, _: lambda: (env.download(), env.stream.synchronize()),
        "blocking copy": lambda env, _: lambda: env.cuda.memcpy_dtoh(np.int32([0]), env.device),
    },
}


def each_of(table):
    return pytest.mark.parametrize(
        "front_end, scenario",
        [
            pytest.param(front_end, scenario, id=f"{front_end.__name__} {name}")
            for front_end, scenarios in table.items()
            for name, scenario in scenarios.items()
        ],
    )


@pytest.fixture(params=[False, True], ids=["normal", "debug"])
def debug(request, cuda):
    sc.configure(debug=request.param)
    sc.declare_kernel("seven", writes=["y"])
    sc.DeviceBuffer.zeros(1, np.int32).submit_upload(
        np.int32([0])
    ).result()  # make the staging pool
    yield request.param
    guard_control.stop()


def fail():
    raise _errors.LaunchError("injected")


def interrupt():
    raise KeyboardInterrupt


def unchecked_value_in(host):
    """Return the array's first element as the device has left it, bypassing every check."""
    address = host._safecopy.region.start
    return guard_control.call_unguarded(lambda: ctypes.c_int.from_address(address).value)


def is_in_flight(host):
    return bool(session.tracker.in_flight(host._safecopy, host._safecopy.region))


def blocks_in_use():
    gc.collect()
    idle = sum(pool.statistics().idle for pool in requests._staging.values())
    return len(_arenas._blocks) - idle


def require_no_leak(blocks):
    for _ in range(200):  # the waiter thread may still hold some buffers
        if blocks_in_use() <= blocks:
            return
        time.sleep(0.01)
    pytest.fail("memory has leaked")


def require_nothing_held():
    tracker, lock, taken = session.tracker, session.tracker.step_lock.lock, []

    def take():
        taken.append(lock.acquire(timeout=10) and not lock.release())

    thread = threading.Thread(target=take)
    thread.start()
    thread.join()
    assert all(taken) and not tracker.step_lock.is_inside
    assert not (tracker._submitting or captures.active or tracker.unwaited_actions())


def require_an_idle_array(env):
    view = np.ndarray.view(env.host._tracked(), np.ndarray)
    assert guards(view) == "w"
    view.fill(0)
    sc.synchronize()
    assert env.host[0] == 0 and not session.findings


@each_of(CALLS)
@pytest.mark.slow
def test_each_driver_call_fails_in_turn(cuda, debug, front_end, scenario):
    context, blocks = cuda.Context.get_current(), blocks_in_use()
    for number in count(1):
        env = front_end(cuda)
        env.host[0], error = 0, None
        with injection.at(injection.driver_call, [number], fail) as locations:
            try:
                scenario(env)
            except (sc.DriverError, _errors.LaunchError) as caught:
                error = f"{type(caught).__name__}: {caught}"
        if not locations:
            break
        assert error is None or "injected" in error, locations
        assert error is None or error.startswith("LaunchError") == (front_end is hooked), locations
        was_done, was_in_flight = unchecked_value_in(env.host) == 7, is_in_flight(env.host)
        _queues.finish_everything()
        assert was_done or was_in_flight == (unchecked_value_in(env.host) == 7), locations
        sc.synchronize()
        require_nothing_held()
        require_an_idle_array(env)
        scenario(env)
        sc.synchronize()
        assert cuda.Context.get_current() is context, locations
    del env
    sc.synchronize()
    assert number > 1
    require_no_leak(blocks)


@pytest.mark.slow
@each_of(WAITS)
def test_an_interrupt_comes_at_each_moment_of_a_wait(cuda, debug, front_end, scenario):
    blocks, env = blocks_in_use(), front_end(cuda)
    for number in count(1):
        if front_end is typed:
            sc.DeviceBuffer.empty(1, np.int32).fill_async(0, env.stream)  # dropped in flight
        wait, was_interrupted = scenario(env, env.download()), False
        with injection.at(injection.interruptible, [number], interrupt) as locations:
            try:
                wait()
            except KeyboardInterrupt:
                was_interrupted = True
        assert was_interrupted == bool(locations), locations
        assert is_in_flight(env.host) or unchecked_value_in(env.host) == 7, locations
        wait()
        assert env.host[0] == 7, locations
        sc.synchronize()
        require_nothing_held()
        require_an_idle_array(env)
        if not locations:
            break
    del env, wait
    assert number > 2
    require_no_leak(blocks)


# The next three functions each return a buffer, and a check that its memory was released once.


def own_memory():
    buffer = sc.DeviceBuffer.zeros(1, np.int32)
    inner = weakref.ref(buffer.inner)
    return buffer, lambda: inner() is None


def pool_block():
    pool = sc.HostPool()
    buffer = pool.take(1, np.int32)
    return buffer, lambda: (pool.statistics().in_use, pool.statistics().idle) == (0, 1)


def registered_array():
    array = np.zeros(1, np.int32)
    return sc.HostBuffer.register(array), lambda: _arenas.find(array.ctypes.data) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "make, is_freed",
    [(own_memory, False), (registered_array, False), (pool_block, False), (pool_block, True)],
)
def test_an_interrupted_wait_still_releases_buffers_dropped_in_flight(debug, make, is_freed):
    stream, source = sc.Stream(), sc.DeviceBuffer.zeros(1, np.int32)
    for number in count(1):
        buffers, checks = zip(make(), make(), strict=True)
        for buffer in buffers:
            source.copy_to_async(buffer, stream)
            if is_freed:
                buffer.free()
        del buffer, buffers
        assert not any(is_released() for is_released in checks)
        kept = []  # as a notebook keeps the last traceback
        with injection.at(injection.interruptible, [number], interrupt) as locations:
            try:
                stream.synchronize()
            except KeyboardInterrupt as error:
                kept.append(error)
        stream.synchronize()
        assert len(kept) == len(locations), locations
        assert all(is_released() for is_released in checks), locations
        if not locations:
            break
    assert number > 2
