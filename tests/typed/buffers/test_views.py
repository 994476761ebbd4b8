"""Rows, `reshape`, `view`, `empty_like`, and comparing and hashing."""

from dataclasses import dataclass

import numpy as np
import pytest

import safecopy as sc
from tests.support import refused

DATA = np.arange(24, dtype=np.int32).reshape(4, 6)
FLAT_KINDS = [sc.HostBuffer, sc.DeviceBuffer, sc.ManagedBuffer]


@pytest.fixture(params=FLAT_KINDS)
def batch(request):
    return request.param.from_array(DATA)


@pytest.mark.parametrize("row", [0, 3, -1, np.int64(2)])
def test_a_row_is_a_buffer_without_the_first_axis(batch, row):
    assert isinstance(batch[row], sc.Buffer)
    assert batch[row].to_array().tolist() == DATA[row].tolist()
    assert batch.reshape(4, 2, 3)[row][1].to_array().tolist() == DATA[row, 3:].tolist()


@pytest.mark.parametrize("row", [4, -5])
def test_a_row_out_of_range_is_refused(batch, row):
    with pytest.raises(IndexError):
        batch[row]


@pytest.mark.parametrize("key", [True, 1.0, (0, 1), [0]])
def test_device_memory_has_no_other_index(key):
    with refused(sc.ArgumentError, "first axis"):
        sc.DeviceBuffer.from_array(DATA)[key]


def test_rows_are_copied_and_checked_one_by_one():
    host, device = sc.HostBuffer.zeros_like(DATA), sc.DeviceBuffer.from_array(DATA)
    first, second = (device[i].copy_to_async(host[i], sc.Stream()) for i in (1, 2))
    assert first.wait().tolist() == DATA[1].tolist() and host[0].sum() == 0
    with refused(sc.ReadAfterWriteError):
        host[2].sum()
    assert second.wait()[0] == 12


def test_a_host_row_still_works_as_an_array():
    host = sc.HostBuffer.from_array(DATA)
    host[1][2] = -1
    host[0] += host[3]
    assert [row.min() for row in host] == [18, -1, 12, 18]
    assert np.stack([host[2], host[3]]).tolist() == DATA[2:].tolist()
    assert sc.HostBuffer.adopt(host[2]).shape == (6,)
    with pytest.raises(AttributeError, match="'HostBuffer' object has no attribute 'fil'"):
        host.fil(0)


@pytest.mark.parametrize("shape", [(24,), (-1,), (2, -1), ((3, 8),), ([2, 3, -1],), (1, 24, 1)])
def test_reshape_agrees_with_numpy(batch, shape):
    assert batch.reshape(*shape).to_array().tolist() == DATA.reshape(*shape).tolist()


@pytest.mark.parametrize("shape", [(5,), (5, -1), (-1, -1), (-2, -12), (0, -1), ((),)])
def test_reshape_refuses_another_number_of_elements(batch, shape):
    with refused(sc.ShapeError):
        batch.reshape(*shape)


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8", "S8", "M8[s]", [("x", "i4"), ("y", "i4", 2)]])
def test_view_agrees_with_numpy(batch, dtype):
    seen, expected = batch[1:].view(dtype).to_array(), DATA[1:].view(dtype)
    assert (seen.shape, seen.dtype) == (expected.shape, expected.dtype)
    assert seen.tobytes() == expected.tobytes()


def test_bad_views_are_refused(batch):
    with refused(sc.ShapeError, "multiple of 16"):
        batch.view(np.complex128)
    with refused(sc.LayoutError, "multiple of 8 bytes"):
        batch[0][1:5].view(np.int64)
    with refused(sc.DtypeError):
        batch.view(object)
    with refused(sc.ArgumentError):
        batch.reshape(2.0, 12)
    assert batch[:0].view(np.uint8).shape == (0, 24) and batch[:0].reshape(-1).shape == (0,)


def test_a_stepped_slice_has_no_other_shape():
    stepped = sc.HostBuffer.from_array(DATA)[::2]
    with refused(sc.LayoutError, "stepped"):
        stepped.reshape(-1)
    assert sc.DeviceBuffer.empty(6, np.int32).copy_from_async(stepped[1]).wait().to_array()[0] == 12


def test_a_view_shares_its_buffers_work_and_lifetime(batch):
    stream, source = sc.Stream(blocking=False), sc.DeviceBuffer.zeros(4, np.uint8)
    views = batch.reshape(-1), batch.view(np.uint8), batch[0]
    source.copy_to_async(views[1][0][:4], stream)
    for view in views:
        with refused(sc.ReadAfterWriteError):
            view.to_array()
        with refused(sc.UsageError, "cannot be freed"):
            view.free_when_done()
    stream.synchronize()
    batch.free()
    for view in views:
        with refused(sc.UseAfterFreeError):
            view.to_array()


@pytest.mark.parametrize("kind", [*FLAT_KINDS, sc.PitchedBuffer])
def test_like_takes_only_the_shape_and_dtype(kind, batch):
    pending = sc.DeviceBuffer.from_array(DATA).copy_to_async(batch, sc.Stream())
    for made in kind.empty_like(batch), kind.zeros_like(batch), kind.zeros_like(DATA.T.T):
        assert (type(made), made.shape, made.dtype) == (kind, DATA.shape, DATA.dtype)
    assert not made.to_array().any()
    with refused(sc.ArgumentError, "not Pending"):
        kind.empty_like(pending)
    pending.wait()


@dataclass(frozen=True)
class Slot:
    host: object
    device: object


def test_slots_are_found_in_lists_and_sets_whatever_is_in_flight():
    slots = [Slot(sc.HostBuffer.zeros(n, int), sc.DeviceBuffer.zeros(n, int)) for n in (4, 4, 4, 1)]
    stream = sc.Stream()
    slots[0].device.copy_to_async(slots[0].host, stream)
    slots[3].host.free()
    busy = [Slot(None, None), *slots]
    for slot in reversed(slots):
        assert Slot(slot.host, slot.device) in busy and slot in set(busy)
        assert slot.host == slot.host and bool(slot.host != slot.host) is False
        busy.remove(slot)
        assert slot not in busy and slot.host not in [slot.device, None]
    stream.synchronize()


def test_views_of_the_same_bytes_are_equal(batch):
    assert batch[1] == batch[1] and len({batch[1], batch.reshape(-1)[6:12]}) == 1
    assert batch[1] != batch[2] and batch != batch.reshape(-1) and batch != batch.view("f4")


def test_a_comparison_used_as_an_array_has_the_elements_from_when_it_was_made():
    one, other = sc.HostBuffer.from_array([1, 2, 3, 4]), sc.HostBuffer.from_array([1, 0, 3, 4])
    same, different = one == other, one != other
    other[:] = one
    assert np.mean(same) == 0.75 and not same.all() and one[different].tolist() == [2]
    assert (~same).tolist() == list(different) and (same | different).all()
    assert (one == other).all() and one != other and (one == 2).tolist() == list(different)


def test_the_elements_of_a_comparison_are_checked():
    one, other = sc.HostBuffer.zeros(4, int), sc.HostBuffer.zeros(4, int)
    pending = sc.DeviceBuffer.zeros(4, int).copy_to_async(one, sc.Stream())
    with refused(sc.ReadAfterWriteError):
        (one == other).all()
    pending.wait()
