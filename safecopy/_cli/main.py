"""Parses the `safecopy` command line, and dispatches to the subcommand."""

from __future__ import annotations

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .._cuda import backend
from .._errors import ConfigError, SafecopyError
from .._reports.console import ERROR_STATUS, print_error
from .._reports.model import HAZARD_STATUS, INCOMPLETE_STATUS
from .._runner.flags import add_flags, given_flags
from .._runner.program import UserProgram
from .._runner.supervisor import Supervisor
from .._session import settings
from .._session.control import configure
from .._session.state import session
from .._tracking import is_compiled


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. A program under `run` sets the status itself."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # argparse would read -mMODULE as several one-letter flags, so hide its dash from the parser.
    # `_program` takes the program and its arguments from the original list.
    masked = (
        [re.sub("^-m(?=.)", "m", word) for word in arguments]
        if arguments[:1] == ["run"]
        else arguments
    )
    try:
        options = _parser().parse_args(masked)
        flags = given_flags(vars(options))
        if options.command == "check":
            from .check import check

            try:
                return check(options, flags)
            except KeyboardInterrupt:
                print_error("interrupted. The check is incomplete.")
                return 128 + signal.SIGINT
        if options.command == "report":
            from .report import report

            return report(options.files, flags)
        if options.command == "demo":
            return _demo(options)
        if options.command == "fetch-pycuda":
            from .fetch_pycuda import fetch_pycuda

            return fetch_pycuda(options.archive)
        program = _program(options, arguments)
        program.prepare()
        flags |= {"backend": options.backend, "on_hazard": options.on_hazard}
        supervisor = Supervisor.for_program(program, flags)
    except SafecopyError as error:
        print_error(str(error))
        return ERROR_STATUS
    supervisor.run(program)  # outside the `try`, because its exceptions belong to the program
    return 0


class _CommandParser(argparse.ArgumentParser):
    """Reports a bad command line in one line, like any other mistake."""

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see `{self.prog} --help`")


class _VersionAction(argparse.Action):
    """`--version`. Unlike argparse's own action, it looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            number = version("safecopy-cuda")
        except PackageNotFoundError:
            number = "not installed"
        print(f"safecopy {number} ({'compiled' if is_compiled() else 'pure Python'})")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _CommandParser("safecopy", description="Finds races in PyCUDA programs.")
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        help="show the version, and whether it is compiled",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    run = commands.add_parser(
        "run",
        help="check a program as it runs",
        usage="safecopy run [OPTIONS] (SCRIPT | -m MODULE | -) [ARGS ...]",
        epilog=f"Exits {HAZARD_STATUS} after a definite hazard, {INCOMPLETE_STATUS} in place of "
        "0 if the check was incomplete, or else with the program's status.",
        allow_abbrev=False,
    )
    check = commands.add_parser(
        "check",
        help="check source files, without running them",
        epilog="Exits 1 if there is a finding, or else 2 if some code could not be checked.",
        allow_abbrev=False,
    )
    check.add_argument(
        "paths", nargs="+", metavar="PATH", help="a Python file, a notebook or a folder"
    )
    check.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out the paths that match, as in a .gitignore; may be repeated",
    )
    check.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    report = commands.add_parser(
        "report",
        help="merge saved JSON reports",
        epilog=f"Exits {HAZARD_STATUS} if a report has a definite hazard, or else 2 if a report is "
        "unreadable, unfinished or incomplete.",
        allow_abbrev=False,
    )
    report.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a report saved by `safecopy run --json`",
    )
    demo = commands.add_parser("demo", help="show a race, its report and its fix")
    fetch = commands.add_parser(
        "fetch-pycuda", help="install PyCUDA's Python modules, such as gpuarray, for the simulator"
    )
    fetch.add_argument(
        "archive",
        nargs="?",
        type=Path,
        metavar="ARCHIVE",
        help="PyCUDA's source archive, which pip downloads by default",
    )
    for command in (run, demo):
        command.add_argument(
            "--backend",
            choices=settings.CHOICES["backend"],
            help="use a GPU (cuda) or the simulator (sim); auto means cuda if PyCUDA is installed",
        )
    run.add_argument(
        "--on-hazard",
        choices=settings.CHOICES["on_hazard"],
        help="raise an error at a definite hazard, or only warn",
    )
    for command in (run, check, report):
        add_flags(command.add_argument, at_run_time=command is run)
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, not a script")
    run.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _program(options: argparse.Namespace, arguments: list[str]) -> UserProgram:
    """Return the program to run. `arguments` is the command line as the user typed it."""
    arguments, is_module = arguments[len(arguments) - len(options.program) :], options.is_module
    if arguments[:1] == ["--"]:
        del arguments[0]
    elif arguments and arguments[0].startswith("-m") and not is_module:
        arguments[0], is_module = arguments[0].removeprefix("-m"), True
    if not arguments:
        raise ConfigError("name a script, or with -m a module")
    program = UserProgram(arguments[0], is_module, arguments[1:])
    if not program.can_be_opened():
        raise ConfigError(f"cannot open {arguments[0]!r}: it does not exist, or cannot be read")
    return program


def _demo(options: argparse.Namespace) -> int:
    from . import demo

    configure(backend=options.backend, on_hazard="raise")
    if session.settings.backend == "auto" and (problem := backend.gpu_problem()):
        print(f"{problem} Using the simulator.")
        configure(backend="sim")
    return demo.main()
