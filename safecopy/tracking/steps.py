"""What the tracker is told, and what it tells those who watch it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from .accesses import Access, Action
from .clocks import Event, Marker, Site, Timeline


class Completion(Enum):
    """How far an action has got when its call returns."""

    QUEUED = auto()
    STAGED = auto()  # all that it follows is finished, but it may not be
    FINISHED = auto()


class Wait(NamedTuple):
    """A wait by a stream, or with none by the host, kept to explain why it did not help."""

    serial: int
    site: Site | None
    waiter: Timeline | None
    marker: Marker
    event: Event | None


class Done(NamedTuple):
    """An action that went ahead."""

    action: Action
    accesses: Sequence[Access]
    completion: Completion


class Recorded(NamedTuple):
    event: Event
    marker: Marker


@dataclass
class Changes:
    """What one step has done to the accesses in flight."""

    added: list[Access] = field(default_factory=list)
    dropped: list[Access] = field(default_factory=list)
