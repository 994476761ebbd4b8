"""Writes the notes of a report that need more knowledge of a launch than `_reports` has."""

from __future__ import annotations

from collections.abc import Iterator

from .._kernels.overruns import Overrun
from .._tracking import Hazard, Mode


def kernel_notes(hazard: Hazard) -> Iterator[str]:
    overrun = hazard.second.footprint
    if isinstance(overrun, Overrun) and overrun.furthest is None:
        yield (
            "The simulator recorded these bytes in another allocation, which the kernel was not "
            "given. If its index is meant to lead there, end either line with `# safecopy: ignore`."
        )
    elif isinstance(overrun, Overrun) and (furthest := overrun.furthest):
        yield (
            f"The access shown is the furthest out. Thread {furthest.thread} of block "
            f"{furthest.block} makes it, whatever the data."
        )
        if overrun.is_in_another_allocation:
            yield (
                "All the accesses through this pointer fall in one other allocation. If the "
                "pointer was shifted for that, end either line with `# safecopy: ignore`."
            )
        elif hazard.second.mode is Mode.READ:
            yield "On a GPU such a read often does no harm, but it can fault or give wrong results."
