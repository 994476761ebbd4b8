"""Settles the hazards that a kernel has a part in: each is none, possible or definite."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

from .._bytesets.byte_sets import NOTHING
from .._kernels import signalling
from .._kernels.footprints import Footprint
from .._kernels.parts import AccessPart
from .._ptx.analysis import FOR_A_FOOTPRINT, ByteSet, answers
from .._tracking import Access, Action, Certainty, Doubt, Hazard, HazardKind, Mode, Region
from .._tracking.hazards import conflict, precedence
from .._tracking.pruning import FORGOTTEN, MAX_DISTINCT

MAX_WORK = 2 * FOR_A_FOOTPRINT  # for one action; after that, bounds have to do

_RACES = (HazardKind.READ_AFTER_WRITE, HazardKind.WRITE_AFTER_WRITE, HazardKind.WRITE_AFTER_READ)


@dataclass(frozen=True, eq=False)
class SelectedBytes:
    """The footprint of a host access that picks elements by a mask or an index."""

    touched: ByteSet


class _Side(NamedTuple):
    """All that a verdict depends on, of one access."""

    footprint: Hashable
    mode: Mode
    region: Region
    whole: Region
    is_the_host: bool

    @staticmethod
    def of(access: Access) -> _Side:
        whole, is_the_host = access.allocation.region, access.action.stream is None
        return _Side(access.footprint, access.mode, access.region, whole, is_the_host)

    def modes(self) -> set[Mode]:
        if isinstance(self.footprint, Footprint) and self.mode is Mode.UPDATE:
            return self.footprint.modes(self.whole)
        return {self.mode}

    def parts(self, exact: bool) -> list[AccessPart]:
        footprint, everything = self.footprint, ByteSet.of_region(self.region)
        if isinstance(footprint, Footprint):
            parts = footprint.parts(self.whole, exact)
            return [part for part in parts if self.mode in (Mode.UPDATE, part.mode)]
        if footprint is FORGOTTEN:
            reason = f"more than {MAX_DISTINCT:,} different launches have followed it unwaited"
            return [AccessPart(self.mode, everything, NOTHING, False, Doubt(None, reason))]
        touched = footprint.touched if isinstance(footprint, SelectedBytes) else everything
        return [AccessPart.exactly(self.mode, touched)]


class _Verdict(NamedTuple):
    kind: HazardKind
    first: tuple[Region, Mode]
    second: tuple[Region, Mode]
    is_definite: bool
    doubt: Doubt | None
    is_poll: bool  # the second reads a flag that the first sets


def settle(hazards: Sequence[Hazard]) -> tuple[list[Hazard], list[Action]]:
    """Those that stand, the one to name first; and the launches whose flags are being polled."""
    standing: list[Hazard] = []
    polled: list[Action] = []
    budget = answers.work + MAX_WORK
    for hazard in hazards:
        first, second = hazard.first, hazard.second
        if not (first.footprint or second.footprint):
            standing.append(hazard)
            continue
        sides = _Side.of(first), _Side.of(second)
        is_cacheable = not isinstance(second.footprint, SelectedBytes)
        if not (_might_conflict if is_cacheable else _might_conflict.__wrapped__)(*sides):
            continue
        if answers.work >= budget:
            verdict = _weigh(*sides, exact=False)
        else:
            verdict = (_compare if is_cacheable else _compare.__wrapped__)(*sides)
        if verdict:
            standing.append(_judged(hazard, verdict))
            if verdict.is_poll:
                polled.append(first.action)
    others = cache(signalling.OtherLaunches)
    for index, hazard in enumerate(standing):
        is_definite_race = hazard.certainty is Certainty.DEFINITE and hazard.kind in _RACES
        if is_definite_race and (doubt := others(hazard.second.action).doubt(hazard)):
            standing[index] = replace(hazard, certainty=Certainty.POSSIBLE, doubt=doubt)
    return sorted(standing, key=precedence), polled


@lru_cache(maxsize=16_384)
def _might_conflict(first: _Side, second: _Side) -> bool:
    if not any(conflict(one, other) for one in first.modes() for other in second.modes()):
        return False
    return _weigh(first, second, exact=False) is not None


@lru_cache(maxsize=16_384)
def _compare(first: _Side, second: _Side) -> _Verdict | None:
    return _weigh(first, second, exact=True)


def _weigh(first: _Side, second: _Side, exact: bool) -> _Verdict | None:
    verdicts = [
        _verdict(kind, one, other, first, second)
        for one in first.parts(exact)
        for other in second.parts(exact)
        if (kind := conflict(one.mode, other.mode))
        and not signalling.is_no_race(one, other)
        and one.may.meeting(other.may)
    ]
    kinds = list(HazardKind)
    return min(
        verdicts, key=lambda each: (not each.is_definite, kinds.index(each.kind)), default=None
    )


def _verdict(
    kind: HazardKind, one: AccessPart, other: AccessPart, first: _Side, second: _Side
) -> _Verdict:
    if one.kernel and other.kernel:  # a declaration does not say that two launches meet
        one, other = one.inferred or one, other.inferred or other
    poll = flag = None
    if kind in _RACES:
        poll = signalling.doubt_of_a_poll(one, other, second.is_the_host)
        flag = poll or signalling.doubt_of_a_poll(other, one, first.is_the_host)
        flag = flag or signalling.doubt_between(one, other)
    if kind is HazardKind.FREE_IN_FLIGHT:  # which breaks the contract, whatever is touched
        is_definite = not one.may_be_elsewhere
    else:
        is_definite = not flag and _must_meet(one, other)
    extents = (_extent(one, first), one.mode), (_extent(other, second), other.mode)
    return _Verdict(kind, *extents, is_definite, flag or one.doubt or other.doubt, bool(poll))


def _must_meet(one: AccessPart, other: AccessPart) -> bool:
    return bool(one.must.meeting(other.must) or _engulfs(one, other) or _engulfs(other, one))


def _engulfs(one: AccessPart, other: AccessPart) -> bool:
    """Does `other` certainly happen, somewhere among bytes that `one` certainly touches?"""
    return other.happens and one.must.holds(other.may.span)


def _extent(part: AccessPart, side: _Side) -> Region:
    return part.may.span.within(side.whole) if side.footprint else side.region


def _judged(hazard: Hazard, verdict: _Verdict) -> Hazard:
    first, second = hazard.first.over(*verdict.first), hazard.second.over(*verdict.second)
    if verdict.is_definite:
        return Hazard(verdict.kind, first, second, hazard.certainty, hazard.doubt)
    return Hazard(verdict.kind, first, second, Certainty.POSSIBLE, verdict.doubt)
