"""Records and waits: call the driver, then tell the tracker. Both front ends go through here.

A host's wait may be a poll, which returns False if the work is not done.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..tracking import Context, Event, Marker, Timeline
from . import backend, captures, settings, twins
from .debug import watch
from .policy import tracker
from .sites import here

Result = TypeVar("Result")


def record(event: Event, timeline: Timeline, call: Callable[[], Result]) -> Result:
    if settings.debug:
        watch.report()
    capture = captures.of_stream(timeline) if captures.active else None
    result = call()
    if capture:
        capture.record(event, timeline)
    else:
        tracker.record(event, timeline, here())
    return result


def stream_waits(timeline: Timeline, event: Event, call: Callable[[], object]) -> None:
    if settings.debug:
        watch.report()
    marker = event.latest
    capture = captures.for_wait(timeline, marker)
    call()
    if capture:
        capture.wait(timeline, marker)
        capture.kept.append(call)  # and with it the stream, until the capture is over
    else:
        tracker.wait(timeline, marker, here(), event)
        if marker.timeline and marker.timeline.may_be_captured and not timeline.is_default:
            timeline.may_be_captured = True  # a stream that waits for a captured one is captured


def wait_for_stream(timeline: Timeline, call: Callable[[Any], Result], stream: Any) -> Result:
    if captures.active:
        captures.refuse_stream(timeline, "wait for a captured stream")
    return host_wait(tracker.snapshot(timeline), None, call, stream)


def wait_for_event(event: Event, call: Callable[[], Result]) -> Result:
    marker = event.latest
    captures.refuse_marker(marker)
    return host_wait(marker, event, call)


def wait_for_context(context: Context, call: Callable[[], Result]) -> Result:
    captures.refuse_context(context)
    return host_wait(tracker.snapshot_context(context), None, call)


def host_wait(
    marker: Marker, event: Event | None, call: Callable[..., Result], *arguments: Any
) -> Result:
    site = here(3)  # now, while the device still works
    try:
        result = call(*arguments)
    except Exception:
        note_failed_wait()
        raise
    if result is not False:
        tracker.wait(None, marker, site, event)
    if settings.debug:
        watch.report()
    return result


def note_failed_wait() -> None:
    """A wait that fails gives no order, unless the error has ended all the context's work."""
    if backend.get().queries.context_has_faulted():
        tracker.wait(None, tracker.snapshot_context(twins.current_context()), here())
