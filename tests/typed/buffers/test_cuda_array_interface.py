"""`__cuda_array_interface__`, in both directions."""

import weakref

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend
from tests.gates import held
from tests.support import refused


class ForeignArray:
    """Another library's array: memory that the tracker does not know."""

    def __init__(self, memory=None, offset=0, **fields):
        self.memory = memory or get_backend().driver.mem_alloc(64)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (8,),
            "typestr": "<i4",
            "data": (int(self.memory) + offset, False),
            **fields,
        }


def test_the_description_of_each_kind():
    device = sc.DeviceBuffer.zeros((4, 2), np.float32)
    assert device[1:].__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 2),
        "typestr": "<f4",
        "descr": [("", "<f4")],
        "data": (device.address + 8, False),
        "strides": None,
        "stream": None,
    }
    image = sc.PitchedBuffer.zeros((4, 5, 3), np.uint16)
    assert image.__cuda_array_interface__["strides"] == (image.pitch, 6, 2)
    assert device[:0].__cuda_array_interface__["data"] == (0, False)
    assert sc.DeviceBox.from_value(1).__cuda_array_interface__["shape"] == ()
    assert sc.ManagedBuffer.zeros(2, int).__cuda_array_interface__["stream"] is None
    assert not hasattr(sc.HostBuffer.zeros(2, int), "__cuda_array_interface__")
    device.free()
    with refused(sc.UseAfterFreeError):
        device.__cuda_array_interface__


def test_the_stream_is_that_of_the_work_in_flight_in_those_bytes(ends, stream):
    device = ends[0]
    device[:1].fill_async(0, stream)
    assert device.__cuda_array_interface__["stream"] == stream.handle
    assert device[1:].__cuda_array_interface__["stream"] is None
    device[1:].fill_async(0)
    assert device[1:].__cuda_array_interface__["stream"] == 1
    sc.synchronize()
    assert device.__cuda_array_interface__["stream"] is None


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("count", [1, 3])
def test_one_stream_covers_several_even_if_they_were_dropped(count, keep):
    device, host = sc.DeviceBuffer.zeros(count, int), sc.HostBuffer.zeros(count, int)
    streams = [sc.Stream(blocking=False) for _ in range(count)]
    for index in range(count):
        device[index : index + 1].fill_async(index + 1, streams[index])
    if not keep:
        streams.clear()
    sc.ForeignStream(device.__cuda_array_interface__["stream"]).synchronize()
    device.copy_to(host, sc.Stream(blocking=False))
    assert list(host) == list(range(1, count + 1))


def test_a_buffer_keeps_only_a_few_streams_alive(ends):
    handles = set()
    for _ in range(30):
        stream = sc.Stream()
        ends[0].fill_async(0, stream)
        handles.add(ends[0].__cuda_array_interface__["stream"])
        stream.synchronize()
    assert len(handles) == 9


def test_views_of_one_foreign_array_race_with_each_other(driver, stream):
    whole = ForeignArray()
    first, second = (
        sc.DeviceBuffer.wrap(whole),
        sc.DeviceBuffer.wrap(ForeignArray(whole.memory, 16)),
    )
    first.fill_async(7, stream)
    second[4:].fill_async(8, sc.Stream())
    with refused(sc.ReadAfterWriteError, "`second` is 8 x int32"):
        second[:4].to_array(sc.Stream())
    assert list(second.to_array()) == [7] * 4 + [8] * 4 and first.inner is whole


def test_a_wrapped_array_lives_until_its_work_is_waited_for(driver, stream):
    array = ForeignArray()
    alive = weakref.ref(array)
    sc.DeviceBuffer.wrap(array, np.int32).fill_async(0, stream)
    del array
    assert alive()
    stream.synchronize()
    assert not alive()


def test_wrapping_waits_for_the_producers_stream(driver):
    producer, array = driver.Stream(1), ForeignArray()
    driver.memset_d32(array.memory, 0, 8)
    sc.synchronize()
    driver.memset_d32_async(array.memory, 9, 8, producer)
    array.__cuda_array_interface__["stream"] = producer.handle
    assert list(sc.DeviceBuffer.wrap(array).to_array(sc.Stream(blocking=False))) == [9] * 8


def test_our_own_buffers_come_back_with_their_dtype_and_history(stream):
    data = np.array([(1, 2.5)], np.dtype([("id", "u2"), ("x", "f8")], align=True))
    own = sc.DeviceBuffer.from_array(data)
    again = sc.DeviceBuffer.wrap(own)
    assert again.dtype == data.dtype and again.to_array() == data
    again.fill_async(data[0], stream)
    with refused(sc.FreeInFlightError):
        own.free()
    stream.synchronize()
    own.free()
    sc.configure(on_hazard="warn")
    with refused(sc.UseAfterFreeError):
        again.to_array()


def test_what_cannot_be_wrapped(driver):
    for error, fields in [
        (sc.LayoutError, {"strides": (8,)}),
        (sc.LayoutError, {"mask": object()}),
        (sc.DtypeError, {"typestr": "O"}),
        (sc.ShapeError, {"shape": (-1,)}),
        (sc.ArgumentError, {"shape": (1 << 30,)}),
        (sc.ArgumentError, {"data": (4096, False)}),
        (sc.ArgumentError, {"data": None}),
        (sc.UsageError, {"version": 4}),
    ]:
        with refused(error):
            sc.DeviceBuffer.wrap(ForeignArray(**fields))
    with refused(sc.ArgumentError, "ndarray has no"):
        sc.DeviceBuffer.wrap(np.zeros(2))
    with refused(sc.DtypeError):
        sc.DeviceBuffer.wrap(ForeignArray(), np.float32)
    memory = driver.mem_alloc(32)
    with refused(sc.LayoutError, "read-only"):
        sc.DeviceBuffer.wrap(ForeignArray(memory, data=(int(memory), True))).fill(0)
    assert sc.DeviceBuffer.wrap(ForeignArray(shape=(0,), data=(0, False))).size == 0


@pytest.mark.gpu
def test_cupy_follows_our_stream_and_we_follow_its():
    cupy, own = pytest.importorskip("cupy"), sc.Stream(blocking=False)
    device = sc.DeviceBuffer.zeros(1 << 24, np.float32)
    image = sc.PitchedBuffer.from_array(np.arange(12).reshape(3, 4))
    assert cupy.asarray(image[1:, 1:]).tolist() == [[5, 6, 7], [9, 10, 11]]
    with held(own):
        device.fill_async(2, own)
    with cupy.cuda.Stream(non_blocking=True):
        doubled = cupy.asarray(device) * 2
        wrapped = sc.DeviceBuffer.wrap(doubled, np.float32)
    assert (wrapped.to_array(own) == 4).all()


@pytest.mark.gpu
def test_a_torch_tensor_is_wrapped_and_checked(stream):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(8, dtype=torch.int32, device="cuda")
    whole, tail = sc.DeviceBuffer.wrap(tensor), sc.DeviceBuffer.wrap(tensor[4:])
    whole.fill_async(3, stream)
    with refused(sc.WriteAfterWriteError):
        tail.fill_async(4, sc.Stream())
    tail.fill(4, stream)
    assert tensor.tolist() == [3] * 4 + [4] * 4
