"""What a launcher such as `mpirun` says about this process. MPI itself is never loaded."""

from __future__ import annotations

import os

# The variable for the rank, and for the number of ranks where the launcher has one.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("RANK", "WORLD_SIZE"),  # torchrun
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

# For a large message, the receiver has the kernel read the sender's memory. On a guarded page that
# fails in the wrong process, and the sender learns nothing. With these, the sender does the copy.
_NO_SINGLE_COPY = {
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MPIR_CVAR_CH4_XPMEM_ENABLE": "0",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Open MPI 4
    "OMPI_MCA_smsc": "^cma,xpmem,knem",
    "UCX_TLS": "^cma",
}


def rank() -> int | None:
    """None unless this is one of several."""
    for rank_variable, size_variable in _LAUNCHERS:
        number = os.environ.get(rank_variable, "")
        size = os.environ.get(size_variable, "") if size_variable else None
        if number.isdecimal() and (size is None or size.isdecimal()):
            return None if size and int(size) == 1 else int(number)
    return None


def make_sends_visible() -> None:
    """Call it before MPI starts. The user's own choices stand."""
    for name, value in _NO_SINGLE_COPY.items():
        os.environ.setdefault(name, value)
