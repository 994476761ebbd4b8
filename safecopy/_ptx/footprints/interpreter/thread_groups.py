"""Threads that are at one place in a kernel, with their registers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...._bytesets.byte_runs import Integers
from ...lowering.steps import Operand
from .affine import Linear, Unknown, Value, add, gap, scale
from .evaluation import Evaluator

Strides = dict[str, int]  # what one pass of a loop adds to each register that it changes

_UNSET = Unknown("a register that was never set")


@dataclass(slots=True)
class Group:
    threads: Integers  # a number for each, in rising order
    registers: dict[str, Value]

    @staticmethod
    def merged(groups: Sequence[Group], live: Iterable[str], evaluator: Evaluator) -> Group:
        if len(groups) == 1:
            return Group(groups[0].threads, {name: groups[0].value(name) for name in live})
        threads = np.concatenate([group.threads for group in groups])
        order = np.argsort(threads, kind="stable")
        registers: dict[str, Value] = {}
        for name in sorted(live):
            # A thread that has not set a register is not going to use it.
            given = [group.value(name) for group in groups]
            spare = next((value for value in given if value is not _UNSET), _UNSET)
            spare = Linear(0, spare.terms) if isinstance(spare, Linear) else spare
            values = evaluator.alike([spare if value is _UNSET else value for value in given])
            if isinstance(values, Unknown):
                registers[name] = values
            elif all(isinstance(v.base, int) for v in values) and (
                len({value.base for value in values}) == 1
            ):
                registers[name] = values[0]
            else:
                pairs = zip(groups, values, strict=True)
                bases = [np.full(len(g.threads), v.base, np.int64) for g, v in pairs]
                registers[name] = Linear(np.concatenate(bases)[order], values[0].terms)
        return Group(threads[order], registers)

    def value(self, operand: Operand) -> Value:
        return Linear(operand) if isinstance(operand, int) else self.registers.get(operand, _UNSET)

    def copy(self) -> Group:
        return Group(self.threads, dict(self.registers))

    def part(self, chosen: NDArray[np.bool_], live: Iterable[str]) -> Group:
        registers = {name: self.value(name) for name in live}
        for name, value in registers.items():
            if isinstance(value, Linear) and not isinstance(value.base, int):
                registers[name] = Linear(value.base[chosen], value.terms)
        return Group(self.threads[chosen], registers)

    def strides_from(self, before: Group) -> Strides | None:
        if len(self.threads) != len(before.threads):
            return None
        strides = {}
        for name, old in before.registers.items():
            if old is _UNSET and self.value(name) is not _UNSET:
                return None
            stride = 0 if isinstance(old, Unknown) else gap(self.value(name), old)
            if stride is None:
                return None
            if stride:
                strides[name] = stride
        return strides

    def advanced(self, strides: Strides, passes: Linear) -> Group:
        moved = self.copy()
        for name, stride in strides.items():
            if isinstance(value := self.value(name), Linear):
                moved.registers[name] = add(value, scale(passes, stride))
        return moved


def by_what_is_known(groups: list[Group], live: Collection[str]) -> Iterable[list[Group]]:
    """Sorts out groups that can merge and lose nothing. One unknown value would spoil the rest."""
    if len(groups) == 1:
        return [groups]
    kinds: dict[frozenset[str], list[Group]] = {}
    for group in groups:
        unknown = (name for name in live if isinstance(group.value(name), Unknown))
        kinds.setdefault(frozenset(unknown), []).append(group)
    return kinds.values()
