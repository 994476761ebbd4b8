"""Records and waits: call the driver, then tell the tracker. Both front ends go through here.

A host's wait may be a poll, which returns False if the work is not done.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..tracking import Context, Event, Marker, Timeline
from . import captures, settings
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
    result = call(*arguments)
    if result is not False:
        tracker.wait(None, marker, site, event)
    if settings.debug:
        watch.report()
    return result
