"""The last step of a download into an ordinary array: the host's copy out of its staging buffer.

It is made by the wait that covers the download. Made in the background, it would change the array
under the program's eyes. The tracker knows no pageable memory, so the arrays are guarded here.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..errors import StaleHandleError
from ..tracking import Access, Action, Hazard, Mode, Region
from ..tracking.clocks import Clock
from ..tracking.hazards import conflict
from .debug import watch
from .locks import new_lock
from .policy import judge


@dataclass(eq=False)
class Delivery:
    access: Access  # the download, as if it wrote the array
    array: NDArray[Any]
    staged: Callable[[], NDArray[Any]] | None
    block: Callable[[], None]  # until the download has finished
    lost: StaleHandleError | None = None

    def is_within(self, clock: Clock) -> bool:
        action = self.access.action
        assert action.timeline is not None
        return action.tick <= max(action.timeline.waited, clock.get(action.timeline, 0))


_lock = new_lock()
pending: dict[Delivery, None] = {}  # oldest first, until each has been made in full


def make(clock: Clock | None = None) -> None:
    """Make those that the host has waited for, or that have finished by `clock`."""
    with _lock:
        for delivery in [each for each in list(pending) if each.is_within(clock or {})]:
            try:
                if delivery.staged:
                    # The download has finished, though the host may have no order behind it.
                    watch.excused(partial(delivery.array.__setitem__, ..., delivery.staged()))
            except StaleHandleError as error:
                delivery.lost = error
            cancel(delivery)


def cancel(delivery: Delivery) -> None:
    delivery.staged = None
    pending.pop(delivery, None)


def check(action: Action, region: Region, mode: Mode) -> list[Delivery]:
    """Refuse a use of an array ahead of a download into it. Returns those that it has to follow."""
    timeline = action.timeline
    clock = {**timeline.upcoming(), timeline: timeline.ticks} if timeline else {}
    earlier = [each for each in list(pending) if each.access.region.overlaps(region)]
    hazards = [
        Hazard(kind, each.access, Access(action, each.access.allocation, region, mode))
        for each in reversed(earlier)
        if not each.is_within(clock) and (kind := conflict(Mode.WRITE, mode))
    ]
    if hazards:
        judge(hazards)
    return earlier


def make_way(action: Action, region: Region, mode: Mode) -> None:
    """For a use of the array right now. It waits as a pageable copy does, and gains no order."""
    for delivery in check(action, region, mode):
        delivery.block()
        download = delivery.access.action
        assert download.timeline is not None
        make({**download.behind, download.timeline: download.tick})
