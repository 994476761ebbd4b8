"""Event records and waits, which order work, for both the typed API and the hooks.

Each function makes its driver call first, and tells the tracker only if the call succeeds. The call
for a host wait may be a poll, such as `Stream.is_done`. A poll that returns False orders nothing.

Each function also reports the hazards that the page guards and CUPTI have detected so far.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeVar

from .._observers.hand_offs import control as hand_offs
from .._session import registry
from .._session.sites import here
from .._session.state import get_backend, session
from .._tracking import ContextState, EventState, StreamState, SyncPoint
from . import captures

Result = TypeVar("Result")
# The arguments of a driver call. They are passed beside the function, because making a closure or a
# `partial` for every call would be slow.
Arguments = tuple[Any, ...]

# Compiled code reads a `Final` name without a lookup.
_session: Final = session
_tracker: Final = session.tracker
_capturing: Final = captures.active

session.connect_hand_offs(hand_offs.set_debug)


def record(
    event: EventState, stream: StreamState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    """Record an event in a stream."""
    _session.report_observed()
    capture = captures.of_stream(stream) if _capturing else None
    result = call(*arguments)
    if capture is not None:
        capture.record(event, stream)
    else:
        _tracker.record(event, stream, here())
    return result


def stream_waits(
    stream: StreamState, event: EventState, call: Callable[..., object], arguments: Arguments = ()
) -> None:
    """Make a stream's later work wait for the event's latest record."""
    _session.report_observed()
    sync_point = event.latest
    capture = (
        captures.for_wait(stream, sync_point) if _capturing or _is_captured(sync_point) else None
    )
    call(*arguments)
    if capture is not None:
        capture.wait(stream, sync_point)
        capture.kept.append((call, arguments))  # keeps the stream alive until the capture ends
    else:
        _tracker.wait(stream, sync_point, here(), event)
        if sync_point.stream and sync_point.stream.may_be_captured and not stream.is_default:
            # If other code is capturing the event's stream, this stream joins that capture.
            stream.may_be_captured = True


def wait_for_stream(
    stream: StreamState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    """Make the host wait for the work that has been queued in a stream so far."""
    if _capturing:
        captures.refuse_stream(stream, "wait for a captured stream")
    return host_wait(_tracker.snapshot(stream), None, call, arguments)


def wait_for_event(
    event: EventState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    """Make the host wait for the event's latest record."""
    _session.catch_up()  # another library may have recorded the event
    sync_point = event.latest
    if _is_captured(sync_point):
        captures.refuse_sync_point(sync_point)
    return host_wait(sync_point, event, call, arguments)


def wait_for_context(context: ContextState, call: Callable[[], Result]) -> Result:
    """Make the host wait for every stream of a context."""
    captures.refuse_context(context)
    return host_wait(_tracker.snapshot_context(context), None, call)


def note_timing(sync_point: SyncPoint, event: EventState) -> None:
    """Note that the program has got an event's time, which counts as a poll that succeeded."""
    if _tracker.advisor is not None:
        _tracker.advisor.on_event_timing(sync_point)
    host_wait(sync_point, event, lambda: True)


def _is_captured(sync_point: SyncPoint) -> bool:
    """Was the sync point recorded in a capture? Its stream's context is then a `Capture`."""
    return sync_point.stream is not None and type(sync_point.stream.context) is not ContextState


def host_wait(
    sync_point: SyncPoint,
    event: EventState | None,
    call: Callable[..., Result],
    arguments: Arguments = (),
) -> Result:
    """Make the driver call for a host wait, then mark the work up to `sync_point` as finished.

    The caller takes `sync_point` before the wait, because other threads may queue more work during
    the wait, and the wait does not cover that work. `event` is the event that is waited for, if
    any, and is kept only for reports.
    """
    site = here()  # before the wait, so that its cost overlaps with the device's work
    try:
        if _tracker.advisor is None:
            result = call(*arguments)
        else:
            result = _tracker.advisor.host_wait(sync_point, event, site, partial(call, *arguments))
    except Exception:
        note_failed_wait()
        raise
    if result is not False:  # False is from a poll that found the work unfinished
        _tracker.wait(None, sync_point, site, event)
        if _session.is_cupti_postponed and _session.start_cupti is not None:
            _session.start_cupti()
    _session.report_observed()
    return result


def note_failed_wait() -> None:
    """Account for a wait that raised an error.

    Such a wait orders nothing, unless the error is sticky, as an illegal address is. A sticky error
    ends all the context's work, so none of that work is in flight any more.
    """
    if get_backend().queries.context_has_faulted():
        _tracker.wait(None, _tracker.snapshot_context(registry.current_context_state()), here())
