"""Each driver call fails in turn, and an interrupt comes at each moment of a wait."""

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
from safecopy._observers import debug_mode
from safecopy._session.state import session
from safecopy._submit import captures
from safecopy._typed.buffers import requests
from safecopy.sim import _arenas, _errors, _queues
from tests.faults import injection
from tests.observers.scenes import guards

pytestmark = [
    pytest.mark.sim,
    # An injected error's traceback holds the simulator's frames, and with them its objects, until
    # the collector runs: perhaps in the waiter's thread. PyCUDA's own calls have no frames.
    pytest.mark.filterwarnings("ignore:(stream|event) in out-of-thread context"),
]

SOURCE = "__global__ void seven(int *y) { y[0] = 7; }"


@sim.stand_in("seven")
def seven(y):
    y[0] = 7


def typed(_):
    w = SimpleNamespace(stream=sc.Stream(), host=sc.HostBuffer.zeros(1, np.int32))
    w.device, w.kernel = sc.DeviceBuffer.from_array([7], np.int32), sc.Kernel(SOURCE, "seven")
    w.download = lambda: w.device.copy_to_async(w.host, w.stream)
    return w


def hooked(cuda):
    w = SimpleNamespace(cuda=cuda, stream=cuda.Stream(), host=cuda.pagelocked_zeros(1, np.int32))
    w.device = cuda.to_device(np.int32([7]))
    w.kernel = import_module("pycuda.compiler").SourceModule(SOURCE).get_function("seven")
    w.download = lambda: cuda.memcpy_dtoh_async(w.host, w.device, w.stream)
    return w


def replay(w):
    stream = sc.Stream(blocking=False)
    with sc.Graph.capture(stream) as graph:
        w.device.copy_to_async(w.host, stream)
    graph.replay(w.stream)


def pooled(w):
    pool = sc.HostPool(max_buffers=1)
    try:
        w.device.submit_download(w.stream, into=pool).result()
    finally:
        w.pool = pool


def pointer(w):
    return np.uintp(w.host.ctypes.data)


# Those that queue anything on `host` write 7 to it.
CALLS = {
    typed: {
        "download": lambda w: w.download(),
        "launch": lambda w: w.kernel(w.host, grid=1, block=1, stream=w.stream),
        "blocking copy": lambda w: w.device.copy_to(w.host),
        "request": lambda w: w.device.submit_download(w.stream, into=w.host).result(),
        "staged": lambda w: w.device.submit_upload(np.int32([7]), w.stream).result(),
        "pool": pooled,
        "fill": lambda w: sc.PitchedBuffer.empty((3, 2), np.int64).fill(5, w.stream),
        "buffers": lambda w: [
            kind.from_array(np.int32([1])).free()
            for kind in (sc.DeviceBuffer, sc.HostBuffer, sc.ManagedBuffer)
        ],
        "register": lambda w: sc.HostBuffer.register(np.zeros(4096)).free(),
        "order": lambda w: (w.download(), sc.Stream.default().wait_for(w.stream.record())),
        "shared event": lambda w: (w.download(), sc.Event(shared=True).record(w.stream).done()),
        "waits": lambda w: (w.download().wait(sc.Polled(0)), sc.synchronize()),
        "graph": replay,
    },
    hooked: {
        "download": lambda w: w.download(),
        "launch": lambda w: w.kernel(pointer(w), block=(1, 1, 1), stream=w.stream),
        "blocking copy": lambda w: w.cuda.memcpy_dtoh(w.host, w.device),
        "memset": lambda w: w.cuda.memset_d32_async(w.device, 7, 1, w.stream),
        "buffers": lambda w: (
            w.cuda.mem_alloc(4).free(),
            w.cuda.pagelocked_empty(1, "i4").base.free(),
        ),
        "pool": lambda w: import_module("pycuda.tools").DeviceMemoryPool().allocate(4).free(),
        "order": lambda w: (
            w.download(),
            w.cuda.Stream().wait_for_event(w.cuda.Event().record(w.stream)),
        ),
        "waits": lambda w: (w.download(), w.stream.synchronize(), w.cuda.Context.synchronize()),
    },
}

# Each is given what the download returned, and returns the wait.
WAITS = {
    typed: {
        "pending": lambda w, pending: pending.wait,
        "polled": lambda w, pending: lambda: pending.wait(sc.Polled(0)),
        "notified": lambda w, pending: lambda: pending.wait(sc.Notified()),
        "await": lambda w, pending: lambda: asyncio.run(w.stream.synchronize_async()),
        "stream": lambda w, _: w.stream.synchronize,
        "event": lambda w, _: w.stream.record().synchronize,
        "context": lambda w, _: sc.synchronize,
        "copy": lambda w, _: lambda: w.download().wait(),
        "request": lambda w, _: w.device.submit_download(w.stream, into=w.host).result,
    },
    hooked: {
        "stream": lambda w, _: w.stream.synchronize,
        "event": lambda w, _: w.cuda.Event().record(w.stream).synchronize,
        "context": lambda w, _: w.cuda.Context.synchronize,
        "copy": lambda w, _: lambda: (w.download(), w.stream.synchronize()),
        "blocking copy": lambda w, _: lambda: w.cuda.memcpy_dtoh(np.int32([0]), w.device),
    },
}


