"""After `uninstall`, work in flight causes no hazard, but still keeps its memory in use."""

import numpy as np
import pytest

import safecopy as sc
from tests.gates import held
from tests.support import is_allocated


def forget():
    sc.install()
    sc.uninstall()


def test_the_staging_of_an_upload_is_not_reused_under_it(stream):
    first, second = (sc.DeviceBuffer.zeros(1 << 16, np.int32) for _ in range(2))
    requests = [first.submit_upload(np.zeros(1 << 16, np.int32), stream) for _ in range(2)]
    requests.pop().result(), requests.clear()  # two idle blocks, so that none is allocated below
    with held(stream):
        first.submit_upload(np.full(1 << 16, 1, np.int32), stream)
        forget()
        second.submit_upload(np.full(1 << 16, 2, np.int32), stream)
    assert set(first.to_array(stream)) == {1} and set(second.to_array(stream)) == {2}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("kind", ["device", "host", "registered"])
def test_a_dropped_buffer_lives_until_a_wait_covers_its_forgotten_work(stream, kind, moment):
    array = np.zeros(1 << 16, np.int32)
    buffers = [sc.DeviceBuffer.zeros(1 << 16, np.int32)]
    buffers += [
        (sc.HostBuffer.register if kind == "registered" else sc.HostBuffer.from_array)(array)
    ]
    address = buffers[0].address if kind == "device" else buffers[1].inner.ctypes.data
    earlier = stream.record()
    buffers[0].copy_to_async(buffers[1], stream)
    for step in (buffers.clear, forget) if moment == "before" else (forget, buffers.clear):
        step()
    earlier.synchronize()
    assert is_allocated(address)
    stream.synchronize()
    assert not is_allocated(address)


def test_a_free_under_forgotten_work_is_no_hazard_and_comes_at_the_last_wait(ends):
    (device, host), one, other = ends, sc.Stream(), sc.Stream()
    address = device.address
    device.copy_to_async(host, one)
    device.copy_to_async(sc.HostBuffer.zeros(2, device.dtype), other)
    forget()
    device.free()
    for stream in one, other:
        assert is_allocated(address)
        stream.synchronize()
    assert not is_allocated(address) and list(host) == [1, 2]


def test_another_library_is_told_to_wait_for_forgotten_work(ends, stream):
    ends[0].fill_async(0, stream)
    forget()
    assert ends[0].__cuda_array_interface__["stream"] == stream.handle
    stream.synchronize()
    assert ends[0].__cuda_array_interface__["stream"] is None
