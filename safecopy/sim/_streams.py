"""Streams, events, and the implicit ordering between the default stream and blocking streams."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from .._system.finalizers import when_dropped
from . import _captures, _errors, _queues
from ._captures import GraphNode, StreamCapture
from ._constants import event_flags
from ._contexts import CuContext, clean_up, current, handles
from ._queues import Queue, QueuePoint

by_handle: WeakValueDictionary[int, Stream] = WeakValueDictionary()


@dataclass(frozen=True)
class CuStream:
    """The driver's state for one stream, or for a context's default stream. `Stream` wraps this."""

    cu_context: CuContext
    queue: Queue

    @property
    def is_default(self) -> bool:
        return self.queue is self.cu_context.default

    def implicit_dependencies(self) -> list[QueuePoint]:
        """Return the work in other streams that a new action in this stream is ordered after.

        The default stream is ordered after all blocking streams, and a blocking stream is ordered
        after the default stream.
        """
        with _queues.atomically():
            if self.is_default:
                return [queue.end() for queue in list(self.cu_context.busy_blocking)]
            return [self.cu_context.default.end()] if self.queue.blocking else []

    def enqueue(self, run: Callable[[], object] | None, after: Iterable[QueuePoint] = ()) -> None:
        """Queue an action, or capture it. If `run` is None, the action only adds dependencies."""
        with _queues.atomically():
            if self.is_default:
                _captures.forbid_while_capturing(
                    lambda queue: queue.blocking and queue in self.cu_context.queues,
                    "the default stream would depend on a capturing blocking stream",
                )
            if capture := _captures.active.get(self.queue):
                capture.add(self.queue, run)
            else:
                after = [*self.implicit_dependencies(), *after]
                if self.is_default:
                    self.cu_context.busy_blocking.clear()
                _queues.submit(self.queue, run, after)

    def wait(self, polling: bool = False) -> bool:
        if capture := _captures.active.get(self.queue):
            raise capture.invalidate("the stream was synchronized")
        return self.cu_context.wait(self.end(), polling)

    def end(self) -> list[QueuePoint]:
        with _queues.atomically():
            return [self.queue.end()]


def resolve_stream(stream: Stream | None) -> CuStream:
    if stream is None:
        cu_context = current()._cu_context
        return CuStream(cu_context, cu_context.default)
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream or None, not {type(stream).__name__}")
    if not stream._cu_stream.cu_context.is_alive:
        raise _errors.LogicError("the stream's context is destroyed")
    return stream._cu_stream


def resolve_handle(handle: int) -> CuStream:
    if handle in (0, 1):  # the null stream and CU_STREAM_LEGACY
        return resolve_stream(None)
    if handle not in by_handle:
        raise _errors.invalid_handle("a call on a stream")
    return resolve_stream(by_handle[handle])


class Stream:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        if _errors.unsigned(flags) > 1:
            raise _errors.invalid_argument("cuStreamCreate")
        self._handle = next(handles)
        cu_context = context._cu_context
        self._cu_stream = CuStream(cu_context, cu_context.new_queue(blocking=not flags))
        self._token = when_dropped(partial(clean_up, context, "stream"))
        with _queues.atomically():
            by_handle[self._handle] = self

    @property
    def handle(self) -> int:
        return self._handle

    def synchronize(self) -> None:
        resolve_stream(self).wait()

    def is_done(self) -> bool:
        return resolve_stream(self).wait(polling=True)

    def wait_for_event(self, event: Event) -> None:
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
        event._make_stream_wait(resolve_stream(self))


@_errors.unsimulated_methods("ipc_handle", "from_ipc_handle")
class Event:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        self._cu_context = context._cu_context
        self._timed = not _errors.unsigned(flags) & event_flags.DISABLE_TIMING
        self._points: list[QueuePoint] = []  # the work that the latest record represents
        self._times: list[float] = []  # gets one timestamp when that record runs
        # If the latest record was captured: the capture, and the nodes that the record represents.
        self._captured: tuple[StreamCapture, frozenset[GraphNode]] | None = None
        self._token = when_dropped(partial(clean_up, context, "event"))

    def record(self, stream: Stream | None = None) -> Event:
        self._record(resolve_stream(stream))
        return self

    def synchronize(self) -> Event:
        self._wait(polling=False)
        return self

    def query(self) -> bool:
        return self._wait(polling=True)

    def _record(self, cu_stream: CuStream) -> None:
        if cu_stream.cu_context is not self._cu_context:
            raise _errors.invalid_handle("cuEventRecord")
        with _queues.atomically():
            times = self._times = []
            if capture := _captures.active.get(cu_stream.queue):
                self._captured = capture, frozenset(capture.dependencies[cu_stream.queue])
                self._points = []
                return
            # As measured on a real driver, recording an untimed event does not order a blocking
            # stream after the default stream. The event itself is ordered after both streams.
            if self._timed or cu_stream.is_default:
                cu_stream.enqueue(lambda: times.append(time.perf_counter()))
            self._captured, self._points = None, cu_stream.end() + cu_stream.implicit_dependencies()

    def _make_stream_wait(self, cu_stream: CuStream) -> None:
        stream_capture = _captures.active.get(cu_stream.queue)
        if self._captured:
            event_capture, nodes = self._captured
            has_ended = _captures.active.get(event_capture.origin) is not event_capture
            if has_ended or stream_capture not in (None, event_capture):
                capture = stream_capture or event_capture
                raise capture.invalidate("the event is from another capture")
            event_capture.join(cu_stream.queue, nodes)
        elif cu_stream.is_default:
            cu_stream.enqueue(None, self._points)
        elif not stream_capture:
            # Not `enqueue`: a wait for an event does not order a stream after the default stream.
            _queues.submit(cu_stream.queue, None, self._points)
        elif self._points:
            raise stream_capture.invalidate("it would depend on work outside the capture")

    def _wait(self, polling: bool) -> bool:
        if self._captured:
            raise self._captured[0].invalidate("the event was recorded in a capturing stream")
        return self._cu_context.wait(self._points, polling)

    def time_since(self, start: Event) -> float:
        return _elapsed_milliseconds(start, self)

    def time_till(self, end: Event) -> float:
        return _elapsed_milliseconds(self, end)


def _elapsed_milliseconds(start: Event, end: Event) -> float:
    if not (start._timed and start._points and end._timed and end._points):
        raise _errors.invalid_handle("cuEventElapsedTime")
    if not _queues.poll(start._points + end._points):
        raise _errors.RuntimeError("cuEventElapsedTime failed: device not ready")
    return 1000 * (end._times[0] - start._times[0])
