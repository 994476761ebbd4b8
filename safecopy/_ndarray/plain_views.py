"""Watches the plain ndarrays and the buffers through which the program can reach tracked memory.

A *watched* array is a plain one that numpy_hooks.c recognizes: a view from `np.asarray` or
`np.frombuffer`, an array given to `HostBuffer.register`, or a view of one of those. NumPy's own
calls on it are checked exactly, through a tracked view of it.

C code can use such an array, or a buffer, with no call that is seen. Taking one is no access, since
a correct program may take it early. But one that is taken and released again while the same work
is in flight was almost surely used. Its *suspects* are the hazards that such a use would have, and
they are reported as possible when it is released.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from .._errors import HazardWarning
from .._observers import guard_control, pages, sampling, unseen_waits
from .._reports.sources import Location
from .._session.operands import address_of, region_of
from .._session.sites import here
from .._session.state import session
from .._submit import operations
from .._tracking import (
    Access,
    Action,
    Allocation,
    Certainty,
    Doubt,
    DoubtKind,
    Hazard,
    Mode,
    Region,
)
from .._tracking.hazards import hazard_between, precedence, without_hand_off
from .._verdicts.policy import is_logged_as_definite, judge
from . import index_kinds
from .bounds_check import is_safe
from .tracked import TrackedArray, track

_tracker = session.tracker
# These two complete the sentence "That line took a plain view or a buffer of the memory, ...".
_RELEASED = "which was released again before any wait, and so was almost surely used"
_USED_LATER = "whose use at a later line is reported as an error"


@dataclass
class _WatchedArray:
    reference: object  # a weak reference to the array, with a callback
    # The tracked memory in the array. The base of several registered arrays has several.
    allocations: list[Allocation] = field(default_factory=list)
    is_registered: bool = False
    taken: Action | None = None  # set if the array was taken while work was in flight
    suspects: list[Hazard] = field(default_factory=list)


_keep_to_idle_bytes: set[Location] = set()  # lines that borrow memory which is partly in flight
watched: dict[int, _WatchedArray] = {}  # by the id of the array. numpy_hooks.c reads the keys.
if hasattr(os, "register_at_fork"):  # the work in flight is the parent's, and so is the memory
    os.register_at_fork(after_in_child=watched.clear)


def watch(array: NDArray[Any]) -> _WatchedArray:
    """Watch an array for as long as it exists, and every plain view that has it as its base."""
    key = id(array)
    return watched.get(key) or watched.setdefault(
        key, _WatchedArray(ref(array, partial(_on_release, key)))
    )


def watch_registered(array: NDArray[Any], allocation: Allocation) -> None:
    """Watch an array that has been page-locked in place, and all the program's views of it."""
    note_unseen_use(allocation)
    for each in _with_base_of_views(array):
        entry = watch(each)
        entry.allocations, entry.is_registered = [*entry.allocations, allocation], True


def watch_foreign(array: NDArray[Any], allocation: Allocation) -> None:
    """Watch the program's views of memory that another library has page-locked."""
    note_unseen_use(allocation)
    base = array.view().base
    entry = watch(base if type(base) is np.ndarray else array)
    if allocation not in entry.allocations:
        entry.allocations = [*(each for each in entry.allocations if not each.freed), allocation]


def note_unseen_use(allocation: Allocation) -> None:
    """Tell the advisor, if there is one, that the program can use the memory with no check."""
    if _tracker.advisor is not None:
        _tracker.advisor.on_unseen_use(allocation)


def unwatch_registered(array: NDArray[Any], allocation: Allocation) -> None:
    for each in _with_base_of_views(array):
        if entry := watched.get(id(each)):
            entry.allocations = [other for other in entry.allocations if other is not allocation]
            if not entry.allocations:  # another part of the base may still be registered
                watched.pop(id(each), None)


def _with_base_of_views(array: NDArray[Any]) -> list[Any]:
    """NumPy gives a view of a view the same base as its parent, which is often the data's owner."""
    base = array.view().base
    return [array] if base is array else [array, base]


