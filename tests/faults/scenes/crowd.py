"""Many threads use the typed API and the hooks, with garbage collections inside safecopy's code."""

import faulthandler
import gc
import os
import random
import sys
import threading
import time
import warnings
from contextlib import contextmanager, suppress

import numpy as np

import safecopy as sc
from safecopy._session import quarantine
from safecopy._session.state import session
from safecopy.sim import _arenas
from tests.faults import injection
from tests.support import in_threads

sc.install()
sc.Device.current()

import pycuda.driver as cuda  # noqa: E402
from pycuda.tools import DeviceMemoryPool  # noqa: E402

context, host_pool, device_pool = cuda.Context.get_current(), sc.HostPool(), DeviceMemoryPool()
device_pool.stop_holding()
shared = sc.DeviceBuffer.from_array([5, 5])


def leave_as_garbage(*things):
    """Put the objects in a reference cycle, so that only the garbage collector frees them."""
    cycle = [*things]
    cycle.append(cycle)


def is_in_use(host):
    return session.tracker.is_in_use(host._safecopy)


def typed(value):
    stream, host = sc.Stream(blocking=False), host_pool.take(2, shared.dtype)
    device = sc.DeviceBuffer.empty(2, shared.dtype)
    for _ in range(4):
        device.copy_from_async(shared, stream)
    device[:1].fill_async(value, stream)
    pending = device.copy_to_async(host, stream)
    leave_as_garbage(device, stream.record(), stream)
    del device, stream
    assert is_in_use(host)
    assert list(pending.wait(sc.Notified() if value % 2 else None)) == [value, 5]
    leave_as_garbage(pending)


def hooked(value):
    stream, host = cuda.Stream(1), cuda.pagelocked_empty(2, np.int32)
    device = device_pool.allocate(8)
    for _ in range(4):
        cuda.memset_d32_async(device, value, 2, stream)
        cuda.memcpy_dtoh_async(host, device, stream)
    assert is_in_use(host)
    cuda.Event().record(stream).synchronize()
    assert host.tolist() == [value] * 2
    leave_as_garbage(stream, host, device)


def collect():
    gc.collect()


@contextmanager
def current_context():
    context.push()
    try:
        yield
    finally:
        cuda.Context.pop()


def work(seed):
    sample = random.Random(seed).sample
    # The compiled build has fewer points to inject at, so some of the numbers must be small.
    moments = {*sample(range(4000), 60), *sample(range(200), 12)}
    with current_context(), injection.at(injection.in_safecopy, moments, collect) as locations:
        for value in range(2):
            typed(value + seed)
            hooked(value + seed)
    assert len(locations) > 10


def blocks_in_use():
    return sum(not quarantine.holds(block.start) for block in list(_arenas._blocks))


def threads():
    blocks = blocks_in_use()
    in_threads(*(lambda seed=seed: work(seed) for seed in range(16)))
    assert not session.tracker.unwaited_actions()
    deadline = time.monotonic() + 30
    while blocks_in_use() > blocks:  # the waiter thread may still hold some buffers
        assert time.monotonic() < deadline, "something leaked"
        gc.collect()
        host_pool.trim()


def keep_busy():
    def loop():
        with current_context():
            while True:
                typed(1)
                hooked(2)
                collect()

    for _ in range(3):
        threading.Thread(target=loop, daemon=True).start()


def forks():
    host = sc.HostBuffer.from_array([0, 0])
    pending = shared.copy_to_async(host, sc.Stream(blocking=False))
    keep_busy()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    for _ in range(12):
        time.sleep(0.002)
        if not (child := os.fork()):
            with suppress(sc.ReadAfterWriteError):
                threading.Timer(20, os._exit, [2]).start()
                host[0]
                os._exit(1)
            sc.summary()
            host_pool.statistics()
            sc.HostBuffer.zeros(1, np.int32)[0] += 1
            gc.collect()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert pending.wait()[0] == 5


def exit_with_work_in_flight():
    global kept
    stream, host = sc.Stream(), sc.HostBuffer.from_array([0, 0])
    kept = [shared.copy_to_async(host, stream) for _ in range(4)]
    kept += [shared.submit_download(stream), cuda.Stream()]
    kept += [cuda.pagelocked_empty(2, np.int32), cuda.mem_alloc(8)]
    for _ in range(4):
        cuda.memcpy_dtoh_async(*kept[-2:], kept[-3])
    sc.DeviceBuffer.empty(2, np.int32).fill_async(0, stream)
    leave_as_garbage(*kept)
    keep_busy()
    time.sleep(0.05)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(60, exit=True)
    sys.setswitchinterval(1e-5)
    # Finish all imports first. One that a thread is in at a fork would never finish in the child.
    typed(1), hooked(1)
    gc.freeze()
    gc.disable()  # PyCUDA leaks what is collected in the waiter's thread, which has no context
    {"threads": threads, "forks": forks, "exit": exit_with_work_in_flight}[sys.argv[1]]()
    print("ended")
