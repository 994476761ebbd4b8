"""Finds the accesses of a launch that are certain to leave the allocation of their pointer.

The formulas clear nearly every launch, at no cost. A launch is *suspect* if they give a region that
leaves its allocation, or give none. Their regions may be too large, so a suspect launch is
interpreted, to find its `Reach`. That takes milliseconds, so the result is cached, and each kernel
has an *allowance* of work. The allowance counts steps and not time, so timing changes no verdict.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from math import prod

from .._ptx.analysis import KernelAnalysis, Reach
from .._ptx.budgets import Budget
from .._ptx.footprints.reach import ThreadAccess
from .._session.state import session
from .._tracking import Access, Action, Allocation, Certainty, Hazard, Mode, Region
from .._tracking.hazards import invalid_memory_hazard
from .footprints import Footprint, KernelPointer, Suspicion

# In units of about a nanosecond.
LAUNCH_BUDGET = 30_000_000  # for interpreting one launch
FIRST_ALLOWANCE = 200_000_000  # for each suspicion of each kernel
ALLOWANCE_PER_LAUNCH = 1_000  # each suspect launch that is not interpreted adds this much

MAX_BLOCK_THREADS = 1024  # the driver refuses a larger block, so it writes nothing
MAX_CACHED = 1024  # launches of one kernel


@dataclass(frozen=True)
class Overrun:
    """The footprint of the access in an out-of-bounds hazard."""

    furthest: ThreadAccess | None  # None if the simulator has recorded the access
    is_in_another_allocation: bool


@dataclass
class _KernelState:
    reaches: dict[Hashable, Reach] = field(default_factory=dict)
    allowances: dict[Suspicion, int] = field(default_factory=dict)


def hazards(footprint: Footprint, action: Action) -> list[Hazard]:
    """Return the out-of-bounds hazards of a suspect launch."""
    kernel = footprint.kernel_info.cached_analysis
    if kernel is None or action.is_unchecked or prod(footprint.block) > MAX_BLOCK_THREADS:
        return []
    if (reach := _reach(footprint, kernel)) is None:
        session.coverage.unbounded_launches += 1
        return []
    return [
        hazard
        for pointer in footprint.pointers + footprint.declared_pointers
        for hazard in _hazards_through(pointer, reach, action)
    ]


def recorded_hazards(footprint: Footprint, recorded: list[Access]) -> Iterator[Hazard]:
    """Yield a hazard for each allocation that only an index out of bounds can have led to.

    It is only possible, since a program may store the distances between allocations as offsets.
    """
    kernel = footprint.kernel_info.cached_analysis
    if kernel is None or kernel.wild:
        return
    pointers = footprint.pointers + footprint.declared_pointers
    for access in recorded:
        if any(_is_meant_for(each, access.allocation) for each in pointers):
            continue
        sources = [
            each.allocation
            for each in pointers
            if each.allocation and access.mode in kernel.roles.get(each.root, ())
        ]
        start = access.region.start
        if source := min(sources, key=lambda each: _distance(start, each.region), default=None):
            stray = Access(access.action, source, access.region, access.mode, Overrun(None, True))
            yield from _hazard_of(stray, is_definite=False)


def _reach(footprint: Footprint, kernel: KernelAnalysis) -> Reach | None:
    """Return the launch's reach, or None if it is not cached and the allowance is spent."""
    kernel_info, launch = footprint.kernel_info, footprint.launch()
    state = kernel_info.overrun_state = kernel_info.overrun_state or _KernelState()
    exact_key = launch.grid, launch.block, launch.pointers, kernel.essence(launch.arguments)
    any_addresses_key = launch.grid, launch.block, *kernel.scalars(launch)
    reach: Reach | None = state.reaches.get(any_addresses_key) or state.reaches.get(exact_key)
    if reach is not None:
        return reach
    left = {each: state.allowances.get(each, FIRST_ALLOWANCE) for each in footprint.suspicions}
    if max(left.values()) <= 0:
        state.allowances.update({each: left[each] + ALLOWANCE_PER_LAUNCH for each in left})
        return None
    budget = Budget(LAUNCH_BUDGET)
    reach = kernel.reach(launch, budget)
    spent = LAUNCH_BUDGET - budget.left
    state.allowances.update({each: left[each] - spent for each in left if left[each] > 0})
    kernel_info.indexed_by_data |= reach.unplaced
    if len(state.reaches) >= MAX_CACHED:
        state.reaches.clear()
    state.reaches[exact_key if reach.depends_on_addresses else any_addresses_key] = reach
    return reach


def _hazards_through(pointer: KernelPointer, reach: Reach, action: Action) -> Iterator[Hazard]:
    allocation, address = pointer.allocation, pointer.address
    # A use after free is reported as that, and the end of another library's array is not known.
    if allocation is None or allocation.freed or allocation.is_foreign:
        return
    keys = [key for key in reach.highest if key[0] == pointer.root]
    if not keys:
        return
    whole = allocation.region
    span = Region(
        address + min(reach.lowest[key].start for key in keys),
        address + max(reach.highest[key].end for key in keys),
    )
    if whole.covers(span):
        return
    other = None if pointer.is_bound_to_allocation else _other_allocation(span, allocation)
    if other and _is_meant_for(pointer, other):
        return
    for key in keys:
        lowest, highest, mode = reach.lowest[key], reach.highest[key], key[1]
        outermost = highest if address + highest.end > whole.end else lowest
        region = Region(address + outermost.start, address + outermost.end)
        overrun = Overrun(outermost, other is not None)
        access = Access(action, allocation, region, mode, overrun)
        yield from _hazard_of(access, is_definite=mode is not Mode.READ and other is None)


def _hazard_of(access: Access, is_definite: bool) -> Iterator[Hazard]:
    if hazard := invalid_memory_hazard(access):
        yield hazard if is_definite else replace(hazard, certainty=Certainty.POSSIBLE)


def _other_allocation(span: Region, own: Allocation) -> Allocation | None:
    """Return the live allocation that holds all of `span`, which a shifted pointer may be for."""
    found = session.tracker.find(span.start)
    is_other = found is not None and found is not own and not found.freed
    return found if found and is_other and found.region.covers(span) else None


def _is_meant_for(pointer: KernelPointer, allocation: Allocation) -> bool:
    """Is the pointer in the allocation, or so near that it may be `array - 1` or an end?"""
    own, address = pointer.allocation, pointer.address
    return own is not None and _distance(address, allocation.region) <= address - own.region.start


def _distance(address: int, region: Region) -> int:
    return max(region.start - address, address - region.end)
