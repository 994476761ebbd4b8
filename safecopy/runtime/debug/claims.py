"""The short way to guard the usual access: whole pages, which others share entirely or not at all.

Such a span needs no look at the tracker. It is enough to know who reads it and who writes it.
"""

from __future__ import annotations

from mmap import PAGESIZE

from ...tracking import Access, Action, Mode, Place
from .native import Handler
from .pages import NO_ACCESS, OPEN, READ_ONLY

Span = tuple[int, int]

_READ, _PAGE_LOCKED = Mode.READ, Place.PAGE_LOCKED  # an enum's members are slow to look up


class Claims:
    """A method that returns False has done nothing, and leaves the access to the general way."""

    def __init__(self, handler: Handler) -> None:
        self._claim, self._protect = handler.claim, handler.protect
        self._users: dict[Span, tuple[list[Action], list[Action]]] = {}  # readers and writers
        self.vacated: list[Span] = []

    def add(self, access: Access) -> bool:
        span, reads = span_of(access), access.mode is _READ
        if span is None:
            return False
        users = self._users.get(span)
        if users is None:
            if not self._claim(span[0], span[1], READ_ONLY if reads else NO_ACCESS):
                return False
            self._users[span] = ([access.action], []) if reads else ([], [access.action])
        elif reads:
            users[0].append(access.action)
        elif users[1] or self._protect(span[0], span[1], NO_ACCESS):
            users[1].append(access.action)
        else:
            return False
        return True

    def drop(self, access: Access) -> bool:
        span, reads = span_of(access), access.mode is _READ
        if span is None or span not in self._users:
            return False
        readers, writers = self._users[span]
        try:
            (readers if reads else writers).remove(access.action)
        except ValueError:  # it was queued before debug mode began
            return False
        if not (readers or writers):
            del self._users[span]
            self.vacated.append(span)
        elif not (reads or writers):
            self._protect(span[0], span[1], READ_ONLY)
        return True

    def lift_vacated(self) -> None:
        """Neighbours are lifted together, in one system call."""
        spans, self.vacated = self.vacated, []
        spans.sort()
        start, end = spans[0]
        for next_start, next_end in spans:
            if next_start > end:
                self._protect(start, end, OPEN)
                start = next_start
            end = next_end
        self._protect(start, end, OPEN)

    def give_up(self, access: Access) -> None:
        """Leave the access's span, with its guard as it is, to the general way from now on."""
        if span := span_of(access):
            self._users.pop(span, None)

    def clear(self) -> None:
        self._users.clear()


def span_of(access: Access) -> Span | None:
    allocation, start, end = access.allocation, access.region.start, access.region.end
    if access.region.steps or access.footprint or allocation.place is not _PAGE_LOCKED:
        return None
    first, limit = allocation.region.start, allocation.region.end
    spare = -end % PAGESIZE
    if start % PAGESIZE or not first <= start < end <= limit:
        return None
    return None if spare and (end < limit or spare > allocation.slack) else (start, end + spare)
