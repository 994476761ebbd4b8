"""How many deleted waits `safecopy check` notices: python measure.py [--run] [FOLDER ...]

Each folder is one program; the default is those in `programs/`. The script checks the program as it
is, where any finding is a false alarm if the program is correct. It then deletes one wait at a time
from a copy, and counts the wait as found if the check has a finding that it did not have before.

Every wait in `programs/` is needed. `--run` confirms that: it runs each folder's `main.py` on the
simulator, and leaves out a wait whose deletion gives no definite or possible hazard there. That
needs `nvcc` and `safecopy fetch-pycuda`. For other code, read the waits that were missed, since a
wait that only serves a timer is not needed.
"""

import argparse
import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tokenize
from pathlib import Path

HERE = Path(__file__).resolve().parent
WAITS = {"synchronize", "wait_for_event"}
POLLS = {"query", "is_done"}
HAZARD_STATUS = 66


def calls(node, methods):
    return any(
        isinstance(each, ast.Call) and getattr(each.func, "attr", None) in methods
        for each in ast.walk(node)
    )


def waits_in(source):
    """The statements that are a wait, and the loops that poll."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []
    waits = [
        node
        for node in nodes
        if (isinstance(node, ast.Expr) and calls(node, WAITS))
        or (isinstance(node, ast.While) and calls(node.test, POLLS))
    ]
    return sorted(waits, key=lambda node: node.lineno)


def without(source, wait):
    """The source with `pass` in place of the wait. Other lines keep their numbers."""
    lines = source.encode().split(b"\n")
    first, last = wait.lineno - 1, wait.end_lineno - 1
    edited = lines[first][: wait.col_offset] + b"pass" + lines[last][wait.end_col_offset :]
    lines[first : last + 1] = [edited] + [b""] * (last - first)
    return b"\n".join(lines).decode()


def safecopy(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "safecopy", *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def findings(folder):
    done = safecopy(folder, "check", ".")
    if "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return set(re.findall(r"^(.+?:\d+):\d+: error: .*\[cuda-hazard\]", done.stdout, re.MULTILINE))


def has_hazard_when_run(folder):
    path = os.pathsep.join(filter(None, [str(HERE / "stand_ins"), os.getenv("PYTHONPATH")]))
    arguments = ["run", "--backend", "sim", "main.py"]
    done = safecopy(folder, *arguments, PYTHONPATH=path, PYTHONDONTWRITEBYTECODE="1")
    if done.returncode not in (0, HAZARD_STATUS):
        sys.exit(done.stderr)
    return done.returncode == HAZARD_STATUS or "(possible" in done.stderr


def measure(folder, run):
    """Print a line for each false alarm and each wait, and yield the verdict on that line."""

    def verdict(word, place):
        print(f"{word:<12}{folder.name}/{place}", flush=True)
        return word

    if run and has_hazard_when_run(folder):
        sys.exit(f"{folder.name} has a hazard before any wait is deleted")
    before = findings(folder)
    for place in sorted(before):
        yield verdict("false alarm", place)
    for file in sorted(folder.rglob("*.py")):
        with tokenize.open(file) as opened:
            source, encoding = opened.read(), opened.encoding
        for wait in waits_in(source):
            file.write_text(without(source, wait), encoding)
            if run and not has_hazard_when_run(folder):
                word = "not needed"
            else:
                word = "found" if findings(folder) - before else "missed"
            file.write_text(source, encoding)
            text = ast.unparse(wait).partition("\n")[0]
            yield verdict(word, f"{file.relative_to(folder)}:{wait.lineno}  {text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--run", action="store_true", help="confirm each wait on the simulator")
    options = parser.parse_args()
    verdicts = []
    for folder in options.folders or sorted((HERE / "programs").iterdir()):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(folder, Path(scratch, folder.resolve().name))
            verdicts += measure(copy, options.run)
    found, missed = verdicts.count("found"), verdicts.count("missed")
    print(f"found {found} of {found + missed}; false alarms: {verdicts.count('false alarm')}")


if __name__ == "__main__":
    main()
