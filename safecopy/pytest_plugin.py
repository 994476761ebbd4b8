"""`pytest --safecopy`: a definite hazard fails the test that caused it, even if it was caught.

Without the option, this plugin loads nothing else of safecopy's.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .reports.model import Finding, Report, Results

_NAME = "safecopy-checker"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--safecopy", action="store_true", help="check PyCUDA calls for races")
    parser.addoption("--safecopy-debug", action="store_true", help="the same, in debug mode")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = vars(early_config.known_args_namespace)
    if options.get("safecopy") or options.get("safecopy_debug"):
        _start(early_config, options["safecopy_debug"])  # before a conftest.py imports PyCUDA


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "expects_hazard: with --safecopy, a caught hazard is fine")
    if config.getoption("safecopy") or config.getoption("safecopy_debug"):
        _start(config, config.getoption("safecopy_debug"))


def _start(config: pytest.Config, debug: bool) -> None:
    from .errors import SafecopyError

    if not config.pluginmanager.has_plugin(_NAME):
        try:
            config.pluginmanager.register(_Checker(config, debug), _NAME)
        except SafecopyError as error:
            raise pytest.UsageError(f"safecopy: {error}") from error


class _Checker:
    def __init__(self, config: pytest.Config, debug: bool) -> None:
        from .dropin.arming import arm
        from .dropin.children import follow
        from .dropin.recorder import Plan
        from .runtime import policy, settings

        settings.load(config.rootpath)
        settings.configure(debug=debug or None)
        config.add_cleanup(arm())
        policy.listeners.append(self._on_finding)
        config.add_cleanup(lambda: policy.listeners.remove(self._on_finding))
        self._policy, self._settings = policy, settings
        self._unblamed: dict[Report, None] = {}
        self._outside_tests = False
        self._results: list[Results] = []
        self._spool = follow(Plan())
        config.add_cleanup(self._spool.remove)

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
        self._policy.tracker.forget()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        from .errors import HAZARD_ERRORS, HazardError

        raised = call.excinfo if call.excinfo and call.excinfo.errisinstance(HazardError) else None
        for entry in raised.traceback if raised else ():
            if entry.frame.f_globals.get("__name__", "").startswith("safecopy."):
                entry.frame.f_globals["__tracebackhide__"] = True
        watch = sys.modules.get("safecopy.runtime.debug.watch") if self._settings.debug else None
        if watch:
            with suppress(HazardError):  # which is logged, and fails the test below
                watch.conclude(can_raise=True)
        error = call.excinfo and call.excinfo.value
        # To describe a failure, pytest prints the test's arguments, which may be in flight.
        with watch.exempt() if watch and error else nullcontext():
            result = yield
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
        return result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        from .reports.document import from_json

        if output := getattr(node, "workeroutput", {}).get(_NAME):
            self._results.append(from_json(output[0]))
            self._outside_tests |= output[1]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from .reports.document import to_json
        from .reports.merging import merge

        self._outside_tests |= bool(self._take())
        results = merge([self._policy.results(), *self._spool.collect().values()])
        results.processes = ()  # the tests are named, which says more
        self._results.append(results)
        if hasattr(session.config, "workeroutput"):  # a worker of pytest-xdist
            session.config.workeroutput[_NAME] = to_json(results), self._outside_tests
        elif self._outside_tests and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from .reports.merging import merge
        from .reports.text import summarize

        terminalreporter.write_line(summarize(merge(self._results)))
        if self._outside_tests:
            terminalreporter.write_line("safecopy: there was a hazard outside any test.", red=True)
