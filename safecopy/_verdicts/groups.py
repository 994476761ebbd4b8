"""Finds the hazards that the fix of an earlier finding would cure too.

Each time that a finding occurs, the waits of its fix are noted as if the program had made them. A
later finding is cured if, every time that it occurs, those waits would have ordered its accesses.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._reports.fixes import Fix, awaited_work
from .._reports.model import Finding
from .._reports.text import places
from .._session.state import FindingKey, session
from .._tracking import Action, ActionKind, Certainty, Hazard, StreamState

MAX_CURES = 64  # only the fixes of this many recent findings are tried on a new one

_CERTAINTIES = list(Certainty)  # the most certain first
# The actions that are judged before they happen, by the thread that makes them.
_JUDGED_AT_ONCE = (
    ActionKind.CALL,
    ActionKind.KERNEL_LAUNCH,
    ActionKind.HOST_ACCESS,
    ActionKind.ARGUMENT_BY_VALUE,
    ActionKind.GARBAGE_COLLECTION,
    ActionKind.END_OF_BLOCK,
)
_NOTE = "The fix for the hazard at {} cures this one too."


@dataclass
class _Cure:
    """The order that a finding's fix would have made, at the finding's latest occurrence."""

    finding: Finding
    is_by_host: bool
    is_for_event: bool
    caller: object = None
    waiter: StreamState | None = None  # None for the host
    waiter_tick: int = 0  # the waiter's last tick before the wait
    covered: dict[StreamState, int] = field(default_factory=dict)

    def update(self, hazards: Sequence[Hazard]) -> None:
        second = hazards[0].second.action
        waiter = None if self.is_by_host else second.stream
        if (self.caller, self.waiter) != (_caller(), waiter) or waiter:
            self.covered = {}
        self.caller, self.waiter = _caller(), waiter
        self.waiter_tick = waiter.ticks if waiter else 0
        # A stream may have been given more work since an action that is judged late.
        covers_stream = second.kind in _JUDGED_AT_ONCE and not self.is_for_event
        for work in awaited_work(hazards):
            assert work.stream is not None
            self.covered[work.stream] = work.stream.ticks if covers_stream else work.tick

    def orders(self, hazards: Sequence[Hazard]) -> bool:
        if not self._precedes(hazards[0].second.action):
            return False
        return all(
            each.is_race() and first.stream and first.tick <= self.covered.get(first.stream, 0)
            for each in hazards
            for first in [each.first.action]
        )

    def _precedes(self, action: Action) -> bool:
        if action.kind is ActionKind.PAGE_FAULT_IN_THREAD or self.caller != _caller():
            return False
        waiter = self.waiter
        if waiter is None or action.stream is waiter:
            return True
        return max(waiter.waited, action.ordered_after.get(waiter)) > self.waiter_tick


_cures: dict[FindingKey, _Cure] = {}  # of the findings that no other finding's fix cures
_cured: dict[FindingKey, _Cure] = {}  # for each of the other findings, its cure


def add(key: FindingKey, finding: Finding, fix: Fix, hazards: Sequence[Hazard]) -> None:
    """Put a new finding in the group of an earlier one, or else start a group."""
    _cures.pop(key, None)  # `session.findings` may have been cleared since
    _cured.pop(key, None)
    # After an earlier wait, the host may well read the data before it overwrites them.
    can_be_cured = not fix.loses_data or hazards[0].second.action.stream is None
    for other, cure in list(_cures.items())[-MAX_CURES:] if can_be_cured else ():
        is_as_certain = _CERTAINTIES.index(other[1]) <= _CERTAINTIES.index(key[1])
        if session.findings.get(other) is cure.finding and is_as_certain and cure.orders(hazards):
            leader, report = cure.finding.report, finding.report
            finding.cured_by, _cured[key] = leader.id, cure
            finding.report = replace(report, notes=(*report.notes, _NOTE.format(places(leader))))
            return
    if fix.waits:
        is_by_host = all(wait.waiter is None for wait in fix.waits)
        _cures[key] = _Cure(finding, is_by_host, any(wait.is_for_event for wait in fix.waits))
        _cures[key].update(hazards)


def note_repeat(key: FindingKey, hazards: Sequence[Hazard]) -> None:
    """Update the finding's cure, or take the finding out of a group that does not cure it now."""
    if (finding := session.findings.get(key)) is None:
        return
    if cure := _cures.get(key):
        cure.update(hazards)
    elif (cure := _cured.get(key)) and not cure.orders(hazards) and _cured.pop(key, None):
        note = _NOTE.format(places(cure.finding.report))
        notes = tuple(each for each in finding.report.notes if each != note)
        finding.cured_by, finding.report = "", replace(finding.report, notes=notes)


def _caller() -> object:
    """Identify the current thread and asyncio task. A wait orders only what they do after it."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return threading.get_ident(), id(asyncio.current_task(loop)) if asyncio and loop else 0
