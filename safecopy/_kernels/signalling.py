"""Decides whether a flag in memory may order two accesses that no stream or event orders.

Running kernels can synchronize with each other, or with the host, through memory:

    producer:  data[i] = x;  __threadfence();  *flag = 1;
    consumer:  while (!*flag);  y = data[i];

The tracker sees a race on `data` here, but the program is correct. safecopy does not follow the
values of flags, so it cannot prove that. It only asks whether a flag *could* order the two
accesses. If so, the functions here return a `Doubt`, which makes the hazard a warning instead of an
error. If not, the hazard stays definite.

A flag orders nothing unless someone waits for it, in one of two ways:

- A kernel *spins*: it repeats a volatile or atomic read until the value changes.
- The host *polls*: it reads the flag while the kernel runs, directly or with a copy.

The write that sets the flag need not have been queued yet, so a spin is enough for a doubt.

There are two levels of check. `is_flag_traffic`, `poll_doubt` and `spin_doubt` look only at the two
conflicting accesses. `SignallingLaunches` then looks at other launches, which may spin or set a
flag on behalf of those two. The table under "Signalling" in docs/kernels.md lists the rules.

`first` is always the action of a hazard's earlier access.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._bytesets.byte_sets import NOTHING, ByteSet
from .._ptx.analysis import Sync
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
from .footprints import Footprint, signalling_launches
from .modules import KernelInfo
from .parts import AccessPart

# For each stream, the latest tick that the host may know to be finished from polling a flag.
_polled_ticks: WeakKeyDictionary[StreamState, int] = WeakKeyDictionary()


def is_flag_traffic(one: AccessPart, other: AccessPart) -> bool:
    """Are these both volatile or atomic accesses to a flag? Such accesses are meant to overlap."""
    if not (one.is_volatile_or_atomic and other.is_volatile_or_atomic):
        return False
    return any(each.is_one_word or each.is_polled for each in (one, other))


def spin_doubt(one: AccessPart, other: AccessPart) -> Doubt | None:
    """Return a doubt if the kernel of either conflicting part uses a flag, and otherwise None.

    That is so if a part reads these very bytes as a flag, if a part comes after a spin in its own
    kernel, or if both parts are volatile or atomic.
    """
    for part in (one, other):
        if part.is_polled:
            return _doubt(part.kernel, "reads these bytes as a flag, so the write may be a signal")
        if Sync.AFTER_SPIN in part.sync:
            return _doubt(part.kernel, "waits for a flag before this access")
    if one.is_volatile_or_atomic and other.is_volatile_or_atomic:
        return _doubt(other.kernel, "makes volatile or atomic accesses here, as the other does")
    return None


def poll_doubt(flag: AccessPart, reader: AccessPart, reader_is_host: bool) -> Doubt | None:
    """Return a doubt if `reader` may be the host polling a flag that a kernel writes in `flag`.

    If `reader_is_host`, host code accesses the memory directly. Otherwise `reader` is a copy or a
    memset. In both cases the kernel's write must be volatile or atomic. For a direct access, it is
    then enough that the write is volatile or follows a fence, or that either side is one word. A
    copy is more likely to be the premature download of a result, so it counts as a poll only if the
    write follows a fence. A read of several results at once is never a poll.
    """
    if flag.mode is Mode.READ or not flag.sync or reader.kernel:
        return None
    if flag.result_size and _common_extent(flag, reader) > flag.result_size:
        return None
    follows_fence = Sync.AFTER_FENCE in flag.sync
    if reader_is_host:
        is_a_word = flag.is_one_word or reader.is_one_word
        is_poll = follows_fence or is_a_word or Sync.VOLATILE in flag.sync
    else:
        is_poll = follows_fence and reader.mode is Mode.READ
    is_poll &= flag.is_volatile_or_atomic
    return _doubt(flag.kernel, "may write these bytes as a flag for the host") if is_poll else None


def _common_extent(one: AccessPart, other: AccessPart) -> int:
    """Return the distance from the first to the last byte of `one` in the span of `other`."""
    starts, ends = one.may.runs(other.may.span)
    return int(ends[-1] - starts[0]) if len(starts) else 0


def note_poll(launch: Action) -> None:
    """Record that the host has polled a flag that `launch` sets.

    The host may now know that the launch has done its work, and that everything ordered before the
    launch has finished. So later races with any of that work are only possible hazards.
    """
    if launch.stream:
        for stream, tick in {**launch.ordered_after.as_dict(), launch.stream: launch.tick}.items():
            _polled_ticks[stream] = max(tick, _polled_ticks.get(stream, 0))


def is_any_kernel_spinning() -> bool:
    """Is a kernel in flight that spins, and so may not end until the host does something?"""
    footprints = (each.footprint for each in session.tracker.accesses_in_flight())
    kernels = {each.kernel_info for each in footprints if isinstance(each, Footprint)}
    return any(map(_spins, kernels))


class _FlagCandidate(NamedTuple):
    """An allocation that may hold a flag, and a kernel that may use the flag."""

    allocation: Allocation
    footprint: Footprint  # the kernel's latest launch that was passed the allocation
    all_accesses: list[Access]  # the accesses in flight on the allocation, by any action

    def kernel_accesses(self) -> Iterator[Access]:
        """Yield the accesses in flight that launches of this kernel make to the allocation."""
        for access in self.all_accesses:
            footprint = access.footprint
            if (
                isinstance(footprint, Footprint)
                and footprint.kernel_info is self.footprint.kernel_info
            ):
                yield access

    def parts(self) -> list[AccessPart]:
        """Return what the latest launch does to the allocation."""
        return self.footprint.parts(self.allocation.region, exact=False)


class SignallingLaunches:
    """The launches that may spin on a flag or set one, and so may order two other actions.

    For example, a kernel that only spins delays all the later work in its stream.
    """

    def __init__(self, action: Action) -> None:
        """Collect the launches. `action` is the new action, whose hazards `doubt` will be given.

        `action` is not in flight yet, so the tracker does not list its accesses.
        """
        self._candidates: list[_FlagCandidate] = []
        for allocation, footprints in list(signalling_launches.items()):
            if may_signal := [
                each for each in list(footprints.values()) if _may_signal(each.kernel_info)
            ]:
                accesses = session.tracker.in_flight(allocation, allocation.region)
                if action.graph:  # the spin may be part of the graph that is being replayed
                    # A free conflicts with everything, so this finds all the graph's accesses.
                    accesses += action.graph.conflicting(
                        action, allocation.history, allocation.region, Mode.FREE
                    )
                self._candidates += (
                    _FlagCandidate(allocation, each, accesses) for each in may_signal
                )

    def doubt(self, hazard: Hazard) -> Doubt | None:
        """Return a doubt if a flag may order the hazard's two accesses, and otherwise None."""
        first = hazard.first.action
        if _is_covered_by_poll(first):
            return Doubt(None, "the host has polled a flag since the first", DoubtKind.SIGNALLING)
        for candidate in self._candidates:
            name = candidate.footprint.kernel_info.name
            if _spin_precedes_only_one(candidate, hazard):
                return _doubt(name, "waits for a flag ahead of one of the two")
            if _host_may_have_waited_for_spin(candidate, first):
                return _doubt(name, "has waited for a flag that is written after the first")
            if not first.is_in_flight() and _spins_on_host_memory(candidate):
                # Debug mode reports some host accesses only after the next wait. By then the spin
                # has finished too, so the checks of launches in flight miss it.
                return _doubt(name, "has waited for a flag that the host can set")
            if _sets_host_flag_after(candidate, hazard):
                return _doubt(name, "sets a flag that the host can poll")
        return None


