"""Finds the plain read that starts an `atomicCAS` retry loop.

In `old = *p; do { ... old = atomicCAS(p, old, new); } while (...)`, the first read is only a guess.
If it is stale, the swap fails and is retried, so it does not race with other atomics.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._tracking import Mode
from ..lowering.steps import COPY_OPS, Operand
from .points_to import PointsTo

MAX_COPIES = 64  # registers followed back from one expected value


def mark_cas_initial_reads(points_to: PointsTo) -> None:
    """Make a read atomic if a compare-and-swap on the same memory expects the value read."""
    steps = points_to.kernel.steps
    # Lowering gives each compare-and-swap a `store` of the value that it expects, noted as "cas".
    swaps = [index for index, step in enumerate(steps) if (step.op, step.note) == ("store", "cas")]
    if not swaps:
        return
    writers = defaultdict(list)  # the indices of the steps that write each register
    # The values stored to local variables and parameters, by the cells that the store may address.
    stored: dict[object, list[Operand]] = defaultdict(list)
    for index, step in enumerate(steps):
        writers[step.dest].append(index)
        if step.op == "store" and any(
            each.kind == "frame" for each in points_to.origins(step.args[0])
        ):
            _, _, value = step.args
            stored[frozenset(points_to.cells(step))].append(value)

    def reads_copied_to(register: Operand) -> Iterator[int]:
        """Yield the index of each access whose value may be copied, unchanged, to `register`."""
        seen, worklist = {register}, [register]
        while worklist and len(seen) < MAX_COPIES:
            for index in writers.get(str(worklist.pop()), ()):
                step = steps[index]
                if step.op == "load" and steps[index - 1].op == "access":
                    yield index - 1  # a PTX load is lowered to an `access` and then a `load`
                sources = set(step.args[:1] if step.op in COPY_OPS else ())
                if step.op == "load" and step.note != "global":  # it may reload a local variable
                    sources = set(stored[frozenset(points_to.cells(step))])
                worklist += sources - seen
                seen.update(sources)

    for swap in swaps:
        address, _, expected = steps[swap].args
        for index in reads_copied_to(expected):
            if points_to.origins(steps[index].args[0]) == points_to.origins(address):
                steps[index] = steps[index]._replace(mode=Mode.ATOMIC)
