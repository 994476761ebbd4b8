"""Generates a kernel's *region function*, which maps a launch to regions that cover its accesses.

For `i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 0;` the source amounts to this:

    def regions(grid, block, arguments):
        n, = unpack(arguments)
        threads = block[0] * grid[0]
        if not threads <= 2**31: return None
        return [(x, WRITE, 0, 4 * min(threads, n), ())]

The `if` checks a *requirement*: an assumption that the formulas depend on, here
that `i` does not overflow. A *uniform* is a value that is the same for all threads, such as
`threads`; in the real source, the uniforms are named `u0`, `u1` and so on.

No text from the PTX reaches the source that is passed to `exec`: it contains only numbers and
generated names. Roots and modes are passed to the function as globals.
"""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...._bytesets.byte_runs import merge_ranges
from ...._tracking import Mode
from ...budgets import Budget, BudgetSpentError
from ...flow.roles import AccessTarget
from ...flow.slices import ProgramSlice
from ...lowering.steps import Root, Step
from ...syntax.parser import UnsupportedPtxError
from .polynomials import Poly, nonnegative_test, poly
from .ranges import Constraints, uniform_guards
from .symbolic_execution import SymbolicExecution

# A root, a mode, and a `Region`'s start, end and steps, relative to the root's address.
Entry = tuple[Root, Mode, int, int, tuple[tuple[int, int], ...]]
# Takes (grid, block, packed arguments). Returns None if the formulas do not apply to the launch.
RegionFunction = Callable[
    [tuple[int, int, int], tuple[int, int, int], bytes], Sequence[Entry] | None
]

UNBOUNDED = 1 << 62  # the region from -UNBOUNDED to UNBOUNDED means any address
MAX_WORK = 30_000  # steps evaluated, and terms and constraints examined
MAX_GAP = 32  # a thread's accesses that are at most this many bytes apart share a region
# An index from data that spans this many bytes is limited only by its type: it is unbounded.
MAX_DATA_RANGE = 1 << 31


def generate_region_function(
    kernel_slice: ProgramSlice | None, targets: Mapping[Step, AccessTarget]
) -> RegionFunction:
    """Return the kernel's region function. If no formulas are found, it always returns None."""
    try:
        if kernel_slice:
            execution = SymbolicExecution(kernel_slice, Budget(MAX_WORK))
            return _FunctionSource(execution, targets).compiled()
    except (BudgetSpentError, UnsupportedPtxError, RecursionError):
        pass
    return lambda *_: None


def _region_steps(width: int, *axes: tuple[int, int]) -> tuple[tuple[int, int], ...]:
    """Return `Region.steps` for `width` bytes repeated along (stride, count) axes.

    Region functions call this, under the name `steps`. Rows that would touch or interleave are
    merged into one, which keeps overlap tests fast.
    """
    steps: tuple[tuple[int, int], ...] = ()
    for stride, count in sorted(axes):
        if count > 1 and stride:
            is_apart = stride > width or (stride == width and steps)
            steps = (*steps, (stride, count)) if is_apart else ()
            width += stride * (count - 1)  # the extent of the axes so far
    return steps


