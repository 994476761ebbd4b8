"""One process's results, and the files that it keeps up to date."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._reports.model import Finding, Process, Results
from .._reports.names import Names
from .._reports.pictures import WINDOW, picture_of_run
from .._reports.text import summarize
from .._session.state import session
from .._system.locks import ForkSafeLock
from .._verdicts.variable_names import names_in_reach
from . import shadowing, termination
from .child_results import ChildResults
from .outputs import Outputs

MAX_EARLY_PAGES = 20  # after so many findings, the page is drawn again only at the end
WORKER = "worker"  # how the tag of an xdist worker, or of its child, begins


@dataclass(frozen=True)
class Plan:
    """What all the processes of a run have in common."""

    outputs: Outputs = field(default_factory=Outputs)
    command: tuple[str, ...] = ()
    rank: int | None = None
    allows_uncomputed: bool = False
    flags: Mapping[str, Any] = field(default_factory=dict)  # the settings on the command line
    path_entry: str | None = None  # the program's own folder, as it is on `sys.path`
    in_worker: bool = False  # of pytest-xdist, whose results go into the first process's files


class Recorder:
    def __init__(self, plan: Plan, is_child: bool = False) -> None:
        self.plan, self.outputs, self.pid = plan, plan.outputs, os.getpid()
        self.lock = ForkSafeLock()
        self._names = Names()
        self._label = f"{'child' if is_child else 'process'} {self.pid}"
        if plan.rank is not None:
            self._label = f"{self._label} of rank {plan.rank}" if is_child else f"rank {plan.rank}"
        if plan.outputs.html or (plan.outputs.json and session.settings.debug):
            session.tracker.journal = deque(maxlen=WINDOW)

    def remember_names(self) -> None:
        """While the program's variables are still there."""
        if session.tracker.journal and not session.findings:
            self._names = names_in_reach()

    def results(self, ended: bool) -> Results:
        own = session.results()
        findings = [replace(each, processes=(self._label,)) for each in own.findings]
        process = Process(self._label, self.pid, self.plan.rank, self.plan.command, ended)
        picture = None if findings else picture_of_run(self._names, session.tracker.recent_steps())
        return Results(findings, own.coverage, (process,), picture)

    def on_finding(self, finding: Finding) -> None:
        if finding.count == 1:  # save now, in case the race goes on to crash the process
            self.save()

    def save(self) -> list[str]:
        """Returns what went wrong."""
        if not (self.outputs.json or self.outputs.html):
            return []
        with self.lock.held():
            return self.write_early(self.results(ended=False))

    @shadowing.standard_modules()
    def write_early(self, results: Results) -> list[str]:
        page = results if len(results.findings) <= MAX_EARLY_PAGES else None
        return self.outputs.write(results, page)


class Child(Recorder):
    def __init__(self, plan: Plan, spool: ChildResults) -> None:
        super().__init__(plan, is_child=True)
        self._spool = spool
        self._tag: str | None = None
        self._is_saved = True
        self._is_closed = False
        session.on_next_operation = self._on_unsaved_work

    def _on_unsaved_work(self) -> None:
        if self._is_saved and not self._is_closed:
            self._is_saved = False
            self._spool.mark_unsaved(self._claim_tag())

    def on_finding(self, finding: Finding) -> None:
        self._on_unsaved_work()
        super().on_finding(finding)

    def save(self) -> list[str]:
        with self.lock.held():
            self._send(ended=False)
            return self.write_early(self.results(ended=False))

    def checkpoint(self) -> None:
        with self.lock.held():
            if not self._is_saved:
                self.remember_names()
                self._send(ended=False)

    def close(self, *_: object) -> None:
        if self._tag is None and not session.coverage.incomplete:  # it had nothing to do with CUDA
            return
        with self.lock.held():
            if not self._is_closed:
                self._is_closed = True  # a signal that interrupts the report waits for it
                try:
                    self._report()
                finally:
                    termination.finish()

    @shadowing.standard_modules()
    def _report(self) -> None:
        session.catch_up()
        self.remember_names()
        results = self.results(ended=True)
        # Its files come first: until it is known to have ended, the first process writes them.
        self._claim_tag()
        session.coverage.incomplete |= not_saved(self.outputs.write(results, results))
        if not self._send(ended=True):
            say(summarize(results))

    def _claim_tag(self) -> str:
        if self._tag is None:
            self._tag = self._spool.new_tag(WORKER if self.plan.in_worker else "pid")
            self.outputs = files_of_child(self.plan, self._tag)
            termination.catch(self.close)
        return self._tag

    def _send(self, ended: bool) -> bool:
        """False if nobody will hear of the results, as when the first process has ended."""
        self._is_saved = True
        session.on_next_operation = self._on_unsaved_work
        return self._spool.put(self._claim_tag(), self.results(ended))


def files_of_child(plan: Plan, tag: str) -> Outputs:
    return Outputs() if tag.startswith(WORKER) else plan.outputs.files_only().tagged(tag)


def not_saved(problems: Iterable[str]) -> set[str]:
    """Failures to write a report, as reasons for an incomplete run."""
    return {f"{problem}; save the report somewhere else" for problem in problems}


def say(text: str) -> None:
    """In one write, so that other processes' lines do not land in the middle."""
    with suppress(OSError, ValueError):  # the program may have closed it
        if sys.__stderr__:
            sys.__stderr__.write(f"{text}\n")
            sys.__stderr__.flush()
