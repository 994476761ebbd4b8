"""Shortens a log of accesses in flight, so that a program that never waits stays in bounded memory.

An access is only ever left to a later one of the same line, so pruning changes no report's lines.
"""

from __future__ import annotations

from .accesses import Access
from .regions import Region

MAX_DISTINCT = 4096  # accesses of one line to one allocation, beyond which they are merged
FORGOTTEN = "forgotten"  # the footprint of merged launches


def pruned(accesses: list[Access]) -> list[Access]:
    """Oldest first."""
    by_line: dict[object, list[Access]] = {}
    for access in _by_age(accesses):
        action = access.action
        line = action.site, action.hold, action.exempt, access.mode, access.allocation
        by_line.setdefault(line, []).append(access)
    kept: list[Access] = []
    for alike in by_line.values():
        alike = _without_repeats(alike)
        kept += _merged(alike) if len(alike) > MAX_DISTINCT else alike
    return _by_age(kept)


def _by_age(accesses: list[Access]) -> list[Access]:
    return sorted(accesses, key=lambda access: access.action.serial)


def _without_repeats(accesses: list[Access]) -> list[Access]:
    """Newest first. What conflicts with an access also conflicts with a repeat that follows it."""
    kept: list[Access] = []
    repeats: dict[object, list[Access]] = {}
    for access in reversed(accesses):
        later = repeats.setdefault((access.region, access.footprint), [])
        # A repeat in the same stream is among the last few, unless there are very many streams.
        if not (later and any(each.action.follows(access.action) for each in later[-64:])):
            later.append(access)
            kept.append(access)
    return kept


def _merged(accesses: list[Access]) -> list[Access]:
    """`accesses` are newest first."""
    kept: list[Access] = []
    copies: dict[object, list[Access]] = {}
    launches: dict[object, list[Access]] = {}
    for access in accesses:
        action = access.action
        if action.batch is not None or (access.footprint is None and access.region.steps):
            kept.append(access)
        elif access.footprint is None:
            copies.setdefault((action.timeline, action.marked), []).append(access)
        else:
            launches.setdefault((action.timeline, access.region), []).append(access)
    for alike in copies.values():
        kept += _joined(alike)
    for alike in launches.values():
        kept += alike[:MAX_DISTINCT]
        if len(alike) > MAX_DISTINCT:
            newest = alike[MAX_DISTINCT]
            kept.append(newest.over(newest.region, newest.mode, FORGOTTEN))
    for access in kept:
        access.is_logged = True
    return kept


def _joined(accesses: list[Access]) -> list[Access]:
    """Any wait covers all of these or none, so those that meet can be one access."""
    joined: list[Access] = []
    for access in sorted(accesses, key=lambda each: each.region.start):
        if joined and access.region.start <= joined[-1].region.end:
            last = joined[-1]
            newest = last if last.action.tick > access.action.tick else access
            region = Region(last.region.start, max(last.region.end, access.region.end))
            joined[-1] = newest.over(region, access.mode)
        else:
            joined.append(access)
    return joined
