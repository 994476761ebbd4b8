"""Pitched, managed and registered memory."""

import weakref

import numpy as np
import pytest

import safecopy as sc
from tests.support import is_allocated, refused

BRIGHTEN = """
__global__ void brighten(unsigned char *image, int pitch) {
    image[blockIdx.x * pitch + threadIdx.x] += 1;
}
"""


def picture(dtype=np.uint8):
    return np.arange(5 * 7 * 3).reshape(5, 7, 3).astype(dtype)


def test_a_pitched_buffer_copies_to_and_from_every_other_kind(stream):
    data = picture(np.float32)
    image = sc.PitchedBuffer.from_array(data)
    assert (image.height, image.width, image.channels, image.nbytes) == (5, 7, 3, data.nbytes)
    assert image.pitch > 7 * 3 * 4
    for kind in (sc.HostBuffer, sc.DeviceBuffer, sc.ManagedBuffer, sc.PitchedBuffer):
        for each_stream in (stream, None):
            other, back = (
                kind.zeros(data.shape, np.float32),
                sc.PitchedBuffer.zeros(data.shape, "f4"),
            )
            image.copy_to_async(other, each_stream)
            assert np.array_equal(back.copy_from_async(other, each_stream).wait().to_array(), data)
    assert np.array_equal(image.submit_download(stream).result(), data)


@pytest.mark.parametrize("dtype, value", [("u1", 9), ("f4", 1.5), ("f8", 1.1), ("c16", 1 + 2j)])
def test_filling_a_tile_touches_nothing_else(dtype, value):
    data = picture(dtype)
    image = sc.PitchedBuffer.from_array(data)
    image[1:4, 2:5].fill(value)
    data[1:4, 2:5] = value
    assert np.array_equal(image.to_array(), data)
    assert np.array_equal(image[-2:, :1].to_array(), data[-2:, :1])


def test_tiles_race_only_where_they_meet_and_padding_never_counts():
    image = sc.PitchedBuffer.zeros((5, 7), np.uint8)
    image[:, :3].fill_async(1, sc.Stream())
    image[:, 3:].fill_async(2, sc.Stream())
    sc.declare_access(sc.Stream(), writes=[(image.address + 7, image.pitch - 7)])
    with refused(sc.ReadAfterWriteError, "in 5 runs of 3"):
        image[4:, 2:3].to_array(sc.Stream())
    with refused(sc.FreeInFlightError):
        image.free()


def test_a_kernel_takes_a_pitched_buffer(stream):
    def stand_in(image, pitch):
        image += 1

    brighten = sc.Kernel(BRIGHTEN, "brighten", reads=[0], writes=[0], stand_in=stand_in)
    image = sc.PitchedBuffer.from_array(picture())
    brighten(image, image.pitch, grid=5, block=21, stream=stream)
    assert np.array_equal(image.to_array(stream), picture() + 1)


def test_bad_pitched_buffers():
    with refused(sc.ShapeError, "height, width"):
        sc.PitchedBuffer.empty(8, np.uint8)
    image = sc.PitchedBuffer.zeros((4, 4), np.uint8)
    with refused(sc.LayoutError):
        image[::2]
    with refused(sc.ArgumentError):
        image[0, 0]
    with refused(sc.UsageError, "slice"):
        image[:2].free()
    with refused(sc.OverlapError):
        image[:, :2].copy_from(image[:, 1:3])
    assert sc.PitchedBuffer.zeros((0, 3), np.uint8).to_array().shape == (0, 3)


def test_managed_memory_is_checked_on_both_sides(stream):
    source = "__global__ void twice(int *x) { x[threadIdx.x] *= 2; }"
    twice = sc.Kernel(source, "twice", reads=[0], writes=[0], stand_in=lambda x: x.__imul__(2))
    managed = sc.ManagedBuffer.from_array(np.arange(8, dtype=np.int32))
    twice(managed[:4], grid=1, block=4, stream=stream)
    managed[7] = 1
    with refused(sc.ReadAfterWriteError, "managed memory"):
        managed[3]
    with refused(sc.FreeInFlightError):
        managed.free()
    managed[4:6].fill_async(9, stream)
    host = managed.copy_to_async(sc.HostBuffer.empty(8, np.int32), stream).wait()
    assert list(host) == list(managed) == [0, 2, 4, 6, 9, 9, 6, 1]
    managed.copy_from(np.ones(8, np.int32))
    assert np.sum(managed) == 8 and sc.ManagedBuffer.zeros((0, 2), int).shape == (0, 2)
    with refused(sc.LayoutError):
        managed[::2].fill_async(0)
    assert sc.ManagedBuffer.adopt(managed.inner).address == managed.address


def test_a_registered_array_is_copied_in_place(ends, stream):
    device, array = ends[0], np.zeros(2, int)
    host = sc.HostBuffer.register(array)
    assert is_allocated(array.ctypes.data)
    with refused(sc.UsageError, "already"):
        sc.HostBuffer.register(array[1:])
    device.copy_to_async(host, stream)
    for use in (
        lambda: host[0],
        lambda: sc.DeviceBuffer.empty(2, int).copy_from(array, sc.Stream()),
    ):
        with refused(sc.ReadAfterWriteError):
            use()
    with refused(sc.FreeInFlightError):
        host.free()
    stream.synchronize()
    part = host[:1]
    host.free()
    assert list(array) == [1, 2] and not is_allocated(array.ctypes.data)
    device.copy_from(array)
    with refused(sc.UseAfterFreeError):
        part[0]
    with sc.HostBuffer.register(array) as again:
        assert again[1] == 2


def test_a_dropped_registration_keeps_its_array_until_the_wait(ends, stream):
    array = np.zeros(2, int)
    alive, address = weakref.ref(array), array.ctypes.data
    ends[0].copy_to_async(sc.HostBuffer.register(array), stream)
    del array
    assert alive() is not None and is_allocated(address)
    stream.synchronize()
    assert alive() is None and not is_allocated(address)


def test_neighbours_on_one_page_are_registered_apart(ends, stream):
    array = np.zeros(6, int)
    first, second = sc.HostBuffer.register(array[:2]), sc.HostBuffer.register(array[2:4])
    ends[0].copy_to_async(first, stream)
    second[0] = 7
    ends[0].copy_to(array[4:], stream)
    assert list(array) == [1, 2, 7, 0, 1, 2]


def test_what_cannot_be_registered():
    with refused(sc.LayoutError):
        sc.HostBuffer.register(np.zeros(8)[::2])
    with refused(sc.LayoutError):
        sc.HostBuffer.register(np.frombuffer(b"12345678"))
    with refused(sc.UsageError, "already"):
        sc.HostBuffer.register(sc.HostBuffer.zeros(4, int).inner)
    with refused(sc.ArgumentError):
        sc.HostBuffer.register([1])
