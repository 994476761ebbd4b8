"""Checks a replay of a captured graph, whose accesses may depend on what memory then holds.

Most graphs make the same accesses at every replay. But a kernel may load pointers from a table that
has changed since the capture, and the simulator may record a launch. The further accesses of such
an *indirect* launch are worked out at each replay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._session.operands import Operand
from .._tracking import Access, Action, GraphAccesses, Hazard, History
from .._tracking.hazards import hazard_between, precedence
from .._verdicts.policy import judge
from . import stored_pointers
from .indirect_launches import IndirectLaunch


@dataclass(eq=False)
class CapturedCall:
    """One copy, memset or launch in a graph."""

    action: Action
    shadow: Action  # the same call in the capture's own tracker, which knows what it follows
    accesses: Sequence[Access]  # those that were checked at the capture
    transfer: tuple[Operand, Operand | None] | None = None  # its destination and its source
    launch: IndirectLaunch | None = None


class CapturedWork:
    """The calls of one graph, in the order of their capture."""

    def __init__(self, calls: list[CapturedCall]) -> None:
        self._calls = calls
        self._transfers = [each.transfer for each in calls if each.transfer]
        indirect = [each.launch for each in calls if each.launch]
        self.recorded_launches = [each for each in indirect if each.footprint.is_recorded]
        self._is_fixed = not indirect
        self._graph = GraphAccesses(access for each in calls for access in each.accesses)
        self._key: object = None  # identifies the indirect launches' accesses in `_graph`
        self._certain: GraphAccesses | None = None  # the cached result of `certain`

    def certain(self) -> GraphAccesses:
        """Return accesses that have the definite hazards that are known before a replay."""
        self._certain = self._certain or GraphAccesses(
            access
            for call in self._calls
            for access in (
                call.launch.certain_accesses(call.accesses) if call.launch else call.accesses
            )
        )
        self._certain.last_replay = self._graph.last_replay
        return self._certain

    def next_replay(self) -> GraphAccesses:
        """Return the accesses of a replay that is queued now, and report races among new ones."""
        if self._is_fixed:
            for transfer in self._transfers:
                stored_pointers.note_transfer(*transfer)
            return self._graph
        accesses: dict[CapturedCall, Sequence[Access]] = {}
        for call in self._calls:
            if call.transfer:
                stored_pointers.note_transfer(*call.transfer)
            launch = call.launch
            accesses[call] = (
                launch.accesses(call.action, call.accesses) if launch else call.accesses
            )
        new = [
            each
            for call in self._calls
            if call.launch
            for each in accesses[call]
            if each not in call.accesses
        ]
        key = [(each.action, each.allocation, each.mode, each.footprint) for each in new]
        if key != self._key:
            for hazards in _races(accesses, set(new)):
                judge(hazards)
            graph = GraphAccesses(each for group in accesses.values() for each in group)
            graph.last_replay = self._graph.last_replay
            self._graph, self._key = graph, key
        return self._graph


def _races(
    accesses: dict[CapturedCall, Sequence[Access]], unchecked: set[Access]
) -> Iterator[list[Hazard]]:
    """Yield each call's hazards with earlier calls, where either access is in `unchecked`."""
    earlier: dict[History, list[tuple[CapturedCall, Access]]] = defaultdict(list)
    for call, group in accesses.items():
        hazards = [
            hazard_between(first.replayed_by(other.action), second.replayed_by(call.action))
            for second in group
            for other, first in earlier[second.allocation.history]
            if (first in unchecked or second in unchecked) and not call.shadow.follows(other.shadow)
        ]
        if found := sorted(filter(None, hazards), key=precedence):
            yield found
        for access in group:
            earlier[access.allocation.history].append((call, access))
