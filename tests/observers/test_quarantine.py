"""Freed device addresses are held back, so that a stale pointer cannot hit a new allocation."""

import gc
from unittest import mock

import numpy as np
import pytest

import safecopy as sc
from safecopy._session import quarantine
from safecopy._session.state import get_backend
from safecopy._tracking import Allocation, Region
from safecopy._tracking.history import History
from tests.faults import injection
from tests.support import is_allocated


@pytest.fixture(autouse=True)
def no_freed_ranges(debug):
    quarantine._freed_ranges.clear()


def stale_pointer(cuda, size):
    allocation = cuda.mem_alloc(size)
    pointer = int(allocation)
    allocation.free()
    return pointer


def held_bytes():
    held = quarantine._by_context.get(get_backend().queries.context_id())
    return sum(block.region.width for block in held.all()) if held else 0


@pytest.mark.parametrize(
    ("old", "new"), [(256, 256), (4 << 20, 4 << 20), (256, 2048), (1 << 16, 4)]
)
def test_a_stale_pointer_is_caught_after_later_allocations(cuda, old, new):
    pointer = stale_pointer(cuda, old)
    later = [cuda.mem_alloc(new) for _ in range(5)]
    assert pointer not in map(int, later)
    with pytest.raises(sc.UseAfterFreeError):
        cuda.memset_d8(pointer, 0, 4)
    for each in later:
        cuda.memset_d8(int(each), 0, new)


def test_typed_buffers_too(cuda):
    with sc.DeviceBuffer.empty(64, np.int32) as buffer:
        pointer = buffer.address
    later = sc.DeviceBuffer.empty(64, np.int32)
    assert later.address != pointer
    with pytest.raises(sc.UseAfterFreeError):
        cuda.memset_d8(pointer, 0, 4)


def test_only_the_latest_frees_are_held_back(cuda):
    keeper = cuda.mem_alloc(512)
    pointers = [stale_pointer(cuda, 512) for _ in range(3 * quarantine.MAX_FREED_RANGES)]
    assert len(set(pointers[-quarantine.MAX_FREED_RANGES :])) == quarantine.MAX_FREED_RANGES
    assert len(set(pointers)) < len(pointers) and int(keeper) not in pointers


def test_no_more_bytes_are_held_than_the_limit(cuda):
    keeper, size = cuda.mem_alloc(512), quarantine.MAX_BYTES // 4
    for _ in range(10):
        assert stale_pointer(cuda, size) != int(keeper)
        assert held_bytes() <= quarantine.MAX_BYTES
    assert held_bytes() >= size


def test_they_are_released_when_memory_runs_short(cuda):
    pointer = stale_pointer(cuda, 4 << 20)
    keeper = cuda.mem_alloc(4 << 20)
    assert quarantine.holds(pointer)
    call = mock.Mock(side_effect=[cuda.MemoryError("out of memory"), keeper])
    assert quarantine.making_room(call) is keeper and not held_bytes()
    with pytest.raises(cuda.MemoryError):
        cuda.mem_alloc(1 << 46)


@pytest.mark.sim
def test_an_allocation_that_needs_the_held_memory_gets_it(cuda):
    keeper = cuda.mem_alloc(512)
    stale_pointer(cuda, 100 << 20)
    stale_pointer(cuda, 100 << 20)
    free, _ = cuda.mem_get_info()
    assert held_bytes() >= 100 << 20
    assert int(cuda.mem_alloc(free + (50 << 20))) != int(keeper) and not held_bytes()


def test_they_go_with_the_last_allocation_and_so_keep_no_context_alive(cuda):
    context = cuda.Device(0).make_context()
    try:
        pointer = stale_pointer(cuda, 4 << 20)
        last = cuda.mem_alloc(4 << 20)
        assert quarantine.holds(pointer)
        last.free()
        gc.collect()
        assert not quarantine.holds(pointer) and not is_allocated(pointer)
    finally:
        context.pop()
        context.detach()


@pytest.mark.sim
def test_another_thread_may_free_at_any_moment_of_an_allocation(plain):
    def free():
        quarantine.add_freed(Allocation(Region(8, 16), History()))

    for number in range(1, 60):
        plain.cuda.mem_alloc(64).free()
        with injection.at(injection.interruptible, [number], free):
            block = plain.cuda.mem_alloc(64)
        assert not quarantine.holds(int(block))
