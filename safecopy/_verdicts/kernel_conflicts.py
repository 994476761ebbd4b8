"""Decides whether a suspected hazard with a kernel is definite, possible or no hazard at all.

The tracker compares regions, and a kernel's regions may include bytes that it never touches. This
module compares the bytes themselves, first by quick bounds and then by exact footprints. It treats
a host access through a mask or an index array in the same way.

An access is compared in *parts* (`AccessPart`). Each part has one mode, the bytes that it `may`
touch, and the bytes that it `must` touch. A *flag* is a word in memory that a kernel sets and other
code polls, which can order two accesses in a way that the tracker does not see.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

from .._bytesets.byte_sets import NOTHING
from .._kernels import signalling
from .._kernels.footprints import Footprint
from .._kernels.overruns import Overrun
from .._kernels.parts import AccessPart
from .._kernels.possible import PossibleFootprint, ThroughStoredPointer
from .._ptx.analysis import FOR_A_FOOTPRINT, ByteSet, answers
from .._session.state import session
from .._tracking import Access, Action, Certainty, Doubt, Hazard, HazardKind, Mode, Region
from .._tracking.hazards import conflict, precedence
from .._tracking.pruning import MAX_DISTINCT, MERGED_FOOTPRINT

# Once one action's hazards have cost this much analysis, the rest are compared by bounds alone.
MAX_WORK_PER_ACTION = 2 * FOR_A_FOOTPRINT

_RACES = (HazardKind.READ_AFTER_WRITE, HazardKind.WRITE_AFTER_WRITE, HazardKind.WRITE_AFTER_READ)
_MAY_BE_ATOMIC = "the access may be atomic, as the read that starts an `atomicCAS` loop is"


@dataclass(frozen=True, eq=False)
class SelectedBytes:
    """The footprint of a host access that picks elements by a mask or an index."""

    touched: ByteSet


class _ComparedAccess(NamedTuple):
    """The facts about one access that a comparison depends on. It serves as a cache key."""

    footprint: Hashable
    mode: Mode
    region: Region
    whole: Region  # the allocation's region
    is_host: bool
    is_foreign: bool  # another library owns the allocation

    @staticmethod
    def of(access: Access) -> _ComparedAccess:
        whole, is_host = access.allocation.region, access.action.stream is None
        return _ComparedAccess(
            access.footprint,
            access.mode,
            access.region,
            whole,
            is_host,
            access.allocation.is_foreign,
        )

    def modes(self) -> set[Mode]:
        """Return the modes of the access's parts, without the cost of working out their bytes."""
        if isinstance(self.footprint, Footprint) and self.mode is Mode.UPDATE:
            return self.footprint.modes(self.whole)
        return {self.mode}

    def parts(self, exact: bool) -> list[AccessPart]:
        """Return the access's parts. Unless `exact`, a kernel's parts have only quick bounds."""
        footprint, everything = self.footprint, ByteSet.of_region(self.region)
        if isinstance(footprint, Footprint):
            parts = footprint.parts(self.whole, exact)
            if self.is_foreign:
                parts = [self._within_its_array(part, footprint, exact) for part in parts]
            return [part for part in parts if self.mode in (Mode.UPDATE, part.mode)]
        if isinstance(footprint, PossibleFootprint):
            return footprint.parts(self.region, self.mode)
        if footprint is MERGED_FOOTPRINT:
            # Pruning merged old launches and lost their bytes. In a report, "it" is the launch.
            reason = (
                f"more than {MAX_DISTINCT:,} different launches were queued after it with no wait"
            )
            return [AccessPart(self.mode, everything, NOTHING, False, Doubt(None, reason))]
        touched = footprint.touched if isinstance(footprint, SelectedBytes) else everything
        return [AccessPart.exactly(self.mode, touched)]

    def _within_its_array(self, part: AccessPart, footprint: Footprint, exact: bool) -> AccessPart:
        """Limit a part with unbounded addresses to its certain bytes and its pointers' first bytes.

        Another library's allocation may hold many unrelated arrays, whose ends are not known.
        """
        if not exact or part.may.span.end < self.whole.end or part.must.holds(part.may.span):
            return part
        starts = [Region(each, each + 1) for each in footprint.addresses().values()]
        meant = [each for each in starts if part.may.holds(each)]
        may = ByteSet.of_parts([part.must.runs(self.whole)], meant)
        return replace(part, may=may, happens=False, inferred=None)


