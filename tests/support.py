"""Helpers that several test modules share."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

import safecopy as sc
from safecopy._session.state import get_backend, session
from safecopy._tracking import is_compiled
from tests import fork_server

ROOT = Path(__file__).parent.parent
SOURCE = os.environ.get("PYCUDA_SOURCE", "")  # PyCUDA's unpacked source archive
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
MPIEXEC = shutil.which("mpiexec") or shutil.which("mpirun")
OPEN_MPI = dict(
    OMPI_ALLOW_RUN_AS_ROOT="1",
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    OMPI_MCA_rmaps_base_oversubscribe="1",
    PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
    # Otherwise Open MPI kills the other rank, which may not have written its report yet.
    OMPI_MCA_orte_abort_on_non_zero_status="0",
    PRTE_MCA_state_base_error_non_zero_exit="0",
)

compiles_c = pytest.mark.skipif(is_compiled(), reason="this build's C libraries are prebuilt")

PRELUDE = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
s, h, d = cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
"""
RACE = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\nh[0]\n"


def python(*arguments, cwd=None, stdin=None, launcher=(), **environment):
    """Run Python in a new process, with these changes to its environment."""
    return subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=_environment(**environment),
        capture_output=True,
        text=True,
        timeout=300,
    )


def in_two_ranks(*arguments, cwd):
    return python(*arguments, cwd=cwd, launcher=[MPIEXEC, "-n", "2"], **OPEN_MPI)


def _environment(PYTHONPATH="", **changes):
    path = filter(None, [PYTHONPATH, str(ROOT), os.environ.get("PYTHONPATH")])
    return {**os.environ, **changes, "PYTHONPATH": os.pathsep.join(path)}


def run(folder, source, *flags, **options):
    """`safecopy run` on a script. The result also has the JSON file's `hazards` and `coverage`."""
    command = _write_script(folder, source, flags)
    return _with_report(folder, python("-m", "safecopy", *command, cwd=folder, **options))


def run_forked(folder, source, *flags, **environment):
    """As `run`, but several times quicker, for a test that does not depend on how Python starts."""
    command = _write_script(folder, source, flags)
    done = fork_server.run_safecopy(command, folder, _environment(**environment))
    return _with_report(folder, done)


def _write_script(folder, source, flags):
    (folder / "main.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return "run", "--json", "out.json", *flags, "main.py"


def _with_report(folder, done):
    if (folder / "out.json").exists():
        vars(done).update(json.loads((folder / "out.json").read_text()))
    return done


def follow_fix(source, hazard):
    """The program with the report's edit made."""
    (edit,) = hazard["edits"]
    lines = source.splitlines(keepends=True)
    return "".join([*lines[: edit["line"] - 1], edit["text"], *lines[edit["line"] - 1 :]])


@contextmanager
def refused(error, match=None):
    """The block raises `error`, and is not logged as a hazard unless it is one."""
    before = len(session.findings)
    with pytest.raises(error, match=match) as caught:
        yield caught
    assert issubclass(error, sc.HazardError) or len(session.findings) == before


def is_allocated(address):
    return get_backend().queries.memory_type(address) is not None


def in_threads(*functions):
    """Run each function in a thread of its own, and raise the first error here."""
    errors = []

    def guarded(function):
        try:
            function()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=guarded, args=[each], daemon=True) for each in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
        assert not thread.is_alive(), "a thread hangs"
    if errors:
        raise errors[0]
