"""What the tracker is told, and what it tells those who watch it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .accesses import Access, Action
from .clocks import Event, Marker, Site, Timeline
from .history import History
from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class Wait:
    """A wait by a stream, or with none by the host, kept to explain why it did not help."""

    def __init__(
        self,
        serial: int,
        site: Site | None,
        waiter: Timeline | None,
        marker: Marker,
        event: Event | None,
    ) -> None:
        self.serial = serial
        self.site = site
        self.waiter = waiter
        self.marker = marker
        self.event = event


@dataclass
class Done:
    """An action that went ahead."""

    action: Action
    accesses: Sequence[Access]


@dataclass
class Recorded:
    event: Event
    marker: Marker


class Changes:
    """What one step has done to the accesses in flight."""

    def __init__(self) -> None:
        self.added: list[Access] = []  # to memory that the host can touch, unless exempt
        self.waited: list[Timeline] = []
        self.cleared: list[History] = []  # whose memory is gone, or whose work is forgotten
