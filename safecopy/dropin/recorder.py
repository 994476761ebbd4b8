"""One process's results, and the files that it keeps up to date."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..reports.model import Finding, Process, Results
from ..reports.names import Names
from ..reports.pictures import WINDOW, picture_of_run
from ..reports.text import summarize
from ..runtime import policy, settings
from ..runtime.naming import names_in_reach
from .outputs import Outputs
from .spool import Spool

MAX_EARLY_PAGES = 20  # after so many findings, the page is drawn again only at the end


@dataclass(frozen=True)
class Plan:
    """What all the processes of a run have in common."""

    outputs: Outputs = field(default_factory=Outputs)
    command: tuple[str, ...] = ()
    rank: int | None = None
    allows_uncomputed: bool = False


class Recorder:
    def __init__(self, plan: Plan, is_child: bool = False) -> None:
        self.plan, self.outputs, self.pid = plan, plan.outputs, os.getpid()
        self.lock = threading.RLock()
        self._names = Names()
        self._label = f"{'child' if is_child else 'process'} {self.pid}"
        if plan.rank is not None:
            self._label = f"{self._label} of rank {plan.rank}" if is_child else f"rank {plan.rank}"
        if plan.outputs.html or (plan.outputs.json and settings.debug):
            policy.tracker.journal = deque(maxlen=WINDOW)

    def remember_names(self) -> None:
        """While the program's variables are still there."""
        if policy.tracker.journal and not policy.findings:
            self._names = names_in_reach()

    def results(self, ended: bool) -> Results:
        own = policy.results()
        findings = [replace(each, processes=(self._label,)) for each in own.findings]
        process = Process(self._label, self.pid, self.plan.rank, self.plan.command, ended)
        picture = None if findings else picture_of_run(self._names, policy.tracker.recent_steps())
        return Results(findings, own.coverage, (process,), picture)

    def on_finding(self, finding: Finding) -> None:
        if finding.count == 1:  # save now, in case the race goes on to crash the process
            self.save()

    def save(self) -> list[str]:
        """Returns what went wrong."""
        if not (self.outputs.json or self.outputs.html):
            return []
        with self.lock:
            return self.write_early(self.results(ended=False))

    def write_early(self, results: Results) -> list[str]:
        page = results if len(results.findings) <= MAX_EARLY_PAGES else None
        return self.outputs.write(results, page)


class Child(Recorder):
    def __init__(self, plan: Plan, spool: Spool) -> None:
        super().__init__(plan, is_child=True)
        self._spool = spool
        self._tag: str | None = None
        self._saved = self._progress()

    def _progress(self) -> tuple[int, ...]:
        counts = (finding.count for finding in list(policy.findings.values()))
        return policy.coverage.operations, policy.coverage.exempt_operations, sum(counts)

    def save(self) -> list[str]:
        with self.lock:
            results = self.results(ended=False)
            self._send(results)
            return self.write_early(results)

    def checkpoint(self) -> None:
        with self.lock:
            if self._progress() != self._saved:
                self.remember_names()
                self._send(self.results(ended=False))

    def close(self) -> None:
        if not any(self._progress()):  # it had nothing to do with CUDA
            return
        policy.catch_up()
        with self.lock:
            self.remember_names()
            results = self.results(ended=True)
            # Its files come first: until it is known to have ended, the first process writes them.
            self._claim_tag()
            problems = [f"safecopy: {each}" for each in self.outputs.write(results, results)]
            say(problems if self._send(results) else [summarize(results), *problems])

    def _claim_tag(self) -> str:
        if self._tag is None:
            self._tag = self._spool.new_tag()
            self.outputs = self.plan.outputs.files_only().tagged(self._tag)
        return self._tag

    def _send(self, results: Results) -> bool:
        """False if nobody will hear of them, as when the first process has ended."""
        self._saved = self._progress()
        return self._spool.put(self._claim_tag(), results)


def say(lines: Sequence[str]) -> None:
    """In one write, so that other processes' lines do not land in the middle."""
    with suppress(OSError, ValueError):  # the program may have closed it
        if lines and sys.__stderr__:
            sys.__stderr__.write("".join(f"{line}\n" for line in lines))
            sys.__stderr__.flush()
