"""Programs as a user writes them, with PyCUDA's own kernels among theirs."""

import os
from pathlib import Path

import pytest

from tests.support import SOURCE, run


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
def test_each_story_ends_as_its_name_says(tmp_path):
    backend, program = os.environ["SAFECOPY_BACKEND"], Path(__file__).with_name("stories.py")
    path = SOURCE if backend == "sim" else ""
    done = run(tmp_path, program.read_text(), "--backend", backend, PYTHONPATH=path)
    endings = dict(line.split()[::-1] for line in done.stdout.splitlines())
    assert done.returncode == 66 and "Traceback" not in done.stderr, done.stderr
    assert len(endings) > 20 and endings == {name: name.partition("_")[0] for name in endings}
