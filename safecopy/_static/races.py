"""Races between two accesses, and how those that lack the same wait become one finding."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from .results import Finding, Place


class Suppression(Enum):
    SECOND_ACCESS = auto()  # by a comment there. On a finding's own line it covers the notes too.
    THIS_RACE = auto()  # by a setting, or by a comment on the first access


class Wait(NamedTuple):
    """A missing wait for the work that one line queues."""

    line: Place
    is_by_host: bool  # and not by another stream


@dataclass(frozen=True)
class Race:
    finding: Finding  # as it reads if no other race lacks the same wait
    wait: Wait
    earlier_wait: Wait | None = None  # of an earlier race, if that wait would prevent this one too
    suppression: Suppression | None = None
    is_type_ignored: bool = False  # mypy is still told, so that it sees the comment as used

    @property
    def waits(self) -> list[Wait]:
        """Two races that have one of these in common are one finding."""
        return [self.wait, self.earlier_wait] if self.earlier_wait else [self.wait]

    @property
    def line(self) -> int:
        return self.finding.second.line

    @property
    def message(self) -> str:
        return self.finding.text


def by_missing_wait(races: Iterable[Race]) -> list[list[Race]]:
    """Group the races. The first of a group is the one to report, and each line is in it once."""
    ordered = sorted(
        (each for each in races if each.suppression is not Suppression.THIS_RACE), key=_precedence
    )
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (parent := leaders.setdefault(key, key)) != key:
            leaders[key] = leaders[parent]
            key = parent
        return key

    for race in ordered:
        words = race.finding.second, race.message  # two findings must not read the same
        for wait in race.waits:
            leaders[leader(wait)] = leader(words)
    groups: dict[Hashable, dict[Hashable, Race]] = {}
    for race in ordered:
        groups.setdefault(leader(race.wait), {}).setdefault(_spot(race), race)
    return [list(group.values()) for group in groups.values()]


def merged(races: Sequence[Race]) -> tuple[list[Finding], int]:
    """The findings in the order of their places, and how many hazards are suppressed."""
    findings = []
    suppressed = len({each.wait for each in races if each.suppression is Suppression.THIS_RACE})
    for main, *others in by_missing_wait(races):
        if main.suppression:
            suppressed += 1
        else:
            shown = (each.finding for each in others if not each.suppression)
            findings.append(replace(main.finding, others=(*sorted(shown, key=_place),)))
    return sorted(findings, key=_place), suppressed


def _place(finding: Finding) -> Place:
    return finding.second


def _spot(race: Race) -> Hashable:
    place = race.finding.second
    return place.file, place.cell, place.line, race.suppression


def _precedence(race: Race) -> tuple[bool, bool, Place, bool]:
    """First the race that the program reaches first, and if possible in the file of the wait."""
    place = race.finding.second
    is_away = race.wait.line.file != place.file
    return bool(race.earlier_wait), is_away, replace(place, column=1), bool(race.suppression)
