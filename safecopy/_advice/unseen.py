"""Tells when the program may have work, or uses of memory, of which safecopy knows too little."""

from __future__ import annotations

from functools import lru_cache

from .._cuda import libraries
from .._kernels.modules import KernelInfo
from .._observers import unseen_waits
from .._session import foreign
from .._session.state import session
from .._tracking import Action
from .._tracking.clocks import join


@lru_cache(maxsize=256)
def is_opaque(kernel_info: KernelInfo) -> bool:
    """May the kernel access memory that its arguments do not show, print, or wait for a flag?"""
    kernel = kernel_info.try_analyse()
    if kernel is None or kernel.wild or kernel.spins or kernel_info.uses_textures():
        return True
    functions = kernel_info.module.outline().reachable_from(kernel_info.symbol or "")
    return any("vprintf" in each.text for each in functions)


def is_ordered_by_its_graph(replay: Action) -> bool:
    """Does CUDA put a replay after the graph's last one, which its stream does not follow?"""
    assert replay.stream and replay.graph
    follows = join(replay.stream.next_ordered_after(), replay.stream.clock())
    return any(
        tick > follows.get(each) for each, tick in replay.graph.last_replay.as_dict().items()
    )


def counts() -> tuple[int, int]:
    """Return counts that grow when there is such work, for `reason`."""
    return session.coverage.foreign_operations, session.coverage.unknown_addresses


def reason(counts_before: tuple[int, int]) -> str | None:
    """Return a clause that says why any wait since `counts_before` may be needed, or None."""
    if name := libraries.first_loaded() or (libraries.has_mpi() and "MPI"):
        return f"{name} is loaded"
    if counts() != counts_before or foreign.events:
        return "other code has work, memory or events on the GPU"
    if session.coverage.unintercepted:
        return "some of NumPy's calls were not checked"
    return unseen_waits.reason()
