"""Hooks on contexts, streams and events."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from .._cuda import backend
from .._session import registry
from .._session.sites import here
from .._session.state import get_backend, session
from .._submit import captures, operations, ordering
from .._tracking import EventState, StreamState
from . import Call

_session: Final = session


def checked_stream_state(stream: object) -> StreamState | None:
    """Return the state of a call's `stream` argument, or None if the call is not to be checked.

    A call is not checked if `stream` has a type that PyCUDA will reject, or if the program kept a
    reference to a hook and calls it after `uninstall`.
    """
    if not _session.has_hooks:
        return None
    if stream is None or isinstance(stream, get_backend().stream_type):
        return registry.stream_state(stream)
    return None


def initialize(original: Call) -> Call:
    """Hook `init`, so that its failure suggests the simulator."""

    def hook(*args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        except get_backend().driver.Error as error:
            error.args = (f"{error}. {backend.USE_THE_SIMULATOR}",)
            raise

    return hook


def new_stream(original: Call) -> Call:
    def hook(stream: Any, /, *args: Any, **kwargs: Any) -> None:
        original(stream, *args, **kwargs)
        registry.stream_state(stream, here())

    return hook


def new_event(original: Call) -> Call:
    disable_timing = int(get_backend().driver.event_flags.DISABLE_TIMING)

    def hook(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        # `args[0]` is the new event. The flags follow it, or are given by keyword.
        flags = args[1] if len(args) > 1 else kwargs.get("flags", 0)
        args[0]._safecopy = EventState(timed=not flags & disable_timing, created=here())

    return hook


def expose_stream(original: Call) -> Call:
    """Hook `Stream.handle`, by which the program can give the stream to another library."""

    def hook(stream: Any) -> Any:
        handle = original(stream)
        registry.expose_handle(registry.stream_state(stream))
        return handle

    return hook


def record(original: Call) -> Call:
    def hook(event: Any, /, stream: Any = None) -> Any:
        if (stream_state := checked_stream_state(stream)) is None:
            return original(event, stream)
        return ordering.record(registry.event_state(event), stream_state, original, (event, stream))

    return hook


def stream_waits(original: Call) -> Call:
    event_type = get_backend().driver.Event

    def hook(stream: Any, event: Any, /) -> None:
        if isinstance(event, event_type):
            stream_state = registry.stream_state(stream)
            ordering.stream_waits(
                stream_state, registry.event_state(event), original, (stream, event)
            )
        else:
            original(stream, event)

    return hook


def wait_for_stream(original: Call) -> Call:
    def hook(stream: Any, /) -> Any:
        return ordering.wait_for_stream(registry.stream_state(stream), original, (stream,))

    return hook


def wait_for_event(original: Call) -> Call:
    def hook(event: Any, /) -> Any:
        return ordering.wait_for_event(registry.event_state(event), original, (event,))

    return hook


def wait_for_context(original: Call) -> Call:
    return lambda: ordering.wait_for_context(registry.current_context_state(), original)


def wait_for_both_events(original: Call) -> Call:
    """Hook `time_since` or `time_till`, which succeed only if both events have completed."""

    def hook(event: Any, other: Any, /) -> Any:
        states = [
            registry.event_state(each)
            for each in (event, other)
            if isinstance(each, get_backend().driver.Event)
        ]
        sync_points = [state.latest for state in states]
        for sync_point in sync_points:
            captures.refuse_sync_point(sync_point)
        elapsed = original(event, other)
        for state, sync_point in zip(states, sync_points, strict=True):
            ordering.note_timing(sync_point, state)
        return elapsed

    return hook


def destroy_context(original: Call) -> Call:
    def hook(context: Any, /) -> None:
        identify = partial(get_backend().queries.context_id, context.handle)
        identity = identify()
        original(context)
        if identify() != identity:  # a primary context survives while others still retain it
            session.tracker.destroy(registry.context_state(identity), operations.host_action())

    return hook


def attach(original: Call) -> Call:
    """Hook a managed allocation's `attach`, which is queued in a stream but accesses no bytes."""

    def hook(allocation: Any, /, mem_flags: Any, stream: Any = None) -> None:
        call = partial(original, allocation, mem_flags, stream)
        if stream_state := checked_stream_state(stream):
            operations.launch("an attach", stream_state, [], call)
        else:
            call()

    return hook
