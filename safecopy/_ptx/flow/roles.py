"""Finds the modes in which a kernel may access memory through each root, in any launch.

An *untraced* access is one whose address may come from no known root, so it may touch any memory.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..._tracking import Mode
from ..lowering.steps import Root, Step, Sync
from .points_to import FROM_INTEGER, PointsTo


class AccessTarget(NamedTuple):
    """The memory that one `access` step may address."""

    roots: frozenset[Root]
    elsewhere: bool  # it may also address memory that belongs to none of the roots


class KernelRoles:
    """A summary of all the accesses of a kernel, by root."""

    def __init__(self, points_to: PointsTo) -> None:
        self.modes: dict[Root, frozenset[Mode]] = {}  # of the accesses through each root
        self.anywhere_modes: frozenset[Mode] = frozenset()  # of the untraced accesses
        self.doubt: str | None = None  # why the first untraced access has no known root
        self.targets: dict[Step, AccessTarget] = {}  # for each access that may go through a root
        # The modes of the untraced accesses, by their origins' `table` and `is_nested`.
        self.table_modes: dict[tuple[Root | None, bool], set[Mode]] = defaultdict(set)
        self.untraced_sync: dict[Mode, Sync] = {}  # the union over the untraced accesses
        for step in points_to.kernel.steps:
            if step.op == "access_anywhere":
                self._add_untraced(step.mode, step.note)
                if step.args:  # unknown code, which may follow the pointers that it is given
                    self.table_modes[None, False].add(step.mode)
            elif step.op == "access":
                self._add_access(step, points_to)

    def _add_access(self, step: Step, points_to: PointsTo) -> None:
        # An address with no origin, such as a register that nothing sets, may be anything.
        origins = points_to.origins(step.args[0]) or {FROM_INTEGER}
        roots = frozenset(origin.name for origin in origins if origin.kind == "root")
        for root in roots:
            self.modes[root] = self.modes.get(root, frozenset()) | {step.mode}
        for reason in sorted(str(origin.name) for origin in origins if origin.kind == "unknown"):
            self._add_untraced(step.mode, reason)
        for origin in origins:
            if origin.kind == "unknown":
                self.table_modes[origin.table, origin.is_nested].add(step.mode)
                known = self.untraced_sync.get(step.mode, Sync.NONE)
                self.untraced_sync[step.mode] = known | step.sync
        if roots:
            self.targets[step] = AccessTarget(
                roots, any(origin.kind != "root" for origin in origins)
            )

    def _add_untraced(self, mode: Mode, reason: str) -> None:
        self.anywhere_modes, self.doubt = self.anywhere_modes | {mode}, self.doubt or reason
