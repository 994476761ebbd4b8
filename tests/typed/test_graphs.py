import gc

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._session.state import get_backend
from tests.support import is_allocated, refused

ADD = "__global__ void add(int *y, const int *x) { y[threadIdx.x] += x[threadIdx.x]; }"


@pytest.fixture
def download(ends):
    with sc.Graph.capture() as graph:
        ends[0].copy_to_async(ends[1], graph.stream)
    return graph


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("blocking", [True, False])
def test_copies_fills_and_kernels_with_a_fork_and_a_join(seed, blocking):
    sim.set_schedule(seed)
    add = sc.Kernel(ADD, "add", reads=[0, 1], writes=[0], stand_in=lambda y, x: y.__iadd__(x))
    x, y, z = (sc.DeviceBuffer.zeros(4, np.int32) for _ in range(3))
    source, result = sc.HostBuffer.zeros(4, np.int32), sc.HostBuffer.zeros(4, np.int32)
    main, side = sc.Stream(blocking=blocking), sc.Stream(blocking=blocking)
    with sc.Graph.capture(main) as graph:
        side.wait_for(main.record())
        x.copy_from_async(source, main)
        main.wait_for(y.fill_async(10, side))
        add(y, x, grid=1, block=4, stream=main)
        z.copy_from_async(y, main)
        z.copy_to_async(result, main)
        source[0] = result[0]  # nothing is in flight
    sc.synchronize()
    assert list(result) == [0] * 4
    for value, stream in enumerate([main, side, None]):
        source.fill(value)
        assert graph.replay(stream).wait() is None
        assert list(result) == [10 + value] * 4


def test_a_race_inside_is_refused_at_capture_and_the_capture_goes_on(ends):
    (device, host), side = ends, sc.Stream()
    with sc.Graph.capture() as graph:
        side.wait_for(graph.stream)
        device.fill_async(3, graph.stream)
        with refused(sc.ReadAfterWriteError, "at every replay") as caught:
            device.copy_to_async(host, side)
        assert caught.value.report.fix.startswith("call side.wait_for(graph.stream) before")
        assert caught.value.report.first.source == "device.fill_async(3, graph.stream)"
        side.wait_for(graph.stream)
        device.copy_to_async(host, side)
        graph.stream.wait_for(side)
    graph.replay().wait()
    assert list(host) == [3, 3]


def test_a_race_with_outside_work_names_the_captured_line(ends, download, stream):
    (device, host), other = ends, sc.Stream()
    captured = "ends[0].copy_to_async(ends[1], graph.stream)"
    device.fill_async(5, other)
    with refused(sc.ReadAfterWriteError, "captured in a graph") as caught:
        download.replay(stream)
    assert caught.value.report.second.source == captured
    replayed = next(each for each in caught.traceback if each.name.startswith("test_")).lineno + 1
    assert caught.value.report.fix == f"call stream.wait_for(other) before line {replayed}."
    stream.wait_for(other)
    for _ in range(2):
        pending = download.replay(stream)
        for error, use in [
            (sc.ReadAfterWriteError, lambda: host[0]),
            (sc.WriteAfterReadError, lambda: device.fill_async(0, other)),
            (sc.FreeInFlightError, device.free),
        ]:
            with refused(error) as caught:
                use()
            assert caught.value.report.first.source == captured
        pending.wait()
        assert host[0] == 5


def test_replays_of_one_graph_run_in_turn_and_two_graphs_can_race(ends, download):
    first, second = sc.Stream(blocking=False), sc.Stream(blocking=False)
    with sc.Graph.capture() as fill:
        ends[0][1:].fill_async(0, fill.stream)
    early = download.replay(first)
    late = download.replay(second)
    with refused(sc.WriteAfterReadError):
        fill.replay(first)
    early.wait()
    with refused(sc.ReadAfterWriteError):
        ends[1][0]
    fill.replay(second)
    late.wait()
    assert list(ends[1]) == [1, 2]


def test_a_graph_keeps_its_buffers_alive_and_so_does_its_replay(stream):
    host, device = sc.HostBuffer.zeros(2, int), sc.DeviceBuffer.from_array([4, 5])
    address = device.address
    with sc.Graph.capture() as graph:
        device.copy_to_async(host, graph.stream)
    del device
    gc.collect()
    graph.replay(stream)
    del graph
    gc.collect()
    assert is_allocated(address)
    stream.synchronize()
    assert list(host) == [4, 5] and not is_allocated(address)


