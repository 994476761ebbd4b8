"""The simulator's version of `DriverQueries`: the queries for which PyCUDA has no call."""

from __future__ import annotations

from collections.abc import Callable

from . import _arenas, _captures, _contexts
from ._constants import memory_type as _types
from ._streams import by_handle, resolve_stream


def context_id(handle: int | None = None) -> int | None:
    if handle is None:
        context = _contexts.Context.get_current()
        handle = context.handle if context else None
    return handle if handle in _contexts.alive else None


def primary_device(identity: int | None) -> int | None:
    primaries = _contexts.primaries.values()
    return next(
        (each.ordinal for each in primaries if each.is_alive and each.handle == identity), None
    )


def stream_id(handle: int) -> int | None:
    return handle if handle in by_handle else None


def stream_context(handle: int) -> int | None:
    stream = by_handle.get(handle)
    return context_id(stream._cu_stream.cu_context.handle) if stream else None


def stream_is_blocking(handle: int) -> bool:
    return by_handle[handle]._cu_stream.queue.blocking


def stream_is_capturing(handle: int) -> bool:
    return handle in by_handle and by_handle[handle]._cu_stream.queue in _captures.active


def context_has_faulted() -> bool:
    """Return True only once for each fault, since a simulated context stays usable after one."""
    cu_context = _contexts.alive.get(context_id() or 0)
    if not (cu_context and cu_context.has_faulted):
        return False
    cu_context.has_faulted = False
    return True


def default_stream_is_done() -> bool:
    return resolve_stream(None).wait(polling=True)


def parameter_layout(stream: int, launch: Callable[[memoryview], object]) -> None:
    """Return None: the simulator compiles nothing, so it does not know the layout."""


def memory_type(address: int) -> int | None:
    block = _arenas.find(address)
    if block is None:
        return None
    return _types.HOST if block.kind == "page-locked" else _types.DEVICE


def memory_context(address: int) -> int | None:
    block = _arenas.find(address)
    return block.cu_context.handle if block else None


def memory_range(address: int) -> range:
    block = _arenas.find(address)
    return range(block.start, block.start + block.size) if block else range(0)
