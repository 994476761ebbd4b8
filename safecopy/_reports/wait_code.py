"""Writes the cheapest wait that the variables at a fix's place allow.

From the cheapest: a stream waits for an event, and the host goes on; the host waits for an event;
for one stream; for the whole context. In `async def`, the host's wait is an `await`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from .._tracking import Action, EventState, StreamState
from .names import Name, Names
from .near_misses import covers
from .sources import Location

_DRIVER, _TYPED = "pycuda.driver", "safecopy"


@dataclass(frozen=True)
class WaitCode:
    """One line of code that waits, or if none can be written, a description of the wait."""

    code: str
    words: str = ""
    imports: tuple[str, ...] = ()  # the modules that the code needs, and its place lacks
    waiter: StreamState | None = None  # None for the host
    is_for_event: bool = False  # it covers less than all that its stream has queued

    @property
    def phrase(self) -> str:
        is_call = not self.code.startswith(("for ", "while ", "await ", "import "))
        return self.words or (f"call {self.code}" if is_call else f"add `{self.code}`")


def cheapest_wait(work: Action, waiter: StreamState | None, names: Names) -> WaitCode:
    """Return the wait that orders `waiter`, or the host for None, after `work`."""
    awaited = work.stream
    assert awaited is not None
    stream, event = _stream_name(awaited, names), _event_after(work, names)
    # Waiting for the stream is plainer, unless that also waits for later work.
    is_awaited = event and names.place.is_async and names.place.names[event].can_await
    if event and stream and not is_awaited and event.latest.tick == awaited.ticks:
        event = None
    target = names.place.names[event] if event else stream
    wait = None
    if waiter and waiter.context is awaited.context:
        wait = _stream_wait(waiter, target, event is not None, awaited, names)
    if wait is None and target:
        wait = WaitCode(_host_wait(target, event, names))
    if wait is None:
        wait = _wait_with_no_name(work, names)
    elif target and target.loop and target.loop not in wait.code:
        wait = replace(wait, code=f"{target.loop}: {wait.code}")
    missing = (each for each in (_DRIVER, _TYPED, "asyncio") if each not in names.place.modules)
    imports = tuple(each for each in missing if re.search(rf"(?<![\w.]){each}\.", wait.code))
    return replace(wait, imports=imports, is_for_event=event is not None)


def capture_wait(work: Action, waiter: StreamState | None, names: Names) -> WaitCode:
    """Like `cheapest_wait`, for a graph capture, during which CUDA does not let the host wait."""
    assert work.stream is not None and waiter is not None
    wait = cheapest_wait(work, waiter, names)
    words = f"make {names.stream(waiter)} wait for {names.stream(work.stream)}"
    return wait if wait.waiter else WaitCode("", words)


def _stream_name(stream: StreamState, names: Names) -> Name | None:
    if name := names.place.names.get(stream):
        return name
    if stream.is_default and names.typed and names.context in (None, stream.context.identity):
        return Name(f"{names.place.module(_TYPED)}.Stream.default()", typed=True, can_await=True)
    return None


def _event_after(work: Action, names: Names) -> EventState | None:
    """Return the earliest event in scope whose latest record follows `work`.

    An event of another stream may wait for much more, so it is used only for lack of a stream.
    """
    assert work.stream is not None
    is_any_stream_fine = _stream_name(work.stream, names) is None
    events = [
        event
        for event, name in names.place.names.items()
        if isinstance(event, EventState) and not name.loop and covers(event.latest, work)
        if event.latest.stream is work.stream or is_any_stream_fine
    ]
    return min(
        events,
        key=lambda each: (each.latest.stream is not work.stream, each.latest.tick),
        default=None,
    )


def _stream_wait(
    waiter: StreamState, target: Name | None, is_event: bool, awaited: StreamState, names: Names
) -> WaitCode | None:
    """Return the code that makes `waiter` wait for `target`, or None if it cannot be written."""
    name = _stream_name(waiter, names)
    if not name or name.loop or name.typed != bool(target and target.typed):
        return None
    if target is None and not awaited.is_default:
        return None
    text = target.text if target else ""
    if name.typed:
        return WaitCode(f"{name.text}.wait_for({text})", waiter=waiter)
    event = text if is_event else f"{names.place.module(_DRIVER)}.Event().record({text})"
    return WaitCode(f"{name.text}.wait_for_event({event})", waiter=waiter)


def _host_wait(target: Name, event: EventState | None, names: Names) -> str:
    if not names.place.is_async or (target.typed and not target.can_await):
        return f"{target.text}.{'wait' if target.is_pending else 'synchronize'}()"
    if target.can_await:
        return f"await {target.text}" if event else f"await {target.text}.synchronize_async()"
    # PyCUDA has nothing to await, but a poll that succeeds counts as a wait.
    is_done = f"{target.text}.{'query' if event else 'is_done'}()"
    if target.loop:
        is_done = f"all({is_done} {target.loop})"
    return f"while not {is_done}: await {names.place.module('asyncio')}.sleep(0.001)"


def _wait_with_no_name(work: Action, names: Names) -> WaitCode:
    """Return the wait for work whose stream no expression at the fix's place reaches."""
    assert work.stream is not None
    stream = names.stream(work.stream)
    # A wait for the context would wait for another one, or fail in a thread that has none.
    if names.context not in (None, work.stream.context.identity):
        return WaitCode("", f"synchronize {stream} of the other context or device")
    if names.typed:
        return WaitCode(f"{names.place.module(_TYPED)}.synchronize()")
    if names.context is None:
        return WaitCode(
            "",
            f"record an event in {stream} after {Location.of(work.site)}, "
            "pass it to this thread, and synchronize it",
        )
    return WaitCode(f"{names.place.module(_DRIVER)}.Context.synchronize()")
