"""Shortens a log of accesses in flight, so that a program that never waits stays in bounded memory.

An access is only ever left to a later one of the same line, so pruning changes no report's lines.
"""

from __future__ import annotations

from .accesses import Access
from .regions import Region

MAX_DISTINCT = 4096  # accesses of one line to one allocation, beyond which they are merged
FORGOTTEN = object()  # the footprint of merged launches


def pruned(accesses: list[Access]) -> list[Access]:
    """Each line's accesses stay in their order, oldest first."""
    by_line: dict[object, list[Access]] = {}
    group: list[Access] = []
    for access in reversed(accesses):
        if not (group and _are_in_one_group(group[0], access)):
            action = access.action
            line = (
                action.site,
                action.free_check,
                action.is_unchecked,
                access.mode,
                access.allocation,
            )
            group = by_line.setdefault(line, [])
        group.append(access)
    kept: list[Access] = []
    for group in by_line.values():
        group = _without_repeats(group)
        kept += _merge_group(group) if len(group) > MAX_DISTINCT else group
    kept.reverse()
    return kept


def _are_in_one_group(one: Access, other: Access) -> bool:
    ours, theirs = one.action, other.action
    if ours.site is None or theirs.site is None or one.allocation is not other.allocation:
        return False
    is_one_line = ours.site.code is theirs.site.code and ours.site.offset == theirs.site.offset
    is_checked_alike = (
        ours.free_check is theirs.free_check and ours.is_unchecked == theirs.is_unchecked
    )
    return is_one_line and is_checked_alike and one.mode is other.mode


def _newest_first(accesses: list[Access]) -> list[Access]:
    return sorted(accesses, key=lambda access: -access.action.tick)


def _without_repeats(accesses: list[Access]) -> list[Access]:
    """Newest first. What conflicts with an access also conflicts with a repeat that follows it."""
    kept: list[Access] = []
    repeats: dict[object, list[Access]] = {}
    for access in accesses:
        key = access.region if access.footprint is None else (access.region, access.footprint)
        later = repeats.setdefault(key, [])
        # A repeat in the same stream is among the last few, unless there are very many streams.
        if not any(
            later[-1 - at].action.follows(access.action) for at in range(min(len(later), 64))
        ):
            later.append(access)
            kept.append(access)
    return kept


def _merge_group(accesses: list[Access]) -> list[Access]:
    kept: list[Access] = []
    copies: dict[object, list[Access]] = {}
    launches: dict[object, list[Access]] = {}
    for access in accesses:
        action = access.action
        if action.graph is not None or (access.footprint is None and access.region.steps):
            kept.append(access)
        elif access.footprint is None:
            copies.setdefault((action.stream, action.sync_points), []).append(access)
        else:
            launches.setdefault((action.stream, access.region), []).append(access)
    for group in copies.values():
        kept += _newest_first(_merge_adjacent(group))
    for group in map(_newest_first, launches.values()):
        kept += group[:MAX_DISTINCT]
        if len(group) > MAX_DISTINCT:
            newest = group[MAX_DISTINCT]
            kept.append(newest.over(newest.region, newest.mode, FORGOTTEN))
    for access in kept:
        access.is_logged = True
    return kept


def _merge_adjacent(accesses: list[Access]) -> list[Access]:
    """Any wait covers all of these or none, so those that meet can be one access."""
    merged: list[Access] = []
    for access in sorted(accesses, key=lambda each: each.region.start):
        if merged and access.region.start <= merged[-1].region.end:
            last = merged[-1]
            newest = last if last.action.tick > access.action.tick else access
            region = Region(last.region.start, max(last.region.end, access.region.end))
            merged[-1] = newest.over(region, access.mode)
        else:
            merged.append(access)
    return merged
