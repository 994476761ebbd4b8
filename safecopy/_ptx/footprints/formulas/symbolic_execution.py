"""Executes a kernel's slice symbolically, to find each access's address as a polynomial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

from ...budgets import Budget
from ...flow.control_flow import END
from ...flow.slices import ProgramSlice
from ...lowering.steps import BITWISE_OPS, COPY_OPS, Operand, Root, Step, type_limits
from ...syntax.parser import UnsupportedPtxError
from .polynomials import ZERO, Poly, poly
from .ranges import (
    IMPOSSIBLE,
    UNCONSTRAINED,
    Constraint,
    Constraints,
    common_constraints,
    nonnegative,
)
from .symbolic_evaluation import SymbolicEvaluator, Value, as_predicate

MAX_ITERATIONS = 1 << 64
# For each index register, the launch dimension that bounds it, and that dimension's maximum.
_LAUNCH_LIMITS = {"tid": ("block", 1 << 10), "ctaid": ("grid", (1 << 31) - 1)}
_STRUCT_FORMATS = {8: "b", 16: "h", 32: "i", 64: "q"}
# Operations for which the low bits of the result depend only on the low bits of the operands.
_LOW_BITS_ONLY = (*COPY_OPS, *BITWISE_OPS, "add", "sub", "mul")


class PathState(NamedTuple):
    """The registers at one point in the kernel, and the path constraints that hold there."""

    registers: dict[str, Value]
    constraints: Constraints


Edges = dict[int, list[PathState]]  # the states on pending edges, by target block


class SymbolicExecution:
    """The symbolic execution of a slice. The result is `accesses`.

    Each entry of `accesses` is a step, its address, and the path constraints under which it runs.
    """

    def __init__(self, kernel_slice: ProgramSlice, budget: Budget) -> None:
        self.evaluator = evaluator = SymbolicEvaluator(budget)
        self.accesses: list[tuple[Step, Poly, Constraints]] = []
        self.fields: dict[str, tuple[int, str]] = {}  # each argument's offset and `struct` format
        self._slice, self._budget = kernel_slice, budget
        self._used_bits = _used_bits(kernel_slice, budget)
        self._remainder_loops: dict[Poly, Poly] = {}  # the trip count, by the loop's counter
        self._symbols: dict[str, Poly] = defaultdict(evaluator.unknown)
        for header, body in kernel_slice.loops.items():
            if any(
                not body.issuperset(kernel_slice.predecessors.get(at, ())) for at in body - {header}
            ):
                raise UnsupportedPtxError  # an irreducible loop, with a second entry
        registers: dict[str, Value] = {}
        for name, (sizes, most) in _LAUNCH_LIMITS.items():
            for axis, letter in enumerate("xyz"):
                size = evaluator.uniforms.define(f"{sizes}[{axis}]", 1, most)
                registers[f"%n{name}.{letter}"] = size
                registers[f"%{name}.{letter}"] = self._counter(size - 1)
        self._run(range(len(kernel_slice.blocks)), {0: [PathState(registers, UNCONSTRAINED)]})

    def address(self, root: Root) -> Poly:
        return self._symbols[root] if isinstance(root, str) else self._argument(root, 64)

    def _argument(self, offset: int, bits: int, signed: bool = True) -> Poly:
        letter = _STRUCT_FORMATS.get(bits)
        if letter is None:
            return self.evaluator.unknown()
        letter = letter if signed else letter.upper()
        self.fields[name := f"{letter}_{offset:d}"] = offset, letter
        return self.evaluator.uniforms.define(name, *type_limits(bits, signed))

    def _counter(self, last: Poly) -> Poly:
        """Return a new variable that ranges from 0 to `last`."""
        return self.evaluator.variable(lambda _: (ZERO, last))

    def _run(self, blocks: Iterable[int], edges: Edges, header: int = END) -> Edges:
        """Execute the blocks, and return the edges that leave them or go back to `header`."""
        for at in sorted(blocks):
            if at in edges:
                state = self._join_states(at, edges.pop(at))
                is_new_loop = at in self._slice.loops and at != header
                run = self._run_loop if is_new_loop else self._run_block
                for to, states in run(at, state).items():
                    edges.setdefault(to, []).extend(states)
        return edges

    def _join_states(self, at: int, states: list[PathState]) -> PathState:
        constraints, registers = common_constraints(state.constraints for state in states), {}
        self._budget.spend(len(states) * len(self._slice.live[at]) // 8)
        for name in sorted(self._slice.live[at]):
            incoming = [(each[name], known) for each, known in states if name in each]
            if len(incoming) == 1:
                registers[name] = incoming[0][0]
            elif incoming:
                parts = [(value, known - constraints) for value, known in incoming]
                exact = self._after_remainder_loop(incoming)
                registers[name] = exact or self.evaluator.merge(parts)
        return PathState(registers, constraints)

    def _after_remainder_loop(self, incoming: list[tuple[Value, Constraints]]) -> Poly | None:
        """Return a register's value after an unrolled loop's remainder loop, or else None.

        The two incoming paths skip that loop and run it. One polynomial describes both.
        """
        if len(incoming) != 2:
            return None
        for (before, skipped), (after, ended) in permutations(incoming):
            if isinstance(before, Poly) and isinstance(after, Poly):
                for counter, iterations in self._remainder_loops.items():
                    step = after.multiple_of(counter)
                    if step and after == before + step * (counter + 1):
                        left = iterations - counter - 1
                        self.evaluator.requirements += (
                            (-iterations, skipped),
                            (left, ended),
                            (-left, ended),
                        )
                        return before + step * iterations
        return None

    def _run_block(self, at: int, state: PathState) -> Edges:
        def read(operand: Operand) -> Value:
            if isinstance(operand, int):
                return poly(operand)
            return registers[operand] if operand in registers else evaluator.unknown()

        block, evaluator, (registers, constraints) = self._slice.blocks[at], self.evaluator, state
        self._budget.spend(1 + len(block.steps))
        evaluator.constraints = constraints
        for step in block.steps:
            args = list(map(read, step.args))
            if step.op == "access":
                address = args[0] if isinstance(args[0], Poly) else evaluator.unknown()
                self.accesses.append((step, address, constraints))
            elif step.op == "symbol":
                registers[step.dest] = self.address(step.note)
            elif step.op == "argument":
                signed = step.signed or self._used_bits[step.dest] <= step.bits or step.bits == 64
                registers[step.dest] = self._argument(int(step.args[0]), step.bits, signed)
            elif step.op == "wrap" and self._used_bits[step.dest] <= step.bits:
                registers[step.dest] = args[0]
            else:
                registers[step.dest] = evaluator.evaluate(step, args)
        edges: Edges = {}
        for to, implied in zip(block.targets, as_predicate(read(block.test)), strict=False):
            if to != END and IMPOSSIBLE not in implied:
                edges.setdefault(to, []).append(PathState(registers, constraints | implied))
        return edges

    def _run_loop(self, header: int, entry: PathState) -> Edges:
        """Execute a loop, writing each induction variable as `first + step * counter`.

        A trial iteration on fresh variables guesses the steps, and the conditions on which the loop
        continues. The guesses are then proved by induction: the body is executed assuming them, and
        must establish them for the next iteration. Those that it does not establish are dropped,
        and the proof is repeated.
        """
        evaluator, body = self.evaluator, self._slice.loops[header]
        written = {step.dest for at in body for step in self._slice.blocks[at].steps}
        changing = sorted(written & self._slice.live[header])
        lengths = len(evaluator.requirements), len(self.accesses)

        def run(starts: dict[str, Poly], constraints: Constraints) -> tuple[Edges, PathState]:
            del evaluator.requirements[lengths[0] :], self.accesses[lengths[1] :]
            start = PathState({**entry.registers, **starts}, entry.constraints | constraints)
            edges = self._run(body, {header: [start]}, header)
            return edges, self._join_states(header, edges.pop(header, []))

        counter = self._counter(poly(MAX_ITERATIONS))
        (number,) = counter.variables
        trial = {name: self._counter(poly(MAX_ITERATIONS)) for name in changing}
        back_edge = run(trial, UNCONSTRAINED)[1]
        steps, affine = {}, {}
        for name in changing:
            first, last = entry.registers.get(name), back_edge.registers.get(name)
            is_number = isinstance(last, Poly) and not (step := last - trial[name]).variables
            if is_number and isinstance(first, Poly):
                steps[name], affine[name] = step, first + step * counter
        del evaluator.requirements[lengths[0] :]
        tests = {}  # maps each condition for continuing to the invariant that it implies
        for value, is_nonzero in back_edge.constraints - entry.constraints:
            for name in affine:
                value += value.multiple_of(trial[name]) * (affine[name] - trial[name])
            if min(value.variables, default=0) == number and not evaluator.may_wrap_around(value):
                tests[Constraint(value, is_nonzero)] = self._loop_invariant(
                    value, is_nonzero, counter, entry.constraints
                )
        tests = {test: implied for test, implied in tests.items() if implied}
        lengths = len(evaluator.requirements), lengths[1]
        while True:
            affine = affine if tests else {}  # an unbounded counter may wrap around
            starts = {name: affine.get(name) or evaluator.unknown() for name in changing}
            edges, back_edge = run(starts, UNCONSTRAINED.union(*tests.values()))
            confirmed = {
                k: v for k, v in affine.items() if back_edge.registers.get(k) == v + steps[k]
            }
            if IMPOSSIBLE in back_edge.constraints or (
                confirmed == affine and tests.keys() <= back_edge.constraints
            ):
                return edges
            affine = confirmed
            tests = {k: v for k, v in tests.items() if k in back_edge.constraints}

    def _loop_invariant(
        self, test: Poly, is_nonzero: bool, counter: Poly, entry: Constraints
    ) -> Constraints:
        """Return what holds in every iteration, given that each earlier one ended with `test`.

        The condition is `test >= 0`, or with `is_nonzero`, `test != 0`.
        """
        evaluator, uniforms = self.evaluator, self.evaluator.uniforms
        step = test.multiple_of(counter)
        evaluator.constraints = entry
        for unrolled in () if is_nonzero else evaluator.unrollings.values():
            done = unrolled.remainder + (counter + 1) * unrolled.factor
            if test == unrolled.distance_left(done):
                evaluator.require(unrolled.distance, unrolled.iterations - unrolled.factor)
                return nonnegative(unrolled.distance_left(done - 1))
        if not is_nonzero:
            if uniforms.limits(step)[0] >= 0:
                return UNCONSTRAINED
            # The first iteration runs without the test, unless a guard before the loop made it.
            first = test - step * counter - step
            shortfall = ZERO if Constraint(first) in entry else -evaluator.bounds(first, entry)[0]
            return nonnegative(test - step + uniforms.max(shortfall, ZERO))
        if not step.is_constant:
            return UNCONSTRAINED
        left, size = (test, -step) if step.constant < 0 else (-test, step)
        first = left + size * counter
        if size == poly(1) and (remainder := evaluator.unrollings.get(first + 1)):
            self._remainder_loops[counter] = remainder.remainder
            if first.variables:
                evaluator.require(first, remainder.distance)
                return nonnegative(left, remainder.distance_left(counter))
        if first.variables and first.content % size.constant:
            return UNCONSTRAINED
        # At least 0 if counting down reaches exactly 0, and does not step over it.
        margin = evaluator.bounds(first, entry)[0]
        if not first.variables:
            margin = uniforms.min(margin, uniforms.floor(first, size) * size - first)
        return nonnegative(left - uniforms.choose(margin, ZERO, evaluator.bounds(left, entry)[0]))


def _used_bits(kernel_slice: ProgramSlice, budget: Budget) -> dict[Operand, int]:
    """Return how many low bits of each register are significant to the steps that use it.

    For example, PTX loads an `int` argument as unsigned. If only 32 bits of it are used, it can be
    read as signed, so that a small negative value does not appear to wrap around.
    """
    used: dict[Operand, int] = defaultdict(int, {block.test: 64 for block in kernel_slice.blocks})
    steps, changed = [step for block in kernel_slice.blocks for step in block.steps], True
    while changed:
        budget.spend(len(steps) // 8)
        changed = False
        for step in reversed(steps):
            bits = min(step.bits, used[step.dest]) if step.op in _LOW_BITS_ONLY else step.bits
            for at, arg in enumerate(step.args):
                needed = 32 if at and step.op in ("shl", "shr") else bits
                if step.op == "select" and at < 2:
                    needed = used[step.dest]
                changed |= needed > used[arg]
                used[arg] = max(used[arg], needed)
    return used
