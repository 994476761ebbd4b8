"""Sharing events and streams with other libraries and processes."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend
from tests.gates import held
from tests.support import ROOT, refused

CHILD = """
import sys, safecopy as sc
event, stream = sc.Event.from_ipc_handle(bytes.fromhex(input())), sc.Stream()
print(event.done(), flush=True)
stream.wait_for(event)
stream.synchronize()
print(event.done(), flush=True)
"""


@pytest.fixture(params=["protocol", "handle"])
def foreign(request, driver):
    raw = driver.Stream(1)
    holder = SimpleNamespace(__cuda_stream__=lambda: (0, raw.handle))
    yield sc.ForeignStream(holder if request.param == "protocol" else raw.handle)
    raw.synchronize()


def test_another_process_waits_for_our_event(ends, stream):
    event, pipe = sc.Event(shared=True), subprocess.PIPE
    command = [sys.executable, "-c", CHILD]
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as child:
        handle = event.ipc_handle()
        with held(stream):
            ends[0].copy_to_async(ends[1], stream)
            event.record(stream)
            print(handle.hex(), file=child.stdin, flush=True)
            # The simulator runs a shared event's work at once.
            assert child.stdout.readline() == f"{get_backend().simulated}\n"
        assert child.stdout.readline() == "True\n"
    assert child.returncode == 0
    with refused(sc.ReadAfterWriteError, "declare_wait"):
        ends[1][0]
    event.synchronize()
    assert ends[1][0] == 1


def test_which_events_have_which_handles(stream):
    shared, ordinary = sc.Event(shared=True).record(stream), stream.record()
    get_backend().extras.synchronize(shared.handle)
    for match, use in [
        ("private memory", lambda: ordinary.handle),
        ("shared=True", ordinary.ipc_handle),
        ("no PyCUDA object", lambda: shared.inner),
        ("timing disabled", lambda: shared.milliseconds_since(ordinary)),
        ("64 bytes", lambda: sc.Event.from_ipc_handle(b"short")),
        ("is bytes", lambda: sc.Event.from_ipc_handle("text")),
    ]:
        with refused(sc.UsageError, match):
            use()
    with refused(sc.DriverError, "another process"):
        sc.Event.from_ipc_handle(shared.ipc_handle())


@pytest.mark.parametrize("what", ["stream", "pending", "event", "shared"])
def test_a_foreign_stream_and_a_typed_stream_wait_for_each_other(ends, foreign, what):
    device, own = ends[0], sc.Stream(blocking=False)
    pending = device.fill_async(3, own)
    with refused(sc.ReadAfterWriteError):
        sc.declare_access(foreign, reads=[device])
    shared = sc.Event(shared=True).record(own)
    foreign.wait_for(
        {"stream": own, "pending": pending, "event": own.record(), "shared": shared}[what]
    )
    sc.declare_access(foreign, reads=[device])
    with refused(sc.WriteAfterReadError):
        device.fill_async(4, own)
    own.wait_for(foreign)
    device.copy_to_async(ends[1], own)
    device.fill_async(4, own)
    foreign.wait_for(own)
    foreign.synchronize()
    assert list(ends[1]) == [3, 3]


def test_a_typed_stream_is_recognized_by_its_handle(ends, stream):
    for own in (stream, sc.Stream.default()):
        ends[0].copy_to_async(ends[1], own)
        sc.ForeignStream(own.__cuda_stream__()[1]).synchronize()
        assert ends[1][0] == 1


def test_what_is_not_a_stream_is_refused(stream):
    for bad in (7, -1, True, "0", SimpleNamespace(__cuda_stream__=lambda: (1, 0))):
        with refused(sc.ArgumentError):
            sc.ForeignStream(bad)
    with refused(sc.ArgumentError, "ForeignStream"):
        stream.wait_for(stream.handle)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_round_trip_through_a_real_library(library):
    module, own = pytest.importorskip(library), sc.Stream(blocking=False)
    is_torch = library == "torch"
    stream = module.cuda.Stream() if is_torch else module.cuda.Stream(non_blocking=True)
    handle = stream.cuda_stream if is_torch else stream.ptr
    foreign = sc.ForeignStream(stream if hasattr(stream, "__cuda_stream__") else handle)
    device, host = sc.DeviceBuffer.zeros(1 << 20, np.float32), sc.HostBuffer.zeros(1 << 20, "f4")
    array = module.as_tensor(device, device="cuda") if is_torch else module.asarray(device)
    array += 1
    sc.synchronize()
    with held(own), module.cuda.stream(stream) if is_torch else stream:
        device.fill_async(5, own)
        foreign.wait_for(own)
        sc.declare_access(foreign, reads=[device], writes=[device])
        array += 1
        with refused(sc.ReadAfterWriteError):
            device.copy_to_async(host, own)
        own.wait_for(foreign)
        pending = device.copy_to_async(host, own)
    assert (pending.wait() == 6).all()
