"""The pytest hooks that `--safecopy` adds, which make a definite hazard fail its test."""

from __future__ import annotations

import signal
import threading
from collections.abc import Generator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any

import pytest

from .._errors import HAZARD_ERRORS, HazardError
from .._hooks.simulated_exit import finish_simulated_work
from .._hooks.startup import enable_checking
from .._reports.json_format import from_json, to_json
from .._reports.merging import merge
from .._reports.model import INCOMPLETE_STATUS, Finding, Report, Results
from .._reports.text import summarize
from .._session.control import configure
from .._session.state import session
from .._system.frames import is_own
from . import children, worker_threads
from .recorder import print_to_stderr

_WORKER_OUTPUT_KEY = "safecopy-checker"  # in the dict that an xdist worker sends back at its end


class PytestChecker:
    """Turns checking on for one pytest run, and assigns each definite hazard to the running test.

    Under pytest-xdist, the controlling process and each worker have a checker of their own.
    """

    def __init__(self, config: pytest.Config, options: Mapping[str, Any]) -> None:
        run_config = children.current_config()  # None unless `safecopy run` started pytest
        session.load(config.rootpath)
        configure(**(run_config.flags if run_config else {}))
        configure(
            debug=options["safecopy_debug"] or None,
            allow_incomplete=options["safecopy_allow_incomplete"] or None,
        )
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
        self._new_reports: dict[Report, None] = {}  # used as an ordered set
        self._has_hazard_outside_tests = False
        self._results: list[Results] = []  # of each xdist worker, and of this process

    def _on_finding(self, finding: Finding) -> None:
        if finding.report.is_definite:
            self._new_reports[finding.report] = None

    def _take_new_reports(self) -> list[Report]:
        """Return the definite hazards since the last call, in this process and its children."""
        for finding in self._child_results.new_findings():
            self._on_finding(finding)
        reports, self._new_reports = self._new_reports, {}
        return list(reports)

    def pytest_runtest_logstart(self) -> None:
        """Before each test, forget the hazards and the work in flight that precede it."""
        self._has_hazard_outside_tests |= bool(self._take_new_reports())
        session.tracker.forget_work_in_flight()
        self._workers.reset()

    @pytest.hookimpl(hookwrapper=True)  # pluggy has `wrapper` only from 1.1
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        """Fail a test's setup, call or teardown if a definite hazard happened during it."""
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
        reports = self._take_new_reports()
        is_expected = item.get_closest_marker("expects_hazard") or (
            raised and hasattr(result, "wasxfail")
        )
        if reports and not is_expected and not result.failed:
            errors = (HAZARD_ERRORS[report.kind](report) for report in reports)
            result.outcome = "failed"
            vars(result).pop("wasxfail", None)
            result.longrepr = "\n\n".join(f"{type(each).__name__}: {each}" for each in errors)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Receive the results of an xdist worker that has ended."""
        if output := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT_KEY):
            results_json, has_hazard_outside_tests = output
            self._results.append(from_json(results_json))
            self._has_hazard_outside_tests |= has_hazard_outside_tests
        else:
            session.coverage.incomplete.add(
                f"the xdist worker {node.gateway.id} ended without its results; run its tests again"
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._finish(session)  # pytest requires this parameter name, which hides safecopy's session

    def _finish(self, test_session: pytest.Session) -> None:
        """Send the results back, in an xdist worker. Otherwise, set pytest's exit status."""
        finish_simulated_work()
        self._has_hazard_outside_tests |= bool(self._take_new_reports())
        session.coverage.incomplete |= self._child_results.missing_results()
        results = merge([session.results(), *self._child_results.collect().values()])
        results.coverage.unchecked_children += self._child_results.count_unfollowed()
        results.processes = ()  # pytest names the failed tests, which is more useful
        self._results.append(results)
        if hasattr(test_session.config, "workeroutput"):
            output = to_json(results), self._has_hazard_outside_tests
            test_session.config.workeroutput[_WORKER_OUTPUT_KEY] = output
        elif test_session.exitstatus == pytest.ExitCode.OK:
            is_incomplete = any(each.coverage.incomplete for each in self._results)
            if self._has_hazard_outside_tests:
                test_session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif is_incomplete and not session.settings.allow_incomplete:
                test_session.exitstatus = INCOMPLETE_STATUS

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._has_hazard_outside_tests:
            terminalreporter.write_line("safecopy: there was a hazard outside any test.", red=True)
        terminalreporter.write_line(summarize(merge(self._results)))


def _show(config: pytest.Config, text: str) -> None:
    """Print now, although pytest is capturing the test's output."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        print_to_stderr(f"\n{text}")


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):  # unlike `interrupt_main`, this ends a wait for a lock
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
