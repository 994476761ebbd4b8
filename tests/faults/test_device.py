"""The device runs out of memory, or a kernel faults. Each scene has a process of its own."""

import json
import re
from pathlib import Path

import pytest

from tests.support import python

SCENES = Path(__file__).parent / "scenes"
DRIVER_ERROR = re.compile("illegal|launch failure")

on_both_backends = pytest.mark.parametrize(
    "backend",
    [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("sim", marks=pytest.mark.sim)],
)


@on_both_backends
@pytest.mark.parametrize("debug", ["0", "1"], ids=["normal", "debug"])
@pytest.mark.parametrize("front_end", ["typed", "hooked"])
@pytest.mark.slow
def test_a_program_goes_on_after_running_out_of_memory(backend, front_end, debug):
    scene = SCENES / "out_of_memory.py"
    done = python(scene, front_end, SAFECOPY_BACKEND=backend, SAFECOPY_DEBUG=debug)
    assert (done.returncode, done.stdout) == (0, "went on\n"), done.stderr


@on_both_backends
@pytest.mark.parametrize("how, debug", [("store", "0"), ("trap", "1")])
@pytest.mark.parametrize("front_end", ["typed", "hooked"])
@pytest.mark.slow
def test_every_wait_after_a_kernels_fault_gives_the_drivers_error(backend, front_end, how, debug):
    runner = ("-m", "safecopy", "run") if front_end == "hooked" else ()
    scene = SCENES / "kernel_fault.py"
    done = python(*runner, scene, front_end, how, SAFECOPY_BACKEND=backend, SAFECOPY_DEBUG=debug)
    print(done.stdout, done.stderr)
    outcomes = [json.loads(line) for line in done.stdout.splitlines()]
    assert outcomes[-1]["call"] == "collect"
    assert not [
        each
        for each in outcomes
        if (each["must_fail"] or each["error"]) and not DRIVER_ERROR.search(str(each["error"]))
    ]
    assert done.returncode == 1
    last_error = re.findall(r"^[\w.]+Error: .*", done.stderr, re.MULTILINE)[-1]
    assert DRIVER_ERROR.search(last_error)
    assert "Exception ignored" not in done.stderr
