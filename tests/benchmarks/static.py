"""What the static analysis costs: python tests/benchmarks/static.py [--mypy] FOLDER ...

Each folder holds a project, such as an unpacked wheel. Times are the CPU time of the whole command
with its worker processes, so they do not gain from more cores.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MYPY_OPTIONS = "[mypy]\ncheck_untyped_defs = True\nignore_missing_imports = True\n"


def timed(folder, cache, *arguments):
    """The CPU time and the output of `python -m ARGUMENTS`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"XDG_CACHE_HOME": cache, "MYPY_CACHE_DIR": cache}
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, done.stdout + done.stderr


def check(folder):
    lines = sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py"))
    with tempfile.TemporaryDirectory() as cache:
        (cold, output), (warm, _) = (timed(folder, cache, "safecopy", "check", ".") for _ in "12")
    print(f"{folder.name}: {lines:,} lines, {lines / cold:,.0f} a second; cached {warm:.1f} s")
    print(*re.findall("^safecopy: (Checked: .*|.* files?\\..*)", output, re.MULTILINE), flush=True)


def mypy(folder):
    packages = [each.parent.name for each in folder.glob("*/__init__.py")]
    times = []
    for plugins in "", "safecopy.mypy":
        with tempfile.TemporaryDirectory() as cache:
            config = Path(cache, "mypy.ini")
            config.write_text(f"{MYPY_OPTIONS}plugins = {plugins}\n")
            seconds, output = timed(folder, cache, "mypy", "--config-file", config, *packages)
        if not re.search(r"source files?\)?$", output, re.MULTILINE):
            sys.exit(f"mypy did not finish:\n{output[-2000:]}")
        times.append(seconds)
    print(f"mypy {times[0]:.1f} s, with the plugin {times[1] / times[0] - 1:+.0%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--mypy", action="store_true", help="also time mypy, with an empty cache")
    options = parser.parse_args()
    for folder in options.folders:
        check(folder)
        if options.mypy:
            mypy(folder)


if __name__ == "__main__":
    main()