def _watch_of(array: NDArray[Any]) -> _WatchedArray | None:
    return watched.get(id(array)) or watched.get(id(array.base))


def is_idle(array: Any, mode: Mode, key: Any = None) -> bool:
    """A quick test: is a use of a plain `array`, or of `array[key]`, certainly no hazard?"""
    if type(array) is not np.ndarray or (entry := _watch_of(array)) is None:
        return True
    for allocation in entry.allocations:
        if not _tracker.is_allocation_safe(allocation, mode):
            # To test any other key, `is_safe` would index the array, and so come back here.
            element = key if index_kinds.is_element(key, array.ndim) else None
            if not is_safe(array, allocation, mode, element):
                return False
    return not entry.suspects  # which a use may narrow


def as_tracked(value: Any, originals: dict[int, Any], key: Any = None) -> Any:
    """Return `value` with a tracked view in place of each watched array that has work in flight.

    For each tracked array in the result, `originals` maps its id to the array that was given. If
    the arrays are about to be indexed, `key` is the index.
    """
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([as_tracked(each, originals) for each in value])
    if kind is TrackedArray:
        originals[id(value)] = value
    if kind is not np.ndarray or (entry := _watch_of(value)) is None:
        return value
    session.catch_up()  # another library may have unregistered the memory
    # A plain view of a typed buffer stays valid after the buffer is freed, except in a pool.
    live = [each for each in entry.allocations if each.is_pooled or not each.freed]
    if all(_tracker.is_allocation_safe(each, Mode.WRITE) for each in live):
        return value
    tracked = track(value, live[0])
    used = tracked.view(np.ndarray)
    if key is not None and index_kinds.is_basic(key):
        with suppress(IndexError):  # which NumPy raises again for the program's own call
            used = index_kinds.view_at(used, key)
    # A tracked array has one allocation. Prefer one that is being written, as any use races there.
    candidates = product((Mode.READ, Mode.WRITE), [_widened(each, used) for each in live])
    busy = next((each for mode, each in candidates if not is_safe(used, each, mode)), None)
    if busy is None and not entry.suspects:
        return value
    # Libraries make plain views of whatever they are given. If one of them may also have waited for
    # the work, an error could be false.
    may_be_false = not (entry.is_registered or (busy and holds_other_data(busy)))
    if may_be_false and not session.is_debug and (reason := unseen_waits.reason()):
        session.coverage.unintercepted.add(f"NumPy's calls on plain views, since {reason}")
        return value
    tracked._safecopy = busy or _widened(live[0], used)
    originals[id(tracked)] = value
    return tracked


def holds_other_data(allocation: Allocation) -> bool:
    """Is this an overwritten result, or a block that is back in its pool? No wait can cure that."""
    return bool(allocation.overwritten or (allocation.is_pooled and allocation.freed))


def _widened(allocation: Allocation, array: NDArray[Any]) -> Allocation:
    """Return the allocation, or another with the same history if `array` reaches outside it.

    The base of a registered array can be larger than that array, without being out of bounds.
    """
    region, own = region_of(array), allocation.region
    if own.covers(region):
        return allocation
    both = Region(min(region.start, own.start), max(region.end, own.end))
    return Allocation(both, allocation.history, allocation.space, allocation.created)


