import re
from importlib.metadata import entry_points

import pytest

from tests.support import PRELUDE, python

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


def run_pytest(folder, *flags, **environment):
    is_installed = any(each.name == "safecopy" for each in entry_points(group="pytest11"))
    plugin = [] if is_installed else ["-p", "safecopy.pytest_plugin"]
    return python(
        "-m", "pytest", *plugin, "-p", "no:cacheprovider", *flags, cwd=folder, **environment
    )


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
        "import sys\ndef test_it(): assert 'safecopy.runtime' not in sys.modules"
    )
    done = run_pytest(tmp_path)
    assert done.returncode == 0 and "safecopy:" not in done.stdout


DEBUG_TESTS = """
import os, numpy as np, pytest
from conftest import cuda, d, h, s

@pytest.fixture
def view():
    return np.asarray(h)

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
