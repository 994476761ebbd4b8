"""PTX is compiled in the background, invisibly to the program. A shell script replaces nvcc."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from safecopy._ptx.compiler import background
from tests.gates import eventually
from tests.support import PRELUDE, python, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the daemon needs Linux")

# The fake nvcc records its own process ID and its parent's, and then waits for the file `go`.
NVCC = """#!/bin/sh
touch "$TMPDIR/scratch"
echo $$ $PPID >> "$HERE/runs"
until [ -e "$HERE/go" ]; do sleep 0.01; done
grep -q wrong kernel.cu && echo "error: it is wrong" && exit 1
echo "$(cat kernel.cu) $MARK" > kernel.ptx
touch kernel.cpp1.ii
"""
PROGRAM = """
import os, signal, sys, threading, time
from pathlib import Path
from safecopy._ptx.compiler.recipes import NoPtxError, Recipe, to_ptx
runs, go = Path("runs").absolute(), Path("go").absolute()
def start(source):
    recipe = Recipe(source, (), "./nvcc")
    recipe.compile_in_background()
    return recipe
def wait_for_runs(count):
    while len(runs.read_text().splitlines()) < count:
        time.sleep(0.01)
signal.alarm(60)
"""


@pytest.fixture
def run_program(tmp_path):
    """A function that runs a program. Its result's `runs` lists each compiler's PID and parent."""
    (tmp_path / "nvcc").write_text(NVCC)
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "runs").touch()
    (tmp_path / "tmp").mkdir()

    def run_program(source, cache="cache"):
        places = {"HERE": tmp_path, "TMPDIR": tmp_path / "tmp", "XDG_CACHE_HOME": cache}
        done = python(
            *("-W", "error", "-c", PROGRAM + textwrap.dedent(source)),
            cwd=tmp_path,
            launcher=["setsid", "--wait"],
            **{name: str(place) for name, place in places.items()},
        )
        done.runs = [line.split() for line in (tmp_path / "runs").read_text().splitlines()]
        return done

    yield run_program
    (tmp_path / "go").touch()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_request_waits_for_the_running_compile_and_the_next_program_uses_the_cache(run_program):
    done = run_program("""
        os.environ["MARK"] = "then"
        recipe = start("a")
        os.environ["MARK"] = "later"
        wait_for_runs(1)
        os.chdir("/")
        threading.Timer(0.1, go.touch).start()
        print(to_ptx(recipe).strip())
    """)
    assert (done.stdout, done.stderr, len(done.runs)) == ("a then\n", "", 1)
    done = run_program(
        "import subprocess; subprocess.Popen = None; print(to_ptx(start('a')).strip())"
    )
    assert (done.stdout, done.stderr) == ("a then\n", "")


def test_a_failure_in_the_background_gives_the_same_reason(run_program):
    done = run_program("recipe = start('wrong'); wait_for_runs(1); go.touch(); to_ptx(recipe)")
    assert done.stderr.endswith("NvccError: nvcc failed: error: it is wrong\n")


def test_ptx_is_still_compiled_when_the_daemon_is_killed(run_program):
    done = run_program("""
        recipe = start("a")
        wait_for_runs(1)
        os.killpg(int(runs.read_text().split()[1]), signal.SIGKILL)
        go.touch()
        print(to_ptx(recipe).strip(), to_ptx(start("b")).strip())
    """)
    assert (done.stdout, done.stderr) == ("a b\n", "")


def test_ptx_is_still_compiled_when_there_can_be_no_cache(run_program):
    done = run_program("go.touch(); print(to_ptx(start('a')).strip())", cache="nvcc")
    assert (done.stdout, done.stderr, len(done.runs)) == ("a\n", "", 1)


def test_hundreds_of_modules_in_two_processes_share_few_compilers(run_program):
    done = run_program("""
        child = os.fork()
        recipes = [start(f"{child} {number} {'x' * 5000}") for number in range(200)]
        wait_for_runs(1)
        time.sleep(0.3)
        if child:
            print(len(runs.read_text().splitlines()))
            go.touch()
            print(to_ptx(recipes[-1]).split()[1])
            os.wait()
        while not go.exists():
            time.sleep(0.01)
    """)
    compilers, last = map(int, done.stdout.split())
    assert compilers <= min(background.MAX_COMPILERS, max(1, os.cpu_count() // 2)) and last == 199


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_the_daemon_uses_another_core_while_the_program_waits(run_program):
    done = run_program("""
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        first, second = start("a"), start("b")
        wait_for_runs(1)
        threading.Thread(target=lambda: (wait_for_runs(2), go.touch()), daemon=True).start()
        print(to_ptx(first).strip(), to_ptx(second).strip())
    """)
    assert (done.stdout, len(done.runs)) == ("a b\n", 2)


def test_the_program_gains_no_thread_and_no_child(run_program):
    done = run_program("""
        start("a")
        wait_for_runs(1)
        print(len(os.listdir("/proc/self/task")), flush=True)
        if os.fork() == 0:
            sys.exit(7)  # the child's exit handlers must not stop the parent's daemon
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        go.touch()
        start("b")
        wait_for_runs(2)
        os.wait()
    """)
    assert done.stdout == "1\n7\n" and "ChildProcessError" in done.stderr


@pytest.mark.parametrize(
    "ending", ["", "os._exit(0)", "os.killpg(0, signal.SIGINT)", "os.killpg(0, signal.SIGKILL)"]
)
def test_however_the_program_ends_no_process_or_file_is_left(run_program, tmp_path, ending):
    done = run_program(f"start('a'); start('b'); wait_for_runs(1); {ending}")
    assert done.runs and (ending or not os.listdir(tmp_path / "tmp"))
    eventually(lambda: not any(is_running(pid) for pids in done.runs for pid in pids))
    eventually(lambda: not os.listdir(tmp_path / "tmp"))


@pytest.mark.gpu  # the simulator needs the PTX at once
def test_a_report_under_the_hooks_uses_the_ptx_from_the_background(tmp_path):
    source = """
import pathlib, subprocess, time
from pycuda.compiler import SourceModule
fill = SourceModule("__global__ void fill(int *x) { *x = 1; }").get_function("fill")
while not any(each.stat().st_size for each in pathlib.Path("safecopy").glob("*.ptx.*")):
    time.sleep(0.01)
subprocess.run = None
fill(d, block=(1, 1, 1), stream=s)
cuda.memcpy_dtoh_async(h, d, cuda.Stream())
"""
    done = run(tmp_path, PRELUDE + source, XDG_CACHE_HOME=str(tmp_path))
    assert [each["certainty"] for each in done.hazards] == ["definite"], done.stderr
