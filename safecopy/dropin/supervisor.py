"""`safecopy run`: a program under the hooks, then its summary, its files and its exit status."""

from __future__ import annotations

import atexit
import os
import sys
from typing import NoReturn

from ..errors import ConfigError
from ..reports.merging import merge
from ..reports.model import HAZARD_STATUS, Finding
from ..reports.text import summarize
from ..runtime import policy, settings
from . import children, ranks
from .arming import arm
from .outputs import Outputs
from .program import INTERRUPTED, Program
from .recorder import Plan, Recorder, say


class Supervisor:
    def __init__(self, program: Program, outputs: Outputs) -> None:
        rank = ranks.rank()
        if rank is not None:
            outputs = outputs.tagged(f"rank{rank}")
            if settings.debug:
                ranks.make_sends_visible()
        self._program = program
        self._plan = Plan(outputs, program.command, rank, settings.current().backend == "sim")
        self._recorder = Recorder(self._plan)
        self._spool = children.follow(self._plan)
        self._exit_now = os._exit

    def run(self) -> int:
        if problems := self._recorder.save():
            raise ConfigError(problems[0])
        arm(self._plan.allows_uncomputed)
        policy.listeners.append(self._on_finding)
        atexit.register(self._recorder.remember_names)
        vars(os)["_exit"] = self._on_abrupt_exit

        status = self._program.run()
        if self._close():
            return HAZARD_STATUS
        if status == INTERRUPTED:
            sys.excepthook = lambda *_: None  # it is already shown
            raise KeyboardInterrupt  # so that the interpreter ends by the signal, as it would have
        return status

    def _on_finding(self, finding: Finding) -> None:
        if os.getpid() == self._recorder.pid:
            self._recorder.on_finding(finding)

    def _on_abrupt_exit(self, status: int) -> NoReturn:
        if os.getpid() == self._recorder.pid and self._close():
            status = HAZARD_STATUS
        self._exit_now(status)

    def _close(self) -> bool:
        """Say and save what was found. True if there was a definite hazard."""
        if os.getpid() != self._recorder.pid:  # a fork, which has run on to the program's end
            children.close()
            return False
        policy.catch_up()
        outputs, others = self._plan.outputs, self._spool.collect()
        self._spool.remove()
        problems = [self._spool.problem] if self._spool.problem else []
        with self._recorder.lock:
            own = self._recorder.results(ended=True)
            for tag, child in others.items():
                theirs = outputs.files_only().tagged(tag)
                own.children += (theirs.json.name,) if theirs.json else ()
                if not child.processes[0].ended:  # it was killed before it could write them
                    problems += theirs.write(child, child)
            everything = merge([own, *others.values()])
            problems += outputs.write(own, everything)
        say([summarize(everything), *(f"safecopy: {each}" for each in problems)])
        return everything.has_definite_hazard
