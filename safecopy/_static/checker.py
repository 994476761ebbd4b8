"""One file's verdict. It depends on that file and its imports alone, whoever asks and when."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .entry_points import EntryPoints
from .project.modules import Project
from .project.sources import OUT_OF_MEMORY, UnreadableError
from .python.statements import PYTHON
from .state.hazards import Finding, Hazard
from .state.machine import Machine

STACK_FRAMES = 3000


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...] = ()
    refusals: tuple[Finding, ...] = ()  # why the file was not checked at all
    limits: tuple[Finding, ...] = ()  # why it was checked only in part
    notes: tuple[Finding, ...] = ()  # mistakes in `safecopy: ignore` comments

    @staticmethod
    def refused(reason: str, line: int = 1, column: int = 1) -> Verdict:
        return Verdict(refusals=(Finding(line, column, f"not checked: {reason}"),))


class Checker:
    def __init__(self, folders: Sequence[str] = (), shadows: Mapping[str, str] = {}) -> None:
        self.project = Project(folders, shadows)
        self._analyses: dict[str, tuple[list[Hazard], dict[str, int]]] = {}

    def check(self, path: str, *, always_parse: bool = False) -> Verdict:
        try:
            return self._check(os.path.abspath(path), always_parse)
        except UnreadableError as error:
            return Verdict.refused(str(error), error.line, error.column)
        except MemoryError:
            pass  # the traceback holds the failed analysis, until this clause is left
        except Exception as error:  # a traceback's status would pass for a finding
            return Verdict.refused(f"the analysis failed with {error!r}")
        self._analyses.clear()
        self.project.forget_sources()
        gc.collect()
        return Verdict.refused(OUT_OF_MEMORY)

    def _check(self, path: str, always_parse: bool) -> Verdict:
        source = self.project.source(path)
        if not self.project.involves_cuda(path):
            if always_parse:
                with _room():
                    source.parse()
            return Verdict()
        hazards, limits = self._analyse(path)
        lines: dict[int, Finding] = {}
        for hazard in hazards:
            if hazard.source is source or not self._is_settled_at_home(hazard):
                lines.setdefault(hazard.finding.line, hazard.finding)
        gaps = (Finding(line, 1, f"checked in part: {why}") for why, line in limits.items())
        return Verdict(
            findings=tuple(sorted(lines.values())),
            limits=tuple(sorted(gaps)),
            notes=tuple(Finding(line, 1, text) for line, text in source.ignore_comments.mistakes),
        )

    def _is_settled_at_home(self, hazard: Hazard) -> bool:
        """Is an access in another file ignored there, or reported there whoever calls it?"""
        source = hazard.source
        others = self._analyse(source.path)[0]
        return source.ignores(hazard.line) or any(
            each.source is source and each.line == hazard.line for each in others
        )

    def _analyse(self, path: str) -> tuple[list[Hazard], dict[str, int]]:
        if path not in self._analyses:
            m = Machine(self.project, self.project.source(path), PYTHON)
            with _room():
                self._analyses[path] = EntryPoints(m).run(), m.limits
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
