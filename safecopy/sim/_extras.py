"""The simulator's side of the driver calls that PyCUDA lacks. They work on plain handles."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field

from . import _arenas, _captures, _errors, _queues, _transfers
from ._constants import event_flags
from ._contexts import current, handles
from ._queues import Point, Queue
from ._streams import Event, resolve_handle

_EXPORTED = struct.Struct("48s2Q")
_MAGIC = b"an event of safecopy's simulator".ljust(48)


@dataclass
class _Graph:
    nodes: list[_captures.Node]
    last_launch: list[Point] = field(default_factory=list)


_events: dict[int, Event] = {}
_shared: set[int] = set()
_graphs: dict[int, _Graph] = {}


def new_event(interprocess: bool) -> int:
    handle = next(handles)
    _events[handle] = Event(event_flags.DISABLE_TIMING)
    return handle


def destroy_event(event: int) -> None:
    del _events[event]
    _shared.discard(event)


def record(event: int, stream: int) -> None:
    _events[event]._record(resolve_handle(stream))
    if event in _shared:
        _catch_up(event)


def wait_in(stream: int, event: int) -> None:
    _events[event]._hold(resolve_handle(stream))


def synchronize(event: int) -> None:
    _events[event]._wait(polling=False)


def query(event: int) -> bool:
    return _events[event]._wait(polling=True)


def export_event(event: int) -> bytes:
    _shared.add(event)
    _catch_up(event)
    return _EXPORTED.pack(_MAGIC, os.getpid(), event)


def import_event(exported: bytes) -> int:
    magic, process, _ = _EXPORTED.unpack(exported)
    if magic != _MAGIC or process == os.getpid():
        raise _errors.invalid_argument("cuIpcOpenEventHandle")
    handle = new_event(interprocess=True)
    _shared.add(handle)
    return handle


def _catch_up(event: int) -> None:
    """Another process cannot make our work run. So it runs at once, and their waits are short."""
    _queues.finish(_events[event]._points)


def register(address: int, size: int) -> None:
    _arenas.register(address, size, current()._cu_context)


def unregister(address: int) -> None:
    block = _arenas.find(address)
    if block is None or block.arena:
        raise _errors.invalid_argument("cuMemHostUnregister")
    _queues.finish_everything()
    _arenas.release(block)


def copy_rows(
    destination: tuple[int, int, bool],
    source: tuple[int, int, bool],
    width: int,
    height: int,
    stream: int,
) -> None:
    to, origin = (
        _transfers.end_at(address, (height, width), (pitch, 1), on_host)
        for address, pitch, on_host in (destination, source)
    )
    _transfers.copy(to, origin, resolve_handle(stream), is_async=True)


def begin_capture(stream: int) -> None:
    cu_stream = resolve_handle(stream)
    if cu_stream.is_default or cu_stream.queue in _captures.active:
        raise _errors.invalid_argument("cuStreamBeginCapture")
    _captures.Recording(cu_stream.queue).join(cu_stream.queue)


def end_capture(stream: int) -> int:
    handle = next(handles)
    _graphs[handle] = _Graph(_captures.active[resolve_handle(stream).queue].end())
    return handle


def launch_graph(graph: int, stream: int) -> None:
    """Each captured stream gets a queue of its own, so that unordered branches stay unordered."""
    launched, cu_stream = _graphs[graph], resolve_handle(stream)
    with _queues.atomically():
        cu_stream.enqueue(None, launched.last_launch)
        start = cu_stream.end()
        branches: dict[Queue, Queue] = {}
        ends: dict[_captures.Node, Point] = {}
        for node in launched.nodes:
            branch = branches.setdefault(node.queue, Queue())
            _queues.submit(branch, node.run, [*start, *(ends[each] for each in node.after)])
            ends[node] = branch.end()
        cu_stream.enqueue(None, [branch.end() for branch in branches.values()])
        launched.last_launch = cu_stream.end()


def destroy_graph(graph: int) -> None:
    del _graphs[graph]