class _Comparison(NamedTuple):
    """A conflict that remains after two accesses have been compared in detail."""

    kind: HazardKind
    # The region and the mode to report for the earlier access, and for the later one.
    first: tuple[Region, Mode]
    second: tuple[Region, Mode]
    is_definite: bool
    doubt: Doubt | None
    is_recordable: bool  # the simulator can remove the doubt
    is_poll: bool  # the second access may be polling a flag that the first sets


def resolve(hazards: Sequence[Hazard]) -> tuple[list[Hazard], list[Action]]:
    """Drop the hazards whose accesses do not really conflict, and set the certainty of the rest.

    All the hazards must have the same later action. Returns the remaining hazards, most important
    first, and the launches whose flags that action may be polling.
    """
    remaining: list[Hazard] = []
    polled: list[Action] = []
    budget = answers.work + MAX_WORK_PER_ACTION  # `answers.work` is the PTX analysis done so far
    for hazard in hazards:
        first, second = hazard.first, hazard.second
        if not (first.footprint or second.footprint) or isinstance(second.footprint, Overrun):
            # Both regions are exact already.
            remaining.append(hazard)
            continue
        sides = _ComparedAccess.of(first), _ComparedAccess.of(second)
        # A `SelectedBytes` equals only itself, so caching it would only keep its memory alive.
        # `__wrapped__` is the function without its cache.
        is_cacheable = not isinstance(second.footprint, SelectedBytes)
        if not (_might_conflict if is_cacheable else _might_conflict.__wrapped__)(*sides):
            continue
        if answers.work >= budget:
            comparison = _compare(*sides, exact=False)
        else:
            comparison = (_compare_exactly if is_cacheable else _compare_exactly.__wrapped__)(
                *sides
            )
        if comparison and (comparison.is_definite or not any(map(_is_settled, (first, second)))):
            remaining.append(_updated_hazard(hazard, comparison))
            if comparison.is_poll:
                polled.append(first.action)
    # A race that is still definite may be ordered by a flag that some other launch uses. Those
    # launches are collected only when needed, and only once.
    signalling_launches = cache(signalling.SignallingLaunches)
    for index, hazard in enumerate(remaining):
        is_definite_race = hazard.certainty is Certainty.DEFINITE and hazard.kind in _RACES
        if is_definite_race and (doubt := signalling_launches(hazard.second.action).doubt(hazard)):
            remaining[index] = replace(hazard, certainty=Certainty.POSSIBLE, doubt=doubt)
    return sorted(remaining, key=precedence), polled


def _is_settled(access: Access) -> bool:
    """Has a recording removed the doubts of this access? Only its definite hazards then count."""
    return isinstance(access.footprint, Footprint) and access.footprint.settles(access)


@lru_cache(maxsize=16_384)
def _might_conflict(first: _ComparedAccess, second: _ComparedAccess) -> bool:
    """Do the cheap checks, of modes and then of bounds, leave a conflict possible?"""
    if not any(conflict(one, other) for one in first.modes() for other in second.modes()):
        return False
    return _compare(first, second, exact=False) is not None


@lru_cache(maxsize=16_384)
def _compare_exactly(first: _ComparedAccess, second: _ComparedAccess) -> _Comparison | None:
    return _compare(first, second, exact=True)