@pytest.mark.parametrize("end", [0, 1])
def test_replay_after_a_free_raises_even_in_warn_mode(ends, download, end):
    sc.configure(on_hazard="warn")
    ends[end].free()
    with refused(sc.UseAfterFreeError, "copy_to_async"):
        download.replay()


ILLEGAL = {
    "stream wait": lambda graph, device, host, outside: graph.stream.synchronize(),
    "stream poll": lambda graph, device, host, outside: graph.stream.done(),
    "stream await": lambda graph, device, host, outside: graph.stream.synchronize_async(),
    "context wait": lambda graph, device, host, outside: sc.synchronize(),
    "event wait": lambda graph, device, host, outside: graph.stream.record().synchronize(),
    "blocking copy": lambda graph, device, host, outside: device.copy_from(host, graph.stream),
    "blocking fill": lambda graph, device, host, outside: device.fill(0, graph.stream),
    "request": lambda graph, device, host, outside: device.submit_upload(host, graph.stream),
    "default stream": lambda graph, device, host, outside: device.fill_async(0),
    "default fork": lambda graph, device, host, outside: sc.Stream.default().wait_for(graph.stream),
    "outside work": lambda graph, device, host, outside: graph.stream.wait_for(outside),
    "free": lambda graph, device, host, outside: device.free(),
    "nesting": lambda graph, device, host, outside: sc.Graph.capture(graph.stream).__enter__(),
    "early replay": lambda graph, device, host, outside: graph.replay(),
}


@pytest.mark.parametrize("call", ILLEGAL)
def test_an_illegal_call_is_refused_and_harms_neither_graph_nor_stream(ends, stream, call):
    (device, host), outside = ends, sc.Stream().record()
    with sc.Graph.capture(stream) as graph:
        device.copy_to_async(host, stream)
        with refused(sc.CaptureError):
            ILLEGAL[call](graph, device, host, outside)
    graph.replay(stream).wait()
    assert list(host) == list(device.to_array(stream)) == [1, 2]


def test_what_is_legal_beside_a_capture(ends, download):
    (device, host), before = ends, sc.Stream(blocking=False)
    earlier = device.copy_to_async(host, before)
    with sc.Graph.capture(before) as graph:
        scratch = sc.DeviceBuffer.zeros(2, int)
        sc.DeviceBuffer.empty(8, int).free()
        sc.HostBuffer.empty(8, int).free()
        earlier.wait()
        scratch.copy_from_async(device, before)
        assert list(device.to_array()) == [1, 2]
        download.replay().wait()
    graph.replay().wait()
    assert list(scratch.to_array()) == [1, 2]


def test_a_captured_pending_can_never_be_waited_for(ends, stream):
    with sc.Graph.capture() as graph:
        pending = ends[0].copy_to_async(ends[1], graph.stream)
    for use in (pending.wait, pending.done, lambda: stream.wait_for(pending)):
        with refused(sc.CaptureError, "only captured"):
            use()
    with refused(sc.CaptureError, "default stream"):
        sc.Graph.capture(sc.Stream.default())


@pytest.mark.parametrize("how", ["unjoined", "exception", "unseen"])
def test_a_capture_that_fails_leaves_its_streams_usable(ends, stream, how):
    (device, host), side, driver = ends, sc.Stream(), get_backend().driver
    error = KeyError if how == "exception" else sc.CaptureError
    match = {"unjoined": "never joined", "exception": "mine", "unseen": "abandoned the capture"}[
        how
    ]
    with refused(error, match), sc.Graph.capture(stream) as graph:
        side.wait_for(stream)
        device.fill_async(0, side)
        if how == "exception":
            raise KeyError("mine")
        if how == "unseen":
            stream.wait_for(side)
            with pytest.raises(driver.Error):
                stream.inner.synchronize()
    with refused(sc.CaptureError):
        graph.replay()
    for each in (stream, side, None):
        assert list(device.copy_to_async(host, each).wait()) == [1, 2]


def test_pycudas_own_calls_are_captured_under_the_hooks(cuda):
    host, device = cuda.pagelocked_zeros(2, np.int32), cuda.mem_alloc(8)
    with sc.Graph.capture() as graph:
        raw = graph.stream.inner
        cuda.memset_d32_async(int(device), 6, 2, raw)
        cuda.memcpy_dtoh_async(host, int(device), raw)
        with refused(sc.CaptureError, "pageable"):
            cuda.memcpy_htod_async(device, np.zeros(2, np.int32), raw)
        with refused(sc.CaptureError):
            raw.synchronize()
    del device
    pending = graph.replay()
    with refused(sc.ReadAfterWriteError):
        host[0]
    pending.wait()
    assert list(host) == [6, 6]
