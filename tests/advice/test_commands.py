"""`--advise` from the command line and in pytest, and in every output."""

import json

import pytest

from safecopy._reports import json_format
from safecopy._reports.merging import merge
from tests.support import PRELUDE, python, run

pytestmark = pytest.mark.slow

FETCH = """\
def fetch(reads_early):
    cuda.memcpy_dtoh_async(h, d, s)
    s.synchronize()
    reads_early and h.sum()
    cuda.from_device(d, 8, np.int32)
    h.sum()
"""
PROGRAM = PRELUDE + FETCH + "for _ in range(3): fetch(False)\n"


def test_the_advice_is_in_every_output(tmp_path):
    pageable = "cuda.memcpy_htod_async(d, np.zeros(8, np.int32), s)\n"
    flags = "--advise", "--sarif", "out.sarif", "--html", "out.html", "--github"
    done = run(tmp_path, PROGRAM + pageable, *flags)
    copy, wait = done.hazards
    assert done.returncode == 0
    assert (wait["kind"], wait["certainty"], wait["count"]) == ("needless-wait", "advisory", 3)
    assert (wait["second"]["line"], wait["second"]["source"]) == (5, "s.synchronize()")
    assert copy["kind"] == "pageable-copy"
    assert wait["host_nanoseconds"] > 0 and copy["host_nanoseconds"] > 0
    texts = [(tmp_path / name).read_text() for name in ("out.sarif", "out.html")]
    for text in (done.stderr, done.stdout, *texts):
        assert "needless-wait" in text and "s of host time" in text and "this run" in text
    merged = python("-m", "safecopy", "report", "out.json", cwd=tmp_path)
    assert "main.py:5" in merged.stdout and "s of host time" in merged.stdout


def test_without_the_flag_there_is_no_advice_and_no_timer_is_hooked(tmp_path):
    done = run(tmp_path, PROGRAM + "import time; print(type(time.time).__name__)")
    assert (done.hazards, done.stdout) == ([], "builtin_function_or_method\n")


def test_advice_can_fail_a_run_unless_a_baseline_has_it(tmp_path):
    flags = "--advise", "--fail-on", "advisory"
    assert run(tmp_path, PROGRAM, *flags).returncode == 66
    run(tmp_path, PROGRAM, *flags, "--baseline", "accepted.json", "--update-baseline")
    done = run(tmp_path, "\n" + PROGRAM, *flags, "--baseline", "accepted.json")
    assert (done.returncode, done.hazards, len(done.accepted)) == (0, [], 1)


def test_a_timer_that_was_imported_by_name_counts(tmp_path):
    timed = FETCH.replace("reads_early and h.sum()", "Clock().now()")
    clock = "from time import perf_counter\nclass Clock: now = perf_counter\n"
    done = run(tmp_path, clock + PRELUDE + timed + "fetch(False)", "--advise")
    assert (done.returncode, done.hazards) == (0, [])
    assert "No advice on 1 wait, which the run may need." in done.stderr


def test_a_wait_that_one_run_needs_gets_no_advice_in_the_merged_report(tmp_path):
    reports = []
    for reads_early in False, False, True:
        run(tmp_path, f"{PRELUDE}{FETCH}fetch({reads_early})", "--advise")
        reports.append(json_format.read(tmp_path / "out.json"))
    (both,) = merge(reports[:2]).findings
    assert both.host_nanoseconds == sum(each.findings[0].host_nanoseconds for each in reports[:2])
    assert merge(reports).findings == []


def test_a_wait_that_a_child_needs_gets_no_advice(tmp_path):
    child = "import subprocess, sys\nfetch(sys.argv[1:])\n"
    child += "sys.argv[1:] or subprocess.run([sys.executable, __file__, 'early'], check=True)"
    done = run(tmp_path, PRELUDE + FETCH + child, "--advise")
    assert "needless-wait" not in done.stderr and "in 2 processes" in done.stderr
    assert done.hazards == []


@pytest.mark.parametrize("workers", ["0", "2"])
def test_pytest_gives_only_the_advice_that_holds_in_every_test(tmp_path, workers):
    tests = "def test_late(): fetch(False)\ndef test_early(): fetch(True)\n"
    (tmp_path / "test_it.py").write_text(PRELUDE + FETCH + tests)

    def advice(*flags):
        options = "--safecopy-advise", "--safecopy-fail-on=advisory", "--safecopy-json=out.json"
        done = python("-m", "pytest", "-n", workers, *options, *flags, cwd=tmp_path)
        hazards = json.loads((tmp_path / "out.json").read_text())["hazards"]
        return done.returncode, [each["second"]["line"] for each in hazards]

    assert advice() == (0, [])
    assert advice("-k", "late") == (1, [5])
