"""`check` and `report` when an output is closed or full, or memory runs out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from safecopy._reports import json_format
from safecopy._reports.model import Coverage, Results
from tests.support import PRELUDE, RACE, ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")


@pytest.fixture(autouse=True)
def files(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(saved / "release-0.1.0.json", "race.json")
    Path("clean.json").write_text(json_format.to_json(Results([], Coverage(4))))
    Path("race.py").write_text(RACE)
    Path("clean.py").write_text(PRELUDE)


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("report clean.json > /dev/full", 2, "No space left on device"),
        ("report clean.json >&-", 2, "it is closed"),
        ("report race.json > /dev/full", 66, "No space left on device"),
        ("check race.py > /dev/full", 1, "No space left on device"),
        ("check race.py >&-", 1, "it is closed"),
        ("check clean.py 2> /dev/full", 2, None),
        ("check clean.py 2>&-", 2, None),
    ],
)
@pytest.mark.slow
def test_an_output_that_cannot_be_written(command, status, cause):
    done = python(launcher=("sh", "-c", f'"$0" -m safecopy {command}'))
    errors = f"safecopy: cannot write to standard output: {cause}\n" if cause else ""
    assert (done.returncode, done.stdout) == (status, "") and done.stderr.startswith(errors)
    assert all(line.startswith("safecopy: ") for line in done.stderr.splitlines())


@pytest.mark.parametrize(("file", "status"), [("clean.json", 2), ("race.json", 66)])
def test_a_broken_pipe_gives_no_error_message(file, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "safecopy", "report", os.path.abspath(file)]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")


WITH_16_MIB_TO_SPARE = """\
import resource, sys, safecopy._cli.main, safecopy._cli.report
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (16 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
sys.exit(safecopy._cli.main.main())
"""


def test_a_small_report_needs_little_memory():
    assert python("-c", WITH_16_MIB_TO_SPARE, "report", "clean.json").returncode == 0


def test_running_out_of_memory_gives_a_plain_message():
    Path("big.json").write_text(f"[{'[],' * 2_000_000}[]]")
    done = python("-c", WITH_16_MIB_TO_SPARE, "report", "big.json")
    assert done.returncode == 2
    assert done.stderr == "safecopy: there is not enough memory to merge these reports.\n"
