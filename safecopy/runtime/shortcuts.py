"""The quick way through a call that has been made before, with the same memory and the same stream.

A front end gives each call a key, which holds all that its check depends on. The second time that
a key goes through `operations`, it becomes a routine of the tracker's. From then on `take` is tried
first. It never reports anything: at the least doubt it declines, and the call goes the long way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from sys import _getframe
from threading import get_ident
from types import CodeType
from typing import Any

from ..tracking import Access, Action, Allocation, Place, Routine, Site
from ..tracking.routines import MAX_ROUTINES
from . import captures, settings
from .debug import watch
from .policy import coverage, tracker
from .sites import here

_DEVICE = Place.DEVICE
_rerun: Callable[[Shortcut, Any, Any, int], bool] = tracker.rerun

exempt = ContextVar("safecopy.unchecked", default=False)


@dataclass(eq=False, slots=True)
class Shortcut(Routine):
    plan: Any = None  # whatever the front end needs to make the call again
    # The program's frame at the last quick run, which is where to look first.
    depth: int = 1  # never 0, since a frame that held itself would keep the buffers alive
    code: CodeType | None = None
    offset: int = 0
    host_transfers: int = 0  # these two are what each run adds to the coverage
    unchecked_launches: int = 0


@dataclass(slots=True)
class Wish:
    """A front end's request for a shortcut. Nothing in it may keep a PyCUDA object alive."""

    key: Hashable
    plan: Any = None
    is_unchecked: bool = False  # a launch of a kernel that has no PTX
    is_early: bool = False


known: dict[Hashable, Shortcut] = {}
_seen_once: set[Hashable] = set()
_sweep_at = 0


def grant(wish: Wish, action: Action, accesses: Sequence[Access]) -> Shortcut | None:
    """The routine to commit this action as, if it is to be one."""
    if action.timeline is None or action.exempt or action.joins or not accesses:
        return None
    if tracker.journal is not None or (settings.debug and not watch.is_simple(accesses)):
        return None
    # Its allocations count as well, since each new temporary may have the last one's address.
    shortcut, allocations = known.get(wish.key), _allocations(accesses)
    if shortcut and shortcut.is_admitted and _allocations(shortcut.accesses) == allocations:
        shortcut.code = None  # its site is about to change
        return shortcut
    sighting = wish.key, allocations
    if sighting not in _seen_once:
        if len(_seen_once) >= MAX_ROUTINES:
            _seen_once.clear()
        _seen_once.add(sighting)
        return None
    if len(known) >= _sweep_at:
        _sweep()
    shortcut = Shortcut(action.noun, None, hold=action.hold, timeline=action.timeline)
    shortcut.plan, shortcut.unchecked_launches = wish.plan, wish.is_unchecked
    shortcut.host_transfers, shortcut.is_early = is_on_the_host(accesses), wish.is_early
    known[wish.key] = shortcut
    return shortcut


def _sweep() -> None:
    """Drop those that the tracker has dismissed, so that their number follows the live ones'."""
    global _sweep_at
    for key in [key for key, each in list(known.items()) if not each.is_admitted]:
        known.pop(key, None)
    _sweep_at = 2 * len(known) + 16


def is_on_the_host(accesses: Sequence[Access]) -> bool:
    return bool([access for access in accesses if access.allocation.place is not _DEVICE])


def _allocations(accesses: Sequence[Access]) -> frozenset[Allocation]:
    return frozenset([access.allocation for access in accesses])


def take(shortcut: Shortcut, call: Callable[..., object], arguments: Any) -> bool:
    """Make the call, and return True; or do nothing."""
    if captures.active or exempt.get():
        return False
    if shortcut.timeline.may_be_captured and captures.is_captured_elsewhere(shortcut.timeline):
        return False
    if settings.debug:
        return _take_in_debug_mode(shortcut, call, arguments)
    try:
        frame = _getframe(shortcut.depth)
        is_same_line = frame.f_lasti == shortcut.offset and frame.f_code is shortcut.code
    except ValueError:
        is_same_line = False
    if is_same_line:
        has_run = _rerun(shortcut, call, arguments, get_ident())
    else:
        has_run = _rerun_from_here(shortcut, call, arguments)
    if not has_run:
        return False
    coverage.operations += 1
    coverage.host_transfers += shortcut.host_transfers
    coverage.unchecked_launches += shortcut.unchecked_launches
    return True


def _take_in_debug_mode(shortcut: Shortcut, call: Callable[..., object], arguments: Any) -> bool:
    watch.report()
    has_run = _rerun_at(here(2), shortcut, watch.call_driver, (shortcut, call, arguments))
    coverage.operations += has_run
    coverage.unchecked_launches += has_run and shortcut.unchecked_launches
    return has_run


def _rerun_at(
    site: Site | None, shortcut: Shortcut, call: Callable[..., object], arguments: Any
) -> bool:
    before, has_run = shortcut.site, False
    shortcut.site, shortcut.code = site, None
    try:
        has_run = _rerun(shortcut, call, arguments, get_ident())
    finally:
        if not has_run:
            shortcut.site = before
    return has_run


def _rerun_from_here(shortcut: Shortcut, call: Callable[..., object], arguments: Any) -> bool:
    site = here()
    has_run = _rerun_at(site, shortcut, call, arguments)
    if has_run and site:
        depth, frame = 0, _getframe(1)
        while frame.f_back and frame.f_code is not site.code:
            depth, frame = depth + 1, frame.f_back
        shortcut.depth, shortcut.code, shortcut.offset = depth, site.code, site.offset
    return has_run
