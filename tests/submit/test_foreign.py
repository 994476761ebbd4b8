"""The work and waits of other libraries, as declared by the program, and `unchecked` blocks."""

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend
from tests.support import in_threads, refused


@pytest.fixture
def scene(cuda):
    yield cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
    sc.uninstall()  # so that the buffers are not collected in flight


def test_a_declared_access_is_checked_like_a_kernel(cuda, scene):
    stream, host, device = scene
    other = cuda.Stream()
    sc.declare_access(stream, reads=[host[:4]], writes=[(int(device) + 16, 16)])
    host[4] = host[0]
    cuda.memset_d8_async(device, 0, 16, other)
    with refused(sc.WriteAfterReadError, "foreign work was still reading"):
        host[0] = 1
    with refused(sc.ReadAfterWriteError):
        sc.declare_access(other, reads=[device])
    stream.synchronize()
    sc.declare_access(other, reads=[int(device)])


@pytest.mark.parametrize("source", ["stream", "event", "default"])
def test_a_declared_wait_gives_order(cuda, scene, source):
    stream, host, device = scene
    cuda.memcpy_dtoh_async(host, device, stream)
    source = {"stream": stream, "event": cuda.Event().record(stream), "default": None}[source]
    other = cuda.Stream(1)
    sc.declare_wait(source, by=other)
    sc.declare_access(other, writes=[device])
    with refused(sc.ReadAfterWriteError):
        host[0]
    sc.declare_wait(source)
    host[0]


def test_typed_objects_can_be_declared(stream):
    device = sc.DeviceBuffer.zeros(8, np.int32)
    sc.declare_access(stream, writes=[device[4:]])
    device[:4].fill(1, sc.Stream())
    with refused(sc.FreeInFlightError):
        device.free()


def test_a_bad_declaration_is_refused_and_records_nothing(scene):
    stream, host, _ = scene
    with refused(sc.ArgumentError, "not its handle"):
        sc.declare_wait(stream.handle)
    with refused(sc.ArgumentError, r"reads=\[buffer\]"):
        sc.declare_access(stream, reads=host)
    with refused(sc.ArgumentError, "'text'"):
        sc.declare_access(stream, writes=[host, "text"])
    host[0] = 1


def test_an_unchecked_block_suppresses_its_own_accesses_and_keeps_its_waits(cuda, scene):
    stream, host, device = scene
    with sc.unchecked():
        cuda.memcpy_dtoh_async(host[:4], device, stream)
    host[0]
    cuda.memcpy_dtoh_async(host[4:], device, stream)
    with sc.unchecked():
        host[4]
        with refused(sc.ReadAfterWriteError):
            in_threads(lambda: host[4])
    with refused(sc.ReadAfterWriteError):
        host[4]
    with sc.unchecked():
        stream.synchronize()
    host[4]


@pytest.mark.parametrize("earlier_runs", [0, 4], ids=["new", "repeated"])
def test_copies_that_other_code_captures_are_not_in_flight(cuda, earlier_runs):
    extras, stream, forked = get_backend().extras, cuda.Stream(1), cuda.Stream(1)
    source, result = (cuda.pagelocked_zeros(8, np.int32) for _ in range(2))
    device = cuda.mem_alloc(32)

    def step():
        cuda.memcpy_htod_async(device, source, stream)
        forked.wait_for_event(cuda.Event(2).record(stream))
        cuda.memcpy_dtoh_async(result, device, forked)
        stream.wait_for_event(cuda.Event(2).record(forked))

    for _ in range(earlier_runs):
        step()
        stream.synchronize()
    extras.begin_capture(stream.handle)
    step()
    graph = extras.end_capture(stream.handle)
    source[:], result[:] = 7, 0
    extras.launch_graph(graph, stream.handle)
    stream.synchronize()
    assert list(result) == [7] * 8
    step()
    with refused(sc.ReadAfterWriteError):
        result[0]
    stream.synchronize()
    extras.destroy_graph(graph)
