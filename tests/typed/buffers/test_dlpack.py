"""DLPack in both directions."""

import gc

import numpy as np
import pytest

import safecopy as sc
from safecopy._typed.buffers.dlpack_capsules import tensor_in
from tests.gates import held
from tests.support import is_allocated, refused

DATA = np.arange(12, dtype=np.float32).reshape(3, 4)


class Producer:
    """Another library's array, from before `max_version`. `edits` damage its tensor."""

    def __init__(self, buffer, **edits):
        self.buffer, self.edits = buffer, edits
        self.__dlpack_device__ = buffer.__dlpack_device__

    def __dlpack__(self, stream=None):
        self.stream, capsule = stream, self.buffer.__dlpack__(stream=stream)
        for name, value in self.edits.items():
            setattr(tensor_in(capsule)[0], name, value)
        return capsule


@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_numpy_shares_the_memory_once_it_has_been_waited_for(kind):
    host = kind.zeros_like(DATA)
    pending = sc.DeviceBuffer.from_array(DATA).copy_to_async(host, sc.Stream())
    with refused(sc.ReadAfterWriteError):
        np.from_dlpack(host)
    shared = np.from_dlpack(pending.wait()[::-2])
    host[0, 0] = 7
    host.free()
    assert shared.tolist() == [[8, 9, 10, 11], [7, 1, 2, 3]]


def test_a_device_capsule_describes_the_buffer():
    tile = sc.PitchedBuffer.from_array(DATA)[1:, 1:]
    capsule = tile.__dlpack__(max_version=(1, 0))
    tensor, is_read_only = tensor_in(capsule)
    assert (tensor.device_type, tensor.device_id) == tile.__dlpack_device__() == (2, 0)
    assert (tensor.data + tensor.byte_offset, is_read_only) == (tile.address, False)
    assert (tensor.shape[:2], tensor.strides[:2]) == ([2, 3], [tile.pitch // 4, 1])


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "c16"])
@pytest.mark.parametrize("through", [Producer, lambda buffer: buffer])
def test_a_round_trip_shares_the_memory(dtype, through):
    device = sc.DeviceBuffer.from_array(DATA, dtype)
    again = sc.DeviceBuffer.from_dlpack(through(device[1:]), dtype)
    assert again.address == device[1].address
    assert again.to_array().tolist() == DATA[1:].astype(dtype).tolist()
    assert sc.DeviceBuffer.from_dlpack(through(device[:0])).shape == (0, 4)


