"""Loops. The first passes are interpreted one by one, which is where a loop's races show.

Two passes are enough for most loops, and a few more where buffers take turns or the counter
decides a branch. The passes after those are taken to be like them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..accesses import unknown_code
from ..state.conditions import FALSE, Condition
from ..state.frames import JumpKind, Node
from ..state.in_flight import UNKNOWN, InFlight
from ..state.machine import Machine
from ..state.values import Const, Iteration, Suspended, Value, integer
from . import calls, iteration, standard_library

VARIED_PASSES = 4  # enough for three buffers that take turns


@dataclass
class Loop:
    m: Machine
    node: Node
    test: Callable[[Value], Condition]  # is there a pass of this number?
    body: Callable[[Value], None]
    over: Iteration | None = None
    ended: Condition = FALSE
    is_complete: bool = False

    def run(self, orelse: Sequence[ast.stmt] = ()) -> None:
        m = self.m
        mark, counters, m.counters = len(m.jumps), m.counters, {}
        m.loops += 1
        self._unroll()
        m.loops -= 1
        m.counters = m.counters | counters if m.loops else counters
        breaks = m.take(JumpKind.BREAK, mark)
        m.path = self.ended
        m.run(orelse)
        m.land(breaks)

    def _unroll(self) -> None:
        m, passes, is_irregular = self.m, 0, False
        activity, changes, rotations, waits = m.activity, m.changes, m.rotations, m.in_flight.waits
        total = integer(self.over.length) if self.over else None
        while self._goes_on(Const(passes, counts=True)):
            is_active = m.activity != activity
            wanted = 2 if is_active or m.changes != changes else 1
            if is_active and (is_irregular or m.rotations != rotations):
                # An even number of swaps must stay even.
                wanted = VARIED_PASSES + (total or 0) % 2
            if self.over and self.over.is_listed:
                wanted = iteration.MAX_LISTED
            if passes and m.is_spent():
                unknown_code.may_wait_for_all(m)
                self.ended = m.either(self.ended, m.path)
                return
            if passes >= wanted and total != passes + 1:
                if self.over and self.over.is_listed:
                    m.meet_limit(f"a loop is followed over only {wanted} buffers or streams")
                if self.over and total is None and m.in_flight.waits != waits:
                    # The last pass may wait. If it need not, the shorter loops have shown that.
                    m.in_flight.wait(UNKNOWN, m.path)
                self._skip_ahead(passes, is_irregular)
                return
            tests, blind_waits = m.facts.counter_tests, m.in_flight.blind_waits
            self._pass(Const(passes, counts=True))
            if not passes and m.in_flight.blind_waits != blind_waits:
                # It may be going through the streams in use, and so have at least one pass.
                m.in_flight.wait(UNKNOWN, self.ended)
            is_irregular |= m.facts.counter_tests != tests
            passes += 1
        self.is_complete = True

    def _goes_on(self, index: Value) -> bool:
        m = self.m
        m.passes += 1
        tests = m.facts.counter_tests
        condition = self.test(index)
        m.facts.counter_tests = tests
        self.ended = m.either(self.ended, m.split(condition))
        return m.path != FALSE

    def _pass(self, index: Value) -> None:
        mark = len(self.m.jumps)
        self.body(index)
        self.m.land(self.m.take(JumpKind.CONTINUE, mark))

    def _skip_ahead(self, passes: int, is_irregular: bool) -> None:
        m = self.m
        for (holder, name), first in list(m.counters.items()):
            now = integer(m.narrow(holder.attributes[name]))
            if now is not None and abs(now - first) >= max(passes - 1, 1):
                m.store(holder, name, m.facts.at_least(now) if now > first else m.facts.symbol())
        if is_irregular:
            self._sample(passes)
            if self.over:
                self._pass(m.facts.compute(ast.Sub, self.over.length, Const(1)))
                m.in_flight.wait(UNKNOWN, m.both(m.path, self.test(self.over.length)))
            elif self._goes_on(Const(passes)):
                self._pass(Const(passes))
        going = m.path
        if not self.over:
            m.passes += 1
            condition = self.test(Const(passes))
            going = m.both(m.path, -condition)
            if going == FALSE and not _is_endless(self.node):
                going = m.path  # something that the analysis cannot see ends it
            m.in_flight.wait(UNKNOWN, m.both(m.path, -going))  # these paths are followed no further
        self.ended = m.either(self.ended, going)

    def _sample(self, passes: int) -> None:
        """A pass from the middle, by itself. If it can wait, the passes left out may have."""
        m = self.m
        aside = m.logic.fresh()
        sampled, others = m.both(m.path, aside), m.split(aside)
        in_flight, m.in_flight = m.in_flight, InFlight(m.logic)
        self._pass(m.facts.at_least(passes))
        can_wait, m.in_flight = m.in_flight.waits, in_flight
        in_flight.wait(UNKNOWN, m.either(sampled, others) if can_wait else sampled)
        m.path = others


def _is_endless(node: Node) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant)


def run_while(m: Machine, node: ast.While) -> None:
    def test(_: Value) -> Condition:
        return standard_library.test(m, m.evaluate(node.test), node.test)

    Loop(m, node, test, lambda _: m.run(node.body)).run(node.orelse)


def for_each(
    m: Machine,
    source: ast.expr,
    body: Callable[[Value], None],
    orelse: Sequence[ast.stmt] = (),
) -> bool:
    """Returns whether each pass was interpreted."""
    iterable = m.evaluate(source)
    if isinstance(source, ast.List | ast.Set) and (items := getattr(iterable, "items", None)):
        iterable = iteration.listed(items, m)
    if isinstance(iterable, Suspended):
        _drive(m, iterable, source, body, orelse)
        return False
    over = iteration.of(m, iterable, source)

    def test(index: Value) -> Condition:
        return over.has(index) if over.has else m.facts.less(index, over.length)

    loop = Loop(m, source, test, lambda index: body(over.item(index)), over)
    loop.run(orelse)
    return loop.is_complete


def _drive(
    m: Machine,
    generator: Suspended,
    node: Node,
    body: Callable[[Value], None],
    orelse: Sequence[ast.stmt],
) -> None:
    """Run a generator of the project, with the loop's body at each of its yields."""
    frame, start, has_run = m.frame, len(m.jumps), False

    def on_yield(item: Value) -> None:
        nonlocal has_run
        inner, m.frame, mark, has_run = m.frame, frame, len(m.jumps), True
        body(item)
        m.land(m.take(JumpKind.CONTINUE, mark))
        m.frame = inner

    calls.invoke(m, generator.function, generator.arguments, node, on_yield)
    if not has_run:
        skipping = m.split(m.logic.fresh())
        unknown_code.may_wait_for_all(m)
        on_yield(m.holding([generator]))
        m.rejoin(skipping)
    breaks = m.take(JumpKind.BREAK, start)
    m.run(orelse)
    m.land(breaks)
