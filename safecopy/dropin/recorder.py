"""One process's results, and the files that it keeps up to date."""

from __future__ import annotations

import os
import threading
from collections import deque
from dataclasses import dataclass, field, replace

from ..reports.model import Finding, Process, Results
from ..reports.names import Names
from ..reports.pictures import WINDOW, picture_of_run
from ..runtime import policy, settings
from ..runtime.naming import names_in_reach
from .outputs import Outputs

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
