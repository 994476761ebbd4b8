"""Streams and events, and the default stream's rules."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from .._system.finalizers import when_dropped
from . import _captures, _errors, _queues
from ._captures import Node, Recording
from ._constants import event_flags
from ._contexts import State, clean_up, current, handles
from ._queues import Point, Queue

by_handle: WeakValueDictionary[int, Stream] = WeakValueDictionary()


@dataclass(frozen=True)
class Lane:
    """Where work goes: a stream's queue, or a context's default one."""

    state: State
    queue: Queue

    @property
    def is_default(self) -> bool:
        return self.queue is self.state.default

    def implied(self) -> list[Point]:
        """What an action here follows by the default stream's rules."""
        with _queues.atomically():
            if self.is_default:
                return [queue.end() for queue in list(self.state.blocking)]
            return [self.state.default.end()] if self.queue.blocking else []

    def act(self, run: Callable[[], object] | None, after: Iterable[Point] = ()) -> None:
        with _queues.atomically():
            if self.is_default:
                _captures.refuse(
                    lambda queue: queue.blocking and queue in self.state.queues,
                    "the default stream would depend on a capturing blocking stream",
                )
            if recording := _captures.active.get(self.queue):
                recording.add(self.queue, run)
            else:
                after = [*self.implied(), *after]
                if self.is_default:
                    self.state.blocking.clear()
                _queues.submit(self.queue, run, after)

    def wait(self, polling: bool = False) -> bool:
        if recording := _captures.active.get(self.queue):
            raise recording.ruin("the stream was synchronized")
        return self.state.wait(self.end(), polling)

    def end(self) -> list[Point]:
        with _queues.atomically():
            return [self.queue.end()]


def lane_of(stream: Stream | None) -> Lane:
    if stream is None:
        state = current()._state
        return Lane(state, state.default)
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream or None, not {type(stream).__name__}")
    if not stream._lane.state.is_alive:
        raise _errors.LogicError("the stream's context is destroyed")
    return stream._lane


def lane_at(handle: int) -> Lane:
    if handle in (0, 1):
        return lane_of(None)
    if handle not in by_handle:
        raise _errors.invalid_handle("a call on a stream")
    return lane_of(by_handle[handle])


class Stream:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        if _errors.unsigned(flags) > 1:
            raise _errors.invalid_argument("cuStreamCreate")
        self._handle = next(handles)
        self._lane = Lane(context._state, context._state.new_queue(blocking=not flags))
        self._token = when_dropped(partial(clean_up, context, "stream"))
        with _queues.atomically():
            by_handle[self._handle] = self

    @property
    def handle(self) -> int:
        return self._handle

    def synchronize(self) -> None:
        lane_of(self).wait()

    def is_done(self) -> bool:
        return lane_of(self).wait(polling=True)

    def wait_for_event(self, event: Event) -> None:
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
        event._hold(lane_of(self))


@_errors.absent("ipc_handle", "from_ipc_handle")
class Event:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        self._state = context._state
        self._timed = not _errors.unsigned(flags) & event_flags.DISABLE_TIMING
        self._points: list[Point] = []
        self._times: list[float] = []
        self._captured: tuple[Recording, frozenset[Node]] | None = None
        self._token = when_dropped(partial(clean_up, context, "event"))

    def record(self, stream: Stream | None = None) -> Event:
        self._record(lane_of(stream))
        return self

    def synchronize(self) -> Event:
        self._wait(polling=False)
        return self

    def query(self) -> bool:
        return self._wait(polling=True)

    def _record(self, lane: Lane) -> None:
        if lane.state is not self._state:
            raise _errors.invalid_handle("cuEventRecord")
        with _queues.atomically():
            times = self._times = []
            if recording := _captures.active.get(lane.queue):
                self._captured = recording, frozenset(recording.tails[lane.queue])
                self._points = []
                return
            if self._timed or lane.is_default:
                lane.act(lambda: times.append(time.perf_counter()))
            self._captured, self._points = None, lane.end() + lane.implied()

    def _hold(self, lane: Lane) -> None:
        ours = _captures.active.get(lane.queue)
        if self._captured:
            theirs, tail = self._captured
            if _captures.active.get(theirs.origin) is not theirs or ours not in (None, theirs):
                raise (ours or theirs).ruin("the event is from another capture")
            theirs.join(lane.queue, tail)
        elif lane.is_default:
            lane.act(None, self._points)
        elif not ours:  # in any other stream, a wait does not follow the default stream
            _queues.submit(lane.queue, None, self._points)
        elif self._points:
            raise ours.ruin("it would depend on work outside the capture")

    def _wait(self, polling: bool) -> bool:
        if self._captured:
            raise self._captured[0].ruin("the event was recorded in a capturing stream")
        return self._state.wait(self._points, polling)

    def time_since(self, start: Event) -> float:
        return _milliseconds(start, self)

    def time_till(self, end: Event) -> float:
        return _milliseconds(self, end)


def _milliseconds(start: Event, end: Event) -> float:
    if not (start._timed and start._points and end._timed and end._points):
        raise _errors.invalid_handle("cuEventElapsedTime")
    if not _queues.poll(start._points + end._points):
        raise _errors.RuntimeError("cuEventElapsedTime failed: device not ready")
    return 1000 * (end._times[0] - start._times[0])
