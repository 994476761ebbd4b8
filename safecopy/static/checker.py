"""One file's verdict. It depends on that file and its imports alone, whoever asks and when."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .entries import Entries
from .findings import Finding, Hazard
from .machine import Machine
from .project import Project
from .sources import UnreadableError
from .statements import PYTHON

STACK_FRAMES = 3000

_TOO_DEEP = "not checked: it is nested too deeply"


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...] = ()  # those under a `type: ignore` comment too
    refusals: tuple[Finding, ...] = ()  # code that was not checked
    notes: tuple[Finding, ...] = ()  # code that was checked in part


class Checker:
    def __init__(self, folders: Sequence[str] = (), shadows: Mapping[str, str] = {}) -> None:
        self.project = Project(folders, shadows)
        self._analyses: dict[str, tuple[list[Hazard], Verdict]] = {}

    def check(self, path: str, *, always_parse: bool = False) -> Verdict:
        path = os.path.abspath(path)
        try:
            source = self.project.source(path)
            if not self.project.involves_cuda(path):
                if always_parse:
                    with _room():
                        source.parse()
                return Verdict()
            hazards, verdict = self._analyse(path)
        except UnreadableError as error:
            refusal = Finding(error.line, error.column, f"not checked: {error}")
            return Verdict(refusals=(refusal,))
        lines: dict[int, Finding] = {}
        for hazard in hazards:
            if hazard.source is source or not self._is_settled_at_home(hazard):
                lines.setdefault(hazard.finding.line, hazard.finding)
        return Verdict(tuple(sorted(lines.values())), verdict.refusals, verdict.notes)

    def _is_settled_at_home(self, hazard: Hazard) -> bool:
        """Is an access in another file ignored there, or reported there whoever calls it?"""
        source = hazard.source
        others = self._analyse(source.path)[0]
        return source.ignores(hazard.line) or any(
            each.source is source and each.line == hazard.line for each in others
        )

    def _analyse(self, path: str) -> tuple[list[Hazard], Verdict]:
        if path not in self._analyses:
            m = Machine(self.project, self.project.source(path), PYTHON)
            with _room():
                entries = Entries(m)
                hazards = entries.run()
            refusals = [Finding(line, 1, _TOO_DEEP) for line in entries.too_deep]
            notes = [Finding(line, 1, f"checked in part: {why}") for why, line in m.limits.items()]
            self._analyses[path] = hazards, Verdict((), tuple(sorted(refusals)), tuple(notes))
        return self._analyses[path]


@contextmanager
def _room() -> Iterator[None]:
    """The same depth of stack for every caller, and no collections, which would find nothing."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(sum(1 for _ in traceback.walk_stack(None)) + STACK_FRAMES)
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()
