"""The simulator's answers to the driver queries for which PyCUDA has no call."""

from __future__ import annotations

from typing import Any

from . import arenas, contexts
from .constants import memory_type as _types
from .streams import lane_of


def context_id(handle: int | None = None) -> int | None:
    if handle is None:
        context = contexts.Context.get_current()
        return context.handle if context else None
    return handle if handle in contexts.alive else None


def stream_context(stream: Any) -> int | None:
    return context_id(stream._lane.state.handle)


def stream_is_blocking(stream: Any) -> bool:
    return bool(stream._lane.blocking)


def default_stream_is_done() -> bool:
    lane = lane_of(None)
    return lane.state.wait(lane.end(), polling=True)


def memory_type(address: int) -> int | None:
    block = arenas.find(address)
    if block is None:
        return None
    return _types.HOST if block.kind == "page-locked" else _types.DEVICE


def memory_context(address: int) -> int | None:
    block = arenas.find(address)
    return block.state.handle if block else None
