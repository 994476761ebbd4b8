"""What to call things: the program's own names where it has them, and labels where it has none."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tracking import Allocation, Event, Timeline
from .sources import Location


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

    def stream(self, timeline: Timeline) -> str:
        if timeline.is_default:
            return "the default stream"
        if name := self.of.get(timeline):
            return f"`{name.text}`"
        created = f" (created at {Location.of(timeline.created)})" if timeline.created else ""
        return f"stream {timeline.number}{created}"

    def event(self, event: Event) -> str:
        name = self.of.get(event)
        return f"`{name.text}`" if name else "an event"
