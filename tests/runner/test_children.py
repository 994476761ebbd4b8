"""`safecopy run` and `pytest --safecopy` check child processes too."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.support import compiles_c, python, run

pytestmark = pytest.mark.slow

# Only the children use CUDA, since a GPU's context does not survive a fork.
WORK = """\
import multiprocessing, os, sys, time
from concurrent.futures import ProcessPoolExecutor
import numpy as np, pycuda.driver as cuda

def work(is_racy, peek=lambda h: h[0]):
    import pycuda.autoinit
    s, h, d = cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
    cuda.memcpy_dtoh_async(h, d, s)
    try:
        is_racy and peek(h)
    except Exception as error:
        return type(error).__name__
    finally:
        s.synchronize()

def start(method, *targets):
    context = multiprocessing.get_context(method)
    children = [context.Process(target=each[0], args=each[1:]) for each in targets]
    [each.start() for each in children], [each.join() for each in children]
    return [each.exitcode for each in children]
"""
MAIN = WORK + "if __name__ == '__main__':\n    "
METHODS = ["fork", "spawn", "forkserver"]


def child_reports(folder, done):
    """Return the JSON report of each child, after checking that the main report lists them all."""
    assert sorted(done.children) == sorted(each.name for each in folder.glob("out.pid*.json"))
    return [json.loads((folder / name).read_text()) for name in done.children]


@pytest.fixture
def short_tmp():
    """A temporary folder whose path is short enough for the fork server's socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.parametrize("method", METHODS)
def test_each_child_has_a_report_and_the_run_fails(method, tmp_path, short_tmp):
    main = f"os.chdir('/'); print(start({method!r}, (work, True), (work, False), (int,)))"
    done = run(tmp_path, MAIN + main, "--html", "out.html", TMPDIR=str(short_tmp))
    assert (done.returncode, done.stdout) == (66, "[0, 0, 0]\n"), done.stderr
    assert done.stderr.count("safecopy:") == 1 and "(definite, 1 time, in child " in done.stderr
    assert "1 hazard; 2 operations checked in 3 processes." in done.stderr
    assert done.hazards == []
    assert sorted(len(each["hazards"]) for each in child_reports(tmp_path, done)) == [0, 1]
    pages = [each.read_text("utf-8") for each in tmp_path.glob("out*.html")]
    assert sorted("step wait missing" in page for page in pages) == [False, True, True]
    assert not list(short_tmp.glob("safecopy-*"))


@pytest.mark.parametrize(
    ("method", "pool"),
    [
        ("fork", "context.Pool(2)"),  # a Pool's `with` block terminates its workers
        ("spawn", "context.Pool(1)"),
        ("forkserver", "ProcessPoolExecutor(1, context)"),
    ],
)
def test_a_pools_workers_are_counted_in_full(method, pool, tmp_path):
    main = f"context = multiprocessing.get_context({method!r})\n"
    main += f"    with {pool} as pool: print(set(pool.map(work, [True] * 5 + [False])) - {{None}})"
    done = run(tmp_path, MAIN + main)
    assert (done.returncode, done.stdout) == (66, "{'ReadAfterWriteError'}\n"), done.stderr
    assert "6 operations checked" in done.stderr and "(definite, 5 times" in done.stderr
    assert sum(each["coverage"]["operations"] for each in child_reports(tmp_path, done)) == 6


def test_a_killed_grandchilds_hazard_is_reported_without_any_report_file(tmp_path):
    main = "start('fork', (lambda: start('fork', (lambda: [work(1), os.kill(os.getpid(), 9)],)),))"
    (tmp_path / "main.py").write_text(MAIN + main)
    done = python("-m", "safecopy", "run", "main.py", cwd=tmp_path)
    assert done.returncode == 66 and "(definite, 1 time, in child " in done.stderr
    assert os.listdir(tmp_path) == ["main.py"]


@compiles_c
@pytest.mark.parametrize("compiler", ["cc", "absent"])
def test_a_clean_pool_that_is_terminated_is_complete(compiler, tmp_path):
    main = "with multiprocessing.get_context('fork').Pool(1, work, [False]) as pool:\n"
    main += "        pool.map(work, [False] * 2)"
    done = run(tmp_path, MAIN + main, CC=compiler)
    assert done.returncode == 0 and "3 operations checked" in done.stderr, done.stderr
    assert python("-m", "safecopy", "report", *tmp_path.glob("out*.json")).returncode == 0


