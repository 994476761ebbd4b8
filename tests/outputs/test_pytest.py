"""The outputs, the baseline and `fail-on` in pytest, with and without xdist."""

import json
import re

import pytest

from tests.outputs.support import annotations, place, sarif_run
from tests.support import PRELUDE, RACE
from tests.test_pytest_plugin import run_pytest

pytestmark = pytest.mark.slow

HELPERS = (
    PRELUDE + "def race():\n    cuda.memcpy_dtoh_async(h, d, s)\n    h[0]\n    s.synchronize()\n"
)
TESTS = """\
import numpy as np, pytest, safecopy, subprocess, sys
from conftest import cuda, d, h, race, s

@pytest.mark.parametrize("n", [1, 2])
def test_shared(n):
    race()

def test_child():
    subprocess.run([sys.executable, "child.py"])

def test_advisory():
    cuda.memcpy_htod_async(d, np.zeros(8, np.int32), s)
    s.synchronize()

@pytest.mark.expects_hazard
def test_expected():
    with pytest.raises(safecopy.HazardError):
        race()
    with pytest.raises(safecopy.HazardError):
        h[1]
    s.synchronize()
"""
BASELINE = "--safecopy-baseline=b.json"
with_xdist = pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])


@pytest.fixture(autouse=True)
def project(tmp_path):
    for name, text in {"conftest.py": HELPERS, "test_it.py": TESTS, "child.py": RACE}.items():
        (tmp_path / name).write_text(text)


def failed(done):
    return sorted(re.findall(r"^FAILED test_it.py::test_(\S+)", done.stdout, re.M))


@with_xdist
def test_each_output_has_every_finding_and_its_tests(workers, tmp_path):
    files = [f"--safecopy-{name}=o.{name}" for name in ("json", "html", "sarif")]
    done = run_pytest(
        tmp_path, *files, "--safecopy-github", "--safecopy-fail-on=advisory", *workers
    )
    assert failed(done) == ["advisory", "child", "shared[1]", "shared[2]"], done.stdout
    expected = {
        ("conftest.py", 5): ["test_it.py::test_shared[1]", "test_it.py::test_shared[2]"],
        ("child.py", 4): ["test_it.py::test_child"],
        ("test_it.py", 12): ["test_it.py::test_advisory"],
    }
    results = sarif_run((tmp_path / "o.sarif").read_text())["results"]
    assert {place(*r["locations"]): r["properties"]["tests"] for r in results} == expected
    hazards = json.loads((tmp_path / "o.json").read_text())["hazards"]
    assert sorted(each["tests"] for each in hazards) == sorted(expected.values())
    printed = {(p["file"], int(p["line"])): text for _, p, text in annotations(done.stdout)}
    summary, page = done.stdout.split("safecopy: 2 hazards")[1], (tmp_path / "o.html").read_text()
    assert printed.keys() == expected.keys() and "Expected by their tests: 1 hazard" in summary
    for where, tests in expected.items():
        assert all(test in text for test in tests for text in (printed[where], summary, page))
    assert [each.name for each in tmp_path.glob("o.*.*")] == []


@with_xdist
def test_a_baseline(workers, tmp_path):
    done = run_pytest(tmp_path, BASELINE, "--safecopy-update-baseline", *workers)
    assert done.returncode == 0 and "3 added" in done.stdout, done.stdout
    fixed = TESTS.replace('    subprocess.run([sys.executable, "child.py"])', "    pass")
    (tmp_path / "test_it.py").write_text(
        fixed + "def test_new(): cuda.memcpy_dtoh_async(h, d, s); h[0]"
    )
    done = run_pytest(
        tmp_path, BASELINE, "--safecopy-fail-on=advisory", "-k", "not shared", *workers
    )
    assert failed(done) == ["new"], done.stdout
    assert re.findall(r"No longer occurs: .* \((.*)\)", done.stdout) == ["child.py"]


def test_tests_that_did_not_pass_keep_their_entries(tmp_path):
    run_pytest(tmp_path, BASELINE, "--safecopy-update-baseline", "-k", "not child")
    changed = TESTS.replace("(n):\n", "(n):\n    pytest.skip()\n")
    (tmp_path / "test_it.py").write_text(
        changed.replace("advisory():\n", "advisory():\n    1 / 0\n")
    )
    done = run_pytest(tmp_path, BASELINE, "--safecopy-update-baseline", "-k", "not child")
    assert "Kept in the baseline: 2 entries" in done.stdout


@pytest.mark.parametrize("flag", [BASELINE, "--safecopy-fail-on=all", "--safecopy-json=child.py"])
def test_a_mistake_gets_one_line_and_status_2(flag, tmp_path):
    done = run_pytest(tmp_path, flag, "-n", "2")
    assert (done.returncode, done.stdout) == (2, "") and done.stderr.count("\n") == 1, done.stderr
    assert "safecopy: " in done.stderr and (tmp_path / "child.py").read_text() == RACE


def test_advice_is_not_dropped_by_a_run_of_fewer_tests(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from conftest import cuda, d, h, s\ndef test_other(): pass\ndef test_waits():\n"
        "    cuda.memcpy_htod_async(d, h, s)\n    s.synchronize()\n"
        "    cuda.memcpy_dtoh_async(h, d, s)\n    s.synchronize()\n    h[0]\n"
    )
    flags = BASELINE, "--safecopy-update-baseline", "--safecopy-advise"
    assert "1 added" in run_pytest(tmp_path, *flags).stdout
    assert "0 removed" in run_pytest(tmp_path, *flags, "-k", "other").stdout
