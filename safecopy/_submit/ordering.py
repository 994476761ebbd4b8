"""Records and waits: call the driver, then tell the tracker. Both front ends go through here.

A host's wait may be a poll, which returns False if the work is not done.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

from .._session import registry
from .._session.sites import here
from .._session.state import get_backend, session
from .._tracking import ContextState, EventState, StreamState, SyncPoint
from . import captures

Result = TypeVar("Result")
Arguments = tuple[Any, ...]  # of a driver call, since a `partial` for each would be slow

_session: Final = session
_tracker: Final = session.tracker
_capturing: Final = captures.active


def record(
    event: EventState, stream: StreamState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    if _session.observer is not None:
        _session.observer.report()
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
    if _session.observer is not None:
        _session.observer.report()
    sync_point = event.latest
    capture = (
        captures.for_wait(stream, sync_point) if _capturing or _is_captured(sync_point) else None
    )
    call(*arguments)
    if capture is not None:
        capture.wait(stream, sync_point)
        capture.kept.append((call, arguments))  # and with it the stream, until the capture is over
    else:
        _tracker.wait(stream, sync_point, here(), event)
        if sync_point.stream and sync_point.stream.may_be_captured and not stream.is_default:
            stream.may_be_captured = True  # a stream that waits for a captured one is captured


def wait_for_stream(
    stream: StreamState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    if _capturing:
        captures.refuse_stream(stream, "wait for a captured stream")
    return host_wait(_tracker.snapshot(stream), None, call, arguments)


def wait_for_event(
    event: EventState, call: Callable[..., Result], arguments: Arguments = ()
) -> Result:
    sync_point = event.latest
    if _is_captured(sync_point):
        captures.refuse_sync_point(sync_point)
    return host_wait(sync_point, event, call, arguments)


def wait_for_context(context: ContextState, call: Callable[[], Result]) -> Result:
    captures.refuse_context(context)
    return host_wait(_tracker.snapshot_context(context), None, call)


def _is_captured(sync_point: SyncPoint) -> bool:
    return sync_point.stream is not None and type(sync_point.stream.context) is not ContextState


def host_wait(
    sync_point: SyncPoint,
    event: EventState | None,
    call: Callable[..., Result],
    arguments: Arguments = (),
) -> Result:
    site = here()  # now, while the device still works
    try:
        result = call(*arguments)
    except Exception:
        note_failed_wait()
        raise
    if result is not False:
        _tracker.wait(None, sync_point, site, event)
    if _session.observer is not None:
        _session.observer.report()
    return result


def note_failed_wait() -> None:
    """A wait that fails gives no order, unless the error has ended all the context's work."""
    if get_backend().queries.context_has_faulted():
        _tracker.wait(None, _tracker.snapshot_context(registry.current_context_state()), here())
