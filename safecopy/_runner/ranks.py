"""Supports MPI programs through environment variables alone, without loading MPI."""

from __future__ import annotations

import os

# For each launcher: the variable with the rank, and the variable with the number of ranks, if any.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("RANK", "WORLD_SIZE"),  # torchrun
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

# For a large message, the receiver asks the operating system to read the sender's memory directly.
# If debug mode has guarded those pages, the read fails in the receiver, and the sender never sees
# the access. These settings turn that mechanism off, so that the sender copies the data itself.
_NO_SINGLE_COPY = {
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MPIR_CVAR_CH4_XPMEM_ENABLE": "0",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Open MPI 4
    "OMPI_MCA_smsc": "^cma,xpmem,knem",
    "UCX_TLS": "^cma",
}


def rank() -> int | None:
    """Return this process's rank, or None unless a launcher started it as one of several."""
    for rank_variable, size_variable in _LAUNCHERS:
        number = os.environ.get(rank_variable, "")
        size = os.environ.get(size_variable, "") if size_variable else None
        if number.isdecimal() and (size is None or size.isdecimal()):
            return None if size and int(size) == 1 else int(number)
    return None


def disable_single_copy() -> None:
    """Make MPI read a send buffer in the sending process, where debug mode can see the read.

    Call this before MPI starts. A variable that the user has set is left as it is.
    """
    for name, value in _NO_SINGLE_COPY.items():
        os.environ.setdefault(name, value)
