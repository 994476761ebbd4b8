"""Executes a kernel's slice symbolically, to find each access's address as a polynomial.

The *slice* is the part of the kernel that addresses depend on. A *block* here is one of its basic
blocks, identified by its number (`at`, `to`), and a *header* is the first block of a loop. A `Step`
is one operation in a block. *Path constraints* are the branch conditions that hold at a point.

A loop is not run once for each iteration. It gets a *counter*, a variable that numbers its
iterations from 0. In `for (i = tid; i < n; i += 32) x[i] = 0`, `i` becomes `tid + 32 * counter`,
where 32 is its *increment*, and the body runs under the constraint `i < n`. A loop that the
compiler has unrolled has two parts: a *remainder loop* and a *main loop* (see `unrolling`).
"""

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
        # The offset and `struct` format of each kernel argument that is read, by its name in the
        # source that `codegen` generates.
        self.fields: dict[str, tuple[int, str]] = {}
        self._slice, self._budget = kernel_slice, budget
        self._used_bits = _used_bits(kernel_slice, budget)
        # The number of iterations of each remainder loop, by the loop's counter.
        self._remainder_loops: dict[Poly, Poly] = {}
        # The address of each module variable, by name. Each is a distinct unknown value.
        self._variable_addresses: dict[str, Poly] = defaultdict(evaluator.unknown)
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
                registers[f"%{name}.{letter}"] = self._variable_up_to(size - 1)
        self._run(range(len(kernel_slice.blocks)), {0: [PathState(registers, UNCONSTRAINED)]})

    def address(self, root: Root) -> Poly:
        """Return the root's address. Subtracting it from an access's address gives the offset."""
        return self._variable_addresses[root] if isinstance(root, str) else self._argument(root, 64)

    def _argument(self, offset: int, bits: int, signed: bool = True) -> Poly:
        """Return a uniform symbol for the integer at `offset` in the packed arguments."""
        letter = _STRUCT_FORMATS.get(bits)
        if letter is None:
            return self.evaluator.unknown()
        letter = letter if signed else letter.upper()
        self.fields[name := f"{letter}_{offset:d}"] = offset, letter
        return self.evaluator.uniforms.define(name, *type_limits(bits, signed))

    def _variable_up_to(self, last: Poly) -> Poly:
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
        """Merge the states that enter block `at` into one that covers them all."""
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

        Of the two incoming paths, one skips that loop and the other runs it. On both, the value is
        `before + increment * iterations`, which is more precise than merging the two values.
        """
        if len(incoming) != 2:
            return None
        for (before, skipped), (after, ended) in permutations(incoming):
            if isinstance(before, Poly) and isinstance(after, Poly):
                for counter, iterations in self._remainder_loops.items():
                    increment = after.multiple_of(counter)
                    if increment and after == before + increment * (counter + 1):
                        # Require that the loop is skipped only if it has no iterations, and ends
                        # only when exactly 0 are left.
                        left = iterations - counter - 1
                        self.evaluator.requirements += (
                            (-iterations, skipped),
                            (left, ended),
                            (-left, ended),
                        )
                        return before + increment * iterations
        return None

    def _run_block(self, at: int, state: PathState) -> Edges:
        """Execute block `at`, and return the state on each edge that can be taken from it."""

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
                # Read it as signed wherever that makes no difference: see `_used_bits`.
                signed = step.signed or self._used_bits[step.dest] <= step.bits or step.bits == 64
                registers[step.dest] = self._argument(int(step.args[0]), step.bits, signed)
            elif step.op == "wrap" and self._used_bits[step.dest] <= step.bits:
                registers[step.dest] = args[0]  # no later step uses the bits that it would change
            else:
                registers[step.dest] = evaluator.evaluate(step, args)
        edges: Edges = {}
        for to, implied in zip(block.targets, as_predicate(read(block.test)), strict=False):
            if to != END and IMPOSSIBLE not in implied:
                edges.setdefault(to, []).append(PathState(registers, constraints | implied))
        return edges

    def _run_loop(self, header: int, entry: PathState) -> Edges:
        """Execute a loop, writing each induction variable as `first + increment * counter`.

        A trial iteration on fresh variables guesses the increments, and the conditions on which the
        loop continues. The guesses are then proved by induction: the body is executed assuming
        them, and must establish them for the next iteration. Guesses that it does not establish are
        dropped, and the proof is repeated. The result is the edges that leave the loop.
        """
        evaluator, body = self.evaluator, self._slice.loops[header]
        written = {step.dest for at in body for step in self._slice.blocks[at].steps}
        changing = sorted(written & self._slice.live[header])
        kept_requirements, kept_accesses = len(evaluator.requirements), len(self.accesses)

        def run(starts: dict[str, Poly], constraints: Constraints) -> tuple[Edges, PathState]:
            """Execute the body once. Return its exits, and the state that goes back to the header.

            What the previous call recorded is discarded first.
            """
            del evaluator.requirements[kept_requirements:], self.accesses[kept_accesses:]
            start = PathState({**entry.registers, **starts}, entry.constraints | constraints)
            edges = self._run(body, {header: [start]}, header)
            return edges, self._join_states(header, edges.pop(header, []))

        counter = self._variable_up_to(poly(MAX_ITERATIONS))
        (counter_symbol,) = counter.variables
        trial = {name: self._variable_up_to(poly(MAX_ITERATIONS)) for name in changing}
        _, back_edge = run(trial, UNCONSTRAINED)
        increments, affine = {}, {}  # for each induction variable, its increment and its polynomial
        for name in changing:
            first, last = entry.registers.get(name), back_edge.registers.get(name)
            has_uniform_increment = (
                isinstance(last, Poly) and not (increment := last - trial[name]).variables
            )
            if has_uniform_increment and isinstance(first, Poly):
                increments[name], affine[name] = increment, first + increment * counter
        del evaluator.requirements[kept_requirements:]
        tests = {}  # maps each condition for continuing to the invariant that it implies
        for value, is_nonzero in back_edge.constraints - entry.constraints:
            # Rewrite the condition in terms of the counter, in place of the trial variables.
            for name in affine:
                value += value.multiple_of(trial[name]) * (affine[name] - trial[name])
            # Variables are numbered downwards, so this accepts a condition that depends on the
            # counter, and on no variable that was made later, inside the loop.
            newest_variable = min(value.variables, default=0)
            if newest_variable == counter_symbol and not evaluator.may_wrap_around(value):
                tests[Constraint(value, is_nonzero)] = self._loop_invariant(
                    value, is_nonzero, counter, entry.constraints
                )
        tests = {test: implied for test, implied in tests.items() if implied}
        kept_requirements = len(evaluator.requirements)  # now including those of the invariants
        while True:
            affine = affine if tests else {}  # an unbounded counter may wrap around
            starts = {name: affine.get(name) or evaluator.unknown() for name in changing}
            edges, back_edge = run(starts, UNCONSTRAINED.union(*tests.values()))
            confirmed = {
                name: guess
                for name, guess in affine.items()
                if back_edge.registers.get(name) == guess + increments[name]
            }
            if IMPOSSIBLE in back_edge.constraints or (
                confirmed == affine and tests.keys() <= back_edge.constraints
            ):
                return edges
            affine = confirmed
            tests = {test: tests[test] for test in tests if test in back_edge.constraints}

    def _loop_invariant(
        self, test: Poly, is_nonzero: bool, counter: Poly, entry: Constraints
    ) -> Constraints:
        """Return what holds in every iteration, given that each earlier one ended with `test`.

        The loop continues if `test >= 0`, or with `is_nonzero`, if `test != 0`. `entry` holds the
        path constraints before the loop. The result is empty if nothing bounds `counter`.
        """
        evaluator, uniforms = self.evaluator, self.evaluator.uniforms
        increment = test.multiple_of(counter)
        evaluator.constraints = entry
        if not is_nonzero:
            for unrolled in evaluator.unrolled_loops.values():
                done = unrolled.remainder + (counter + 1) * unrolled.factor
                if test == unrolled.distance_left(done):
                    # This is a main loop, so even the last copy of the body has its `i` in range.
                    evaluator.require(unrolled.distance, unrolled.iterations - unrolled.factor)
                    return nonnegative(unrolled.distance_left(done - 1))
            if uniforms.limits(increment)[0] >= 0:  # `test` never falls, so it bounds nothing
                return UNCONSTRAINED
            # The first iteration runs without the test, unless a guard before the loop made it.
            first = test - increment * counter - increment
            shortfall = ZERO if Constraint(first) in entry else -evaluator.bounds(first, entry)[0]
            return nonnegative(test - increment + uniforms.max(shortfall, ZERO))
        if not increment.is_constant:
            return UNCONSTRAINED
        # Treat the loop as counting `left` down to 0, by `size` in each iteration.
        left, size = (test, -increment) if increment.constant < 0 else (-test, increment)
        first = left + size * counter
        if size == poly(1) and (loop := evaluator.unrolled_loops.get(first + 1)):
            self._remainder_loops[counter] = loop.remainder
            if first.variables:
                evaluator.require(first, loop.distance)
                return nonnegative(left, loop.distance_left(counter))
        if first.variables and first.content % size.constant:  # some thread might skip over 0
            return UNCONSTRAINED
        # At least 0 if counting down reaches exactly 0, and does not skip over it.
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
            for position, arg in enumerate(step.args):
                is_shift_count = position > 0 and step.op in ("shl", "shr")
                needed = 32 if is_shift_count else bits
                if step.op == "select" and position < 2:  # one of the two values, not the test
                    needed = used[step.dest]
                changed |= needed > used[arg]
                used[arg] = max(used[arg], needed)
    return used
