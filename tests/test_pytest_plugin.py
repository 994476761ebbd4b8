"""`pytest --safecopy`, alone and under `safecopy run`."""

import json
import re
import sys
from importlib.metadata import entry_points

import pytest

from tests.support import PRELUDE, python

pytestmark = pytest.mark.slow

TESTS = """
import pytest, safecopy, threading
from conftest import cuda, d, h, s

def test_leaves_work_in_flight():
    cuda.memcpy_dtoh_async(h, d, s)

def test_is_not_blamed_for_it():
    h[0]

@pytest.mark.parametrize("again", [1, pytest.param(2, marks=pytest.mark.xfail)])
def test_swallows_its_race(again):
    cuda.memcpy_dtoh_async(h, d, s)
    try:
        h[0]
    except Exception:
        pass

def test_races():
    cuda.memcpy_dtoh_async(h, d, s)
    h[0] = 1

@pytest.mark.expects_hazard
def test_expects_it():
    cuda.memcpy_dtoh_async(h, d, s)
    with pytest.raises(safecopy.HazardError):
        h[0]
"""


def run_pytest(folder, *flags, under=(), **environment):
    is_installed = any(each.name == "safecopy" for each in entry_points(group="pytest11"))
    plugin = [] if is_installed else ["-p", "safecopy.pytest_plugin"]
    command = *under, "-m", "pytest", *plugin, "-p", "no:cacheprovider", *flags
    return python(*command, cwd=folder, **environment)


@pytest.mark.parametrize(("flags", "policy"), [([], "raise"), ([], "warn"), (["-n", "2"], "raise")])
def test_a_hazard_fails_its_own_test_and_no_other(flags, policy, tmp_path):
    (tmp_path / "conftest.py").write_text(PRELUDE)
    (tmp_path / "test_it.py").write_text(TESTS)
    done = run_pytest(
        tmp_path,
        "--safecopy",
        "-k",
        "not expects" * (policy == "warn"),
        *flags,
        SAFECOPY_ON_HAZARD=policy,
    )
    failed = sorted(re.findall(r"^FAILED test_it.py::(\S+)", done.stdout, re.M))
    assert failed == ["test_races", "test_swallows_its_race[1]", "test_swallows_its_race[2]"], (
        done.stdout
    )
    assert "ReadAfterWriteError: the host read `h`" in done.stdout
    assert "def judge" not in done.stdout
    assert re.search(r"safecopy: \d hazards; [45] operations checked", done.stdout)


def test_a_hazard_outside_any_test_fails_the_run(tmp_path):
    caught = "cuda.memcpy_dtoh_async(h, d, s)\ntry: h[0]\nexcept Exception: pass\n"
    (tmp_path / "test_it.py").write_text(PRELUDE + caught + "def test_fine(): h[0]")
    done = run_pytest(tmp_path, "--safecopy")
    assert done.returncode == 1 and "1 passed" in done.stdout and "outside any test" in done.stdout


def test_without_the_option_nothing_is_loaded(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test_it(): assert 'safecopy._session' not in sys.modules"
    )
    done = run_pytest(tmp_path)
    assert done.returncode == 0 and "safecopy:" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "body", "status"),
    [
        ([], "pass", 67),
        (["-n", "1"], "pass", 67),
        (["--safecopy-allow-incomplete"], "pass", 0),
        ([], "assert False", 1),
    ],
)
def test_an_incomplete_run_does_not_pass(flags, body, status, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from safecopy._session.state import session\n"
        f"def test_it(): session.coverage.incomplete.add('a test reason'); {body}"
    )
    done = run_pytest(tmp_path, "--safecopy", "--tb=no", *flags)
    assert done.returncode == status and "a test reason" in done.stdout, done.stdout


@pytest.mark.parametrize("flags", [["-n", "2"], ["-n", "2", "--safecopy"], ["--safecopy"]], ids=str)
def test_safecopy_run_checks_xdist_workers_and_collects_their_results(flags, tmp_path):
    (tmp_path / "conftest.py").write_text(PRELUDE)
    (tmp_path / "test_it.py").write_text(
        "from conftest import cuda, d, h, s\n"
        "def test_races(): cuda.memcpy_dtoh_async(h, d, s); h[0]; s.synchronize()\n"
        "def test_fine(): pass"
    )
    run = "-m", "safecopy", "run", "--json", "out.json", "--on-hazard", "warn"
    done = run_pytest(tmp_path, *flags, under=run, SAFECOPY_ON_HAZARD="raise")
    outcome = "1 failed, 1 passed" if "--safecopy" in flags else "2 passed"
    assert outcome in done.stdout and "HazardWarning" in done.stdout, done.stdout
    assert "outside any test" not in done.stdout
    assert done.returncode == 66 and "1 hazard; 1 operation checked" in done.stderr
    hazards = json.loads((tmp_path / "out.json").read_text())["hazards"]
    assert [(each["kind"], each["count"]) for each in hazards] == [("read-after-write", 1)]


def test_a_worker_that_safecopy_run_cannot_follow_makes_it_incomplete(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    worker = "--dist=load", f"--tx=popen//python=env {sys.executable}"
    done = run_pytest(tmp_path, *worker, under=("-m", "safecopy", "run"))
    assert done.returncode == 67 and "worker gw0" in done.stderr.splitlines()[-1]


DEBUG_TESTS = """
import os, numpy as np, pytest
from conftest import cuda, d, h, s

@pytest.fixture
def view():
    return h.view(np.ndarray)

def test_reads_on_its_last_line(view):
    cuda.memcpy_dtoh_async(h, d, s)
    view[0]

def test_fails_for_another_reason(view):
    cuda.memcpy_dtoh_async(h, d, s)
    assert False

def test_is_not_blamed_for_either(view):
    os.write(1, view)

def test_writes_to_a_file():
    cuda.memcpy_dtoh_async(h, d, s)
    os.write(1, h)

def test_changes_a_source_and_never_waits(view):
    s.synchronize()  # otherwise the previous test's download could change the source
    cuda.memcpy_htod_async(d, h[:4], s)
    view[0] += 1

def test_is_not_blamed_for_those():
    s.synchronize()
"""


def test_the_debug_option(tmp_path):
    (tmp_path / "conftest.py").write_text(PRELUDE)
    (tmp_path / "test_it.py").write_text(DEBUG_TESTS)
    done = run_pytest(tmp_path, "--safecopy-debug")
    failed = re.findall(r"^FAILED test_it.py::test_([a-z]+)", done.stdout, re.M)
    assert failed == ["reads", "fails", "writes", "changes"], done.stdout
    assert "a system call read `h`" in done.stdout and "safecopy: 3 hazards" in done.stdout