def new_view(tracked: TrackedArray) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Return a new root and a plain view of `tracked`, or None if there can be no such root.

    The root is the view or its base, and will be the base of all its views, but of no other array.
    """
    view = tracked.view(np.ndarray)
    if type(view.base) is not np.ndarray:
        return view, view
    # `tracked` is a slice. All its plain views share one base, safecopy's own included.
    if type(whole := tracked._base) is not TrackedArray or not whole.flags.forc:
        return None
    root = whole.view(np.ndarray)
    offset = address_of(view) - address_of(root)
    view = np.ndarray(view.shape, view.dtype, root, offset, view.strides)
    view.flags.writeable &= tracked.flags.writeable
    return root, view


def hand_out(root: NDArray[Any], view: NDArray[Any], allocation: Allocation, mode: Mode) -> None:
    """Note that the program is getting `view`, and may use it in `mode` while `root` lives.

    `root` is a new array over tracked memory, and is `view` itself or its base.
    """
    entry = watch(root)
    entry.allocations = [allocation]
    if allocation.freed or is_safe(view, allocation, Mode.WRITE) or session.is_unchecked.get():
        return
    region = region_of(view)
    in_flight = _tracker.in_flight(allocation, region)
    entry.taken = action = operations.host_action()
    action.serial = max((each.action.serial for each in in_flight), default=0) + 1
    use = Access(action, allocation, region, mode)
    earlier = in_flight + _tracker.waited_for_by_others(allocation, region)
    entry.suspects = [hazard for each in earlier if (hazard := hazard_between(each, use))]
    sampling.guard_for_unseen_use(action.site, in_flight)


def narrow_suspects(array: NDArray[Any], views: list[Any]) -> None:
    """An index or a method of `array` has passed its check. Suspect only the views that it made."""
    if (entry := _watch_of(array)) and entry.suspects:
        regions = [region_of(each) for each in views]
        entry.suspects = [
            each for each in entry.suspects if any(map(each.first.region.overlaps, regions))
        ]


def report_suspects(array: NDArray[Any]) -> None:
    """Report an array's suspects now, because an error is about to end its use."""
    if entry := _watch_of(array):
        with suppress(
            HazardWarning
        ):  # a filter has made it an error, but the other one comes first
            _report(entry, _USED_LATER)


def _on_release(key: int, _: object, is_exiting: Any = sys.is_finalizing) -> None:
    # The default argument keeps that function available during interpreter exit.
    if is_exiting() or (entry := watched.pop(key, None)) is None or entry.taken is None:
        return
    # With no call site the program has ended. And the garbage collector can interrupt the tracker.
    if here() is not None and not _tracker.step_lock.is_inside_this_thread():
        _report(entry, _RELEASED)


def _hidden_by_other_threads(suspects: list[Hazard]) -> list[Hazard]:
    """Return the suspects on all of the view whose work only another thread has waited for."""
    return [
        without_hand_off(each)
        for each in suspects
        if each.first.region.covers((use := each.second).region)
        for earlier in _tracker.waited_for_by_others(use.allocation, use.region)
        if earlier.action is each.first.action
    ]


def _report(entry: _WatchedArray, reason: str) -> None:
    suspects, entry.suspects = entry.suspects, []
    if entry.taken is None or guard_control.has_detected_hazard():
        return
    hazards = [
        replace(each, certainty=Certainty.POSSIBLE, doubt=Doubt(None, reason, DoubtKind.PLAIN_VIEW))
        for each in suspects
        if each.first.action.is_in_flight() and not pages.is_forgotten(each.first)
    ]
    hazards = hazards or _hidden_by_other_threads(suspects)
    if not hazards or any(map(is_logged_as_definite, hazards)):
        return
    use = hazards[0].second
    if reason is _RELEASED and not any(each.first.region.covers(use.region) for each in hazards):
        # Some of the bytes were free to use, as in `file.write(memoryview(ring)[:half])`. If guards
        # have shown once that this line keeps to those, it is trusted whenever there are none.
        if all(guard_control.is_guarded(each.first.action) for each in hazards):
            _keep_to_idle_bytes.add(Location.of(use.action.site))
        if Location.of(use.action.site) in _keep_to_idle_bytes:
            return
    # If newer work uses the memory, the view was probably taken for that work, as in
    # `memcpy_htod_async(device, np.ascontiguousarray(host), stream)`.
    in_flight = _tracker.in_flight(use.allocation, use.region)
    if not use.allocation.freed and all(
        each.action.serial < use.action.serial for each in in_flight
    ):
        judge(sorted(hazards, key=precedence), can_refuse=False)
