"""Loops. The first passes are interpreted one by one, which is where a loop's races show.

Two passes are enough for most loops, and a few more where buffers take turns or the counter
decides a branch. The passes after those are taken to be like them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..accesses import unknown_code
from ..containers import contents, lists
from ..state.conditions import FALSE, Condition
from ..state.frames import JumpKind, Node
from ..state.in_flight import InFlight
from ..state.machine import Machine
from ..state.values import Arguments, Choice, Const, Container, Iteration, Suspended, Value, integer
from . import attributes, calls, iteration, standard_library

VARIED_PASSES = 4  # enough for three buffers that take turns
MAX_UNROLLED = 8  # a loop of this many passes that makes or indexes a list is followed to its end


@dataclass
class Loop:
    m: Machine
    node: Node
    test: Callable[[Value], Condition]  # is there a pass of this number?
    body: Callable[[Value], None]
    over: Iteration | None = None
    ended: Condition = FALSE
    exits: list[Condition] = field(default_factory=list)  # the paths that end it before each pass
    first_pass: int = 0  # by `Machine.passes`
    waits: int = 0  # `InFlight.waits` before it began

    def run(self, orelse: Sequence[ast.stmt] = ()) -> None:
        m = self.m
        mark, counters, m.counters = len(m.jumps), m.counters, {}
        changed, m.changed_containers = m.changed_containers, {}
        indexed, m.indexed = m.indexed, {}
        self.first_pass, self.waits, actions = m.passes + 1, m.in_flight.waits, m.in_flight.actions
        m.loops += 1
        checked, m.checked = m.checked, set()
        self._unroll()
        checked |= m.checked
        m.checked = checked
        m.loops -= 1
        only_waits = m.in_flight.waits != self.waits and m.in_flight.actions == actions
        if only_waits and self.over and integer(self.over.length) is None:
            self._cover_indexed()
        for box, added in changed.items() if m.loops else ():
            contents.note_change(m, box, added)
        m.indexed = indexed
        m.counters = m.counters | counters if m.loops else counters
        breaks = m.take(JumpKind.BREAK, mark)
        m.path = self.ended
        m.run(orelse)
        m.land(breaks)

    def _unroll(self) -> None:
        m, passes, is_irregular = self.m, 0, False
        activity, changes, rotations = m.activity, m.changes, m.rotations
        stored, actions = m.stored_resources, m.in_flight.actions
        total = integer(self.over.length) if self.over else None
        listed = self.over.listed if self.over else 0
        while self._goes_on(Const(passes, counts=True)):
            is_active, takes_turns = m.activity != activity, m.rotations != rotations
            wanted = 2 if is_active or is_irregular or m.changes != changes else 1
            period = self._period() if total else None
            has_work = m.in_flight.has_any() or m.in_flight.actions != actions
            if (
                is_active
                and (is_irregular or takes_turns)
                and (has_work or m.stored_resources != stored)
            ):
                # Leave out only whole rounds, so that the same buffer has its turn at the end.
                run = VARIED_PASSES + is_irregular
                wanted = VARIED_PASSES + ((total or run) - run) % (period or 1)
            if total and total <= MAX_UNROLLED and (m.indexed or m.stored_resources != stored):
                wanted = total
            wanted = max(wanted, min(listed, iteration.MAX_LISTED))
            if passes and m.is_spent():
                unknown_code.may_wait_for_all(m)
                self._skip_changes(passes)
                self.ended = m.either(self.ended, m.path)
                return
            if passes >= wanted and total != passes + 1:
                if listed > wanted:
                    m.meet_limit(f"a loop is followed over only {wanted} buffers or streams")
                if self.over and (total is None or self.over.is_collection):
                    self._skip_waits(passes, is_active)
                self._skip_ahead(passes, is_irregular)
                if not period and any(len(keys) < passes for keys in m.indexed.values()):
                    # Whose turn it is now is unknown. The shorter loops have shown what follows.
                    m.in_flight.forget(m.path)
                return
            tests, blind_waits = m.facts.counter_tests, m.in_flight.blind_waits
            self._pass(Const(passes, counts=True))
            if not passes and m.in_flight.blind_waits != blind_waits:
                # It may be going through the streams in use, and so have at least one pass.
                m.in_flight.forget(self.ended)
            is_irregular |= m.facts.counter_tests != tests
            passes += 1

    def _period(self) -> int | None:
        """After how many passes the items that take turns begin again, if that is only a few."""
        sizes = {integer(iteration.length(self.m, box)) for box in self.m.indexed} or {2}
        return (
            sizes.pop() if len(sizes) == 1 and sizes <= set(range(1, VARIED_PASSES + 1)) else None
        )

    def _skip_waits(self, passes: int, is_active: bool) -> None:
        """The passes left out may wait. If they need not, the shorter loops have shown that."""
        if self.m.in_flight.waits != self.waits:
            self.m.in_flight.forget(self.m.path)
        elif self.over and self.over.is_collection and self.m.in_flight.live and not is_active:
            self._sample(passes)  # a later item may be one that has to be waited for

    def _cover_indexed(self) -> None:
        """A loop that waits for a list's items by index is taken to go through the whole list."""
        m = self.m
        for box in m.indexed:
            if not isinstance(box, Container) or box.made_in_pass < self.first_pass:
                for passes, paths in enumerate(self.exits):
                    m.path = paths
                    if paths != FALSE:
                        has_more = m.facts.less(Const(passes), iteration.length(m, box))
                        m.in_flight.forget(m.both(paths, has_more))

    def _skip_changes(self, passes: int, still_to_run: int = 0) -> None:
        m, skipped = self.m, None
        if self.over and not isinstance(length := self.over.length, Choice):
            skipped = m.facts.compute(ast.Sub, length, Const(passes + still_to_run))
        for box in list(m.changed_containers):
            if box.made_in_pass < self.first_pass:
                lists.skip_passes(m, box, passes, skipped)

    def _goes_on(self, index: Value) -> bool:
        m = self.m
        m.passes += 1
        tests = m.facts.counter_tests
        condition = self.test(index)
        m.facts.counter_tests = tests
        self.exits.append(m.split(condition))
        self.ended = m.either(self.ended, self.exits[-1])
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
        self._skip_changes(passes, is_irregular)
        if is_irregular:
            self._sample(passes)
            if self.over:
                self._later_pass(m.facts.compute(ast.Sub, self.over.length, Const(1)))
                m.in_flight.forget(m.both(m.path, self.test(self.over.length)))
            elif self._goes_on(Const(passes)):
                self._pass(Const(passes))
        going = m.path
        if not self.over:
            m.passes += 1
            condition = self.test(Const(passes))
            going = m.both(m.path, -condition)
            if going == FALSE and not _is_endless(self.node):
                going = m.path  # something that the analysis cannot see ends it
                m.in_flight.forget(going if m.in_flight.waits != self.waits else FALSE)
            m.in_flight.forget(m.both(m.path, -going))  # these paths are followed no further
        self.ended = m.either(self.ended, going)

    def _later_pass(self, index: Value) -> None:
        """The pass before it was skipped, so buffers that take turns may be out of step.

        Only the accesses that the first passes did not reach are checked.
        """
        m = self.m
        enclosing, m.not_again = m.not_again, m.not_again | m.checked
        self._pass(index)
        m.not_again = enclosing

    def _sample(self, passes: int) -> None:
        """A pass from the middle, by itself. If it can wait, the passes left out may have."""
        m = self.m
        path, mark, in_flight = m.path, len(m.jumps), m.in_flight
        enclosing = m.journal, m.is_aside, m.changed_containers, m.logic.assumptions
        m.journal, m.is_aside, m.changed_containers = [], True, {}
        m.in_flight, m.logic.assumptions = InFlight(m.logic), [*m.logic.assumptions]
        counters, m.counters = m.counters, {}
        self._later_pass(m.facts.at_least(passes))
        m.undo()
        m.counters = counters
        m.journal, m.is_aside, m.changed_containers, m.logic.assumptions = enclosing
        can_wait, m.in_flight, m.path = m.in_flight.waits, in_flight, path
        leaves = m.logic.fresh() if m.jumps[mark:] else FALSE  # as by `break`
        for jump in m.jumps[mark:]:
            jump.when = m.both(jump.when, leaves)
        in_flight.forget(path if can_wait else m.both(path, leaves))
        m.split(-leaves)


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
) -> None:
    iterable = m.evaluate(source)
    if method := attributes.method(iterable, "__iter__"):
        iterable = m.call(method, Arguments([]), source)
    if isinstance(iterable, Suspended):
        _drive(m, iterable, source, body, orelse)
        return
    over = iteration.of(m, iterable, source)
    if isinstance(iterable, Container) and m.in_flight.live:
        unknown_code.may_seem_empty(m, iterable, m.both(m.path, -m.facts.truth(iterable)))
    test = partial(iteration.has, m, over)
    Loop(m, source, test, lambda index: body(over.item(index)), over).run(orelse)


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
