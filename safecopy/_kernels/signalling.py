"""Order that a flag in memory may give, which no stream, event or wait shows.

safecopy does not follow the values of flags. So where signalling is possible a race is only a
possible hazard, and where it is not, the race stays definite. One side has to wait for a flag:
a kernel spins on it, or the host polls it. The signal itself need not have been queued yet.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._ptx.analysis import KernelAnalysis, Sync
from .._session.state import session
from .._tracking import (
    Access,
    Action,
    Allocation,
    Doubt,
    DoubtKind,
    Hazard,
    MemorySpace,
    Mode,
    StreamState,
)
from .footprints import Footprint, launched
from .modules import KernelInfo
from .parts import AccessPart

_SIGNALLING = re.compile(r"\b(atom|red)\.|\.(volatile|cv|wt|relaxed|acquire|release|acq_rel)\b")

# For each stream, the latest tick that a flag which the host has polled can vouch for.
_polled: WeakKeyDictionary[StreamState, int] = WeakKeyDictionary()


def is_no_race(one: AccessPart, other: AccessPart) -> bool:
    """Volatile and atomic accesses to one flag are meant to overlap."""
    if not (one.is_volatile_or_atomic and other.is_volatile_or_atomic):
        return False
    return any(each.is_one_word or each.is_polled for each in (one, other))


def doubt_between(one: AccessPart, other: AccessPart) -> Doubt | None:
    """Why two conflicting parts may be in order, or harmless, by what their own kernels do."""
    for part in (one, other):
        if part.is_polled:
            return _doubt(part.kernel, "reads these bytes as a flag, so the write may be a signal")
        if Sync.AFTER_SPIN in part.sync:
            return _doubt(part.kernel, "waits for a flag before this access")
    if one.is_volatile_or_atomic and other.is_volatile_or_atomic:
        return _doubt(other.kernel, "makes volatile or atomic accesses here, as the other does")
    return None


def doubt_of_a_poll(flag: AccessPart, reader: AccessPart, is_the_host: bool) -> Doubt | None:
    """A copy is more often the download of a result, so it takes more to be a poll."""
    if flag.mode is Mode.READ or not flag.sync or reader.kernel:
        return None
    is_published = Sync.AFTER_FENCE in flag.sync
    if is_the_host:
        is_a_word = flag.is_one_word or reader.is_one_word
        is_poll = is_published or is_a_word or Sync.VOLATILE in flag.sync
    else:
        is_poll = is_published and reader.mode is Mode.READ
    is_poll &= flag.is_volatile_or_atomic
    return _doubt(flag.kernel, "may write these bytes as a flag for the host") if is_poll else None


def note_poll(signal: Action) -> None:
    if signal.stream:
        for stream, tick in {**signal.ordered_after.as_dict(), signal.stream: signal.tick}.items():
            _polled[stream] = max(tick, _polled.get(stream, 0))


class _Given(NamedTuple):
    """An allocation, and a kernel that has been launched on it."""

    allocation: Allocation
    footprint: Footprint
    accesses: list[Access]  # all that are in flight there

    def launches(self) -> Iterator[Access]:
        for access in self.accesses:
            footprint = access.footprint
            if (
                isinstance(footprint, Footprint)
                and footprint.kernel_info is self.footprint.kernel_info
            ):
                yield access

    def parts(self) -> list[AccessPart]:
        is_known = _kernel_if_signalling(self.footprint.kernel_info) is not None
        return self.footprint.parts(self.allocation.region, exact=False) if is_known else []


class OtherLaunches:
    """The launches around two racing actions, which may wait or signal on their behalf."""

    def __init__(self, action: Action) -> None:
        """`action` is the one being checked, and so not yet in flight."""
        self._given: list[_Given] = []
        for allocation, footprints in list(launched.items()):
            if chosen := [
                each for each in list(footprints.values()) if _may_signal(each.kernel_info)
            ]:
                accesses = session.tracker.in_flight(allocation, allocation.region)
                if action.graph:
                    accesses += action.graph.near(
                        action, allocation.history, allocation.region, Mode.FREE
                    )
                self._given += (_Given(allocation, each, accesses) for each in chosen)

    def doubt(self, hazard: Hazard) -> Doubt | None:
        first = hazard.first.action
        if _is_polled(first):
            return Doubt(None, "the host has polled a flag since the first", DoubtKind.SIGNALLING)
        for given in self._given:
            name = given.footprint.kernel_info.name
            if _holds_back_only_one(given, hazard):
                return _doubt(name, "waits for a flag ahead of one of the two")
            if _may_have_passed_on(given, first):
                return _doubt(name, "has waited for a flag that is written after the first")
            if not first.is_in_flight() and _spins_on_host_memory(given):
                # Debug mode reports some accesses after the wait, when the spin is over too.
                return _doubt(name, "has waited for a flag that the host can set")
            if _tells_the_host(given, first):
                return _doubt(name, "sets a flag that the host can poll")
        return None


def _holds_back_only_one(given: _Given, hazard: Hazard) -> bool:
    first, second = hazard.first.action, hazard.second.action
    own = hazard.first.origin, hazard.second.origin
    others = (each.action for each in given.launches() if each.origin not in own)
    is_between = any(_follows(first, each) != _follows(second, each) for each in others)
    kernel = _kernel_if_signalling(given.footprint.kernel_info) if is_between else None
    return kernel is not None and kernel.spins


def _may_have_passed_on(given: _Given, first: Action) -> bool:
    """The host may have waited for a kernel that spun until after `first`."""
    writes = (each for each in given.accesses if each.mode is not Mode.READ)
    if not any(_follows(each.action, first) for each in writes):
        return False
    has_waited = any(
        not w.waiter and w.serial > first.serial for w in session.tracker.recent_waits()
    )
    launches = [each.action for each in given.launches()]
    # A blocking copy is a wait too, which covers `first` unless its stream is non-blocking.
    has_copied = not launches and first.stream is not None and not first.stream.blocking
    may_be_over = has_waited or has_copied or any(map(_is_polled, launches))
    return may_be_over and any(Sync.SPIN in part.sync for part in given.parts())


def _spins_on_host_memory(given: _Given) -> bool:
    is_on_the_host = given.allocation.space is not MemorySpace.DEVICE
    return is_on_the_host and any(Sync.SPIN in part.sync for part in given.parts())


def _tells_the_host(given: _Given, first: Action) -> bool:
    """The host can poll its own memory unseen, as through `ctypes`."""
    if given.allocation.space is MemorySpace.DEVICE:
        return False
    return any(_follows(each.action, first) for each in given.launches()) and any(
        Sync.AFTER_FENCE in part.sync or (part.mode is Mode.WRITE and part.is_one_word)
        for part in given.parts()
        if part.is_volatile_or_atomic and part.mode is not Mode.READ
    )


def _follows(action: Action, earlier: Action) -> bool:
    """Or is the same action."""
    return bool(earlier.stream) and action.serial >= earlier.serial and action.follows(earlier)


def _is_polled(action: Action) -> bool:
    return action.stream is not None and action.tick <= _polled.get(action.stream, -1)


def _may_signal(kernel_info: KernelInfo) -> bool:
    if kernel := kernel_info.analysed:
        return kernel.has_volatile_or_atomic_accesses
    return kernel_info.may_signal


def _kernel_if_signalling(kernel_info: KernelInfo) -> KernelAnalysis | None:
    """A search of its PTX spares a report the analysis of each kernel that cannot signal."""
    if kernel_info.analysed is None and not kernel_info.has_instruction(_SIGNALLING):
        return None
    return kernel_info.kernel_if_known()


def _doubt(kernel: str | None, does: str) -> Doubt:
    return Doubt(kernel, f"{f'`{kernel}`' if kernel else 'a kernel'} {does}", DoubtKind.SIGNALLING)