def _spin_precedes_only_one(candidate: _FlagCandidate, hazard: Hazard) -> bool:
    """Is exactly one of the two racing actions ordered after a third launch, which spins?

    The spin delays that action, perhaps until the other action has finished and the flag is set. A
    spin ahead of both actions, or of neither, cannot order them.
    """
    first, second = hazard.first.action, hazard.second.action
    # A graph's replay is one action, so its launches are told apart by `origin`, the captured call.
    racing = hazard.first.origin, hazard.second.origin
    others = (each.action for each in candidate.kernel_accesses() if each.origin not in racing)
    precedes_only_one = any(
        _is_at_or_after(first, each) != _is_at_or_after(second, each) for each in others
    )
    return precedes_only_one and _spins(candidate.footprint.kernel_info)


def _host_may_have_waited_for_spin(candidate: _FlagCandidate, first: Action) -> bool:
    """May the host have waited for `first` indirectly, by waiting for a kernel that spins?

    Three things must hold: a write to the flag's allocation comes at or after `first`, the kernel
    spins on that allocation, and the host may have seen the kernel finish.
    """
    writes = (each for each in candidate.all_accesses if each.mode is not Mode.READ)
    if not any(_is_at_or_after(each.action, first) for each in writes):
        return False
    has_waited = any(  # a wait with no `waiter` is the host's, and `serial` is the order of calls
        not wait.waiter and wait.serial > first.serial for wait in session.tracker.recent_waits()
    )
    launches = [each.action for each in candidate.kernel_accesses()]  # those still in flight
    # A blocking copy also waits, but is not among the recent waits. It could have waited for the
    # spinning kernel and not for `first` only if the stream of `first` is non-blocking.
    may_have_copied = not launches and first.stream is not None and not first.stream.blocking
    spin_may_be_over = has_waited or may_have_copied or any(map(_is_covered_by_poll, launches))
    return spin_may_be_over and any(Sync.SPIN in part.sync for part in candidate.parts())


