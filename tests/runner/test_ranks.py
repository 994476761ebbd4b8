"""`safecopy run` under `mpirun` and other launchers."""

import json
import os

import pytest

from safecopy._runner import ranks
from tests.support import in_two_ranks, python

# The small message fits in one of MPI's own buffers. For the large one, MPI would by default have
# the receiver read the sender's memory with a system call.
SEND = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda, safecopy
from mpi4py import MPI

def exchange(size, send):
    s, h, d = cuda.Stream(), cuda.pagelocked_zeros(size, np.int32), cuda.mem_alloc(4 * size)
    if MPI.COMM_WORLD.rank == 0:
        cuda.memset_d32_async(d, 7, size, s)
        cuda.memcpy_dtoh_async(h, d, s)
        WAIT
        try:
            send(h)
            s.synchronize()
        except safecopy.ReadAfterWriteError:
            s.synchronize()
    else:
        MPI.COMM_WORLD.Recv(h, 0)
        cuda.memcpy_htod(d, h)
        print(size, (h == 7).all())

exchange(8, lambda h: MPI.COMM_WORLD.Send(h, 1))
exchange(1 << 20, lambda h: MPI.COMM_WORLD.Send(h, 1))
"""


def two_ranks(folder, source):
    (folder / "main.py").write_text(source)
    command = "-m", "safecopy", "run", "--debug", "--json", "out.json", "--html", "out.html"
    done = in_two_ranks(*command, "main.py", cwd=folder)
    names = [f"out.rank{rank}.{kind}" for rank in (0, 1) for kind in ("html", "json")]
    assert sorted(each.name for each in folder.glob("out*")) == names, done.stderr
    return done, [json.loads((folder / name).read_text())["hazards"] for name in names[1::2]]


@pytest.mark.mpi
def test_a_send_of_a_buffer_that_is_still_downloading_is_caught(tmp_path):
    done, (sender, receiver) = two_ranks(tmp_path, SEND.replace("WAIT", "pass"))
    assert [(each["kind"], each["first"]["line"], each["second"]["line"]) for each in sender] == [
        *[("read-after-write", 8, 20), ("read-after-write", 8, 21)]
    ], done.stderr
    assert receiver == [] and "2 hazards; 4 operations checked in rank 0." in done.stderr
    merged = python("-m", "safecopy", "report", "out.rank0.json", "out.rank1.json", cwd=tmp_path)
    assert merged.returncode == 66 and "(definite, 1 time, in rank 0)" in merged.stdout


@pytest.mark.mpi
def test_a_send_after_a_wait_is_clean(tmp_path):
    done, hazards = two_ranks(tmp_path, SEND.replace("WAIT", "s.synchronize()"))
    assert (done.returncode, hazards) == (0, [[], []]), done.stderr
    assert done.stdout.split() == ["8", "True", "1048576", "True"]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({}, None),
        (dict(OMPI_COMM_WORLD_RANK="3", OMPI_COMM_WORLD_SIZE="4", SLURM_PROCID="0"), 3),
        (dict(OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="1", PMIX_RANK="0"), None),
        (dict(PMI_RANK="0", PMI_SIZE="2"), 0),
        (dict(SLURM_PROCID="0", SLURM_NTASKS="8"), None),  # a batch script, outside srun
        (dict(SLURM_PROCID="5", SLURM_STEP_NUM_TASKS="8"), 5),
        (dict(RANK="../x", WORLD_SIZE="2"), None),
    ],
)
def test_the_rank_comes_from_the_launcher(variables, rank, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert ranks.rank() == rank
