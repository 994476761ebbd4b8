"""The six kinds of hazard, and the rule that says when two accesses conflict."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .accesses import Access, Action, FreeCheck, Mode


class HazardKind(Enum):
    """Listed in order of precedence, for when one pair of actions conflicts in several ways."""

    USE_AFTER_FREE = "use-after-free"
    OUT_OF_BOUNDS = "out-of-bounds"
    FREE_IN_FLIGHT = "free-in-flight"
    READ_AFTER_WRITE = "read-after-write"
    WRITE_AFTER_WRITE = "write-after-write"
    WRITE_AFTER_READ = "write-after-read"


_KINDS_BY_PRECEDENCE = list(HazardKind)


class Certainty(Enum):
    DEFINITE = "definite"
    POSSIBLE = "possible"
    ADVISORY = "advisory"


class DoubtKind(Enum):
    UNKNOWN_BYTES = auto()  # the bytes that one side touches are not known exactly
    SIGNALLING = auto()  # a flag in memory may order the two accesses
    PLAIN_VIEW = auto()  # a plain view or a buffer was taken, which is not itself an access
    FOREIGN_KERNEL = auto()  # another library's kernel was given an address in the memory
    UNKNOWN_ORDER = auto()  # another library orders work in a way that cannot be followed
    EARLY_READ = auto()  # CUDA's rules order the two, but the driver may read the source too early
    OTHER_THREAD = auto()  # another thread has waited for the first, and no hand-off was seen


@dataclass(frozen=True)
class Doubt:
    """Why a hazard is only possible, and the name of the kernel that makes it so, if any."""

    kernel: str | None
    reason: str
    kind: DoubtKind = DoubtKind.UNKNOWN_BYTES


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    first: Access  # the earlier access, or for invalid memory, the free or the allocation
    second: Access  # the access that is being checked
    certainty: Certainty = Certainty.DEFINITE
    doubt: Doubt | None = None

    def is_race(self) -> bool:
        """Is it between two unordered accesses, and not a use of invalid memory or data?"""
        is_invalid = self.kind in (HazardKind.USE_AFTER_FREE, HazardKind.OUT_OF_BOUNDS)
        return not is_invalid and self.overwritten_download() is None

    def overwritten_download(self) -> Action | None:
        """Return the download whose result `second` reads, if `first` has overwritten it."""
        overwritten = self.second.allocation.overwritten
        if overwritten is None or self.kind is not HazardKind.READ_AFTER_WRITE:
            return None
        is_listed = any(each.action is self.first.action for each in overwritten.writes)
        return overwritten.download if is_listed else None


_NO_HAND_OFF = Doubt(None, "only another thread has waited for the first", DoubtKind.OTHER_THREAD)


def without_hand_off(hazard: Hazard) -> Hazard:
    """Return the hazard as only possible, because another thread has waited for its work."""
    return Hazard(hazard.kind, hazard.first, hazard.second, Certainty.POSSIBLE, _NO_HAND_OFF)


def modes_conflict(first: Mode, second: Mode) -> bool:
    """Return whether accesses in these modes can race: all but two reads, or two atomics."""
    return first is not second or not (first is Mode.READ or first is Mode.ATOMIC)


def conflict(first: Mode, second: Mode) -> HazardKind | None:
    """Return the kind of hazard between two overlapping, unordered accesses in these modes."""
    if not modes_conflict(first, second):
        return None
    if first is Mode.FREE:
        return HazardKind.USE_AFTER_FREE
    if second is Mode.FREE:
        return HazardKind.FREE_IN_FLIGHT
    if first is Mode.READ:
        return HazardKind.WRITE_AFTER_READ
    return HazardKind.WRITE_AFTER_WRITE if second is Mode.WRITE else HazardKind.READ_AFTER_WRITE


def hazard_between(first: Access, second: Access) -> Hazard | None:
    """Return the hazard, if any, between two accesses to one allocation that are not ordered."""
    kind = conflict(first.mode, second.mode)
    if kind is HazardKind.FREE_IN_FLIGHT and first.action.free_check is FreeCheck.NONE:
        return None
    return Hazard(kind, first, second) if kind and first.region.overlaps(second.region) else None


def invalid_memory_hazard(access: Access) -> Hazard | None:
    """Return the hazard, if the access is to freed memory or goes outside its allocation."""
    allocation = access.allocation
    whole = allocation.region
    if allocation.freed is not None:
        free = Access(allocation.freed, allocation, whole, Mode.FREE)
        return Hazard(HazardKind.USE_AFTER_FREE, free, access)
    if access.region.start < whole.start or access.region.end > whole.end:
        origin = Access(Action("the allocation", allocation.created), allocation, whole, Mode.WRITE)
        return Hazard(HazardKind.OUT_OF_BOUNDS, origin, access)
    return None


def overwritten_result_hazards(access: Access) -> list[Hazard]:
    """Return a hazard for each write whose data the access reads in place of a download's."""
    overwritten = access.allocation.overwritten
    if overwritten is None or access.mode is Mode.WRITE or access.mode is Mode.FREE:
        return []
    return [
        Hazard(HazardKind.READ_AFTER_WRITE, write, access)
        for write in overwritten.writes
        if write.region.overlaps(access.region)
    ]


def replaces(write: Access, earlier: Access) -> bool:
    """Return whether `write` surely overwrites all the bytes of `earlier`, and follows it.

    If so, whatever conflicts with `earlier`, a free included, also conflicts with `write`.
    """
    action = write.action
    return (
        write.mode in (Mode.WRITE, Mode.UPDATE)
        and not (write.footprint or write.captured or action.is_unchecked)
        and write.region.covers(earlier.region)
        and earlier.action.stream is not None
        and action.follows(earlier.action)
        and action.free_check >= earlier.action.free_check
    )


def precedence(hazard: Hazard) -> tuple[bool, bool, int, int]:
    """Return a sort key that puts first the hazard that a report should name.

    Definite hazards come first. Among equals, a use of invalid memory comes before a race, and then
    the hazard with the most recent earlier action comes first.
    """
    rank = _KINDS_BY_PRECEDENCE.index(hazard.kind)
    is_uncertain = hazard.certainty is not Certainty.DEFINITE
    return is_uncertain, hazard.is_race(), -hazard.first.action.serial, rank
