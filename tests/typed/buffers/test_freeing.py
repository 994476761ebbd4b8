"""`free_when_done`, and frees while an exception is passing."""

import asyncio

import numpy as np
import pytest

import safecopy as sc
from tests.support import is_allocated

KINDS = [sc.DeviceBuffer, sc.HostBuffer, sc.ManagedBuffer, sc.PitchedBuffer]


def in_flight(kind, stream):
    buffer = kind.zeros((2, 4), np.int32)
    sc.DeviceBuffer.zeros((2, 4), np.int32).copy_to_async(buffer, stream)
    return buffer


def test_the_memory_is_freed_by_the_wait_that_covers_its_work():
    stream, device = sc.Stream(), sc.DeviceBuffer.from_array([1, 2])
    host, address = sc.HostBuffer.zeros(2, int), device.address
    pending = device.copy_to_async(host, stream)
    device.free_when_done()
    assert is_allocated(address)
    assert pending.wait().to_array().tolist() == [1, 2]
    assert not is_allocated(address)


@pytest.mark.parametrize("kind", KINDS)
def test_the_buffer_is_gone_at_once_and_a_second_call_does_nothing(kind):
    buffer = in_flight(kind, stream := sc.Stream())
    buffer.free_when_done()
    buffer.free_when_done()
    stream.synchronize()
    with pytest.raises(sc.UseAfterFreeError):
        buffer.to_array()
    with pytest.raises(sc.DoubleFreeError):
        buffer.free()


@pytest.mark.parametrize("kind", KINDS)
def test_a_slice_cannot_be_given_up(kind):
    buffer = kind.zeros((2, 4), np.int32)
    with pytest.raises(sc.UsageError, match="cannot be freed"):
        buffer[:1].free_when_done()
    assert not buffer.to_array().any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, asyncio.CancelledError])
def test_a_free_in_a_finally_keeps_the_exception_that_is_passing(kind, error):
    buffer = in_flight(kind, stream := sc.Stream())
    with pytest.raises(error):
        try:
            raise error
        finally:
            buffer.free()
    stream.synchronize()
    with pytest.raises(sc.UseAfterFreeError):
        buffer.to_array()


def test_a_free_in_a_finally_is_a_hazard_if_no_exception_is_passing():
    buffer = in_flight(sc.DeviceBuffer, stream := sc.Stream())
    with pytest.raises(sc.FreeInFlightError):
        try:
            pass
        finally:
            buffer.free()
    stream.synchronize()
