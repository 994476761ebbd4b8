"""`safecopy run`: a program under the hooks, then its summary, its files and its exit status."""

from __future__ import annotations

import atexit
import operator
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

from .._errors import ConfigError
from .._hooks.startup import enable_checking
from .._reports.merging import merge
from .._reports.model import HAZARD_STATUS, INCOMPLETE_STATUS, Finding, Results
from .._reports.text import summarize
from .._session.control import configure
from .._session.state import session
from . import children, ranks, shadowing, shutdown, termination
from .outputs import Outputs
from .program import Program
from .recorder import WORKER, Plan, Recorder, files_of_child, not_saved, say


class Supervisor:
    @shadowing.standard_modules()
    def __init__(self, program: Program, outputs: Outputs, flags: Mapping[str, Any]) -> None:
        """Get ready. Whatever is wrong with the settings or the files is raised here."""
        session.load(Path(program.folder))
        configure(**flags)
        rank = ranks.rank()
        if rank is not None:
            outputs = outputs.tagged(f"rank{rank}")
            if session.settings.debug:
                ranks.make_sends_visible()
        simulates = session.settings.backend == "sim"
        self._program = program
        self._plan = Plan(outputs, program.command, rank, simulates, flags, program.path_entry)
        self._recorder = Recorder(self._plan)
        self._verdict: Results | None = None
        if problems := self._recorder.save():
            raise ConfigError(problems[0])
        self._spool = children.follow(self._plan)
        enable_checking(self._plan.allows_uncomputed)

    def run(self) -> None:
        """Run the program's main module. The rest happens as the interpreter shuts down."""
        session.listeners.append(self._on_finding)
        atexit.register(self._recorder.remember_names)
        self._hook_abrupt_exit()
        termination.catch(self._on_signal)
        with shutdown.Shutdown(self._on_end):
            self._program.run()

    def _is_first_process(self) -> bool:
        return os.getpid() == self._recorder.pid

    def _on_finding(self, finding: Finding) -> None:
        if self._is_first_process():
            self._recorder.on_finding(finding)

    def _on_end(self, has_succeeded: bool) -> None:
        if "pycuda" in sys.modules or session.coverage.operations:  # or no finalizer can race
            shutdown.finalize_main()
        shutdown.flush_output()
        if not self._is_first_process():  # a fork, which has run on to the program's end
            children.close()
        elif status := self._close(has_succeeded):
            shutdown.exit_with(status)

    def _hook_abrupt_exit(self) -> None:
        exit_now = os._exit

        @wraps(exit_now)
        def close_and_exit(status: int) -> NoReturn:
            if self._is_first_process():
                status = self._close(shutdown.is_success(operator.index(status))) or status
            exit_now(status)

        vars(os)["_exit"] = close_and_exit

    def _on_signal(self, name: str) -> None:
        self._close(False, {f"{name} stopped the program; let it run to its end"})

    def _close(self, has_succeeded: bool, reasons: Iterable[str] = ()) -> int | None:
        """Report, the first time only. Returns the status that replaces the program's, if any."""
        with self._recorder.lock.held():
            if self._verdict is None:
                self._verdict = (
                    session.results()
                )  # a signal that interrupts the report waits for it
                try:
                    session.coverage.incomplete.update(reasons)
                    self._verdict = self._report()
                except BaseException as error:  # which must not leave the program's status 0
                    session.coverage.incomplete.add(f"{error!r} stopped the report; run it again")
                    say(summarize(self._verdict))
                finally:
                    termination.finish()
        if self._verdict.has_definite_hazard:
            return HAZARD_STATUS
        is_refused = self._verdict.coverage.incomplete and not session.settings.allow_incomplete
        return INCOMPLETE_STATUS if is_refused and has_succeeded else None

    @shadowing.standard_modules()
    def _report(self) -> Results:
        session.catch_up()
        outputs, incomplete = self._plan.outputs, session.coverage.incomplete
        workers: list[Results] = []
        others: list[Results] = []
        names: list[str] = []
        for tag, child in self._spool.collect().items():
            theirs = files_of_child(self._plan, tag)
            names += [theirs.json.name] if theirs.json else []
            if not child.processes[0].ended:  # it was killed before it could write them
                child = self._spool.as_final(tag, child)
                incomplete |= not_saved(theirs.write(child, child))
            (workers if tag.startswith(WORKER) else others).append(child)
        incomplete |= self._spool.losses()
        self._spool.remove()

        def own() -> Results:  # afresh each time, to include the latest failure to write
            results = merge([self._recorder.results(ended=True), *workers])
            return replace(results, children=tuple(names), merged=False)

        incomplete |= not_saved(outputs.write(None, merge([own(), *others])))
        incomplete |= not_saved(outputs.write(own(), None))
        everything = merge([own(), *others])
        say(summarize(everything))
        return everything
