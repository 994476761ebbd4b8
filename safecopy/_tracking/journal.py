"""What the tracker is told, and what it tells those who watch it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .accesses import Access, Action
from .call_sites import CallSite
from .clocks import EventState, StreamState, SyncPoint
from .history import History
from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class Wait:
    """A wait by a stream, or with none by the host, kept to explain why it did not help."""

    def __init__(
        self,
        serial: int,
        site: CallSite | None,
        waiter: StreamState | None,
        sync_point: SyncPoint,
        event: EventState | None,
    ) -> None:
        self.serial = serial
        self.site = site
        self.waiter = waiter
        self.sync_point = sync_point
        self.event = event


@dataclass
class CommittedAction:
    """An action that went ahead."""

    action: Action
    accesses: Sequence[Access]


@dataclass
class EventRecord:
    event: EventState
    sync_point: SyncPoint


class Changes:
    """What one step has done to the accesses in flight."""

    def __init__(self) -> None:
        self.added: list[Access] = []  # to memory that the host can touch, unless exempt
        self.waited: list[StreamState] = []
        self.cleared: list[History] = []  # whose memory is gone, or whose work is forgotten
