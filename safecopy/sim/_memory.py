"""PyCUDA's allocations of device, page-locked, registered, aligned and managed memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._system.finalizers import when_dropped
from . import _arenas, _errors, _queues
from ._constants import mem_attach_flags
from ._contexts import clean_up, current
from ._errors import unsigned
from ._streams import Stream, resolve_stream
from ._transfers import data_address

Shape = int | Iterable[int]


class BaseAllocation:
    """An allocation that is freed once: by `free`, or else when the object is dropped."""

    def __init__(self, address: int, free: Callable[[], None]) -> None:
        self._address = address
        self._pending_free = [free]  # emptied by the free; shared with the finalizer
        self._token = when_dropped(partial(_free_once, self._pending_free))

    def free(self) -> None:
        if not self._pending_free:
            raise _errors.invalid_handle(f"{type(self).__name__}.free")
        _free_once(self._pending_free)


def _free_once(pending_free: list[Callable[[], None]]) -> None:
    if pending_free:
        pending_free.pop()()


def release(block: _arenas.Block) -> None:
    """Free a block. Like current drivers, first wait for all queued work."""
    _queues.finish_everything()
    _arenas.release(block)


def allocate_block(size: int, kind: _arenas.Kind) -> tuple[int, Callable[[], None]]:
    """Allocate in the current context. Return the address, and a function that frees it."""
    context = current()
    block = _arenas.allocate(size, kind, context._cu_context)
    return block.start, partial(clean_up, context, f"{kind} allocation", partial(release, block))


class Pointer:
    """The base of the objects that PyCUDA accepts as a device address, besides an int."""

    _address: int

    def __index__(self) -> int:
        return self._address

    def __int__(self) -> int:
        return self.__index__()

    def as_buffer(self, size: int, offset: int = 0) -> memoryview:
        return _arenas.bytes_at(int(self) + offset, size).data


class PointerHolderBase(Pointer):
    def get_pointer(self) -> int:
        raise NotImplementedError("a subclass of PointerHolderBase defines get_pointer")

    def __index__(self) -> int:
        return int(self.get_pointer())


class DeviceAllocation(BaseAllocation, Pointer):
    pass


class ManagedAllocation(DeviceAllocation):
    def get_device_pointer(self) -> int:
        return self._address

    def attach(self, mem_flags: int, stream: Stream | None = None) -> None:
        resolve_stream(stream).enqueue(None)


class HostPointer(BaseAllocation):
    def get_device_pointer(self) -> int:
        return self._address


class PagelockedHostAllocation(HostPointer):
    _flags = 0

    def get_flags(self) -> int:
        return self._flags


class AlignedHostAllocation(HostPointer):
    """Pageable memory. It stays valid after `free`, so that a stale array cannot crash Python."""

    def __init__(self, size: int, alignment: int) -> None:
        if unsigned(alignment).bit_count() != 1:
            raise _errors.LogicError("aligned_malloc failed: alignment must be a power of two")
        self._storage = np.empty(size + alignment, np.uint8)
        start = data_address(self._storage)
        super().__init__(start + -start % alignment, lambda: None)

    def get_device_pointer(self) -> int:
        block = _arenas.find(self._address)
        if block is None:  # the memory has not been registered
            raise _errors.invalid_argument("cuMemHostGetDevicePointer")
        return self._address


class RegisteredHostMemory(HostPointer):
    def __init__(self, array: NDArray[Any]) -> None:
        context, start = current(), data_address(array)
        _arenas.register(start, array.nbytes, context._cu_context)
        unregister = partial(_unregister, _arenas.find(start), array)
        super().__init__(start, partial(clean_up, context, "host allocation", unregister))
        self._array = array

    def unregister(self) -> None:
        self.free()


def _unregister(block: _arenas.Block | None, array: NDArray[Any]) -> None:
    """Unregister a block. `array` owns its memory, and must live until the queued work has run."""
    if block:
        release(block)


def address_of(pointer: Pointer | int) -> int:
    return int(pointer) if isinstance(pointer, Pointer) else unsigned(pointer)


def mem_alloc(size: int, /) -> DeviceAllocation:
    if not unsigned(size):
        raise _errors.invalid_argument("cuMemAlloc")
    return DeviceAllocation(*allocate_block(size, "device"))


def mem_alloc_pitch(width: int, height: int, access_size: int) -> tuple[DeviceAllocation, int]:
    if access_size not in (4, 8, 16):
        raise _errors.invalid_argument("cuMemAllocPitch")
    pitch = unsigned(width) + -width % _arenas.ALIGNMENT
    return mem_alloc(pitch * unsigned(height)), pitch


def mem_get_info() -> tuple[int, int]:
    return _arenas.CAPACITY - current()._cu_context.arena.used, _arenas.CAPACITY


def mem_get_address_range(pointer: Pointer | int, /) -> tuple[int, int]:
    current()
    block = _arenas.find(address_of(pointer))
    if block is None:
        raise _errors.LogicError("cuMemGetAddressRange failed: not found")
    return block.start, block.size


def allocate_array(
    allocate: Callable[[int], BaseAllocation], shape: Shape, dtype: DTypeLike, order: str
) -> NDArray[Any]:
    """Return an array over a new allocation. As in PyCUDA, its `base` is the allocation object."""
    dtype = np.dtype(dtype)
    shape = (unsigned(shape),) if isinstance(shape, int) else tuple(map(unsigned, shape))
    if order not in ("C", "F"):
        raise _errors.LogicError("numpy_empty failed: unrecognized order specifier")
    allocation = allocate(dtype.itemsize * prod(shape))
    fortran_strides = tuple(dtype.itemsize * prod(shape[:axis]) for axis in range(len(shape)))
    vars(allocation)["__array_interface__"] = {
        "version": 3,
        "data": (allocation._address, False),
        "shape": shape,
        "strides": fortran_strides if order == "F" else None,
        "typestr": f"|V{dtype.itemsize}",
        "descr": dtype,
    }
    return np.asarray(allocation)


def pagelocked_empty(
    shape: Shape, dtype: DTypeLike, order: str = "C", mem_flags: int = 0
) -> NDArray[Any]:
    def allocate(size: int) -> BaseAllocation:
        allocation = PagelockedHostAllocation(*allocate_block(max(size, 1), "page-locked"))
        allocation._flags = unsigned(mem_flags)
        return allocation

    return allocate_array(allocate, shape, dtype, order)


def aligned_empty(
    shape: Shape, dtype: DTypeLike, order: str = "C", alignment: int = 4096
) -> NDArray[Any]:
    return allocate_array(lambda size: AlignedHostAllocation(size, alignment), shape, dtype, order)


def register_host_memory(ary: NDArray[Any], flags: int = 0) -> NDArray[Any]:
    """Page-lock an array's memory, for as long as the new array over it that this returns lives."""
    if not (isinstance(ary, np.ndarray) and ary.flags.c_contiguous):
        raise _errors.LogicError("register_host_memory failed: ary is not a contiguous numpy array")
    if not ary.nbytes or unsigned(flags) > 0xF:
        raise _errors.invalid_argument("cuMemHostRegister")
    registered = allocate_array(lambda _: RegisteredHostMemory(ary), ary.shape, ary.dtype, "C")
    if not ary.flags.writeable:
        registered.flags.writeable = False
    return registered


def managed_empty(
    shape: Shape, dtype: DTypeLike, order: str = "C", mem_flags: int = 0
) -> NDArray[Any]:
    def allocate(size: int) -> BaseAllocation:
        if not size or mem_flags not in (mem_attach_flags.GLOBAL, mem_attach_flags.HOST):
            raise _errors.invalid_argument("cuMemAllocManaged")
        return ManagedAllocation(*allocate_block(size, "managed"))

    return allocate_array(allocate, shape, dtype, order)