def _compare(first: _ComparedAccess, second: _ComparedAccess, exact: bool) -> _Comparison | None:
    """Compare every pair of parts, and return the most serious conflict, if there is any."""
    comparisons = [
        _compare_parts(kind, one, other, first, second)
        for one in first.parts(exact)
        for other in second.parts(exact)
        if (kind := conflict(one.mode, other.mode))
        and not signalling.is_flag_traffic(one, other)
        and one.may.meeting(other.may)
    ]
    kinds = list(HazardKind)
    return min(
        comparisons, key=lambda each: (not each.is_definite, kinds.index(each.kind)), default=None
    )


def _compare_parts(
    kind: HazardKind,
    one: AccessPart,
    other: AccessPart,
    first: _ComparedAccess,
    second: _ComparedAccess,
) -> _Comparison:
    """Decide how certain a conflict is between a part of `first` and a part of `second`."""
    # `declare_kernel` says that an access happens, but not that two launches pick the same bytes.
    # So two launches are compared by what their PTX shows.
    if one.kernel and other.kernel:
        one, other = one.inferred or one, other.inferred or other
    poll = flag_doubt = None
    if kind in _RACES:
        poll = signalling.poll_doubt(one, other, second.is_host)
        flag_doubt = poll or signalling.poll_doubt(other, one, first.is_host)
        flag_doubt = flag_doubt or signalling.spin_doubt(one, other)
        if all(each.may_be_atomic or each.mode is Mode.ATOMIC for each in (one, other)):
            flag_doubt = flag_doubt or Doubt(None, _MAY_BE_ATOMIC)
    # Memory that a launch in flight may use must not be freed, whichever bytes it touches.
    if kind is HazardKind.FREE_IN_FLIGHT:
        is_definite = not one.may_be_other_allocation
    else:
        is_definite = not flag_doubt and _must_overlap(one, other)
    extents = (
        (_reported_region(one, first), one.mode),
        (_reported_region(other, second), other.mode),
    )
    doubted = one if one.doubt else other
    is_recordable = not flag_doubt and doubted.is_recordable
    doubt = flag_doubt or doubted.doubt
    return _Comparison(kind, *extents, is_definite, doubt, is_recordable, bool(poll))


def _must_overlap(one: AccessPart, other: AccessPart) -> bool:
    return bool(
        one.must.meeting(other.must)
        or _surely_falls_within(other, one)
        or _surely_falls_within(one, other)
    )


def _surely_falls_within(inner: AccessPart, outer: AccessPart) -> bool:
    """Does `inner` certainly happen, somewhere among bytes that `outer` certainly touches?"""
    return inner.happens and outer.must.holds(inner.may.span)


def _reported_region(part: AccessPart, side: _ComparedAccess) -> Region:
    """Return the bytes that a report shows for the access `side`, of which `part` conflicts."""
    return part.may.span.within(side.whole) if side.footprint else side.region


def _updated_hazard(hazard: Hazard, comparison: _Comparison) -> Hazard:
    first, second = (
        hazard.first.with_region(*comparison.first),
        hazard.second.with_region(*comparison.second),
    )
    if comparison.is_definite:
        return Hazard(comparison.kind, first, second, hazard.certainty, hazard.doubt)
    doubt = hazard.doubt or comparison.doubt
    if doubt and not hazard.doubt and comparison.is_recordable:
        doubt = replace(doubt, reason=f"{doubt.reason}. {_about_recording(hazard)}")
    return Hazard(comparison.kind, first, second, Certainty.POSSIBLE, doubt)


def _about_recording(hazard: Hazard) -> str:
    """Return a sentence, with no full stop, on why no recording has settled the hazard."""
    if session.backend_in_use == "cuda":
        return "The simulator can settle this, by recording the launch: run with --backend sim"
    for footprint in hazard.first.footprint, hazard.second.footprint:
        if isinstance(footprint, Footprint | ThroughStoredPointer) and footprint.why_unrecorded:
            return f"The simulator could not record the launch, since {footprint.why_unrecorded}"
    return "The simulator can record what a launch touches, but not if it has a stand-in"
