"""Which download last wrote each part of a host buffer, and which later writes have replaced it.

A `Pending` stands for the data of its own download. A later write is no race if it is ordered after
that download, but the data is then gone. So a wait asks its `Download` for such writes, and if
there are any, returns a view of the buffer whose allocation has them as `Allocation.overwritten`.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, Final
from weakref import ref

from .accesses import Access, Action, ActionKind, Allocation, FreeCheck, Mode, Overwritten
from .call_sites import CallSite
from .regions import Region

# Past this many separate writes, the next exact one is taken to replace the rest of the download.
MAX_OVERWRITES: Final = 256
_MIN_PRUNED: Final = 64  # the fewest parts at which those of dropped results are removed


class Download:
    """An async copy into host memory, whose result the program may still ask for."""

    def __init__(self, action: Action, size: int) -> None:
        self.action = action
        self.intact = size  # how many of its bytes no write has surely replaced
        self.overwrites: list[Access] = []
        self.owner: Any = None  # a weak reference to the `Pending`
        self.is_delivered = False  # a wait has given the result to the program
        self.replaced: CallSite | None = None  # a download that it overwrote before any wait

    def is_wanted(self) -> bool:
        return self.owner is not None and self.owner() is not None

    def is_overwritten_by(self, write: Access) -> bool:
        """Once the program has the result, writes by the host or a kernel are its edits."""
        if write.action is self.action:  # a commit is repeated after an interrupt
            return False
        is_edit = write.action.stream is None or write.origin.kind is ActionKind.KERNEL_LAUNCH
        return not (self.is_delivered and is_edit)

    def add_overwrite(self, write: Access, start: int, end: int) -> None:
        """Note a write of exactly these bytes. A loop over adjacent bytes makes one entry."""
        self.intact -= end - start
        if self.overwrites:
            last = self.overwrites[-1]
            if (
                last.region.end == start
                and _is_exact(last)
                and last.origin.site == write.origin.site
            ):
                start = self.overwrites.pop().region.start
        self.overwrites.append(write.with_region(Region(start, end), Mode.WRITE))


_Part = tuple[int, int, Download]  # the start and the end of bytes that hold a download's data


class Downloads:
    """The downloads whose data is still in one block of host memory."""

    def __init__(self) -> None:
        # Sorted and disjoint. Each change is one assignment, for readers that hold no lock.
        self._parts: list[_Part] = []
        self._prune_at = _MIN_PRUNED
        # The owners of the downloads that a write by the host would overwrite.
        self.undelivered: set[Any] = set()

    def note_write(self, write: Access) -> None:
        """Update the downloads that the write overlaps. An async copy becomes one itself."""
        first, stop = self._overlapping(write.region.start, write.region.end)
        action, region = write.action, write.region
        kept: list[_Part] = []
        replaced: CallSite | None = None
        for part in self._parts[first:stop]:
            download = part[2]
            if not download.is_overwritten_by(write):
                kept.append(part)
                continue
            if download.action.is_in_flight():
                replaced = download.action.site
            if download.is_wanted():
                self._overwrite(part, write, kept)
        is_copy = action.free_check is FreeCheck.COPY and action.graph is None and _is_exact(write)
        if is_copy and not (kept and kept[0][2].action is action):
            new = Download(action, region.end - region.start)
            new.replaced = replaced
            is_after_a_part = len(kept) > 0 and kept[0][0] < region.start
            kept.insert(1 if is_after_a_part else 0, (region.start, region.end, new))
        self._parts[first:stop] = kept
        if len(self._parts) >= self._prune_at:
            self._parts = [part for part in self._parts if _is_needed(part[2])]
            self._prune_at = _MIN_PRUNED + 2 * len(self._parts)

    def _overwrite(self, part: _Part, write: Access, kept: list[_Part]) -> None:
        """Note the write in the part's download, and add what is left of the part to `kept`."""
        start, end, download = part
        has_room = len(download.overwrites) < MAX_OVERWRITES
        if not _is_exact(write):
            kept.append(part)
            if has_room:
                region = (
                    write.region if write.region.steps else write.region.within(Region(start, end))
                )
                download.overwrites.append(write.with_region(region, write.mode, write.footprint))
            return
        low = max(start, write.region.start) if has_room else start
        high = min(end, write.region.end) if has_room else end
        download.add_overwrite(write, low, high)
        if start < low:
            kept.append((start, low, download))
        if high < end:
            kept.append((high, end, download))
        if download.intact <= 0:
            self.undelivered.discard(download.owner)

    def _overlapping(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of indices of the parts that overlap the bytes."""
        parts: Any = self._parts
        if len(parts) == 1:  # the usual case, with no search
            only: _Part = parts[0]
            return (1 if only[1] <= start else 0), (1 if only[0] < end else 0)
        first: int = bisect_left(parts, (start,))
        for previous in parts[max(first - 1, 0) : first]:
            if previous[1] > start:
                first -= 1
        return first, bisect_left(parts, (end,), first)

    def within(self, start: int, end: int) -> list[Download]:
        """Return the downloads that have data in these bytes."""
        first, stop = self._overlapping(start, end)
        return [part[2] for part in self._parts[first:stop]]

    def has_undelivered(self, start: int, end: int) -> bool:
        """Would a write by the host to these bytes overwrite a download's result?"""
        return any(each.owner in self.undelivered for each in self.within(start, end))

    def claim(self, region: Region, owner: object, thread: int) -> Download | None:
        """Return the download that `thread` has just queued to the region, now held by `owner`."""
        for download in self.within(region.start, region.end):
            if download.owner is None and download.action.thread == thread:
                download.owner = ref(owner, self.undelivered.discard)
                self.undelivered.add(download.owner)
                return download
        return None

    def deliver(self, download: Download) -> None:
        download.is_delivered = True
        self.undelivered.discard(download.owner)


def has_downloads(allocation: Allocation) -> bool:
    """Must `note_write` be told of the writes to this memory?"""
    return allocation.history.downloads is not None or allocation.overwritten is not None


def is_write_noted(allocation: Allocation, start: int, end: int) -> bool:
    """Would `note_write` act on a write by the host to these bytes?"""
    downloads = allocation.history.downloads
    if downloads is not None and downloads.undelivered and downloads.has_undelivered(start, end):
        return True
    return allocation.overwritten is not None


def note_write(write: Access) -> None:
    """Note a write to memory that `has_downloads`, once that write has passed its check."""
    allocation = write.allocation
    if (downloads := allocation.history.downloads) is not None:
        downloads.note_write(write)
    if (overwritten := allocation.overwritten) is not None:
        # The program is reusing an overwritten result, so these bytes are its own again.
        overwritten.writes = [
            part for each in overwritten.writes for part in _without(each, write.region)
        ]


def overwritten_view(allocation: Allocation, download: Action, writes: list[Access]) -> Allocation:
    """Return an allocation for the same memory, in which reading these writes is a hazard."""
    view = Allocation(
        allocation.region,
        allocation.history,
        allocation.space,
        allocation.created,
        allocation.contents,
        allocation.context,
    )
    view.owner, view.padding = allocation.owner, allocation.padding
    view.is_foreign, view.is_pooled = allocation.is_foreign, allocation.is_pooled
    earlier = allocation.overwritten
    view.overwritten = Overwritten(earlier.original if earlier else allocation, download, writes)
    return view


def _without(access: Access, removed: Region) -> list[Access]:
    region = access.region
    if not region.overlaps(removed):
        return [access]
    sides = Region(region.start, removed.start), Region(removed.end, region.end)
    return [
        access.with_region(side, access.mode, access.footprint)
        for side in sides
        if side.start < side.end and not region.steps
    ]


def _is_exact(write: Access) -> bool:
    return write.footprint is None and not write.region.steps


def _is_needed(download: Download) -> bool:
    return download.is_wanted() or download.action.is_in_flight()
