"""The pytest plugin. With `pytest --safecopy`, a definite hazard fails the test that caused it.

The test fails even if it caught the error, unless it has the mark `expects_hazard`. The flags of
`safecopy run` are available with a prefix, as in `--safecopy-debug` and `--safecopy-sarif=FILE`. A
run that could not be checked in full exits 67, unless you pass `--safecopy-allow-incomplete`.
"""

# pytest imports this module in every run, so the rest of safecopy is imported only when needed.

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import pytest

from ._runner.flags import add_flags as _add_flags
from ._runner.flags import given_flags as _given_flags

__all__: list[str] = []

_CHECKER_NAME = "safecopy-checker"
_PREFIX = "safecopy-"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("safecopy", "checking PyCUDA calls for races")
    group.addoption(
        "--safecopy",
        action="store_true",
        help="turn checking on, as do all these flags but --safecopy-allow-incomplete",
    )
    _add_flags(group.addoption, _PREFIX, at_run_time=True)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start checking before a conftest.py can import PyCUDA."""
    try:
        _start_checking(early_config, vars(early_config.known_args_namespace))
    except pytest.exit.Exception as stop:  # pytest handles this only from `pytest_configure` on
        print(stop, file=sys.stderr)
        sys.exit(stop.returncode)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "expects_hazard: with --safecopy, a hazard that this test catches does not fail it",
    )
    _start_checking(config, vars(config.option))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_newgateway(gateway: Any) -> None:
    """Mark a `safecopy run` as incomplete if xdist starts a worker that the run cannot check.

    It can check only the workers that use this Python on this machine.
    """
    spec = gateway.spec
    if spec.popen and not spec.via and spec.python in (None, sys.executable):
        return
    from ._runner import children
    from ._session.state import session

    if children.current_config():
        session.coverage.incomplete.add(
            f"safecopy run cannot follow the xdist worker {gateway.id}; use pytest --safecopy alone"
        )


def _start_checking(config: pytest.Config, options: Mapping[str, Any]) -> None:
    """Register the checker, if the options ask for it and it is not registered yet."""
    flags = _given_flags(options, _PREFIX)
    is_wanted = options.get("safecopy") or flags.keys() - {"allow_incomplete"}
    if standby := sys.modules.get("_safecopy_bootstrap.standby"):  # a run has started this pytest
        if is_wanted:
            standby.cancel()  # make a separate report
        else:
            standby.put_first()  # pytest's own finder loads the modules of an installed plugin
    if is_wanted and not config.pluginmanager.has_plugin(_CHECKER_NAME):
        from ._errors import SafecopyError
        from ._runner.pytest_checker import PytestChecker, refuse

        try:
            config.pluginmanager.register(PytestChecker(config, flags), _CHECKER_NAME)
        except SafecopyError as error:
            refuse(str(error))
