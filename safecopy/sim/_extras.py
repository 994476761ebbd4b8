"""The simulator's version of `ExtraCalls`: the driver calls that PyCUDA lacks.

Streams, events and graphs are integer handles here.
"""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from . import _arenas, _captures, _errors, _queues, _transfers
from ._constants import event_flags
from ._contexts import current, handles
from ._queues import Queue, QueuePoint
from ._streams import Event, resolve_handle

GREATEST_PRIORITY = -5  # as on an H100
_IPC_HANDLE = struct.Struct("48s2Q")  # `_MAGIC`, the id of the exporting process, and the event
_MAGIC = b"an event of safecopy's simulator".ljust(48)


@dataclass
class _GraphExec:
    nodes: list[_captures.GraphNode]
    # The end of the previous launch. CUDA orders the launches of one executable graph.
    last_launch: list[QueuePoint] = field(default_factory=list)


_events: dict[int, Event] = {}
_interprocess_events: set[int] = set()
_priorities: WeakKeyDictionary[Queue, int] = WeakKeyDictionary()
_graphs: dict[int, _GraphExec] = {}


def new_event(interprocess: bool) -> int:
    handle = next(handles)
    _events[handle] = Event(event_flags.DISABLE_TIMING)
    return handle


def destroy_event(event: int) -> None:
    del _events[event]
    _interprocess_events.discard(event)


def record(event: int, stream: int) -> None:
    _events[event]._record(resolve_handle(stream))
    if event in _interprocess_events:
        _finish_recorded_work(event)


def wait_in(stream: int, event: int) -> None:
    _events[event]._make_stream_wait(resolve_handle(stream))


def synchronize(event: int) -> None:
    _events[event]._wait(polling=False)


def query(event: int) -> bool:
    return _events[event]._wait(polling=True)


def export_event(event: int) -> bytes:
    _interprocess_events.add(event)
    _finish_recorded_work(event)
    return _IPC_HANDLE.pack(_MAGIC, os.getpid(), event)


def import_event(exported: bytes) -> int:
    magic, process, _ = _IPC_HANDLE.unpack(exported)
    if magic != _MAGIC or process == os.getpid():
        raise _errors.invalid_argument("cuIpcOpenEventHandle")
    handle = new_event(interprocess=True)
    _interprocess_events.add(handle)
    return handle


def _finish_recorded_work(event: int) -> None:
    """Run the work before an interprocess event's record now.

    Simulated work runs only when this process waits for it, so a wait in another process could not
    make it run. Since the work is done at once, the other process has nothing to wait for.
    """
    _queues.finish(_events[event]._points)


def set_priority(stream: int, priority: int) -> None:
    """Store the priority. It does not change the schedule, since it promises no order."""
    _priorities[resolve_handle(stream).queue] = max(GREATEST_PRIORITY, min(0, priority))


def priority(stream: int) -> int:
    return _priorities.get(resolve_handle(stream).queue, 0)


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
    dst, src = (
        _transfers.operand_at(address, (height, width), (pitch, 1), on_host)
        for address, pitch, on_host in (destination, source)
    )
    _transfers.copy(dst, src, resolve_handle(stream), is_async=True)


def begin_capture(stream: int) -> None:
    cu_stream = resolve_handle(stream)
    if cu_stream.is_default or cu_stream.queue in _captures.active:
        raise _errors.invalid_argument("cuStreamBeginCapture")
    _captures.StreamCapture(cu_stream.queue).join(cu_stream.queue)


def end_capture(stream: int) -> int:
    handle = next(handles)
    _graphs[handle] = _GraphExec(_captures.active[resolve_handle(stream).queue].end())
    return handle


def launch_graph(graph: int, stream: int) -> None:
    """Queue the graph's nodes in the stream.

    Each captured stream gets a queue of its own, so that unordered branches stay unordered.
    """
    launched, cu_stream = _graphs[graph], resolve_handle(stream)
    with _queues.atomically():
        cu_stream.enqueue(None, launched.last_launch)
        start = cu_stream.end()
        branches: dict[Queue, Queue] = {}
        ends: dict[_captures.GraphNode, QueuePoint] = {}
        for node in launched.nodes:
            branch = branches.setdefault(node.queue, Queue())
            _queues.submit(branch, node.run, [*start, *(ends[each] for each in node.after)])
            ends[node] = branch.end()
        cu_stream.enqueue(None, [branch.end() for branch in branches.values()])
        launched.last_launch = cu_stream.end()


def destroy_graph(graph: int) -> None:
    del _graphs[graph]
