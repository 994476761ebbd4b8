"""A fatal signal still ends the program, and leaves a summary and a final report."""

import signal
import sysconfig

import pytest

from tests.support import PRELUDE, compiles_c, python, run

pytestmark = pytest.mark.slow

START = PRELUDE + "import ctypes, os, signal, subprocess, time\ncuda.memcpy_htod(d, h)\n"
# A shell sends SIGTERM shortly after the program closes the pipe, just before its long call.
SEND_SIGTERM = """\
killer = subprocess.Popen(f'cat; sleep 0.1; kill {os.getpid()}', shell=True, stdin=subprocess.PIPE)
killer.stdin.close()
"""
DEADLOCK = """\
lock = ctypes.create_string_buffer(64)
for _ in range(2): ctypes.{}(None).pthread_mutex_lock(lock)
"""


@pytest.mark.parametrize(
    ("ending", "name"),
    [
        ("os.kill(os.getpid(), signal.SIGHUP); os.write(1, b'survived')", "SIGHUP"),
        ("signal.setitimer(signal.ITIMER_REAL, 0.01); time.sleep(1000)", "SIGALRM"),
        (SEND_SIGTERM + "while True: cuda.memcpy_htod(d, h)", "SIGTERM"),
        (SEND_SIGTERM + DEADLOCK.format("CDLL"), "SIGTERM"),
        (
            "def stop(n, _): signal.signal(n, signal.SIG_DFL); os.kill(os.getpid(), n)\n"
            "signal.signal(signal.SIGTERM, stop); signal.raise_signal(signal.SIGTERM)",
            "SIGTERM",
        ),
    ],
    ids=["at once", "asleep", "busy", "blocked in C", "raised again"],
)
def test_the_run_reports_and_then_ends_by_the_signal(ending, name, tmp_path):
    done = run(tmp_path, START + ending)
    assert (done.returncode, done.stdout) == (-signal.Signals[name], "")
    assert f"{name} stopped the program" in done.stderr.splitlines()[-1]
    assert done.coverage["operations"] and done.processes[0]["ended"]
    assert python("-m", "safecopy", "report", tmp_path / "out.json").returncode == 2


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="needs a GIL")
def test_the_signal_ends_a_call_that_keeps_the_gil(tmp_path):
    done = run(tmp_path, START + SEND_SIGTERM + DEADLOCK.format("PyDLL"))
    assert done.returncode == -signal.SIGTERM and "there is no summary" in done.stderr
    assert not done.processes[0]["ended"]


@compiles_c
def test_with_no_compiler_the_signal_is_left_alone(tmp_path):
    done = run(tmp_path, START + "os.kill(os.getpid(), signal.SIGTERM)", CC="absent")
    assert done.returncode == -signal.SIGTERM and not done.processes[0]["ended"]


@pytest.mark.gpu
@pytest.mark.nvcc
def test_the_run_reports_from_inside_a_wait_for_a_kernel(tmp_path):
    spin = """\
from pycuda.compiler import SourceModule
code = '__global__ void spin() { for (int i = 0; i < 30000; i++) __nanosleep(1000000); }'
module = SourceModule(code)  # kept, because unloading a module waits for the kernel
module.get_function('spin')(block=(1, 1, 1), stream=s)
"""
    done = run(tmp_path, START + spin + SEND_SIGTERM + "s.synchronize(); os.write(1, b'survived')")
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "") and done.processes[0]["ended"]