def each_of(table):
    return pytest.mark.parametrize(
        "front, story",
        [
            pytest.param(front, story, id=f"{front.__name__} {name}")
            for front, stories in table.items()
            for name, story in stories.items()
        ],
    )


@pytest.fixture(params=[False, True], ids=["normal", "debug"])
def debug(request, cuda):
    sc.configure(debug=request.param)
    sc.declare_kernel("seven", writes=["y"])
    sc.DeviceBuffer.zeros(1, np.int32).submit_upload(np.int32([0])).result()  # its pool
    yield request.param
    debug_mode.stop()


def fail():
    raise _errors.LaunchError("injected")


def interrupt():
    raise KeyboardInterrupt


def value_in(host):
    """As the device has left it, behind the back of every check."""
    address = host._safecopy.region.start
    return debug_mode.call_unguarded(lambda: ctypes.c_int.from_address(address).value)


def is_guarded(host):
    return bool(session.tracker.in_flight(host._safecopy, host._safecopy.region))


def host_and_device_blocks():
    gc.collect()
    idle = sum(pool.statistics().idle for pool in requests._staging.values())
    return len(_arenas._blocks) - idle


def require_no_leak(blocks):
    for _ in range(200):  # until the waiter has let go
        if host_and_device_blocks() <= blocks:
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


def require_an_idle_array(w):
    view = np.ndarray.view(w.host._tracked(), np.ndarray)
    assert guards(view) == "w"
    view.fill(0)
    sc.synchronize()
    assert w.host[0] == 0 and not session.findings


@each_of(CALLS)
def test_each_driver_call_fails_in_turn(cuda, debug, front, story):
    context, blocks = cuda.Context.get_current(), host_and_device_blocks()
    for number in count(1):
        w = front(cuda)
        w.host[0], error = 0, None
        with injection.at(injection.driver_call, [number], fail) as places:
            try:
                story(w)
            except (sc.DriverError, _errors.LaunchError) as caught:
                error = f"{type(caught).__name__}: {caught}"
        if not places:
            break
        assert error is None or "injected" in error, places
        assert error is None or error.startswith("LaunchError") == (front is hooked), places
        was_done, was_guarded = value_in(w.host) == 7, is_guarded(w.host)
        _queues.finish_everything()
        assert was_done or was_guarded == (value_in(w.host) == 7), places
        sc.synchronize()
        require_nothing_held()
        require_an_idle_array(w)
        story(w)
        sc.synchronize()
        assert cuda.Context.get_current() is context, places
    del w
    sc.synchronize()
    assert number > 1
    require_no_leak(blocks)


@each_of(WAITS)
def test_an_interrupt_comes_at_each_moment_of_a_wait(cuda, debug, front, story):
    blocks, w = host_and_device_blocks(), front(cuda)
    for number in count(1):
        if front is typed:
            sc.DeviceBuffer.empty(1, np.int32).fill_async(0, w.stream)  # dropped in flight
        wait, was_interrupted = story(w, w.download()), False
        with injection.at(injection.interruptible, [number], interrupt) as places:
            try:
                wait()
            except KeyboardInterrupt:
                was_interrupted = True
        assert was_interrupted == bool(places), places
        assert is_guarded(w.host) or value_in(w.host) == 7, places
        wait()
        assert w.host[0] == 7, places
        sc.synchronize()
        require_nothing_held()
        require_an_idle_array(w)
        if not places:
            break
    del w, wait
    assert number > 2
    require_no_leak(blocks)


# Each returns a buffer, and a check that its memory has been given back exactly once.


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


@pytest.mark.parametrize(
    "make, is_freed",
    [(own_memory, False), (registered_array, False), (pool_block, False), (pool_block, True)],
)
def test_an_interrupted_wait_still_releases_what_was_given_up_in_flight(debug, make, is_freed):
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
        with injection.at(injection.interruptible, [number], interrupt) as places:
            try:
                stream.synchronize()
            except KeyboardInterrupt as error:
                kept.append(error)
        stream.synchronize()
        assert len(kept) == len(places), places
        assert all(is_released() for is_released in checks), places
        if not places:
            break
    assert number > 2