def _spins_on_host_memory(candidate: _FlagCandidate) -> bool:
    """Does the kernel spin on mapped or managed memory, where the host can set the flag?"""
    is_host_accessible = candidate.allocation.space is not MemorySpace.DEVICE
    return is_host_accessible and any(Sync.SPIN in part.sync for part in candidate.parts())


def _sets_host_flag_after(candidate: _FlagCandidate, hazard: Hazard) -> bool:
    """Does a launch at or after the hazard's first action write a flag in mapped or managed memory?

    The host can poll such a flag in ways that safecopy does not see, such as through `ctypes`.
    """
    if candidate.allocation.space is MemorySpace.DEVICE:
        return False
    launches = [each.action for each in candidate.kernel_accesses()]
    first = hazard.first.action
    # Whether the host's own access to a launch's flag is a poll is for `poll_doubt` to say.
    is_host_against_launch = hazard.second.action.stream is None and first in launches
    judged = ByteSet.of_region(hazard.first.region) if is_host_against_launch else NOTHING
    return any(_is_at_or_after(each, first) for each in launches) and any(
        Sync.AFTER_FENCE in part.sync or (part.mode is Mode.WRITE and part.is_one_word)
        for part in candidate.parts()
        if part.is_volatile_or_atomic and part.mode is not Mode.READ
        if not judged.holds(part.may.span)
    )


def _is_at_or_after(action: Action, earlier: Action) -> bool:
    """Is `action` the same as `earlier`, or ordered after it?"""
    return bool(earlier.stream) and action.serial >= earlier.serial and action.follows(earlier)


def _is_covered_by_poll(action: Action) -> bool:
    """Has the host polled a flag that was set by this action, or by work ordered after it?"""
    return action.stream is not None and action.tick <= _polled_ticks.get(action.stream, -1)


def _may_signal(kernel_info: KernelInfo) -> bool:
    kernel = kernel_info.cached_analysis
    return kernel is not None and kernel.has_volatile_or_atomic_accesses


def _spins(kernel_info: KernelInfo) -> bool:
    kernel = kernel_info.cached_analysis
    return kernel is not None and kernel.spins


def _doubt(kernel: str | None, behaviour: str) -> Doubt:
    """Return a doubt whose reason is the kernel's name followed by `behaviour`.

    In `behaviour`, "the first", "the other" and "the two" refer to the report's two accesses.
    """
    subject = f"`{kernel}`" if kernel else "a kernel"
    return Doubt(kernel, f"{subject} {behaviour}", DoubtKind.SIGNALLING)
