"""Records and waits: call the driver, then tell the tracker. Both front ends go through here.

A host's wait may be a poll, which returns False if the work is not done.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

from .._session import registry
from .._session.sites import here
from .._session.state import get_backend, session
from .._tracking import Context, Event, Marker, Timeline
from . import captures

Result = TypeVar("Result")
Arguments = tuple[Any, ...]  # of a driver call, since a `partial` for each would be slow

_session: Final = session
_tracker: Final = session.tracker
_capturing: Final = captures.active


def record(
    event: Event, timeline: Timeline, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    if _session.observer is not None:
        _session.observer.report()
    capture = captures.of_stream(timeline) if _capturing else None
    result = call(*arguments)
    if capture is not None:
        capture.record(event, timeline)
    else:
        _tracker.record(event, timeline, here())
    return result


def stream_waits(
    timeline: Timeline, event: Event, call: Callable[..., object], arguments: Arguments = ()
) -> None:
    if _session.observer is not None:
        _session.observer.report()
    marker = event.latest
    capture = captures.for_wait(timeline, marker) if _capturing or _is_captured(marker) else None
    call(*arguments)
    if capture is not None:
        capture.wait(timeline, marker)
        capture.kept.append((call, arguments))  # and with it the stream, until the capture is over
    else:
        _tracker.wait(timeline, marker, here(), event)
        if marker.timeline and marker.timeline.may_be_captured and not timeline.is_default:
            timeline.may_be_captured = True  # a stream that waits for a captured one is captured


def wait_for_stream(
    timeline: Timeline, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    if _capturing:
        captures.refuse_stream(timeline, "wait for a captured stream")
    return host_wait(_tracker.snapshot(timeline), None, call, arguments)


def wait_for_event(event: Event, call: Callable[..., Result], arguments: Arguments = ()) -> Result:
    marker = event.latest
    if _is_captured(marker):
        captures.refuse_marker(marker)
    return host_wait(marker, event, call, arguments)


def wait_for_context(context: Context, call: Callable[[], Result]) -> Result:
    captures.refuse_context(context)
    return host_wait(_tracker.snapshot_context(context), None, call)


def _is_captured(marker: Marker) -> bool:
    return marker.timeline is not None and type(marker.timeline.context) is not Context


def host_wait(
    marker: Marker, event: Event | None, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    site = here()  # now, while the device still works
    try:
        result = call(*arguments)
    except Exception:
        note_failed_wait()
        raise
    if result is not False:
        _tracker.wait(None, marker, site, event)
    if _session.observer is not None:
        _session.observer.report()
    return result


def note_failed_wait() -> None:
    """A wait that fails gives no order, unless the error has ended all the context's work."""
    if get_backend().queries.context_has_faulted():
        _tracker.wait(None, _tracker.snapshot_context(registry.current_context()), here())
