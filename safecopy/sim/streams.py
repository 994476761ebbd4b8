"""Streams and events, and the default stream's rules."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from ..finalizers import when_dropped
from . import errors, queues
from .constants import event_flags
from .contexts import State, clean_up, current, handles
from .queues import Point, Queue


@dataclass(frozen=True)
class Lane:
    """Where work goes: a stream's queue, or a context's default one."""

    state: State
    queue: Queue
    blocking: bool = True

    @property
    def is_default(self) -> bool:
        return self.queue is self.state.default

    def implied(self) -> list[Point]:
        """What an action here follows by the default stream's rules."""
        with queues.atomically():
            if self.is_default:
                return [queue.end() for queue in self.state.blocking]
            return [self.state.default.end()] if self.blocking else []

    def act(self, run: Callable[[], object] | None, after: Iterable[Point] = ()) -> None:
        with queues.atomically():
            self.hold(run, [*self.implied(), *after])

    def hold(self, run: Callable[[], object] | None, after: list[Point]) -> None:
        """Queue an operation that follows `after` and this lane's own work, and nothing else."""
        with queues.atomically():
            if self.is_default:
                self.state.blocking.clear()
            elif self.blocking:
                self.state.blocking[self.queue] = None
            queues.submit(self.queue, run, after)

    def end(self) -> list[Point]:
        with queues.atomically():
            return [self.queue.end()]


def lane_of(stream: Stream | None) -> Lane:
    if stream is None:
        state = current()._state
        return Lane(state, state.default)
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream or None, not {type(stream).__name__}")
    if not stream._lane.state.users:
        raise errors.LogicError("the stream's context is destroyed")
    return stream._lane


class Stream:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        if errors.unsigned(flags) > 1:
            raise errors.invalid_argument("cuStreamCreate")
        self._handle = next(handles)
        self._lane = Lane(context._state, Queue(), blocking=not flags)
        self._token = when_dropped(partial(clean_up, context, "stream"))
        with queues.atomically():
            context._state.queues.add(self._lane.queue)

    @property
    def handle(self) -> int:
        return self._handle

    def synchronize(self) -> None:
        lane = lane_of(self)
        lane.state.wait(lane.end())

    def is_done(self) -> bool:
        lane = lane_of(self)
        return lane.state.wait(lane.end(), polling=True)

    def wait_for_event(self, event: Event) -> None:
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
        lane_of(self).hold(None, event._points)


@errors.absent("ipc_handle", "from_ipc_handle")
class Event:
    def __init__(self, flags: int = 0) -> None:
        context = current()
        self._state = context._state
        self._timed = not errors.unsigned(flags) & event_flags.DISABLE_TIMING
        self._points: list[Point] = []
        self._times: list[float] = []
        self._token = when_dropped(partial(clean_up, context, "event"))

    def record(self, stream: Stream | None = None) -> Event:
        lane = lane_of(stream)
        if lane.state is not self._state:
            raise errors.invalid_handle("cuEventRecord")
        with queues.atomically():
            times = self._times = []
            if self._timed or lane.is_default:
                lane.act(lambda: times.append(time.perf_counter()))
            self._points = lane.end() + lane.implied()
        return self

    def synchronize(self) -> Event:
        self._state.wait(self._points)
        return self

    def query(self) -> bool:
        return self._state.wait(self._points, polling=True)

    def time_since(self, start: Event) -> float:
        return _milliseconds(start, self)

    def time_till(self, end: Event) -> float:
        return _milliseconds(self, end)


def _milliseconds(start: Event, end: Event) -> float:
    if not (start._timed and start._points and end._timed and end._points):
        raise errors.invalid_handle("cuEventElapsedTime")
    if not queues.poll(start._points + end._points):
        raise errors.RuntimeError("cuEventElapsedTime failed: device not ready")
    return 1000 * (end._times[0] - start._times[0])
