"""Has the simulator record a launch whose footprint the analysis cannot give exactly.

The simulator runs such a launch at once, after all the work that was queued before it. CUDA allows
that schedule, and the tracker is not told of it, so it orders nothing. The kernel therefore sees
the data of the program's own order, whatever the simulator's seed. And its exact accesses are known
before any later copy, host access or free is checked against them.

A recorded launch takes these steps:

1. A definite hazard that the analysis finds refuses it, as on a GPU.
2. It runs.
3. It is submitted, with the recorded accesses in place of the analysed ones.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from .._kernels import overruns, recorded
from .._kernels.footprints import Footprint
from .._ptx.cpu.launches import MAX_BITMAP_BYTES, Recording
from .._session.state import session
from .._tracking import Access, Action, Mode, Region
from .._verdicts.policy import judge, refuse_if_definite
from ..sim import _kernels, _recording
from .indirect_launches import IndirectLaunch
from .stored_pointers import accesses_through_tables

Result = TypeVar("Result")


class RecordedLaunch(IndirectLaunch):
    """One launch that is recorded each time that it runs."""

    def __init__(self, footprint: Footprint, packed: _kernels.Arguments) -> None:
        super().__init__(footprint)
        self._latest: deque[Recording | None] = deque(maxlen=1)  # empty until the launch has run
        packed.on_recorded = self._latest.append
        footprint.is_recorded = True

    def forget_last_run(self) -> None:
        """Drop the recording of an earlier replay, which had to wait and so came too late."""
        self._latest.clear()

    def certain_accesses(self, analysed: Sequence[Access]) -> Sequence[Access]:
        """Leave out the bytes that are only possible, which may overlap every earlier launch."""
        certain: list[Access] = []
        for access in analysed:
            if not self.footprint.settles(access):
                certain.append(access)
            elif self.footprint.kernel_info.cached_analysis:
                certain += recorded.certain_accesses(self.footprint, access)
        return certain

    def accesses(self, action: Action, analysed: Sequence[Access]) -> list[Access]:
        """Return all the accesses of the launch, once `run` has returned."""
        footprint = self.footprint
        if not self._latest:
            return self._unrecorded(action, analysed, "a kernel was waiting for a flag")
        if (recording := self._latest.pop()) is None:
            return self._unrecorded(action, analysed, "it was not computed to its end")
        if recording.overflowed:
            reason = f"its recording would take more than {MAX_BITMAP_BYTES >> 20} MiB"
            return self._unrecorded(action, analysed, reason)
        if recording.stray is None:
            accesses = list(recorded.accesses(footprint, action, recording.touched))
            if hazards := list(overruns.recorded_hazards(footprint, accesses)):
                judge(hazards)
            return accesses + recorded.still_needed(footprint, analysed, accesses)
        accesses = self._unrecorded(action, analysed, "it accessed memory outside every allocation")
        address, mode = recording.stray
        if (allocation := session.tracker.find(address)) and allocation.freed:
            region = Region(address, address + 1)
            accesses.append(Access(action, allocation, region, Mode[mode.upper()]))
        return accesses

    def _unrecorded(self, action: Action, analysed: Sequence[Access], reason: str) -> list[Access]:
        """Return the accesses that the launch would have on a GPU."""
        footprint = self.footprint.unrecorded(reason)
        accesses = accesses_through_tables(footprint, action)
        for access in analysed:
            is_own = access.footprint is self.footprint
            copy = access.with_region(access.region, access.mode, footprint) if is_own else access
            copy.can_be_narrowed = access.can_be_narrowed
            accesses.append(copy)
        return accesses


def recorder_for(footprint: Footprint, arguments: tuple[object, ...]) -> RecordedLaunch | None:
    """Arrange for a launch to be recorded, if that is needed. `arguments` are the driver call's."""
    packed = next((each for each in arguments if isinstance(each, _kernels.Arguments)), None)
    if packed is None or _recording.has_stand_in(footprint.kernel_info.symbol, packed):
        return None
    return RecordedLaunch(footprint, packed) if recorded.is_needed(footprint) else None


def run(
    action: Action,
    analysed: list[Access],
    launches: Sequence[IndirectLaunch],
    call: Callable[[], Result],
) -> Result:
    """Take steps 1 and 2, for one launch or for the `launches` of a graph that is replayed."""
    session.report_observed()
    if session.tracker.check(action, analysed, is_complete=False):
        certain = [] if action.graph else list(launches[0].certain_accesses(analysed))
        if hazards := session.tracker.check(action, certain):
            refuse_if_definite(hazards)
    recorded.trim()
    # A checksum must not blame the host for what the kernel writes, which is not known yet.
    with session.observer.unchecked_block() if session.observer else nullcontext():
        _recording.run_all_that_can_run()
        for each in launches:
            if isinstance(each, RecordedLaunch):
                each.forget_last_run()
        result = call()
        _recording.run_all_that_can_run()
    return result
