"""One file's verdict. It depends on that file and its imports alone, whoever asks and when."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from . import cache
from .entry_points import EntryPoints
from .project.modules import Project
from .project.relevance import Relevance
from .project.sources import OUT_OF_MEMORY, UnreadableError
from .python.statements import PYTHON
from .results import Note, Place
from .state.machine import Machine
from .verdicts import Verdict

STACK_FRAMES = 3000


class Checker:
    def __init__(
        self,
        folders: Sequence[str] = (),
        shadows: Mapping[str, str] = {},
        *,
        uses_cache: bool = False,
    ) -> None:
        self.project = Project(folders, shadows)
        self._relevance = Relevance(self.project)
        self._uses_cache = uses_cache

    def may_have_hazards(self, path: str) -> bool:
        """If not, `check` would only look for syntax errors."""
        path = os.path.abspath(path)
        if not self.project.involves_cuda(path):
            return False
        with _room():
            return self._relevance.has_any(path)

    def stored(self, path: str) -> Verdict | None:
        """The verdict of an earlier run, if it still holds."""
        return cache.load(self.project, os.path.abspath(path)) if self._uses_cache else None

    def check(self, path: str) -> Verdict:
        path = os.path.abspath(path)
        try:
            with _room(), self.project.noting_reads() as read:
                verdict = self._analyse(path)
            if self._uses_cache:
                cache.store(self.project, path, verdict, read)
            return verdict
        except UnreadableError as error:
            return Verdict.refused(error.place or Place(path), str(error))
        except MemoryError:
            pass  # the traceback holds the failed analysis, until this clause is left
        except Exception as error:  # a traceback's status would pass for a finding
            return Verdict.refused(Place(path), f"the analysis failed with {error!r}")
        self.project.forget_sources()
        self._relevance = Relevance(self.project)
        gc.collect()
        return Verdict.refused(Place(path), OUT_OF_MEMORY)

    def _analyse(self, path: str) -> Verdict:
        source = self.project.source(path)
        if not self._relevance.has_any(path):
            source.parse()
            return Verdict()
        m = Machine(self.project, self._relevance, source, PYTHON)
        hazards = EntryPoints(m).run()
        limits = (Note(source.place(n), f"checked in part: {why}") for why, n in m.limits.items())
        own_copies = {line for each, line in m.async_copies if each is source}
        vars(m.logic).clear()  # its tables are large, and the next collection would go through them
        return Verdict(
            races=tuple(hazard.settled() for hazard in hazards),
            limits=tuple(sorted(limits)),
            notes=tuple(Note(source.place(n), text) for n, text in source.ignore_comments.mistakes),
            async_copies=frozenset(map(source.place, own_copies | source.named_async_copies())),
            followed_copies=frozenset(
                each.place(line) for (each, line), is_known in m.async_copies.items() if is_known
            ),
        )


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
