"""`safecopy run`: runs a program with PyCUDA checked, then reports and sets the exit status."""

from __future__ import annotations

import atexit
import operator
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from .._errors import ConfigError
from .._hooks.startup import enable_checking
from .._reports.merging import merge
from .._reports.model import HAZARD_STATUS, INCOMPLETE_STATUS, Coverage, Finding, Results
from .._reports.text import summarize
from .._session.state import session
from . import children, os_exit, ranks, reporting, shadowing, shutdown, termination, worker_threads
from .child_results import ChildResults
from .command_lines import hides_python, is_own_run, with_interpreter
from .flags import Flags
from .inheritance import Inheritance
from .program import UserProgram
from .recorder import (
    WORKER_PREFIX,
    ProcessRecorder,
    RunConfig,
    outputs_of_child,
    print_to_stderr,
)


class Supervisor:
    """Runs the program in this process, which is the run's *main process*, and reports at its end.

    The report is made however the program ends: normally, through `os._exit`, or by a signal. A
    forked child inherits this object, so its callbacks check which process they are in.
    """

    def __init__(self, config: RunConfig, child_results: ChildResults) -> None:
        """Turn checking on. Raises `ConfigError` for an unwritable report file."""
        self._config, self._child_results = config, child_results
        self._recorder = ProcessRecorder(config)
        self._final_results: Results | None = None
        if problems := self._recorder.save():
            raise ConfigError(problems[0])
        children.check_children(config, child_results, self._on_exec)
        enable_checking(config.allows_uncomputed)

    @staticmethod
    @shadowing.standard_modules()
    def for_program(program: UserProgram, flags: Flags) -> Supervisor:
        """Begin a new run. Raises `ConfigError` for a bad flag, setting or baseline."""
        outputs = reporting.prepare(flags, Path(program.folder))
        rank = ranks.rank()
        if rank is not None:
            outputs = outputs.tagged(f"rank{rank}")
            if session.settings.debug:
                ranks.disable_single_copy()
        simulates = session.settings.backend == "sim"
        config = RunConfig(
            outputs,
            program.command,
            rank,
            simulates,
            reporting.setting_flags(flags),
            program.path_entry,
            reporting.origin("run", program.name_in(session.settings.root), rank),
        )
        return Supervisor(config, ChildResults())

    def run(self, program: UserProgram) -> None:
        """Run the program's main module. The report is made later, during shutdown."""
        self._watch()
        with shutdown.ShutdownWatcher(self._on_end):
            program.run()

    def resume(self) -> None:
        """Go on with the run in the program that has replaced the first one, through `exec`."""
        self._watch()
        # The interpreter runs this program, so only an uncaught exception shows that it has failed.
        shutdown.after_exit_handlers(lambda: self._on_end(not hasattr(sys, "last_value")))

    def _watch(self) -> None:
        session.listeners.append(self._on_finding)
        worker_threads.watch_process()
        atexit.register(self._recorder.remember_names)
        os_exit.status_hooks.append(self._on_os_exit)
        termination.catch(self._on_signal)

    def _is_main_process(self) -> bool:
        return os.getpid() == self._recorder.pid

    def _on_finding(self, finding: Finding) -> None:
        if self._is_main_process():
            self._recorder.on_finding(finding)

    def _on_end(self, has_succeeded: bool) -> None:
        # A finalizer can cause a hazard only in a program that has used CUDA.
        if "pycuda" in sys.modules or session.coverage.operations:
            shutdown.finalize_main()
        shutdown.flush_output()
        if not self._is_main_process():  # a forked child that has run to the program's end
            children.close()
        elif status := self._close(has_succeeded):
            shutdown.exit_with(status)

    def _on_os_exit(self, status: int) -> int:
        if self._is_main_process():
            return self._close(shutdown.is_success(operator.index(status))) or status
        return status

    def _on_exec(self, command: list[str]) -> str:
        """Hand the run over to the program that replaces this one, or else report now.

        Return the description of the run for that program.
        """
        if _starts_this_python(command) and not (hides_python(command) or is_own_run(command)):
            session.log_detected_hazards()
            if session.results().all_findings or session.coverage != Coverage():
                self._child_results.open()
                tag = self._child_results.new_tag(WORKER_PREFIX)  # so it goes into the main files
                if self._child_results.put(tag, self._recorder.results(ended=True)):
                    session.reset_results()  # if the `exec` fails, nothing is counted twice
            return Inheritance(
                self._config, self._child_results, joins_at_start=True, is_main_process=True
            ).encode()
        # The report removes the folder, so a Python program that starts later prints its summary.
        description = Inheritance(self._config, self._child_results).encode()
        self._close(False, {f"the program replaced itself with {command[0]}; use subprocess.run"})
        self._final_results = None  # if the `exec` fails, the run needs another report
        return description

    def _on_signal(self, name: str) -> None:
        self._close(False, {f"{name} stopped the program; let it run to its end"})

    def _close(self, has_succeeded: bool, reasons: Iterable[str] = ()) -> int | None:
        """Make the final report, once. Return the status that replaces the program's, if any.

        `reasons` are further reasons why the run is incomplete.
        """
        with self._recorder.lock.held():
            if self._final_results is None:
                # Set first, so that a signal during the report does not start a second one.
                # `termination.finish` then ends the process with that signal.
                self._final_results = session.results()
                try:
                    session.coverage.incomplete.update(reasons)
                    self._final_results = self._report(has_succeeded)
                except BaseException as error:  # a run whose report failed must not exit 0
                    session.coverage.incomplete.add(f"{error!r} stopped the report; run it again")
                    print_to_stderr(summarize(self._final_results))
                finally:
                    termination.finish()
        if reporting.has_failed(self._final_results):
            return HAZARD_STATUS
        is_incomplete = (
            self._final_results.coverage.incomplete and not session.settings.allow_incomplete
        )
        return INCOMPLETE_STATUS if is_incomplete and has_succeeded else None

    @shadowing.standard_modules()
    def _report(self, has_succeeded: bool) -> Results:
        """Collect the children's results, write the files, print the summary, return the total."""
        session.log_detected_hazards()
        incomplete = session.coverage.incomplete
        workers: list[Results] = []
        other_children: list[Results] = []
        child_files: list[str] = []
        for tag, child in self._child_results.collect().items():
            child_outputs = outputs_of_child(self._config, tag)
            child_files += [child_outputs.json.name] if child_outputs.json else []
            if not child.processes[0].ended:  # the child has not written its final files
                child = self._child_results.as_final(tag, child)
                incomplete |= reporting.as_incomplete_reasons(child_outputs.write(child, child))
            (workers if tag.startswith(WORKER_PREFIX) else other_children).append(child)
        incomplete |= self._child_results.missing_results()
        session.coverage.unchecked_children += self._child_results.count_unfollowed()
        self._child_results.remove()

        # The JSON file only names the children's files. The other outputs show every process.
        parts = [self._recorder.results(ended=True), *workers]
        everything = merge([*parts, *other_children])
        # Advice on a wait that a child needs is dropped from this file too.
        own = merge([*parts, Results([], Coverage(needed_waits=everything.coverage.needed_waits))])
        own = replace(own, children=tuple(child_files), merged=False)
        # A hazard's error may have cut a thread or a child short, though the program has succeeded.
        was_raised = everything.has_definite_hazard and session.settings.on_hazard == "raise"
        if has_succeeded and not was_raised:
            own.coverage.completed = everything.coverage.completed = {self._config.origin}
        reporting.conclude(everything, self._config.outputs, own)
        print_to_stderr(reporting.summary(everything))
        return everything


def _starts_this_python(command: list[str]) -> bool:
    words = with_interpreter(command)
    file = shutil.which(words[1]) if os.path.basename(words[0]) == "env" and words[1:] else words[0]
    # Virtual environments link to the same file, so compare the folders too.
    return file is not None and all(
        os.path.realpath(part(file)) == os.path.realpath(part(sys.executable))
        for part in (str, os.path.dirname)
    )
