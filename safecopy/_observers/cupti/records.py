"""Applies the records of foreign calls to the tracker, and collects their hazards.

The tracker does this as the first part of its next step. callback.c describes each record's values.

Launches are by far the most frequent calls. A *run* is a sequence of launches in one stream, with
nothing between them that a wait could tell apart. Each address in a run gets one access, by the
last launch that was given it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final

from ..._cuda import libraries
from ..._kernels.possible import FOREIGN_KERNEL
from ..._session import foreign, quarantine, registry, sites
from ..._session.operands import Operand
from ..._session.state import session
from ..._tracking import (
    Access,
    Action,
    ActionKind,
    Allocation,
    CallSite,
    Completion,
    EventState,
    FreeCheck,
    Hazard,
    MemorySpace,
    Mode,
    Region,
    StreamState,
    SyncPoint,
)
from ..._tracking.accesses import completion, other_contexts, transfer_noun
from ..._tracking.observed import ObservedSteps
from ..._tracking.step_lock import Backlog
from .. import guard_control
from .driver_calls import Kind
from .kernel_names import without_templates
from .subscription import Subscription

MAX_HAZARDS = 4096  # that wait for the next checked call
MAX_CACHED = 16_384  # addresses that are not in CUDA's memory

# The positions of a record's fields.
_LENGTH: Final = 1
_SITE: Final = 2
_NAME: Final = 3
_CONTEXT: Final = 4
_STREAM: Final = 5
_IS_BLOCKING: Final = 6
_VALUES: Final = 7

_session: Final = session  # compiled code reads a `Final` name without a lookup
_LAUNCH: Final[int] = int(Kind.LAUNCH)
_DISABLE_TIMING: Final = 2
# These change no order, except for a transfer that blocks, which ends the run itself.
_CONTINUE_A_RUN: Final = {Kind.IGNORED, Kind.TRANSFER, Kind.NEW_EVENT, Kind.DESTROY_EVENT}

_SITE_BITS: Final = 20  # as in call_sites.c


class Records(Backlog):
    """The records that are in a subscription's queue."""

    def __init__(self, subscription: Subscription) -> None:
        self.hazards: dict[object, Hazard] = {}  # not yet reported, oldest first
        self._subscription, self._steps = subscription, ObservedSteps(session.tracker)
        self._pushed = subscription.records_pushed
        self._applied: int = self._pushed.value
        self._words: list[int] = []  # the records that are being applied
        self._batches_taken = self._batches_applied = 0  # an interrupt can lose a batch
        self._suspensions = 0  # of the page guards, which are still to be undone
        self._run_start = -1  # where the run's first record starts
        self._run_addresses: dict[int, int] = {}  # where each one's last record starts
        # By its number, the line of each wait that has begun, and what the wait will cover.
        self._waits: dict[int, tuple[CallSite | None, list[SyncPoint], EventState | None]] = {}
        self._not_memory: set[int] = set()
        self._sites: dict[int, CallSite | None] = {}  # by the number of their text
        self._kernel_nouns: dict[int, str] = {}
        self._functions: dict[int, str] = {}
        self._last_stream: tuple[int, int, StreamState] | None = None  # with its two ids

    def is_pending(self) -> bool:
        pushed: int = self._pushed.value
        return pushed != self._applied

    def take(self) -> Callable[[], None]:
        self._batches_taken += 1
        words, pushed, lost, suspensions = self._subscription.take()
        self._suspensions += suspensions
        return partial(self._apply, self._batches_taken, words, pushed, lost)

    def _apply(self, batch: int, words: list[int], pushed: int, lost: int) -> None:
        self._words = words
        with guard_control.catching_up():
            try:
                self._steps.set_observing(True)
                self._apply_words()
            finally:
                self._steps.set_observing(False)
            if lost or batch != self._batches_applied + 1:
                self._forget("the queue for them overflowed" if lost else "an interrupt came")
        self._words, self._applied, self._batches_applied = [], pushed, batch
        if batch == self._batches_taken:
            suspensions, self._suspensions = self._suspensions, 0
            guard_control.resume(suspensions)

    def _apply_words(self) -> None:
        words, addresses, at, calls = self._words, self._run_addresses, 0, 0
        addresses.clear()
        self._run_start = -1
        while at < len(words):
            end = at + words[at + _LENGTH]
            if words[at] == _LAUNCH:
                if not self._is_in_stream_of_run(at):
                    self._end_run()
                    self._run_start = at
                for position in range(at + _VALUES, end):
                    addresses[words[position]] = at
                calls += 1
            else:
                kind = _KINDS[words[at]]
                if self._run_start >= 0 and kind not in _CONTINUE_A_RUN:
                    self._end_run(kind is Kind.WAIT and self._finishes_run(at, end))
                self._apply_one(kind, at, words[at + _VALUES : end])
                calls += int(kind is Kind.TRANSFER)
            at = end
        self._end_run()
        session.coverage.foreign_operations += calls

    def _apply_one(self, kind: Kind, at: int, values: list[int]) -> None:
        """Apply the record that starts at `at`, which is not a launch."""
        steps = self._steps
        if kind is Kind.TRANSFER:
            self._transfer(at, values)
        elif kind is Kind.RECORD:
            steps.record(_event(values[0]), self._stream(at), self._site(at))
        elif kind is Kind.STREAM_WAITS:
            event = _event(values[0])
            steps.wait(self._stream(at), event.latest, self._site(at), event)
        elif kind is Kind.WAIT or kind is Kind.POLL or kind is Kind.HOST_FUNCTION:
            self._begin_wait(kind, at, values)
        elif kind is Kind.WAIT_ENDED:
            wait = self._waits.pop(values[0], None)
            if wait is not None and values[1]:
                for sync_point in wait[1]:
                    steps.wait(None, sync_point, wait[0], wait[2])
        elif kind is Kind.HOST_FUNCTION_ENDED:  # it may have filled the source of a later copy
            guard_control.refresh_checksums()
        elif kind is Kind.NEW_EVENT:
            foreign.events[values[0]] = EventState(not values[1] & _DISABLE_TIMING)
        elif kind is Kind.DESTROY_EVENT:
            foreign.events.pop(values[0], None)
        elif kind is Kind.ALLOCATE:
            self._allocate(at, values[0], values[1])
        elif kind is Kind.FREE:
            self._free(at, values[0])
        elif kind is Kind.NEW_TEXTURE:
            self._new_texture(at, values)
        elif kind is Kind.DESTROY_TEXTURE:
            foreign.textures.pop(values[0], None)
        elif kind is Kind.DESTROY_ARRAY:
            array = foreign.arrays.pop(values[0], None)
            if array is not None and array.is_foreign:
                steps.release(array, Action(self._function(at), self._site(at)))
        elif kind is Kind.UNKNOWN_WORK:
            self._submit(self._action(self._function(at), at, FreeCheck.NONE), [])
            session.coverage.unseen_calls.add(
                f"the accesses of another library's {self._function(at)}"
            )
        elif kind is Kind.UNKNOWN_ORDER:
            session.unknown_order = self._function(at)
            session.coverage.unseen_calls.add(
                f"the order that another library's {self._function(at)} gives, "
                "so later races are only possible"
            )

    def _forget(self, cause: str) -> None:
        """Drop whatever a lost record may have waited for, freed or ended."""
        session.coverage.unseen_calls.add(
            f"some calls of other libraries, and races with the work then in flight, since {cause}"
        )
        self._steps.forget_foreign_work()
        self._waits.clear()
        self._not_memory.clear()
        foreign.textures.clear()
        for handle, array in list(foreign.arrays.items()):
            if array.is_foreign:
                del foreign.arrays[handle]

    # Work

    def _action(self, noun: str, at: int, free_check: FreeCheck) -> Action:
        site, stream = self._site(at), self._stream(at)
        is_unchecked = len(_session.unchecked_blocks) > 0  # a record does not name its thread
        return Action(noun, site, stream, free_check, is_unchecked, kind=ActionKind.FOREIGN_CALL)

    def _submit(self, action: Action, accesses: list[Access]) -> None:
        self._keep(self._steps.check(action, accesses))
        self._commit(action, accesses)

    def _commit(self, action: Action, accesses: list[Access], is_finished: bool = False) -> None:
        if _session.observer is not None:
            guard_control.note_foreign_writes(accesses)
        self._steps.commit(action, [] if is_finished else accesses)

    def _keep(self, hazards: list[Hazard]) -> None:
        """Keep hazards for the next checked call, except those of a library with itself."""
        for hazard in hazards:
            first, second = hazard.first, hazard.second
            if first.action.kind is ActionKind.FOREIGN_CALL or (
                second.allocation.is_foreign and not hazard.is_race()
            ):
                continue
            if len(self.hazards) < MAX_HAZARDS:
                key = first, second.action.site, second.region, second.mode
                self.hazards.setdefault(key, hazard)
            else:
                session.coverage.unseen_calls.add(
                    f"other libraries' conflicts after {MAX_HAZARDS:,} with no checked call between"
                )

    def _is_in_stream_of_run(self, at: int) -> bool:
        words, start = self._words, self._run_start
        return (
            start >= 0
            and words[at + _STREAM] == words[start + _STREAM]
            and words[at + _CONTEXT] == words[start + _CONTEXT]
        )

    def _finishes_run(self, at: int, end: int) -> bool:
        """Is this a wait for the run's stream, which has succeeded before anything else?"""
        words = self._words
        return (
            words[at + _VALUES + 1] != 0
            and self._is_in_stream_of_run(at)
            and words[end : end + 1] == [Kind.WAIT_ENDED]
            and words[end + _VALUES : end + _VALUES + 2] == [words[at + _VALUES], 1]
        )

    def _end_run(self, is_finished: bool = False) -> None:
        """Check and commit the run's accesses. Those of a finished run need only the check."""
        if self._run_start < 0:
            return
        stream = self._stream(self._run_start)
        declared = foreign.declared.get(stream)
        regions = [each for each in declared if declared[each] > stream.waited] if declared else []
        # One action stands for all the launches of a kernel from one line. There is always one,
        # since even a launch with no access has a place in its stream's order.
        launches: dict[int, tuple[Action, list[Access]]] = {}
        launches[self._line_and_kernel(self._run_start)] = self._launch(self._run_start), []
        for address, at in self._run_addresses.items():
            allocation = self._allocation_at(address)
            if allocation is None or (
                regions and any(each.start <= address < each.end for each in regions)
            ):
                continue
            if (launch := launches.get(key := self._line_and_kernel(at))) is None:
                launch = launches[key] = self._launch(at), []
            # Where a library has divided an allocation, it is not known where each array ends.
            end = address + 1 if allocation.is_foreign else allocation.region.end
            region = Region(address, end)
            launch[1].append(Access(launch[0], allocation, region, Mode.UPDATE, FOREIGN_KERNEL))
        for action, accesses in launches.values():
            for hazard in self._steps.check(action, accesses):
                if hazard.first.action.kind is not ActionKind.FOREIGN_CALL:
                    self._keep([self._with_first_launch(hazard)])
            self._commit(action, accesses, is_finished)
        self._run_addresses.clear()
        self._run_start = -1

    def _line_and_kernel(self, at: int) -> int:
        return self._words[at + _SITE] << 20 | self._words[at + _NAME]

    def _with_first_launch(self, hazard: Hazard) -> Hazard:
        """Name the run's first launch that was given the address, as a fix must precede it."""
        words, at, later = self._words, self._run_start, hazard.second
        while not (
            words[at] == _LAUNCH
            and later.region.start in words[at + _VALUES : at + words[at + _LENGTH]]
        ):
            at += words[at + _LENGTH]
        action = self._launch(at)
        action.serial, action.tick = later.action.serial, later.action.tick
        action.ordered_after = later.action.ordered_after
        second = Access(action, later.allocation, later.region, later.mode, FOREIGN_KERNEL)
        return Hazard(hazard.kind, hazard.first, second)

    def _launch(self, at: int) -> Action:
        number = self._words[at + _NAME]
        if (noun := self._kernel_nouns.get(number)) is None:
            name = without_templates(self._subscription.text(number))
            noun = f"another library's kernel `{name}`" if name else "another library's kernel"
            self._kernel_nouns[number] = noun
        is_default = self._words[at + _STREAM] == 0
        return self._action(noun, at, FreeCheck.NONE if is_default else FreeCheck.STREAM)

    def _transfer(self, at: int, values: list[int]) -> None:
        is_async, is_copy = values[0], values[1]
        width, height, depth = values[2], values[3], values[4]
        if not (width and height and depth):
            return
        destination = self._operand(at + _VALUES + 5, width, height, depth)
        source = self._operand(at + _VALUES + 10, width, height, depth) if is_copy else None
        # Memory that is not tracked is pageable, unless it has been freed since the call.
        if destination.allocation is None and (not is_copy or "toD" in self._function(at)):
            destination.space = MemorySpace.DEVICE
        source_space = None if source is None else source.space
        noun = f"{transfer_noun(source_space, destination.space)} by {self._function(at)}"
        free_check = FreeCheck.COPY if is_copy else FreeCheck.STREAM
        action = self._action(noun, at, free_check if is_async else FreeCheck.NONE)
        action.completion = completion(source_space, destination.space, bool(is_async))
        if action.completion is not Completion.QUEUED or not self._is_in_stream_of_run(at):
            self._end_run()
        accesses: list[Access] = []
        for operand, mode in (destination, Mode.WRITE), (source, Mode.READ):
            if operand is not None and operand.allocation is not None:
                accesses.append(Access(action, operand.allocation, operand.region, mode))
                if is_copy and action.stream is not None and action.stream.is_default:
                    action.other_contexts += other_contexts(action.stream, operand.allocation)
        self._submit(action, accesses)

    # Waits

    def _begin_wait(self, kind: Kind, at: int, values: list[int]) -> None:
        steps, site, event = self._steps, self._site(at), None
        if values[2]:
            event = _event(values[2])
            covered = [_event(each).latest for each in values[2:] if each]
        elif not values[1]:
            covered = [steps.snapshot_context(registry.context_state(self._words[at + _CONTEXT]))]
        elif (stream := self._stream(at)).is_default or kind is Kind.HOST_FUNCTION:
            # Like an event that is recorded now, these follow work in other streams too.
            marker = EventState()
            steps.record(marker, stream, None)
            covered = [marker.latest]
        else:
            covered = [steps.snapshot(stream)]
        self._waits[values[0]] = site, covered, event

    # Memory

    def _allocation_at(self, address: int) -> Allocation | None:
        """Return the allocation that holds the address, and track it first if it is new.

        Freed memory counts only if it was the program's own, and the driver has not reused it.
        """
        known = self._steps.find(address)
        if known is not None and (not known.released or quarantine.holds(address)):
            return known
        if address in self._not_memory:
            return None
        if (new := foreign.allocation_around(address)) is not None:
            self._steps.adopt(new)
            if self._steps.find(address) is new:
                return new
        elif known is not None and not known.is_foreign:
            return known
        if len(self._not_memory) >= MAX_CACHED:
            self._not_memory.clear()
        self._not_memory.add(address)
        return None

    def _operand(self, at: int, width: int, height: int, depth: int) -> Operand:
        """Return the memory that the five values from `at` describe."""
        words = self._words
        address, array_size, offset = words[at], words[at + 1], words[at + 2]
        if array_size:
            allocation: Allocation | None = foreign.arrays.get(address)
            if allocation is None or allocation.region.width != array_size:  # a reused handle
                allocation = foreign.new_array(address, array_size)
                self._steps.allocate(allocation)
            address = allocation.region.start
        else:
            allocation = self._allocation_at(address + offset)
            if allocation is not None and allocation.released and not quarantine.holds(address):
                allocation = None  # the call succeeded, so the address has been reused
        start = address + offset
        region = Region(start, start + width)
        if height > 1 or depth > 1:
            pitch, rows = words[at + 3], words[at + 4]
            region = Region.strided(start, width, [(pitch, height), (pitch * rows, depth)])
        space = MemorySpace.PAGEABLE if allocation is None else allocation.space
        return Operand(allocation, region, space)

    def _allocate(self, at: int, start: int, size: int) -> None:
        function, space = self._function(at), MemorySpace.DEVICE
        if "Host" in function or "Managed" in function:
            space = MemorySpace.PAGE_LOCKED if "Host" in function else MemorySpace.MANAGED
        allocation = foreign.new_allocation(start, size, space)
        allocation.created = self._site(at)
        self._steps.allocate(allocation)
        self._not_memory.clear()

    def _free(self, at: int, address: int) -> None:
        allocation = self._steps.find(address)
        is_own_call = not self._words[at + _NAME]
        if allocation is None or allocation.released or allocation.region.start != address:
            return
        if is_own_call and not allocation.is_foreign:
            return
        free = Action("PyCUDA" if is_own_call else self._function(at), self._site(at))
        if self._words[at + _CONTEXT]:  # the free is queued in a stream
            free.stream = self._stream(at)
        # A caching allocator frees a block at a time of its own choosing, as a garbage collector
        # does. So that free is no error, but there is an advisory for a copy in flight.
        is_explicit = not (allocation.is_foreign and libraries.has_caching_allocator())
        if is_explicit and not is_own_call:
            access = Access(free, allocation, allocation.region, Mode.FREE)
            self._keep(self._steps.check(free, [access]))
        advisories = self._steps.release(allocation, free)
        if not (is_explicit or free.stream):
            self._keep(advisories)

    def _new_texture(self, at: int, values: list[int]) -> None:
        handle, size = values[0], values[1] or values[3]
        if size and (operand := self._operand(at + _VALUES + 2, size, 1, 1)).allocation is not None:
            mode = Mode.UPDATE if "Surf" in self._function(at) else Mode.READ
            region = operand.region.within(operand.allocation.region)
            foreign.textures[handle] = operand.allocation, region, mode

    # The fields that every record has

    def _stream(self, at: int) -> StreamState:
        context, identity = self._words[at + _CONTEXT], self._words[at + _STREAM]
        last = self._last_stream
        if last is not None and last[0] == context and last[1] == identity:
            return last[2]
        stream = registry.context_state(context).default
        if identity:
            is_blocking = bool(self._words[at + _IS_BLOCKING])
            stream = registry.stream_state_with_id(stream.context, identity, is_blocking)
        self._last_stream = context, identity, stream
        return stream

    def _site(self, at: int) -> CallSite | None:
        number = self._words[at + _SITE]
        if number and number not in self._sites:
            # A library's frame is in the low bits, and its caller's in the high bits, or 0.
            numbers = [each for each in reversed(divmod(number, 1 << _SITE_BITS)) if each]
            texts = [self._subscription.text(each).split("\n", 2) for each in numbers]
            frames = [(file, function, max(int(line), 1)) for line, function, file in texts]
            site = sites.from_text(frames) if len(frames) > 1 else None
            self._sites[number] = site or sites.at_line(*frames[0])
        return self._sites.get(number)

    def _function(self, at: int) -> str:
        """Return the name of the driver's function, as CUDA's manual has it, in backquotes."""
        number = self._words[at + _NAME]
        if (name := self._functions.get(number)) is None:
            name = self._functions[number] = f"`{self._subscription.text(number).split('_')[0]}`"
        return name


_KINDS: Final = list(Kind)


def _event(handle: int) -> EventState:
    return foreign.events.get(handle) or foreign.events.setdefault(handle, EventState())
