import gc
import pickle

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend
from tests.support import in_threads, is_allocated, refused

POINT = np.dtype([("id", "u1"), ("at", "f8", 2)], align=True)
DTYPES = ["?", "u1", "i2", "f2", "f4", ">i4", "f8", "c16", "S3", "U2", "M8[s]", POINT]


@pytest.fixture
def host():
    return sc.HostBuffer.from_array(np.arange(8, dtype=np.float32))


@pytest.fixture
def device():
    return sc.DeviceBuffer.zeros(8, np.float32)


def test_a_round_trip_is_guarded_until_any_wait():
    stream = sc.Stream()
    host = sc.HostBuffer.from_array(np.arange(1024, dtype=np.float32))
    device = sc.DeviceBuffer.empty(1024, np.float32)
    device.copy_from_async(host, stream)
    pending = device.copy_to_async(host, stream)
    with refused(sc.ReadAfterWriteError):
        host[0]
    with refused(TypeError, "no data"):
        pending[0]
    assert pending.wait() is host and pending.wait()[1] == 1
    for wait in (stream.synchronize, lambda: stream.record().synchronize()):
        device.copy_to_async(host, stream)
        wait()
        assert host[2] == 2


@pytest.mark.parametrize("shape", [(), 0, 5, (3, 0), (0, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_dtype_and_shape_makes_the_round_trip(dtype, shape, stream):
    data = (np.arange(np.prod(shape, dtype=int)) + 1).reshape(shape).astype(dtype)
    data = np.asarray(data, dtype)
    host, back = sc.HostBuffer.from_array(data), sc.HostBuffer.zeros(shape, dtype)
    first, second = sc.DeviceBuffer.empty(shape, dtype), sc.DeviceBuffer.zeros(shape, dtype)
    for zeros in (back, second):
        assert np.array_equal(zeros.to_array(), np.zeros(shape, dtype))
    host.copy_to_async(first, stream)
    second.copy_from_async(first, stream)
    assert np.array_equal(back.copy_from_async(second, stream).wait().to_array(), data)
    assert np.array_equal(sc.DeviceBuffer.from_array(data).to_array(), data)
    assert (first.dtype, first.shape, first.nbytes) == (data.dtype, data.shape, data.nbytes)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fill_sets_every_element_and_no_other(dtype):
    value = np.array(77).astype(dtype)
    device, wanted = sc.DeviceBuffer.zeros(100_003, dtype), np.zeros(100_003, dtype)
    device[1:-1].fill(value)
    wanted[1:-1] = value
    assert np.array_equal(device.to_array(), wanted)


def test_slices_are_views_along_the_first_axis():
    data = np.arange(20).reshape(10, 2)
    device = sc.DeviceBuffer.from_array(data)
    head, tail = device.split_at(3)
    assert (head.shape, tail.shape, len(device[7:2])) == ((3, 2), (7, 2), 0)
    assert np.array_equal(tail[-2:].to_array(), data[8:])
    assert [len(chunk) for chunk in device.chunks(4)] == [4, 4, 2]
    head.copy_from(tail[:3])
    assert np.array_equal(device.to_array()[:3], data[3:6])


def test_blocking_copies_take_ordinary_arrays(device, stream):
    device.copy_from(np.arange(16, dtype=np.float32)[::-2], stream)
    out = np.empty(8, np.float32)
    device.copy_to(out)
    assert out.tolist() == list(range(15, 0, -2))


def test_a_box_matches_any_shape_with_one_element(host, device, stream):
    box, other = sc.DeviceBox.from_value(np.float32(5)), sc.DeviceBox.from_value(0, np.float32)
    box.copy_to(device[2:3])
    other.copy_from(device[2:3])
    assert other.get() == 5 and type(other.get()) is np.float32
    box.copy_from_async(host[7:], stream).wait().copy_to(other)
    assert other.get() == 7
    with refused(sc.ShapeError):
        box.copy_from(device)


def test_a_blocking_copy_synchronizes_its_stream(host, device, stream):
    device.copy_to_async(host, stream)
    sc.DeviceBuffer.empty(0, np.int8).copy_from(np.empty(0, np.int8), stream)
    assert host[1] == 0


def test_constructors_neither_leave_work_nor_wait_for_yours(host, device, stream):
    device.copy_to_async(host, stream)
    made = (
        sc.DeviceBuffer.zeros(4, "f4"),
        sc.DeviceBuffer.from_array([1]),
        sc.DeviceBox.from_value(1),
    )
    for buffer in made:
        buffer.fill(0, sc.Stream(blocking=False))
    with refused(sc.ReadAfterWriteError):
        host[0]


BAD_INPUT = [
    ("device.copy_from_async(host[:7], stream)", sc.ShapeError, r"\(7,\) into shape \(8,\)"),
    ("device.copy_from(np.zeros((2, 4), 'f4'))", sc.ShapeError, "2, 4"),
    ("device.copy_to(np.zeros(8, 'i4'))", sc.DtypeError, "float32 into int32"),
    ("device.copy_from_async(np.zeros(8, 'f4'))", sc.PageableMemoryError, "HostBuffer.from_array"),
    ("device.copy_to_async(host.array)", sc.ArgumentError, "HostBuffer.adopt"),
    ("device.copy_from([0] * 8)", sc.ArgumentError, "list"),
    ("host.copy_from(host)", sc.ArgumentError, "neither end"),
    ("device.copy_from_async(host, 0)", sc.ArgumentError, "Stream or None"),
    ("device.copy_from_async(host, stream.inner)", sc.ArgumentError, "Stream.adopt"),
    ("device[:4].copy_to_async(host[::2])", sc.LayoutError, "contiguous"),
    ("device.copy_from(host[::-1])", sc.LayoutError, "contiguous"),
    ("device.copy_to(np.frombuffer(bytes(32), 'f4'))", sc.LayoutError, "read-only"),
    ("device[:5].copy_from_async(device[3:])", sc.OverlapError, "overlap"),
    ("device[::2]", sc.LayoutError, "step 2"),
    ("device[0]", sc.ArgumentError, "slice"),
    ("np.asarray(device)", sc.ArgumentError, "to_array"),
    ("device.split_at(9)", sc.ShapeError, "8 rows at 9"),
    ("device.chunks(0)", sc.ShapeError, "at least one"),
    ("device.fill([1, 2])", sc.ShapeError, "one value"),
    ("device.fill('text')", sc.DtypeError, "text"),
    ("host[2:].free()", sc.UsageError, "slice"),
    ("pickle.dumps(device)", sc.ArgumentError, "to_array"),
    ("bool(sc.DeviceBox.from_value(0))", sc.ArgumentError, "get"),
    ("sc.DeviceBox.from_value(0) == 0", sc.ArgumentError, "get"),
    ("sc.Stream.adopt(stream)", sc.ArgumentError, "not safecopy's Stream"),
    ("sc.DeviceBuffer.adopt(device, 8, 'f4')", sc.ArgumentError, "PyCUDA allocated"),
    ("sc.HostBuffer(8)", sc.ArgumentError, "methods"),
    ("sc.HostBuffer.adopt(np.zeros(4))", sc.PageableMemoryError, "from_array"),
    ("sc.DeviceBuffer.adopt(device.address, 8, 'f4')", sc.ArgumentError, "PyCUDA allocated"),
    ("sc.DeviceBuffer.adopt(device.inner, 9, 'f4')", sc.ShapeError, "32 bytes"),
    *[
        (f"sc.{kind}.{call}", error, match)
        for kind in ("HostBuffer", "DeviceBuffer")
        for call, error, match in [
            ("empty(4, object)", sc.DtypeError, "objects"),
            ("zeros(4, [('a', object)])", sc.DtypeError, "objects"),
            ("from_array([None])", sc.DtypeError, "objects"),
            ("from_array([[1], [1, 2]])", sc.DtypeError, "array"),
            ("empty(4, 'nonsense')", sc.DtypeError, "nonsense"),
            ("empty((2, -1), 'f4')", sc.ShapeError, "negative"),
            ("empty(2.5, 'f4')", sc.ArgumentError, "2.5"),
            ("empty((np.int64(2**40),) * 2, 'f4')", sc.ShapeError, "addressed"),
            ("empty(2**50, 'f4')", sc.OutOfMemoryError, "room|enough"),
        ]
    ],
]


@pytest.mark.parametrize(("call", "error", "match"), BAD_INPUT)
def test_bad_input_changes_nothing(call, error, match, host, device, stream):
    with refused(error, match):
        eval(call, {"np": np, "pickle": pickle, "sc": sc}, locals())
    host += 0
    assert list(host) == list(range(8))
    assert not device.to_array(sc.Stream(blocking=False)).any()


def test_a_failed_driver_call_keeps_its_cause_and_records_nothing(
    host, device, stream, monkeypatch
):
    def fail(*_):
        raise get_backend().driver.LogicError("injected")

    monkeypatch.setitem(get_backend().unhooked, "memcpy_dtoh_async", fail)
    with refused(sc.DriverError, "injected") as caught:
        device.copy_to_async(host, stream)
    assert isinstance(caught.value.__cause__, get_backend().driver.LogicError)
    host[0] = 1
    device.free()


@pytest.mark.parametrize("which", ["host", "device"])
def test_free_refuses_in_flight_and_works_after_a_wait(which, host, device, stream):
    buffer = locals()[which]
    part, address = buffer[2:], device.address
    pending = device.copy_from_async(host, stream)
    with refused(sc.FreeInFlightError):
        buffer.free()
    assert pending.wait().to_array()[3] == 3
    buffer.free()
    assert is_allocated(address) == (which == "host")
    for use in (
        buffer.to_array,
        part.to_array,
        lambda: device.copy_from(host),
        lambda: buffer.inner,
    ):
        with refused(sc.UseAfterFreeError):
            use()
    with refused(sc.DoubleFreeError, "test_buffers.py"):
        buffer.free()


def test_freed_host_memory_is_released_with_its_last_view(host):
    tracked, plain, address = host.array, np.asarray(host), host.inner.ctypes.data
    host.free()
    with refused(sc.UseAfterFreeError):
        tracked[0]
    assert plain[3] == 3 and is_allocated(address)
    del tracked, plain
    gc.collect()
    assert not is_allocated(address)


def test_with_frees_at_its_end(host, stream):
    with sc.DeviceBuffer.empty(8, np.float32) as device:
        address = device.address
    assert not is_allocated(address)
    with sc.DeviceBuffer.empty(8, np.float32) as device:
        device.free()
    with refused(sc.FreeInFlightError), sc.DeviceBuffer.empty(8, np.float32) as device:
        device.copy_from_async(host, stream)
    assert device.to_array()[1] == 1


def test_with_keeps_an_exception_and_defers_the_free(host, stream):
    with pytest.raises(KeyError), sc.DeviceBuffer.empty(8, np.float32) as device:
        address = device.address
        device.copy_from_async(host, stream)
        raise KeyError
    assert is_allocated(address)
    stream.synchronize()
    assert not is_allocated(address)


def test_a_free_that_is_only_warned_of_is_deferred(host, device, stream):
    sc.configure(on_hazard="warn")
    address = device.address
    device.copy_to_async(host, stream)
    with pytest.warns(sc.HazardWarning, match="free-in-flight"):
        device.free()
    assert is_allocated(address)
    stream.synchronize()
    assert not is_allocated(address)


def test_a_dropped_buffer_lives_until_its_own_work_is_waited_for(device, stream):
    source, scratch = sc.HostBuffer.from_array(np.full(8, 3, "f4")), sc.DeviceBuffer.empty(8, "f4")
    addresses = source.inner.ctypes.data, scratch.address
    scratch.copy_from_async(source, stream)
    uploaded = stream.record()
    device.copy_from_async(scratch, stream)
    del source, scratch
    assert list(map(is_allocated, addresses)) == [True, True]
    uploaded.synchronize()
    assert list(map(is_allocated, addresses)) == [False, True]
    stream.synchronize()
    assert list(map(is_allocated, addresses)) == [False, False]
    assert (device.to_array() == 3).all()


def test_a_finalizer_in_a_cycle_can_still_use_its_buffer():
    seen = []

    class Model:
        def __init__(self):
            self.weights, self.stream, self.me = sc.DeviceBuffer.from_array([4]), sc.Stream(), self

        def __del__(self):
            seen.append(self.weights.to_array(self.stream)[0])
            self.weights.free()

    Model()
    gc.collect()
    assert seen == [4]


def test_threads_need_no_context_of_their_own(device):
    handed = [sc.DeviceBuffer.zeros(8, np.float32), sc.HostBuffer.zeros(8, np.float32)]
    addresses = handed[0].address, handed[1].inner.ctypes.data

    def work():
        stream, host = sc.Stream(), sc.HostBuffer.empty(8, np.float32)
        for _ in range(50):
            assert not device.copy_to_async(host, stream).wait()[0]
            gc.collect(0)
        assert get_backend().driver.Context.get_current() is None

    in_threads(*[work] * 6)
    in_threads(handed.clear)
    assert not any(map(is_allocated, addresses))


def test_adopted_objects_are_checked_and_stay_their_owners(driver):
    allocation, array = driver.mem_alloc(32), driver.pagelocked_zeros(10, np.float32)
    raw_stream, raw_event = driver.Stream(1), driver.Event()
    device, host = sc.DeviceBuffer.adopt(allocation, 8, np.float32), sc.HostBuffer.adopt(array[2:])
    stream, event = sc.Stream.adopt(raw_stream), sc.Event.adopt(raw_event)
    assert (device.inner, stream.inner, event.inner) == (allocation, raw_stream, raw_event)
    assert not stream.blocking

    device.fill(6)
    device.copy_to_async(host, stream)
    with refused(sc.ReadAfterWriteError):
        sc.HostBuffer.adopt(array)[2]
    event.record(stream).synchronize()
    device.free()
    host.free()
    assert array[2] == 6 == driver.from_device(allocation, 1, np.float32)[0]
    with refused(sc.UseAfterFreeError):
        host[0]


def test_objects_of_a_detached_context_raise(driver, host, device):
    context = driver.Device(0).make_context()
    theirs, pinned = sc.DeviceBuffer.zeros(8, np.float32), sc.HostBuffer.zeros(8, np.float32)
    stream, event = sc.Stream(), sc.Event()
    kernel = sc.Kernel("__global__ void k() {}", "k", stand_in=lambda: None)
    pending = theirs.copy_to_async(pinned, stream)
    context.detach()
    uses = """
        theirs.to_array(); theirs.fill(0); theirs.free(); pinned[0]; stream.synchronize()
        device.copy_from(theirs); device.copy_from(pinned); device.copy_from(host, stream)
        event.record(); event.done(); pending.wait(); kernel(grid=1, block=1)
        sc.Stream().wait_for(event); pinned.inner; theirs.address
    """
    for use in uses.strip().replace("\n", ";").split(";"):
        with refused(sc.ContextError, "detached"):
            eval(use.strip(), {"sc": sc}, locals())
    assert not device.to_array().any()


def test_a_row_can_be_adopted_and_freed_by_itself(device, stream):
    grid = sc.HostBuffer.from_array(np.arange(16, dtype=np.float32).reshape(2, 8))
    first, second = (sc.HostBuffer.adopt(row) for row in grid)
    device.copy_from_async(second, stream)
    first.free()
    with refused(sc.WriteAfterReadError):
        grid[1, 0] = 0
    del grid, second
    assert device.to_array(stream)[0] == 8


def test_a_slices_inner_is_where_the_slice_starts(driver, device):
    driver.memcpy_htod(device[6:].inner, np.ones(2, np.float32))
    assert device.to_array().nonzero()[0].tolist() == [6, 7]
