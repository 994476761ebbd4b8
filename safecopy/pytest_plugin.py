"""`pytest --safecopy`: a definite hazard fails the test that caused it, even if it was caught.

Without the option, this plugin loads nothing else of safecopy's.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ._reports.model import Finding, Report, Results

_NAME = "safecopy-checker"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--safecopy", action="store_true", help="check PyCUDA calls for races")
    parser.addoption("--safecopy-debug", action="store_true", help="the same, in debug mode")
    parser.addoption(
        "--safecopy-allow-incomplete",
        action="store_true",
        help="do not fail the run when safecopy could not check all of it",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start(early_config, vars(early_config.known_args_namespace))  # before a conftest.py's imports


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "expects_hazard: with --safecopy, a caught hazard is fine")
    _start(config, vars(config.option))


def _start(config: pytest.Config, options: Mapping[str, Any]) -> None:
    is_wanted = options.get("safecopy") or options.get("safecopy_debug")
    if is_wanted and not config.pluginmanager.has_plugin(_NAME):
        from ._errors import SafecopyError

        try:
            config.pluginmanager.register(_Checker(config, options), _NAME)
        except SafecopyError as error:
            raise pytest.UsageError(f"safecopy: {error}") from error


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_newgateway(gateway: Any) -> None:
    """`safecopy run` follows only the workers that are this Python on this machine."""
    spec = gateway.spec
    if spec.popen and not spec.via and spec.python in (None, sys.executable):
        return
    from ._runner import children
    from ._session.state import session

    if children.current_plan():
        session.coverage.incomplete.add(
            f"safecopy run cannot follow the xdist worker {gateway.id}; use pytest --safecopy alone"
        )


class _Checker:
    def __init__(self, config: pytest.Config, options: Mapping[str, Any]) -> None:
        from ._hooks.startup import enable_checking
        from ._runner import children

        run = children.current_plan()
        from ._session.control import configure
        from ._session.state import session

        session.load(config.rootpath)
        configure(**(run.flags if run else {}))
        configure(
            debug=options["safecopy_debug"] or None,
            allow_incomplete=options["safecopy_allow_incomplete"] or None,
        )
        undo = ExitStack()
        config.add_cleanup(undo.close)
        if not run:  # which has put the hooks on, and needs them to the end
            undo.callback(enable_checking())
        session.listeners.append(self._on_finding)
        undo.callback(session.listeners.remove, self._on_finding)
        self._spool = undo.enter_context(children.following_apart())
        self._state = session
        self._unblamed: dict[Report, None] = {}
        self._outside_tests = False
        self._results: list[Results] = []

    def _on_finding(self, finding: Finding) -> None:
        if finding.report.is_definite:
            self._unblamed[finding.report] = None

    def _take(self) -> list[Report]:
        for finding in self._spool.news():
            self._on_finding(finding)
        reports, self._unblamed = self._unblamed, {}
        return list(reports)

    def pytest_runtest_logstart(self) -> None:
        self._outside_tests |= bool(self._take())
        self._state.tracker.forget()

    @pytest.hookimpl(hookwrapper=True)  # pluggy has `wrapper` only from 1.1
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        from ._errors import HAZARD_ERRORS, HazardError
        from ._system.frames import is_own

        raised = call.excinfo if call.excinfo and call.excinfo.errisinstance(HazardError) else None
        for entry in raised.traceback if raised else ():
            if is_own(entry.frame.f_globals.get("__name__")):
                entry.frame.f_globals["__tracebackhide__"] = True
        watch = self._state.observer
        if watch:
            with suppress(HazardError):  # which is logged, and fails the test below
                watch.report_final(can_raise=True)
        error = call.excinfo and call.excinfo.value
        # To describe a failure, pytest prints the test's arguments, which may be in flight.
        with watch.unchecked_block() if watch and error else nullcontext():
            outcome = yield
        if outcome.excinfo:
            return
        result = outcome.get_result()
        if watch and error and (found := watch.explain(error)) is not error:
            result.sections.append(("safecopy", f"{type(found).__name__}: {found}"))
        reports = self._take()
        expected = item.get_closest_marker("expects_hazard") or (
            raised and hasattr(result, "wasxfail")
        )
        if reports and not expected and not result.failed:
            errors = (HAZARD_ERRORS[report.kind](report) for report in reports)
            result.outcome = "failed"
            vars(result).pop("wasxfail", None)
            result.longrepr = "\n\n".join(f"{type(each).__name__}: {each}" for each in errors)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        from ._reports.json_format import from_json

        if output := getattr(node, "workeroutput", {}).get(_NAME):
            self._results.append(from_json(output[0]))
            self._outside_tests |= output[1]
        else:
            self._state.coverage.incomplete.add(
                f"the xdist worker {node.gateway.id} ended without its results; run its tests again"
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from ._reports.json_format import to_json
        from ._reports.merging import merge
        from ._reports.model import INCOMPLETE_STATUS

        self._outside_tests |= bool(self._take())
        self._state.coverage.incomplete |= self._spool.losses()
        results = merge([self._state.results(), *self._spool.collect().values()])
        results.processes = ()  # the tests are named, which says more
        self._results.append(results)
        if hasattr(session.config, "workeroutput"):  # a worker of pytest-xdist
            session.config.workeroutput[_NAME] = to_json(results), self._outside_tests
        elif session.exitstatus == pytest.ExitCode.OK:
            is_incomplete = any(each.coverage.incomplete for each in self._results)
            if self._outside_tests:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif is_incomplete and not self._state.settings.allow_incomplete:
                session.exitstatus = INCOMPLETE_STATUS

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from ._reports.merging import merge
        from ._reports.text import summarize

        if self._outside_tests:
            terminalreporter.write_line("safecopy: there was a hazard outside any test.", red=True)
        terminalreporter.write_line(summarize(merge(self._results)))