def test_the_consumers_stream_waits_for_all_the_work_and_the_host_for_none():
    device = sc.DeviceBuffer.zeros_like(DATA)
    *writers, consumer = [sc.Stream(blocking=False) for _ in range(4)]
    for row, writer in enumerate(writers):
        device[row].fill_async(row, writer)
    device.__dlpack__(stream=-1)
    with refused(sc.ReadAfterWriteError):
        device.to_array(consumer)
    device.__dlpack__(stream=consumer.handle)
    with refused(sc.ReadAfterWriteError):
        device.to_array()
    assert device.to_array(consumer)[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("default", [None, 1])
def test_no_stream_means_the_default_stream(default):
    device = sc.DeviceBuffer.zeros_like(DATA)
    device.fill_async(5, sc.Stream(blocking=False))
    device.__dlpack__(stream=default)
    assert (device.to_array() == 5).all()


def test_an_import_with_no_stream_has_nothing_in_flight():
    device = sc.DeviceBuffer.zeros_like(DATA)
    device.fill_async(5, sc.Stream(blocking=False))
    assert (sc.DeviceBuffer.from_dlpack(device).to_array(sc.Stream(blocking=False)) == 5).all()


def test_an_import_with_a_stream_is_ordered_only_in_that_stream():
    producer, (one, other) = Producer(sc.DeviceBuffer.from_array(DATA)), [sc.Stream(), sc.Stream()]
    imported = sc.DeviceBuffer.from_dlpack(producer, stream=one)
    assert producer.stream == one.handle
    with refused(sc.ReadAfterWriteError, "another library's work"):
        imported.to_array(other)
    assert sc.DeviceBuffer.from_dlpack(producer, stream=other).to_array(other)[2, 3] == 11
    sc.DeviceBuffer.from_dlpack(producer, stream=sc.Stream.default()).to_array()
    assert producer.stream == 1


def test_lent_memory_outlives_its_free():
    device = sc.DeviceBuffer.from_array(DATA)
    address, capsule = device.address, device.__dlpack__()
    device.free()
    assert is_allocated(address)
    with refused(sc.UseAfterFreeError):
        device.__dlpack__()
    del capsule
    gc.collect()
    assert not is_allocated(address)


def test_an_import_keeps_the_memory_until_it_is_freed():
    imported = sc.DeviceBuffer.from_dlpack(sc.DeviceBuffer.from_array(DATA))
    address = imported.address
    assert is_allocated(address)
    imported.free()
    gc.collect()
    assert not is_allocated(address)


def test_bad_exports_are_refused():
    device = sc.DeviceBuffer.from_array(DATA)
    for options in {"copy": True}, {"dl_device": (1, 0)}, {"dl_device": (2, 1)}:
        with pytest.raises(BufferError, match="copied"):
            device.__dlpack__(**options)
    with pytest.raises(BufferError, match="only numbers"):
        device.view("S4").__dlpack__()
    for stream in 0, "1", 7, -2:
        with refused(sc.ArgumentError, "stream"):
            device.__dlpack__(stream=stream)
    with refused(sc.ArgumentError, "None, on the CPU"):
        sc.HostBuffer.from_array(DATA).__dlpack__(stream=1)


def test_bad_imports_are_refused():
    device = sc.DeviceBuffer.from_array(DATA)
    cases = [
        ([1], sc.ArgumentError, "has no __dlpack__"),
        (DATA, sc.ArgumentError, "not in CUDA device memory"),
        (sc.PitchedBuffer.from_array(DATA), sc.LayoutError, "contiguous"),
        (Producer(device, code=4, bits=16), sc.DtypeError, "type code 4"),
        (Producer(device, lanes=2), sc.DtypeError, "2 lanes"),
        (device.view(np.int32), sc.DtypeError, "holds int32"),
    ]
    for array, error, text in cases:
        with refused(error, text):
            sc.DeviceBuffer.from_dlpack(array, np.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
@pytest.mark.parametrize("is_host_waiting", [False, True])
def test_a_library_follows_our_stream_and_we_follow_its(name, is_host_waiting):
    library, own = pytest.importorskip(name), sc.Stream(blocking=False)
    if name == "torch":
        theirs = library.cuda.stream(library.cuda.Stream())
    else:
        theirs = library.cuda.Stream(non_blocking=True)
    device = sc.DeviceBuffer.zeros(1 << 24, np.float32)
    tile = sc.PitchedBuffer.from_array(DATA)[1:, 1:]
    assert library.from_dlpack(tile).tolist() == DATA[1:, 1:].tolist()
    with theirs:
        library.from_dlpack(device) + 1  # loading a kernel could wait for the device
        sc.synchronize()
        with held(own):
            device.fill_async(2, own)
        total = library.from_dlpack(device)
        for _ in range(50):
            total = total + 1
        imported = sc.DeviceBuffer.from_dlpack(total, np.float32, None if is_host_waiting else own)
    assert (imported.to_array(own) == 52).all()


@pytest.mark.gpu
def test_torch_takes_a_host_buffer_and_cupy_a_managed_one():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    assert torch.from_dlpack(sc.HostBuffer.from_array(DATA)).tolist() == DATA.tolist()
    managed = sc.ManagedBuffer.zeros(4, np.int32)
    managed.fill_async(3, stream := sc.Stream(blocking=False))
    assert cupy.from_dlpack(managed).tolist() == [3] * 4
    stream.synchronize()