class _FunctionSource:
    """Builds the source of a region function from a symbolic execution."""

    def __init__(self, execution: SymbolicExecution, targets: Mapping[Step, AccessTarget]) -> None:
        self._execution, self._evaluator = execution, execution.evaluator
        self._uniforms = execution.evaluator.uniforms
        self._globals: dict[str, Any] = {"steps": _region_steps}
        entries = dict.fromkeys(self._entry(*each) for each in self._merged_accesses(targets))
        always = ", ".join(entry for entry, tests in entries if not tests)
        self._lines = [*self._requirement_checks(), f"found = [{always}]"]
        self._lines += [f"if {tests}: found.append({entry})" for entry, tests in entries if tests]

    def compiled(self) -> RegionFunction:
        """Add the definitions of the uniforms and arguments in use, and compile the function."""
        lines = [*self._lines, "return found"]
        needed = set(re.findall(r"\w+", " ".join(lines)))
        # An expression uses only earlier uniforms, so one backward pass finds all that are needed.
        for expression, number in reversed(self._uniforms.expressions.items()):
            if f"u{number}" in needed:
                needed.update(re.findall(r"\w+", expression))
                lines.insert(0, f"u{number} = {expression}")
        fields = sorted(
            (*field, name) for name, field in self._execution.fields.items() if name in needed
        )
        lines[:0] = self._unpacking(fields)
        end = max((at + struct.calcsize(letter) for at, letter, _ in fields), default=0)
        header = ["def regions(grid, block, arguments):", f"if len(arguments) < {end}: return None"]
        exec("\n    ".join(header + lines), self._globals)
        regions: RegionFunction = self._globals.pop("regions")
        return regions

    def _unpacking(self, fields: list[tuple[int, str, str]]) -> Iterator[str]:
        """Yield the lines that unpack the (offset, `struct` format, name) fields, given in order.

        One line is enough unless some of the fields overlap.
        """
        while fields:
            layout, names, end, overlapping = "<", "", 0, []
            for at, letter, name in fields:
                if at < end:
                    overlapping.append((at, letter, name))
                else:
                    layout += f"{at - end}x{letter}"
                    names, end = f"{names}{name}, ", at + struct.calcsize(letter)
            yield f"{names}= {self._global_name(struct.Struct(layout).unpack_from)}(arguments)"
            fields = overlapping

    def _global_name(self, value: object) -> str:
        """Return the name of a global of the region function that holds `value`."""
        name = next(
            (k for k, v in self._globals.items() if v == value), f"name{len(self._globals)}"
        )
        self._globals[name] = value
        return name

    def _merged_accesses(
        self, targets: Mapping[Step, AccessTarget]
    ) -> Iterator[tuple[str, Poly, int, Constraints]]:
        """Yield (root and mode as source, offset, size, constraints), joining nearby accesses."""
        # Accesses whose offsets differ only by a constant are grouped, as (start, end) pairs.
        groups: dict[tuple[str, Poly, Constraints], list[tuple[int, int]]] = defaultdict(list)
        for step, address, constraints in self._execution.accesses:
            for root in sorted(targets[step].roots, key=str):
                offset = (
                    address - self._execution.address(root)
                    if step.size
                    else self._evaluator.unknown()  # an access of unknown size may reach anywhere
                )
                key = (
                    f"{self._global_name(root)}, {self._global_name(step.mode)}",
                    offset - offset.constant,
                    constraints,
                )
                groups[key].append((offset.constant, offset.constant + step.size))
        for (root_and_mode, offset, constraints), runs in groups.items():
            for start, end in merge_ranges(runs, MAX_GAP):
                yield root_and_mode, offset + start, end - start, constraints

    def _entry(
        self, root_and_mode: str, offset: Poly, size: int, constraints: Constraints
    ) -> tuple[str, str]:
        """Return the source of one `Entry`, and of the test for whether a launch has it.

        The test is "" if every launch has the entry.
        """
        evaluator, uniforms, tests = self._evaluator, self._uniforms, uniform_guards(constraints)
        low, high = evaluator.bounds(offset, constraints)
        if evaluator.may_wrap_around(offset):
            # The offset may come from data. `margin` is at least 0 if its bounds are narrow enough
            # to be of use. Otherwise the region is unbounded.
            margin = uniforms.min(
                low - high + (MAX_DATA_RANGE - 2), uniforms.min(low, -high) + UNBOUNDED
            )
            start = uniforms.choose(margin, low, poly(-UNBOUNDED))
            end = uniforms.choose(margin, high + size, poly(UNBOUNDED))
            return f"({root_and_mode}, {start}, {end}, ())", self._all_nonnegative(tests)
        start, end = uniforms.named(low), uniforms.named(high + size)
        evaluator.requirements += (start + UNBOUNDED, constraints), (-end + UNBOUNDED, constraints)
        axes = [
            (uniforms.max(stride, -stride), last - first + 1)
            for stride, first, last in evaluator.axes(offset, constraints)[1]
        ]
        width, strided = poly(size), []
        for stride, count in sorted(axes, key=lambda axis: uniforms.limits(axis[0])[1]):
            # If the rows along this axis touch in every launch, they form one wider row.
            if uniforms.limits(width - stride)[0] >= 0:
                width += stride * (count - 1)
            else:
                strided.append(f"({stride}, {uniforms.named(count)})")
                tests += uniforms.named(count) - 1, width - 1
        steps = f"steps({width}, {', '.join(strided)})" if strided else "()"
        return f"({root_and_mode}, {start}, {end}, {steps})", self._all_nonnegative(tests)

    def _requirement_checks(self) -> Iterator[str]:
        """Yield the lines that return None for a launch that violates a requirement."""
        # Of requirements that differ only in their constant term, the least constant implies the
        # others. The key is (the other terms, the test for whether the requirement applies).
        strictest: dict[tuple[Poly, str], int] = {}
        for value, constraints in dict.fromkeys(self._evaluator.requirements):
            low = self._evaluator.bounds(value, constraints)[0]
            key = low - low.constant, self._all_nonnegative(uniform_guards(constraints))
            strictest[key] = min(low.constant, strictest.get(key, low.constant))
        for (rest, applies), constant in strictest.items():
            if holds := self._all_nonnegative([rest + constant]):
                fails = f"not {holds} and {applies}" if applies else f"not {holds}"
                yield f"if {fails}: return None"

    def _all_nonnegative(self, values: list[Poly]) -> str:
        """Return the source of a test that all values are at least 0, or "" if they always are."""
        nontrivial = {
            nonnegative_test(each) for each in values if self._uniforms.limits(each)[0] < 0
        }
        return " and ".join(sorted(nontrivial))
