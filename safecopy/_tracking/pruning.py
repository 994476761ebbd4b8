"""Shortens a log of accesses in flight, so that a program that never waits stays in bounded memory.

Accesses are grouped by call site, allocation, mode and the way that they are checked. An access is
dropped only if a later one in its group stands in for it, so pruning does not change which lines a
report names. Within a group:

1. An access is dropped if a later one repeats it exactly and is ordered after it.
2. If more than `MAX_DISTINCT` remain, they are merged. Copies whose bytes are adjacent become
   one access, which loses no precision. The oldest kernel launches become one access with an
   unknown footprint, so a hazard with them is only possible, and not definite.
"""

from __future__ import annotations

from .accesses import Access
from .regions import Region

MAX_DISTINCT = 4096  # a group with more distinct accesses than this is merged
MERGED_FOOTPRINT = object()  # the footprint of an access that stands for many merged launches


def pruned(accesses: list[Access]) -> list[Access]:
    """Return the accesses to keep. Each group's accesses are given and returned oldest first."""
    groups: dict[object, list[Access]] = {}
    group: list[Access] = []
    for access in reversed(accesses):
        # Neighbours are usually in one group, and comparing them is cheaper than hashing a key.
        if not (group and _are_in_one_group(group[0], access)):
            action = access.action
            key = (
                action.site,
                action.free_check,
                action.is_unchecked,
                access.mode,
                access.allocation,
            )
            group = groups.setdefault(key, [])
        group.append(access)
    kept: list[Access] = []
    for group in groups.values():
        group = _without_repeats(group)
        kept += _merge_group(group) if len(group) > MAX_DISTINCT else group
    kept.reverse()
    return kept


def _are_in_one_group(one: Access, other: Access) -> bool:
    """Return true only if `pruned` would give the two accesses equal keys."""
    ours, theirs = one.action, other.action
    if ours.site is None or theirs.site is None or one.allocation is not other.allocation:
        return False
    is_one_line = (
        ours.site.code is theirs.site.code
        and ours.site.offset == theirs.site.offset
        and ours.site.helper is theirs.site.helper
    )
    is_checked_alike = (
        ours.free_check is theirs.free_check and ours.is_unchecked == theirs.is_unchecked
    )
    return is_one_line and is_checked_alike and one.mode is other.mode


def _newest_first(accesses: list[Access]) -> list[Access]:
    return sorted(accesses, key=lambda access: -access.action.tick)


def _without_repeats(accesses: list[Access]) -> list[Access]:
    """Drop each access that a later one repeats and follows. The lists are newest first.

    Whatever conflicts with the dropped access also conflicts with the repeat.
    """
    kept: list[Access] = []
    repeats: dict[object, list[Access]] = {}
    for access in accesses:
        key = access.region if access.footprint is None else (access.region, access.footprint)
        later = repeats.setdefault(key, [])
        # Try only the 64 nearest repeats. Unless there are very many streams, those include any
        # repeat in the same stream.
        if not any(
            later[-1 - at].action.follows(access.action) for at in range(min(len(later), 64))
        ):
            later.append(access)
            kept.append(access)
    return kept


def _merge_group(accesses: list[Access]) -> list[Access]:
    """Merge a group's copies, and its oldest launches. Replays and strided copies are all kept."""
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
            kept.append(newest.with_region(newest.region, newest.mode, MERGED_FOOTPRINT))
    for access in kept:
        access.is_logged = True
    return kept


def _merge_adjacent(accesses: list[Access]) -> list[Access]:
    """Merge the accesses that overlap or touch, giving each result the newest of their actions.

    The accesses must be in one stream with no sync point between them, so that any wait covers all
    of them or none. `_bytesets.merge_ranges` would not do, since it does not keep track of the
    actions.
    """
    merged: list[Access] = []
    for access in sorted(accesses, key=lambda each: each.region.start):
        if merged and access.region.start <= merged[-1].region.end:
            last = merged[-1]
            newest = last if last.action.tick > access.action.tick else access
            region = Region(last.region.start, max(last.region.end, access.region.end))
            merged[-1] = newest.with_region(region, access.mode)
        else:
            merged.append(access)
    return merged
