"""What to call things: the program's own names where it has them, and labels where it has none."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._tracking import Allocation, EventState, StreamState
from .sources import Location, assigned_name

_MAKERS = {
    StreamState: "Stream",
    EventState: "Event",
    Allocation: "",
}  # a word in the call that makes one


@dataclass(frozen=True)
class Name:
    text: str
    in_scope: bool = True  # at the second access, so that a fix can use it
    typed: bool = False  # it names one of safecopy's objects, and not one of PyCUDA's
    partial: bool = False  # it names a view, and not the whole allocation


@dataclass
class Names:
    of: dict[object, Name] = field(default_factory=dict)
    driver: str = "pycuda.driver"
    library: str = "safecopy"
    context: int | None = None  # the identity of the current one
    typed: bool = False  # whether a fix should be written with the typed API

    def code(self, thing: object) -> Name | None:
        name = self.of.get(thing)
        return name if name and name.in_scope else None

    def buffer(self, allocation: Allocation) -> str:
        if name := self.of.get(allocation):
            return f"the buffer behind `{name.text}`" if name.partial else f"`{name.text}`"
        return f"the buffer from {Location.of(allocation.created)}"

    def stream(self, stream: StreamState) -> str:
        if stream.is_default:
            return "the default stream"
        if name := self.of.get(stream):
            return f"`{name.text}`"
        created = f" (created at {Location.of(stream.created)})" if stream.created else ""
        return f"stream {stream.number}{created}"

    def is_the_programs(self, event: EventState) -> bool:
        """Or is it one that a typed call recorded, and that nothing names?"""
        return bool(event.created) or event in self.of

    def event(self, event: EventState) -> str:
        name = self.of.get(event)
        return f"`{name.text}`" if name else "an event"

    def brief(self, thing: Allocation | StreamState | EventState) -> str:
        """For a picture, which has little room, and may be drawn after the variables are gone."""
        if isinstance(thing, StreamState) and thing.is_default:
            return "the default stream"
        if name := self.of.get(thing):
            return f"`{name.text}`"
        if assigned := assigned_name(thing.created, _MAKERS[type(thing)]):
            return f"`{assigned}`"
        if isinstance(thing, StreamState):
            return f"stream {thing.number}"
        noun = "an event" if isinstance(thing, EventState) else "a buffer"
        return f"{noun} of line {Location.of(thing.created).line}" if thing.created else noun

    def lane(self, stream: StreamState) -> str:
        """Several streams may come from one assignment, so a guessed name keeps its number."""
        brief = self.brief(stream)
        is_guessed = stream not in self.of and brief.startswith("`")
        return f"{brief} #{stream.number}" if is_guessed else brief
