"""One Python function for each kernel, from a launch to regions that hold all that it touches.

Only numbers and names that are made here reach its source. Roots and modes are looked up in it.
"""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...._tracking import Mode
from ...budgets import Budget, BudgetSpentError
from ...flow.roles import Target
from ...flow.slices import Slice
from ...lowering.steps import Root, Step
from ...syntax.parser import UnreadableError
from .polynomials import Poly, at_least_0, poly
from .ranges import Facts, guards
from .symbolic_execution import Paths

Entry = tuple[Root, Mode, int, int, tuple[tuple[int, int], ...]]
Regions = Callable[[tuple[int, int, int], tuple[int, int, int], bytes], Sequence[Entry] | None]

FAR = 1 << 62  # a region from -FAR to FAR is anywhere
MAX_WORK = 30_000  # steps evaluated, and terms and facts looked at
MAX_GAP = 32  # bytes between two accesses of one thread that are given one region
MAX_DATA_RANGE = (
    1 << 31
)  # an index from data that spans this many bytes is bounded only by its type


def derive(code: Slice | None, targets: Mapping[Step, Target]) -> Regions:
    try:
        if code:
            return _Source(Paths(code, Budget(MAX_WORK)), targets).compiled()
    except (BudgetSpentError, UnreadableError, RecursionError):
        pass
    return lambda *_: None


def _steps(width: int, *axes: tuple[int, int]) -> tuple[tuple[int, int], ...]:
    """Rows that would touch or interleave are filled in, so that overlaps are quick to decide."""
    steps: tuple[tuple[int, int], ...] = ()
    for stride, count in sorted(axes):
        if count > 1 and stride:
            is_apart = stride > width or (stride == width and steps)
            steps = (*steps, (stride, count)) if is_apart else ()
            width += stride * (count - 1)
    return steps


class _Source:
    def __init__(self, paths: Paths, targets: Mapping[Step, Target]) -> None:
        self._paths, self._values, self._uniforms = paths, paths.values, paths.values.uniforms
        self._names: dict[str, Any] = {"steps": _steps}
        entries = dict.fromkeys(self._entry(*each) for each in self._runs(targets))
        always = ", ".join(entry for entry, tests in entries if not tests)
        self._lines = [*self._checks(), f"found = [{always}]"]
        self._lines += [f"if {tests}: found.append({entry})" for entry, tests in entries if tests]

    def compiled(self) -> Regions:
        lines = [*self._lines, "return found"]
        needed = set(re.findall(r"\w+", " ".join(lines)))
        for expression, number in reversed(self._uniforms.expressions.items()):
            if f"u{number}" in needed:
                needed.update(re.findall(r"\w+", expression))
                lines.insert(0, f"u{number} = {expression}")
        fields = sorted(
            (*field, name) for name, field in self._paths.fields.items() if name in needed
        )
        lines[:0] = self._unpacking(fields)
        end = max((at + struct.calcsize(letter) for at, letter, _ in fields), default=0)
        head = ["def regions(grid, block, arguments):", f"if len(arguments) < {end}: return None"]
        exec("\n    ".join(head + lines), self._names)
        regions: Regions = self._names.pop("regions")
        return regions

    def _unpacking(self, fields: list[tuple[int, str, str]]) -> Iterator[str]:
        """One call reads them all, unless some overlap."""
        while fields:
            layout, names, end, overlapping = "<", "", 0, []
            for at, letter, name in fields:
                if at < end:
                    overlapping.append((at, letter, name))
                else:
                    layout += f"{at - end}x{letter}"
                    names, end = f"{names}{name}, ", at + struct.calcsize(letter)
            yield f"{names}= {self._name(struct.Struct(layout).unpack_from)}(arguments)"
            fields = overlapping

    def _name(self, value: object) -> str:
        name = next((k for k, v in self._names.items() if v == value), f"name{len(self._names)}")
        self._names[name] = value
        return name

    def _runs(self, targets: Mapping[Step, Target]) -> Iterator[tuple[str, Poly, int, Facts]]:
        """Each thread's accesses, with those that lie close together as one."""
        groups: dict[tuple[str, Poly, Facts], list[tuple[int, int]]] = defaultdict(list)
        for step, address, facts in self._paths.accesses:
            for root in sorted(targets[step].roots, key=str):
                offset = (
                    address - self._paths.address(root) if step.size else self._values.unknown()
                )
                key = (
                    f"{self._name(root)}, {self._name(step.mode)}",
                    offset - offset.constant,
                    facts,
                )
                groups[key].append((offset.constant, offset.constant + step.size))
        for (use, offset, facts), runs in groups.items():
            (start, end), *later = sorted(runs)
            for low, high in later:
                if low > end + MAX_GAP:
                    yield use, offset + start, end - start, facts
                    start = low
                end = max(end, high)
            yield use, offset + start, end - start, facts

    def _entry(self, use: str, offset: Poly, size: int, facts: Facts) -> tuple[str, str]:
        """The source of an entry, and of the test for whether a launch has it."""
        values, uniforms, tests = self._values, self._uniforms, guards(facts)
        low, high = values.bounds(offset, facts)
        if values.is_irregular(offset):
            room = uniforms.min(low - high + (MAX_DATA_RANGE - 2), uniforms.min(low, -high) + FAR)
            start = uniforms.choose(room, low, poly(-FAR))
            end = uniforms.choose(room, high + size, poly(FAR))
            return f"({use}, {start}, {end}, ())", self._all(tests)
        start, end = uniforms.named(low), uniforms.named(high + size)
        values.conditions += (start + FAR, facts), (-end + FAR, facts)
        axes = [
            (uniforms.max(stride, -stride), last - first + 1)
            for stride, first, last in values.axes(offset, facts)[1]
        ]
        width, strided = poly(size), []
        for stride, count in sorted(axes, key=lambda axis: uniforms.limits(axis[0])[1]):
            if uniforms.limits(width - stride)[0] >= 0:
                width += stride * (count - 1)
            else:
                strided.append(f"({stride}, {uniforms.named(count)})")
                tests += uniforms.named(count) - 1, width - 1
        steps = f"steps({width}, {', '.join(strided)})" if strided else "()"
        return f"({use}, {start}, {end}, {steps})", self._all(tests)

    def _checks(self) -> Iterator[str]:
        strictest: dict[tuple[Poly, str], int] = {}
        for value, facts in dict.fromkeys(self._values.conditions):
            low = self._values.bounds(value, facts)[0]
            key = low - low.constant, self._all(guards(facts))
            strictest[key] = min(low.constant, strictest.get(key, low.constant))
        for (rest, applies), constant in strictest.items():
            if holds := self._all([rest + constant]):
                yield f"if not {holds}{applies and ' and '}{applies}: return None"

    def _all(self, values: list[Poly]) -> str:
        """The source of a test that they are all at least 0. It is empty if they always are."""
        open_ones = {at_least_0(each) for each in values if self._uniforms.limits(each)[0] < 0}
        return " and ".join(sorted(open_ones))
