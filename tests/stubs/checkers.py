"""Runs mypy or pyright, with no plugin, on a folder of programs."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import ROOT

CHECKERS = ["mypy", "pyright"]


@dataclass(frozen=True)
class Rejection:
    file: str
    line: int
    message: str


def check(checker, folder, *, interpreter=None, strict=False):
    """Return the errors that the type checker finds in `folder`.

    Imports are resolved in this checkout, or, if `interpreter` is given, only in its environment.
    """
    pytest.importorskip(checker)
    environment = {**os.environ, "MYPYPATH": "", "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    roots = [str(ROOT), str(ROOT / "stubs")] if interpreter is None else []
    environment["PYTHONPATH"] = os.pathsep.join([*roots, os.environ.get("PYTHONPATH", "")])

    def output(*arguments):
        command = [sys.executable, "-m", checker, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1) and done.stdout, done.stdout + done.stderr
        return done.stdout

    read = {"mypy": _mypy, "pyright": _pyright}[checker]
    return read(output, interpreter or sys.executable, strict)


def _mypy(output, interpreter, strict):
    level = "--strict" if strict else "--check-untyped-defs"
    text = output("--config-file=", "--python-executable", interpreter, level, ".")
    errors = re.findall(r"^(.+?):(\d+): error: (.*)$", text, re.MULTILINE)
    return [Rejection(file, int(line), message) for file, line, message in errors]


def _pyright(output, interpreter, strict):
    report = json.loads(output("--outputjson", "--pythonpath", interpreter, "."))
    assert report["summary"]["filesAnalyzed"]
    return [
        Rejection(Path(each["file"]).name, each["range"]["start"]["line"] + 1, each["message"])
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    ]
