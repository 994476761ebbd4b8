"""Settles the hazards that involve an uncertain access: each is none, possible or definite."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from ..ptx.analysis import FOR_A_FOOTPRINT, ByteSet, answers
from ..ptx.bytesets import NOTHING
from ..tracking import Access, Certainty, Doubt, Hazard, Kind, Mode, Region
from ..tracking.hazards import conflict, precedence
from ..tracking.history import FORGOTTEN, MAX_TRAIL
from .footprints import Footprint, Part, within

MAX_WORK = 2 * FOR_A_FOOTPRINT  # for one action; after that, bounds have to do


@dataclass(frozen=True, eq=False)
class Selected:
    """The footprint of a host access that picks elements by a mask or an index."""

    touched: ByteSet


class _Side(NamedTuple):
    """All that a verdict depends on, of one access."""

    footprint: Hashable
    mode: Mode
    region: Region
    whole: Region

    @staticmethod
    def of(access: Access) -> _Side:
        return _Side(access.footprint, access.mode, access.region, access.allocation.region)

    def modes(self) -> set[Mode]:
        if isinstance(self.footprint, Footprint) and self.mode is Mode.UPDATE:
            return self.footprint.modes(self.whole)
        return {self.mode}

    def parts(self, exact: bool) -> list[Part]:
        footprint, everything = self.footprint, ByteSet.of_region(self.region)
        if isinstance(footprint, Footprint):
            parts = footprint.parts(self.whole, exact)
            return [part for part in parts if self.mode in (Mode.UPDATE, part.mode)]
        if footprint == FORGOTTEN:
            reason = f"more than {MAX_TRAIL:,} different launches have followed it unwaited"
            return [Part(self.mode, everything, NOTHING, False, Doubt(None, reason))]
        touched = footprint.touched if isinstance(footprint, Selected) else everything
        return [Part.exactly(self.mode, touched)]


class _Verdict(NamedTuple):
    kind: Kind
    first: tuple[Region, Mode]
    second: tuple[Region, Mode]
    is_definite: bool
    doubt: Doubt | None


def settle(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Those that stand, the one to name first."""
    standing: list[Hazard] = []
    budget = answers.work + MAX_WORK
    for hazard in hazards:
        first, second = hazard.first, hazard.second
        if not (first.footprint or second.footprint):
            standing.append(hazard)
            continue
        if isinstance(second.footprint, Footprint) and second.mode is Mode.UPDATE:
            second.footprint.suspect()
        sides = _Side.of(first), _Side.of(second)
        is_cacheable = not isinstance(second.footprint, Selected)
        if not (_might_conflict if is_cacheable else _might_conflict.__wrapped__)(*sides):
            continue
        if answers.work >= budget:
            verdict = _weigh(*sides, exact=False)
        else:
            verdict = (_compare if is_cacheable else _compare.__wrapped__)(*sides)
        if verdict:
            standing.append(_judged(hazard, verdict))
    return sorted(standing, key=precedence)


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
        _Verdict(
            kind,
            (_extent(one, first), one.mode),
            (_extent(other, second), other.mode),
            kind is Kind.FREE_IN_FLIGHT or _must_meet(one, other),  # a free breaks the contract
            one.doubt or other.doubt,
        )
        for one in first.parts(exact)
        for other in second.parts(exact)
        if (kind := conflict(one.mode, other.mode)) and one.may.meeting(other.may)
    ]
    kinds = list(Kind)
    return min(
        verdicts, key=lambda each: (not each.is_definite, kinds.index(each.kind)), default=None
    )


def _must_meet(one: Part, other: Part) -> bool:
    return bool(one.must.meeting(other.must) or _engulfs(one, other) or _engulfs(other, one))


def _engulfs(one: Part, other: Part) -> bool:
    """Does `other` certainly happen, somewhere among bytes that `one` certainly touches?"""
    return other.happens and one.must.holds(other.may.span)


def _extent(part: Part, side: _Side) -> Region:
    return within(part.may.span, side.whole) if side.footprint else side.region


def _judged(hazard: Hazard, verdict: _Verdict) -> Hazard:
    first, second = (
        replace(access, region=region, mode=mode, footprint=None, trail=None)
        for access, (region, mode) in (
            (hazard.first, verdict.first),
            (hazard.second, verdict.second),
        )
    )
    if verdict.is_definite:
        return Hazard(verdict.kind, first, second, hazard.certainty, hazard.doubt)
    return Hazard(verdict.kind, first, second, Certainty.POSSIBLE, verdict.doubt)
