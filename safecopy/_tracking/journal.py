"""Records of what the tracker was told, for reports, and of what a step changed, for the guards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .accesses import Access, Action
from .call_sites import CallSite
from .clocks import EventState, StreamState, SyncPoint
from .history import History
from .mypyc_hints import mypyc_attr


@dataclass(frozen=True)
class ThreadLabel:
    """Identifies a host thread in a report, and keeps none of its objects alive."""

    ident: int
    name: str | None  # None if the thread is not one of `threading`'s


@mypyc_attr(acyclic=True)
class Wait:
    """A wait by the stream `waiter`, or by the host if `waiter` is None.

    Recent waits are kept so that a report can explain why a wait did not order the two accesses.
    """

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
        # Set only if there is a journal, or threads have clocks.
        self.thread: ThreadLabel | None = None


@dataclass
class CommittedAction:
    """An action that the driver accepted."""

    action: Action
    accesses: Sequence[Access]
    thread: ThreadLabel | None  # None for another library's call


@dataclass
class EventRecord:
    event: EventState
    sync_point: SyncPoint
    thread: ThreadLabel | None


class Changes:
    """What one step did to the accesses in flight."""

    def __init__(self) -> None:
        # New accesses to memory that the host can touch, except those of unchecked actions.
        self.added: list[Access] = []
        self.waited: list[StreamState] = []  # streams whose `waited` has increased
        self.cleared: list[History] = []  # emptied: their memory is gone, or their work forgotten
