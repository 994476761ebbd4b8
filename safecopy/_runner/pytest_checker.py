"""The pytest hooks that `--safecopy` adds, which make a hazard fail its test."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Generator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import pytest

from .._errors import HAZARD_ERRORS, HazardError, HazardWarning
from .._hooks.simulated_exit import finish_simulated_work
from .._hooks.startup import enable_checking
from .._reports.console import ERROR_STATUS
from .._reports.json_format import from_json, to_json
from .._reports.merging import merge
from .._reports.model import INCOMPLETE_STATUS, WAIT_KINDS, Finding, Process, Report, Results
from .._reports.text import printable
from .._session.state import session
from .._system.frames import is_own
from . import children, ranks, reporting, worker_threads
from .flags import Flags
from .pytest_results import FindingsByTest
from .recorder import print_to_stderr, record_pictures

_WORKER_OUTPUT_KEY = "safecopy-checker"  # in the dict that an xdist worker sends back at its end


class PytestChecker:
    """Turns checking on for one pytest run, and assigns each finding to the running test.

    Under pytest-xdist, the controlling process and each worker have a checker of their own. Only
    the controlling process writes the outputs.
    """

    def __init__(self, config: pytest.Config, flags: Flags) -> None:
        run_config = children.current_config()  # None unless `safecopy run` started pytest
        inherited = run_config.flags if run_config else {}
        self._outputs = reporting.prepare(flags, config.rootpath, inherited)
        self._rank = ranks.rank()
        if self._rank is not None:
            self._outputs = self._outputs.tagged(f"rank{self._rank}")
        reporting.require_writable(self._outputs)
        record_pictures(self._outputs)
        undo = ExitStack()
        config.add_cleanup(undo.close)
        if not run_config:  # `safecopy run` installs the hooks itself, and needs them until exit
            undo.callback(enable_checking())
        session.listeners.append(self._on_finding)
        undo.callback(session.listeners.remove, self._on_finding)
        # A test that waits for ever for a thread is stopped as Ctrl-C would stop it.
        self._workers = worker_threads.WorkerWatcher(partial(_show, config), _interrupt)
        worker_threads.leave_to_pytest()
        session.listeners.append(self._workers.on_finding)
        undo.callback(session.listeners.remove, self._workers.on_finding)
        undo.callback(self._workers.reset)
        self._child_results = undo.enter_context(children.separate_child_results())
        self._by_test = FindingsByTest()
        self._process = Process("pytest", os.getpid(), command=("pytest",), ended=False)
        if self._rank is not None:
            self._process = replace(self._process, label=f"rank {self._rank}", rank=self._rank)
        self._has_hazard_outside_tests = False
        self._worker_results: list[Results] = []
        self._summary = ""

    def _on_finding(self, finding: Finding) -> None:
        self._by_test.add(finding)

    def _take_failures(self, test: str | None, is_expected: bool = False) -> list[Report]:
        """Assign to `test` the findings since the last call, in this process and its children.

        Return the reports that make it fail.
        """
        for finding in self._child_results.new_findings():
            self._by_test.add(finding)
        failures = self._by_test.assign(test, is_expected)
        self._has_hazard_outside_tests |= bool(failures) and test is None
        return failures

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Replace an earlier run's reports, which would otherwise outlast a crash of this one."""
        if not hasattr(session.config, "workeroutput"):
            unfinished = Results(processes=(self._process,))
            for problem in self._outputs.write(unfinished, unfinished):
                refuse(problem)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Before each test, forget the hazards and the work in flight that precede it.

        A test that expects a hazard must get the error, so no baseline applies to it.
        """
        self._take_failures(None)
        session.tracker.forget_work_in_flight()
        self._workers.reset()
        hidden = item.get_closest_marker("expects_hazard") and session.settings.baseline
        if hidden:
            session.use(replace(session.settings, baseline=None))
        yield
        if hidden:
            session.use(replace(session.settings, baseline=hidden))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._by_test.note_outcome(report)

    @pytest.hookimpl(hookwrapper=True)  # pluggy has `wrapper` only from 1.1
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        """Fail a test's setup, call or teardown if a hazard happened during it."""
        raised = call.excinfo if call.excinfo and call.excinfo.errisinstance(HazardError) else None
        for entry in raised.traceback if raised else ():
            if is_own(entry.frame.f_globals.get("__name__")):
                entry.frame.f_globals["__tracebackhide__"] = True
        observer = session.observer
        with suppress(HazardError):  # the hazard is also logged, and so fails the test below
            if session.cupti:
                session.cupti.report()
        with suppress(HazardError):
            if observer:
                observer.report_final(can_raise=True)
        error = call.excinfo and call.excinfo.value
        # To describe a failure, pytest prints the test's arguments, which may be in flight.
        with observer.unchecked_block() if observer and error else nullcontext():
            outcome = yield
        if outcome.excinfo:
            return
        result = outcome.get_result()
        if observer and error and (cause := observer.explain(error)) is not error:
            result.sections.append(("safecopy", f"{type(cause).__name__}: {cause}"))
        is_expected = item.get_closest_marker("expects_hazard") or (
            raised and hasattr(result, "wasxfail")
        )
        reports = self._take_failures(item.nodeid, bool(is_expected))
        if reports and not result.failed:
            errors = (
                HAZARD_ERRORS[each.kind](each) if each.is_definite else HazardWarning(each)
                for each in reports
            )
            result.outcome = "failed"
            vars(result).pop("wasxfail", None)
            result.longrepr = "\n\n".join(f"{type(each).__name__}: {each}" for each in errors)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Receive the results of an xdist worker that has ended."""
        if output := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            results_json, has_hazard_outside_tests = output
            self._worker_results.append(from_json(results_json))
            self._has_hazard_outside_tests |= has_hazard_outside_tests
        else:
            session.coverage.incomplete.add(
                f"the xdist worker {node.gateway.id} ended without its results; run its tests again"
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._finish(session)  # pytest requires this parameter name, which hides safecopy's session

    def _finish(self, test_session: pytest.Session) -> None:
        """Send the results back, in an xdist worker. Otherwise, report and set the exit status."""
        finish_simulated_work()
        self._take_failures(None)
        session.coverage.incomplete |= self._child_results.missing_results()
        parts = [session.results(), *self._child_results.collect().values()]
        results = self._by_test.labelled(parts)
        results.coverage.unchecked_children += self._child_results.count_unfollowed()
        if hasattr(test_session.config, "workeroutput"):
            output = to_json(results), self._has_hazard_outside_tests
            test_session.config.workeroutput[_WORKER_OUTPUT_KEY] = output
            return
        results = merge([results, *self._worker_results])
        # The findings name their tests, which is more useful than naming the processes.
        results = replace(results, processes=(replace(self._process, ended=True),), merged=False)
        for finding in results.all_findings:
            finding.processes = (self._process.label,)
        self._by_test.add_origins(results, self._rank)
        reporting.conclude(results, self._outputs)
        self._summary = reporting.summary(results)
        if test_session.exitstatus == pytest.ExitCode.OK:
            advice = (x.report for x in results.findings if x.report.kind in WAIT_KINDS)
            if self._has_hazard_outside_tests or any(map(session.settings.fails_on, advice)):
                test_session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif results.coverage.incomplete and not session.settings.allow_incomplete:
                test_session.exitstatus = INCOMPLETE_STATUS

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._has_hazard_outside_tests:
            terminalreporter.write_line("safecopy: there was a hazard outside any test.", red=True)
        terminalreporter.write_line(self._summary)


def refuse(problem: str) -> NoReturn:
    """End pytest before any test has run, with the status that `safecopy run` would have."""
    pytest.exit(f"safecopy: {printable(problem)}", ERROR_STATUS)


def _show(config: pytest.Config, text: str) -> None:
    """Print now, although pytest is capturing the test's output."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        print_to_stderr(f"\n{text}")


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):  # unlike `interrupt_main`, this ends a wait for a lock
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
