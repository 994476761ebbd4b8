"""Runs realistic PyCUDA scenarios, which mix the user's kernels with PyCUDA's own."""

import os
from pathlib import Path

import pytest

from tests.support import SOURCE, run


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
@pytest.mark.slow
def test_each_scenario_gets_the_verdict_in_its_name(tmp_path):
    backend, program = os.environ["SAFECOPY_BACKEND"], Path(__file__).with_name("stories.py")
    path = SOURCE if backend == "sim" else ""
    done = run(tmp_path, program.read_text(), "--backend", backend, PYTHONPATH=path)
    verdicts = dict(line.split()[::-1] for line in done.stdout.splitlines())
    assert done.returncode == 66 and "Traceback" not in done.stderr, done.stderr
    settled = "clean" if backend == "sim" else "possible"
    expected = {name: name.partition("_")[0].replace("settled", settled) for name in verdicts}
    assert len(verdicts) > 20 and verdicts == expected
