"""Chooses what a report calls each buffer, stream and event.

That is the name of the program's variable if there is one, and otherwise a label like "stream 2".
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .._tracking import Allocation, EventState, StreamState, ThreadLabel
from .sources import Location, assigned_name
from .statements import SourceStatement

HOST = "the host"

# Text that is in the name of any function that creates such an object.
_CONSTRUCTOR_WORDS = {StreamState: "Stream", EventState: "Event", Allocation: ""}


_THREAD_NAMES = {
    "MainThread": "the main thread",
    "safecopy-callbacks": "the callback thread",
    None: "a thread that `threading` did not start",
}


def thread_name(thread: ThreadLabel) -> str:
    return _THREAD_NAMES.get(thread.name) or f"thread {thread.name!r}"


def thread_heading(thread: ThreadLabel) -> str:
    """Return a name for a picture's column, which is too narrow for the usual name of a pool."""
    name = _THREAD_NAMES.get(thread.name) or str(thread.name)
    return name.removeprefix("the ").replace("ThreadPoolExecutor-", "pool ")


@dataclass(frozen=True)
class Name:
    """An expression by which the program reaches an object, such as `buffers[0]`."""

    text: str
    typed: bool = False  # the object is from safecopy's typed API, and not from PyCUDA
    partial: bool = False  # the object is a view of only part of the allocation
    is_pending: bool = False  # the object is a `Pending`, which has `wait` for `synchronize`
    can_await: bool = False  # the object offers a wait for asyncio
    loop: str = ""  # as in "for each in streams", if `text` stands for every item in turn


@dataclass
class FixPlace:
    """The line before which a fix goes, and what the code of a fix can use there."""

    location: Location
    statement: SourceStatement | None = None  # None if the source cannot be parsed
    names: dict[object, Name] = field(default_factory=dict)  # by StreamState or EventState
    modules: dict[str, str] = field(default_factory=dict)  # as in {"pycuda.driver": "cuda"}
    # The access is in a lambda, a generator expression or a one-line function, which may run long
    # after its statement.
    is_deferred: bool = False

    @property
    def is_async(self) -> bool:
        return self.statement is not None and self.statement.is_async

    def module(self, name: str) -> str:
        return self.modules.get(name, name)


@dataclass
class Names:
    """The names that were found in the program, for use in one report or picture."""

    of: dict[object, Name] = field(default_factory=dict)  # by Allocation, StreamState or EventState
    place: FixPlace = field(default_factory=lambda: FixPlace(Location.of(None)))
    context: int | None = None  # the identity of the current CUDA context
    typed: bool = False  # whether a fix should be written with the typed API

    @property
    def library(self) -> str:
        """The program's name for this package, such as "sc"."""
        return self.place.module("safecopy")

    def in_scope(self, thing: object) -> Name | None:
        """Return the name of `thing` if one call at the fix's place can use that name."""
        name = self.place.names.get(thing)
        return name if name and not name.loop else None

    def buffer(self, allocation: Allocation) -> str:
        if name := self.of.get(allocation):
            return f"the buffer behind `{name.text}`" if name.partial else f"`{name.text}`"
        if allocation.is_foreign or not allocation.created:
            return "a buffer"
        return f"the buffer from {Location.of(allocation.created)}"

    def stream(self, stream: StreamState) -> str:
        if stream.is_default:
            return "the default stream"
        if stream.name:
            return f"stream {stream.name!r}"
        if name := self.of.get(stream):
            return f"`{name.text}`"
        created = f" (created at {Location.of(stream.created)})" if stream.created else ""
        return f"stream {stream.number}{created}"

    def is_user_event(self, event: EventState) -> bool:
        """False for an event that a typed call recorded internally, unless a variable holds it."""
        return bool(event.created) or event in self.of

    def event(self, event: EventState) -> str:
        name = self.of.get(event)
        return f"`{name.text}`" if name else "an event"

    def brief(self, thing: Allocation | StreamState | EventState) -> str:
        """Return a short name for use in a picture.

        A picture may be drawn after the variables are gone. The name is then guessed from the
        assignment statement that created `thing`.
        """
        if isinstance(thing, StreamState) and (thing.is_default or thing.name):
            return self.stream(thing)
        if name := self.of.get(thing):
            return f"`{name.text}`"
        if assigned := assigned_name(thing.created, _CONSTRUCTOR_WORDS[type(thing)]):
            return f"`{assigned}`"
        if isinstance(thing, StreamState):
            return f"stream {thing.number}"
        noun = "an event" if isinstance(thing, EventState) else "a buffer"
        return f"{noun} (line {Location.of(thing.created).line})" if thing.created else noun

    def column_heading(self, stream: StreamState) -> str:
        """A guessed name gets the stream's number, since one assignment may create many streams."""
        brief = self.brief(stream)
        is_guessed = stream not in self.of and brief.startswith("`")
        return f"{brief} #{stream.number}" if is_guessed else brief
