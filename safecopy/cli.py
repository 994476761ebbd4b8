"""The `safecopy` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .dropin.outputs import Outputs
from .dropin.program import Program
from .dropin.supervisor import Supervisor
from .errors import SafecopyError
from .reports.model import HAZARD_STATUS
from .runtime import backend, settings


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("safecopy", description="Finds races in PyCUDA programs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    run = commands.add_parser(
        "run",
        help="check a program as it runs",
        usage="safecopy run [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        epilog=f"Exits {HAZARD_STATUS} after a definite hazard, or else with the program's status.",
        allow_abbrev=False,
    )
    check = commands.add_parser(
        "check",
        help="check source files, without running them",
        epilog="Exits 1 after a finding, or else 2 if some code could not be checked.",
    )
    check.add_argument("paths", nargs="+", metavar="PATH", help="a Python file, or a folder")
    report = commands.add_parser(
        "report",
        help="merge saved JSON reports",
        epilog=f"Exits {HAZARD_STATUS} if one has a definite hazard, or else 2 if one is left out.",
        allow_abbrev=False,
    )
    report.add_argument("files", nargs="+", type=Path, metavar="FILE", help="from run --json")
    demo = commands.add_parser("demo", help="show a race, its report and its fix")
    for command in (run, demo):
        command.add_argument("--backend", choices=settings.CHOICES["backend"])
    run.add_argument("--debug", action="store_true", help="also catch host accesses from C code")
    run.add_argument("--on-hazard", choices=settings.CHOICES["on_hazard"])
    for command in (run, report):
        command.add_argument("--json", type=Path, metavar="FILE", help="save the findings to FILE")
        command.add_argument("--html", type=Path, metavar="FILE", help="draw them, as one page")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, not a script")
    run.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.command == "check":
        from .static.command import check as check_paths

        return check_paths(options.paths)
    if options.command == "report":
        from .reports.command import report as merge_files

        _check_outputs(options, report)
        return merge_files(options.files, options.json, options.html)
    try:
        return _run(options, run) if options.command == "run" else _demo(options)
    except SafecopyError as error:
        print(f"safecopy: {error}", file=sys.stderr)
        return 2


def _run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        parser.error("name a script, or with -m a module")
    _check_outputs(options, parser)
    program = Program(words[0], options.is_module, words[1:])
    if not program.is_module and not os.access(program.target, os.R_OK):
        parser.error(f"cannot open {program.target!r}: it does not exist, or cannot be read")
    program.prepare()
    settings.load(program.folder)
    debug = options.debug or None
    settings.configure(backend=options.backend, on_hazard=options.on_hazard, debug=debug)
    outputs = Outputs(*(file and file.absolute() for file in (options.json, options.html)))
    return Supervisor(program, outputs).run()


def _check_outputs(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    for flag, file in (("--json", options.json), ("--html", options.html)):
        if file and file.suffix == ".py":
            parser.error(f"{flag} takes the report's file, and would overwrite {file}")
    files = [os.path.realpath(file) for file in (options.json, options.html) if file]
    if len(set(files)) < len(files):
        parser.error(f"--json and --html both name {options.json}")


def _demo(options: argparse.Namespace) -> int:
    from . import demo

    settings.configure(backend=options.backend, on_hazard="raise")
    if settings.current().backend == "auto" and (problem := backend.gpu_problem()):
        print(f"{problem} Using the simulator.")
        settings.configure(backend="sim")
    return demo.main()