@pytest.mark.parametrize(("number", "status", "operations"), [(15, 0, 1), (9, 67, 0)])
def test_a_child_that_is_killed_with_unsaved_work(number, status, operations, tmp_path):
    source = WORK + f"def stop(is_busy): is_busy and work(False); os.kill(os.getpid(), {number})\n"
    source += "if __name__ == '__main__': print(start('spawn', (stop, True), (stop, False)))"
    done = run(tmp_path, source)
    assert (done.returncode, done.stdout) == (status, f"[-{number}, -{number}]\n"), done.stderr
    assert (
        sum(each["coverage"]["operations"] for each in child_reports(tmp_path, done)) == operations
    )
    assert ("a child process (pid" in done.stderr.splitlines()[-1]) == bool(status)


def test_a_killed_child_that_never_used_cuda_leaves_the_run_complete(tmp_path):
    done = run(tmp_path, MAIN + "print(start('fork', (lambda: os.kill(os.getpid(), 9),)))")
    assert (done.returncode, done.stdout) == (0, "[-9]\n")


@pytest.mark.parametrize(
    "main",
    [
        "tempfile.tempdir = '/no/such/folder'; start('fork', (work, True))",
        "start('fork', (work, True)); shutil.rmtree(tempfile.gettempdir())",
    ],
)
def test_lost_results_make_the_run_incomplete(main, tmp_path):
    (tmp_path / "tmp").mkdir()
    done = run(tmp_path, MAIN + "import shutil, tempfile; " + main, TMPDIR=str(tmp_path / "tmp"))
    assert done.returncode == 67 and "were lost" in done.stderr.splitlines()[-1]


def test_a_pool_that_starts_after_the_main_module_has_ended_finds_its_functions(tmp_path):
    main = "import threading\n    def late():\n        threading.main_thread().join()\n"
    main += (
        "        with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(work, [1])\n"
    )
    assert run(tmp_path, MAIN + main + "    threading.Thread(target=late).start()").returncode == 66


def test_flags_and_settings_reach_a_spawned_child(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[[tool.safecopy.ignore]]\nfiles = ["main.py"]\nkinds = ["write-after-write"]'
    )
    source = MAIN.replace("if __name__", "def fill(h): h[0] = 1\nif __name__")
    source = source.replace("def fill", "def read(h): h.view(np.ndarray)[0]\ndef fill")
    source += "os.chdir('/'); start('spawn', (work, True, read), (work, True, fill))"
    done = run(tmp_path, source, "--debug", "--on-hazard", "warn")
    assert done.returncode == 66 and "HazardWarning: read-after-write" in done.stderr
    assert "the host's code read `h`" in done.stderr and "Suppressed: " in done.stderr


def test_a_module_that_the_fork_server_preloads_is_checked(tmp_path):
    (tmp_path / "library.py").write_text(WORK)
    source = "from library import *\nif __name__ == '__main__':\n"
    source += "    multiprocessing.set_forkserver_preload(['library'])\n"
    done = run(tmp_path, source + "    start('forkserver', (work, True))")
    assert done.returncode == 66, done.stderr


@pytest.mark.sim
def test_a_fork_does_not_repeat_its_parents_findings(tmp_path):
    done = run(tmp_path, MAIN + "work(True)\n    if os.fork(): os.wait()\n    else: work(False)")
    assert "(definite, 1 time, in process " in done.stderr and len(done.hazards) == 1
    (child,) = child_reports(tmp_path, done)
    assert (child["hazards"], child["coverage"]["operations"]) == ([], 1)
    alone = python("-m", "safecopy", "report", "out.json", cwd=tmp_path)
    assert f"leaves out its children, whose reports are {done.children[0]}" in alone.stderr


def test_a_child_that_outlives_the_run_prints_its_own_summary(tmp_path):
    main = "parent = os.getpid()\n    if not os.fork():\n"
    main += "        while os.getppid() == parent: time.sleep(0.01)\n        work(True)"
    done = run(tmp_path, MAIN + main)
    assert done.returncode == 0 and "safecopy: 1 hazard" in done.stderr
    assert len(list(tmp_path.glob("out.pid*.json"))) == 1


def test_under_pytest_a_childs_hazard_fails_its_test(tmp_path):
    tests = "def test_racy(): start('spawn', (work, True))\n"
    tests += "def test_clean(): start('fork', (work, False))\n"
    (tmp_path / "test_it.py").write_text(WORK + tests)
    alone = dict(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", cwd=tmp_path)
    done = python("-m", "pytest", "-p", "safecopy.pytest_plugin", "--safecopy", **alone)
    assert "1 failed, 1 passed" in done.stdout and "FAILED test_it.py::test_racy" in done.stdout
    assert "safecopy: 1 hazard; 2 operations checked." in done.stdout
