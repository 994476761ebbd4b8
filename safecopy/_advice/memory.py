"""Turns each use of memory into requirements on the waits."""

from __future__ import annotations

from collections import defaultdict

from .._tracking import (
    Access,
    Allocation,
    FreeCheck,
    History,
    MemorySpace,
    Mode,
    Region,
    StreamState,
)
from .._tracking.clocks import EMPTY_CLOCK, Clock
from .access_log import AccessLog, Entry
from .choices import WaitLine
from .waits import CallerWaits, Waits


class MemoryUses:
    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._logs: defaultdict[History, AccessLog] = defaultdict(AccessLog)
        # For each shadow, the host memory that its work has used, oldest first, and the last tick.
        self._on_host: defaultdict[StreamState, dict[AccessLog, int]] = defaultdict(dict)
        self._unknown = AccessLog()  # stands for pageable memory, and whatever opaque work uses
        self._unknown.is_used_unseen = True

    def require_for_access(
        self,
        caller: CallerWaits,
        allocation: Allocation,
        region: Region,
        mode: Mode,
        follows: Clock,
    ) -> None:
        """Keep an access ordered after the earlier ones that it conflicts with."""
        log = self._logs.get(allocation.history)
        for entry in log.conflicts(region, mode) if log else ():
            self._require(caller, entry, follows)

    def require_for_free(self, history: History, least: FreeCheck) -> None:
        """Keep a free ordered after the work whose `free_check` is at least `least`."""
        if log := self._logs.get(history):
            for entry in log.entries():
                if entry.free_check >= least or log.is_freed_when_idle:
                    self._require(self._waits.caller(), entry, EMPTY_CLOCK)

    def _require(self, caller: CallerWaits, entry: Entry, follows: Clock) -> None:
        own = caller if entry.caller is caller else None
        self._waits.require(own, entry.stream, entry.first, entry.last, follows)
        # The conflict may be with an older access, and the wait for the latest came by chance.
        if not (own or entry.is_exact or follows.get(entry.stream) >= entry.last):
            self._waits.require(None, entry.stream, entry.first, entry.first, EMPTY_CLOCK)

    def add(self, caller: CallerWaits, shadow: StreamState, accesses: list[Access]) -> None:
        """Log the accesses of the shadow's latest action."""
        for access in accesses:
            if not access.allocation.released:
                log = self._logs[access.allocation.history]
                log.add(access, shadow, caller)
                if access.allocation.space is not MemorySpace.DEVICE:
                    self._note_on_host(shadow, log)

    def add_unknown(self, shadow: StreamState) -> None:
        """Note that the shadow's latest action may have effects that the host then uses unseen."""
        self._note_on_host(shadow, self._unknown)

    def _note_on_host(self, shadow: StreamState, log: AccessLog) -> None:
        self._on_host[shadow].pop(log, None)
        self._on_host[shadow][log] = shadow.ticks

    def note_wait(self, caller: CallerWaits, line: WaitLine, clock: Clock) -> None:
        """Note the host memory whose work this wait is the caller's first to cover."""
        for shadow, tick in clock.as_dict().items():
            before = caller.covered.get(shadow)
            used = self._on_host.get(shadow, {}) if tick > before else {}
            for log in reversed(used):
                if used[log] <= before:
                    break
                log.first_waits.add(line)

    def mark_used_unseen(self, history: History) -> None:
        self._logs[history].is_used_unseen = True

    def mark_freed_when_idle(self, history: History) -> None:
        if log := self._logs.get(history):
            log.is_freed_when_idle = True
            self.require_for_free(history, FreeCheck.NONE)

    def release(self, history: History) -> None:
        self.require_for_free(history, FreeCheck.COPY)
        if log := self._logs.pop(history, None):
            if log.needs_first_waits():
                self._waits.choices.kept |= log.first_waits
            for entry in log.entries():
                if self._on_host.get(entry.stream, {}).pop(log, None) and log.needs_first_waits():
                    self._note_on_host(entry.stream, self._unknown)

    def retire(self, shadow: StreamState) -> None:
        self._on_host.pop(shadow, None)

    def waits_for_unseen_uses(self) -> set[WaitLine]:
        """Return the lines after which the host may have used memory with no checked call."""
        logs = (self._unknown, *self._logs.values())
        return {line for log in logs if log.needs_first_waits() for line in log.first_waits}
