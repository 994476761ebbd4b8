"""Groups of threads that are at the same point in a kernel, with their registers.

A register's value is `Unknown`, or is an `Affine`: a *base*, which is one number or an array with a
number for each thread, plus *terms* that all the threads share. A register is *live* at a point if
later code may read it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...._bytesets.byte_runs import Integers
from ...lowering.steps import Operand
from .affine import Affine, Unknown, Value, add, constant_difference, scale
from .evaluation import AffineEvaluator

Strides = dict[str, int]  # what one iteration of a loop adds to each register that it changes

_UNSET = Unknown("a register that was never set")


@dataclass(slots=True)
class ThreadGroup:
    """Threads that the interpreter runs together. A register's array has an element for each."""

    threads: Integers  # the threads' identifiers, in ascending order
    registers: dict[str, Value]

    @staticmethod
    def merged(
        groups: Sequence[ThreadGroup], live: Iterable[str], evaluator: AffineEvaluator
    ) -> ThreadGroup:
        """Combine groups that have reached the same block, keeping the `live` registers."""
        if len(groups) == 1:
            return ThreadGroup(groups[0].threads, {name: groups[0].value(name) for name in live})
        threads = np.concatenate([group.threads for group in groups])
        order = np.argsort(threads, kind="stable")
        registers: dict[str, Value] = {}
        for name in sorted(live):
            # A thread that has not set a register will not use it, so any value will do.
            incoming = [group.value(name) for group in groups]
            filler = next((value for value in incoming if value is not _UNSET), _UNSET)
            filler = Affine(0, filler.terms) if isinstance(filler, Affine) else filler
            values = evaluator.with_same_terms(
                [filler if value is _UNSET else value for value in incoming]
            )
            if isinstance(values, Unknown):
                registers[name] = values
            elif all(isinstance(v.base, int) for v in values) and (
                len({value.base for value in values}) == 1
            ):
                registers[name] = values[0]
            else:
                pairs = zip(groups, values, strict=True)
                bases = [np.full(len(g.threads), v.base, np.int64) for g, v in pairs]
                registers[name] = Affine(np.concatenate(bases)[order], values[0].terms)
        return ThreadGroup(threads[order], registers)

    def value(self, operand: Operand) -> Value:
        return Affine(operand) if isinstance(operand, int) else self.registers.get(operand, _UNSET)

    def copy(self) -> ThreadGroup:
        return ThreadGroup(self.threads, dict(self.registers))

    def subset(self, chosen: NDArray[np.bool_], live: Iterable[str]) -> ThreadGroup:
        """Return the threads for which `chosen` is true, with only the `live` registers."""
        registers = {name: self.value(name) for name in live}
        for name, value in registers.items():
            if isinstance(value, Affine) and not isinstance(value.base, int):
                registers[name] = Affine(value.base[chosen], value.terms)
        return ThreadGroup(self.threads[chosen], registers)

    def strides_since(self, before: ThreadGroup) -> Strides | None:
        """Return what was added to each register since `before`, one loop iteration earlier.

        Return None if a thread has left the loop, or some register did not change by a constant.
        """
        if len(self.threads) != len(before.threads):
            return None
        strides = {}
        for name, old in before.registers.items():
            if old is _UNSET and self.value(name) is not _UNSET:
                return None
            stride = 0 if isinstance(old, Unknown) else constant_difference(self.value(name), old)
            if stride is None:
                return None
            if stride:
                strides[name] = stride
        return strides

    def advanced(self, strides: Strides, iterations: Affine) -> ThreadGroup:
        """Return the group as it would be after `iterations` more iterations of a loop."""
        moved = self.copy()
        for name, stride in strides.items():
            if isinstance(value := self.value(name), Affine):
                moved.registers[name] = add(value, scale(iterations, stride))
        return moved


def partition_by_unknowns(
    groups: list[ThreadGroup], live: Collection[str]
) -> Iterable[list[ThreadGroup]]:
    """Partition the groups by which of their live registers are unknown.

    Merging groups from different partitions would make a register unknown for all their threads.
    """
    if len(groups) == 1:
        return [groups]
    partitions: dict[frozenset[str], list[ThreadGroup]] = {}
    for group in groups:
        unknown = (name for name in live if isinstance(group.value(name), Unknown))
        partitions.setdefault(frozenset(unknown), []).append(group)
    return partitions.values()
