"""Gathers one process's results, and saves them while the program runs and when it ends."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._reports.model import Finding, Process, Results
from .._reports.names import Names
from .._reports.pictures import JOURNAL_LENGTH, picture_of_run
from .._reports.text import summarize
from .._session.state import session
from .._system.locks import ForkSafeLock
from .._verdicts.variable_names import names_in_main_module
from . import shadowing, termination
from .child_results import ChildResults
from .outputs import Outputs
from .reporting import as_incomplete_reasons

MAX_EARLY_PAGES = 20  # with more findings than this, only the JSON file is updated before the end
WORKER_PREFIX = "worker"  # starts the tag of an xdist worker, and of a worker's child


@dataclass(frozen=True)
class RunConfig:
    """The configuration that all the processes of a run share."""

    outputs: Outputs = field(default_factory=Outputs)
    command: tuple[str, ...] = ()  # the program and its arguments; empty without `safecopy run`
    rank: int | None = None
    allows_uncomputed: bool = False  # the simulator may skip a kernel that has no stand-in
    flags: Mapping[str, Any] = field(default_factory=dict)  # the settings on the command line
    path_entry: str | None = None  # the program's own folder, as it is on `sys.path`
    origin: str = ""  # names the program in a baseline
    in_worker: bool = False  # this process is a pytest-xdist worker, or a child of a worker
    is_new_rank: bool = False  # `rank` is not the main process's, but from a launcher in the run


class ProcessRecorder:
    """Builds this process's `Results`, and keeps its report files up to date."""

    def __init__(self, config: RunConfig, is_child: bool = False) -> None:
        self.config, self.outputs, self.pid = config, config.outputs, os.getpid()
        self.lock = ForkSafeLock()
        self._names = Names()
        self._label = f"{'child' if is_child else 'process'} {self.pid}"
        if config.rank is not None:
            self._label = (
                f"{self._label} of rank {config.rank}" if is_child else f"rank {config.rank}"
            )
        record_pictures(config.outputs)

    def remember_names(self) -> None:
        """Look up the program's variable names now, while its variables still exist.

        They label the picture of a run that has no finding. A finding's picture has names already.
        """
        if session.tracker.journal and not session.findings:
            self._names = names_in_main_module()

    def results(self, ended: bool) -> Results:
        """Return the results so far. `ended` says whether they are this process's final ones."""
        own = session.results()
        findings = [
            replace(each, processes=(self._label,), origin=self.config.origin)
            for each in own.all_findings
        ]
        process = Process(self._label, self.pid, self.config.rank, self.config.command, ended)
        steps = session.tracker.recent_steps()
        picture = None if own.findings else picture_of_run(self._names, steps)
        return Results([], own.coverage, (process,), picture).with_findings(findings)

    def on_finding(self, finding: Finding) -> None:
        # Save now, in case the race goes on to crash the process.
        if finding.count == 1 and not finding.is_accepted:
            self.save()

    def save(self) -> list[str]:
        """Save the results so far, and return a message for each file that was not written."""
        if not self.outputs.paths:
            return []
        with self.lock.held():
            return self.write_early(self.results(ended=False))

    @shadowing.standard_modules()
    def write_early(self, results: Results) -> list[str]:
        """Write the report files before the program has ended, and return the failures."""
        page = results if len(results.findings) <= MAX_EARLY_PAGES else None
        return self.outputs.write(results, page)


class ChildRecorder(ProcessRecorder):
    """The recorder of a child process, which also sends its results to the main process.

    It creates no file until the child has something to report.
    """

    def __init__(self, config: RunConfig, child_results: ChildResults) -> None:
        super().__init__(config, is_child=True)
        self._child_results = child_results
        self._tag: str | None = None
        self._is_saved = True
        self._is_closed = False
        session.on_next_operation = self._on_unsaved_work

    def _on_unsaved_work(self) -> None:
        if self._is_saved and not self._is_closed:
            self._is_saved = False
            self._child_results.mark_unsaved(self._ensure_tag())

    def on_finding(self, finding: Finding) -> None:
        self._on_unsaved_work()
        super().on_finding(finding)

    def save(self) -> list[str]:
        with self.lock.held():
            self._send(ended=False)
            return self.write_early(self.results(ended=False))

    def checkpoint(self) -> None:
        """Send the results to the main process, if they have changed since they were last sent."""
        with self.lock.held():
            if not self._is_saved:
                self.remember_names()
                self._send(ended=False)

    def close(self, *_: object) -> None:
        """Make the final report, once. This is called at exit, and at a fatal signal."""
        if self._tag is None and not session.coverage.incomplete:  # this child never used CUDA
            return
        with self.lock.held():
            if not self._is_closed:
                # Set first, so that a signal during the report does not start a second one.
                # `termination.finish` then ends the process with that signal.
                self._is_closed = True
                try:
                    self._report()
                finally:
                    termination.finish()

    @shadowing.standard_modules()
    def _report(self) -> None:
        session.log_detected_hazards()
        self.remember_names()
        results = self.results(ended=True)
        # Write the files before sending the final results. The main process writes a child's
        # files itself only if it has not received that child's final results.
        self._ensure_tag()
        session.coverage.incomplete |= as_incomplete_reasons(self.outputs.write(results, results))
        if not self._send(ended=True):
            print_to_stderr(summarize(results))

    def _ensure_tag(self) -> str:
        """Return this child's tag. The first call also names its files and catches signals."""
        if self._tag is None:
            prefix = f"rank{self.config.rank}.pid" if self.config.is_new_rank else "pid"
            prefix = WORKER_PREFIX if self.config.in_worker else prefix
            self._tag = self._child_results.new_tag(prefix)
            self.outputs = outputs_of_child(self.config, self._tag)
            termination.catch(self.close)
        return self._tag

    def _send(self, ended: bool) -> bool:
        """Save the results for the main process, and return whether that succeeded.

        It fails if, for example, the main process has ended and removed the folder.
        """
        self._is_saved = True
        session.on_next_operation = self._on_unsaved_work
        return self._child_results.put(self._ensure_tag(), self.results(ended))


def record_pictures(outputs: Outputs) -> None:
    """Make the tracker keep its recent steps, if one of the outputs will draw them."""
    if outputs.html or (outputs.json and session.settings.debug):
        session.tracker.journal = deque(maxlen=JOURNAL_LENGTH)


def outputs_of_child(config: RunConfig, tag: str) -> Outputs:
    """Return a child's report files. An xdist worker's results go into the main files instead."""
    return Outputs() if tag.startswith(WORKER_PREFIX) else config.outputs.of_child(tag)


def print_to_stderr(text: str) -> None:
    """Print with a single write, so that other processes' output does not land in the middle."""
    with suppress(OSError, ValueError):  # the program may have closed standard error
        if sys.__stderr__:
            sys.__stderr__.write(f"{text}\n")
            sys.__stderr__.flush()
