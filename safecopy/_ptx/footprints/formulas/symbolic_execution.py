"""Follows a kernel's branches and loops once, for the address of each access as a polynomial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

from ...budgets import Budget
from ...flow.control_flow import END
from ...flow.slices import Slice
from ...lowering.steps import Operand, Root, Step
from ...syntax.parser import UnreadableError
from ..strided_intervals import whole
from .polynomials import ZERO, Poly, poly
from .ranges import IMPOSSIBLE, NO_FACTS, Fact, Facts, common, facts_of
from .symbolic_evaluation import Symbolic, Value, as_test

MAX_PASSES = 1 << 64  # of a loop
# The greatest block and grid that a device launches, in each dimension.
_SIZES = {"tid": ("block", 1 << 10), "ctaid": ("grid", (1 << 31) - 1)}
_FORMATS = {8: "b", 16: "h", 32: "i", 64: "q"}
_LOW_BITS_ONLY = ("mov", "wrap", "add", "sub", "mul", "and", "or", "xor")


class State(NamedTuple):
    registers: dict[str, Value]
    facts: Facts


Edges = dict[int, list[State]]  # by the block that they lead to


class Paths:
    def __init__(self, code: Slice, budget: Budget) -> None:
        self.values = values = Symbolic(budget)
        self.accesses: list[tuple[Step, Poly, Facts]] = []
        self.fields: dict[str, tuple[int, str]] = {}  # each argument's offset and `struct` format
        self._code, self._budget = code, budget
        self._used_bits = _used_bits(code, budget)
        self._remainder_loops: dict[Poly, Poly] = {}  # the passes that each counter makes
        self._symbols: dict[str, Poly] = defaultdict(values.unknown)
        for head, body in code.loops.items():
            if any(not body.issuperset(code.sources.get(at, ())) for at in body - {head}):
                raise UnreadableError  # a loop with two ways in
        registers: dict[str, Value] = {}
        for name, (sizes, most) in _SIZES.items():
            for axis, letter in enumerate("xyz"):
                size = values.uniforms.define(f"{sizes}[{axis}]", 1, most)
                registers[f"%n{name}.{letter}"] = size
                registers[f"%{name}.{letter}"] = self._counter(size - 1)
        self._run(range(len(code.blocks)), {0: [State(registers, NO_FACTS)]})

    def address(self, root: Root) -> Poly:
        return self._symbols[root] if isinstance(root, str) else self._argument(root, 64)

    def _argument(self, offset: int, bits: int, signed: bool = True) -> Poly:
        letter = _FORMATS.get(bits)
        if letter is None:
            return self.values.unknown()
        letter = letter if signed else letter.upper()
        self.fields[name := f"{letter}_{offset:d}"] = offset, letter
        return self.values.uniforms.define(name, *whole(bits, signed)[:2])

    def _counter(self, last: Poly) -> Poly:
        return self.values.variable(lambda _: (ZERO, last))

    def _run(self, blocks: Iterable[int], edges: Edges, head: int = END) -> Edges:
        """The edges that are left: those out of the blocks, and back to their loop's `head`."""
        for at in sorted(blocks):
            if at in edges:
                state = self._join(at, edges.pop(at))
                is_new_loop = at in self._code.loops and at != head
                for to, states in (self._loop if is_new_loop else self._block)(at, state).items():
                    edges.setdefault(to, []).extend(states)
        return edges

    def _join(self, at: int, states: list[State]) -> State:
        facts, registers = common(state.facts for state in states), {}
        self._budget.spend(len(states) * len(self._code.live[at]) // 8)
        for name in sorted(self._code.live[at]):
            given = [(each[name], known) for each, known in states if name in each]
            if len(given) == 1:
                registers[name] = given[0][0]
            elif given:
                parts = [(value, known - facts) for value, known in given]
                registers[name] = self._after_remainder(given) or self.values.merge(parts)
        return State(registers, facts)

    def _after_remainder(self, given: list[tuple[Value, Facts]]) -> Poly | None:
        """A register's value, whether or not an unrolled loop's remainder had any passes."""
        for (before, skipped), (after, ended) in permutations(given) if len(given) == 2 else ():
            if isinstance(before, Poly) and isinstance(after, Poly):
                for counter, passes in self._remainder_loops.items():
                    step = after.multiple_of(counter)
                    if step and after == before + step * (counter + 1):
                        left = passes - counter - 1
                        self.values.conditions += (-passes, skipped), (left, ended), (-left, ended)
                        return before + step * passes
        return None

    def _block(self, at: int, state: State) -> Edges:
        def read(operand: Operand) -> Value:
            if isinstance(operand, int):
                return poly(operand)
            return registers[operand] if operand in registers else values.unknown()

        block, values, (registers, facts) = self._code.blocks[at], self.values, state
        self._budget.spend(1 + len(block.steps))
        values.facts = facts
        for step in block.steps:
            args = list(map(read, step.args))
            if step.op == "access":
                address = args[0] if isinstance(args[0], Poly) else values.unknown()
                self.accesses.append((step, address, facts))
            elif step.op == "symbol":
                registers[step.dest] = self.address(step.note)
            elif step.op == "argument":
                signed = step.signed or self._used_bits[step.dest] <= step.bits or step.bits == 64
                registers[step.dest] = self._argument(int(step.args[0]), step.bits, signed)
            elif step.op == "wrap" and self._used_bits[step.dest] <= step.bits:
                registers[step.dest] = args[0]
            else:
                registers[step.dest] = values.evaluate(step, args)
        edges: Edges = {}
        for to, shown in zip(block.targets, as_test(read(block.test)), strict=False):
            if to != END and IMPOSSIBLE not in shown:
                edges.setdefault(to, []).append(State(registers, facts | shown))
        return edges

    def _loop(self, head: int, entry: State) -> Edges:
        """A register that grows by the same step in each pass is `first + step * counter`.

        A trial pass guesses the steps, and the facts that let the loop go on. A further pass
        assumes the guesses and must show them for the next. Any that it does not are dropped.
        """
        values, body = self.values, self._code.loops[head]
        written = {step.dest for at in body for step in self._code.blocks[at].steps}
        changing = sorted(written & self._code.live[head])
        marks = len(values.conditions), len(self.accesses)

        def run(starts: dict[str, Poly], facts: Facts) -> tuple[Edges, State]:
            del values.conditions[marks[0] :], self.accesses[marks[1] :]
            start = State({**entry.registers, **starts}, entry.facts | facts)
            edges = self._run(body, {head: [start]}, head)
            return edges, self._join(head, edges.pop(head, []))

        counter = self._counter(poly(MAX_PASSES))
        (number,) = counter.variables
        trial = {name: self._counter(poly(MAX_PASSES)) for name in changing}
        again = run(trial, NO_FACTS)[1]
        steps, linear = {}, {}
        for name in changing:
            first, last = entry.registers.get(name), again.registers.get(name)
            is_number = isinstance(last, Poly) and not (step := last - trial[name]).variables
            if is_number and isinstance(first, Poly):
                steps[name], linear[name] = step, first + step * counter
        del values.conditions[marks[0] :]
        tests = {}  # by each fact that lets the loop go on, what it shows at the head
        for value, is_nonzero in again.facts - entry.facts:
            for name in linear:
                value += value.multiple_of(trial[name]) * (linear[name] - trial[name])
            if min(value.variables, default=0) == number and not values.is_irregular(value):
                tests[Fact(value, is_nonzero)] = self._limit(
                    value, is_nonzero, counter, entry.facts
                )
        tests = {test: shown for test, shown in tests.items() if shown}
        marks = len(values.conditions), marks[1]
        while True:
            linear = linear if tests else {}  # with no limit, a counter may wrap around
            starts = {name: linear.get(name) or values.unknown() for name in changing}
            edges, again = run(starts, NO_FACTS.union(*tests.values()))
            held = {k: v for k, v in linear.items() if again.registers.get(k) == v + steps[k]}
            if IMPOSSIBLE in again.facts or (held == linear and tests.keys() <= again.facts):
                return edges
            linear, tests = held, {k: v for k, v in tests.items() if k in again.facts}

    def _limit(self, test: Poly, is_nonzero: bool, counter: Poly, entry: Facts) -> Facts:
        """What holds in every pass, if each earlier pass ended with this fact."""
        values, uniforms = self.values, self.values.uniforms
        step = test.multiple_of(counter)
        values.facts = entry
        for unrolled in () if is_nonzero else values.unrollings.values():
            done = unrolled.remainder + (counter + 1) * unrolled.factor
            if test == unrolled.room(done):
                values.require(unrolled.distance, unrolled.passes - unrolled.factor)
                return facts_of(unrolled.room(done - 1))
        if not is_nonzero:
            if uniforms.limits(step)[0] >= 0:
                return NO_FACTS
            first = test - step * counter - step  # which nothing has tested, unless a guard did
            shortfall = ZERO if Fact(first) in entry else -values.bounds(first, entry)[0]
            return facts_of(test - step + uniforms.max(shortfall, ZERO))
        if not step.is_constant:
            return NO_FACTS
        left, size = (test, -step) if step.constant < 0 else (-test, step)
        first = left + size * counter
        if size == poly(1) and (remainder := values.unrollings.get(first + 1)):
            self._remainder_loops[counter] = remainder.remainder
            if first.variables:
                values.require(first, remainder.distance)
                return facts_of(left, remainder.room(counter))
        if first.variables and first.content % size.constant:
            return NO_FACTS
        lands = values.bounds(first, entry)[0]  # at least 0, if counting down lands on 0
        if not first.variables:
            lands = uniforms.min(lands, uniforms.floor(first, size) * size - first)
        return facts_of(left - uniforms.choose(lands, ZERO, values.bounds(left, entry)[0]))


def _used_bits(code: Slice, budget: Budget) -> dict[Operand, int]:
    """How many low bits of each register matter. PTX loads an `int` as unsigned, for one."""
    used: dict[Operand, int] = defaultdict(int, {block.test: 64 for block in code.blocks})
    steps, changed = [step for block in code.blocks for step in block.steps], True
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
