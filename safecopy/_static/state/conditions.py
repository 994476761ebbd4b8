"""Conditions on a program's path, as binary decision diagrams.

A condition is an integer and `-condition` is its negation. Equivalent conditions are the same
integer, so one that cannot hold is FALSE.

A diagram can double in size with each test that is added, so a large one is given a *name*: a new
variable that stands for it. Only `can_hold`, which decides whether a hazard is real, looks at what
names stand for. Elsewhere a condition with names may be impossible and yet not be FALSE.
"""

from __future__ import annotations

from itertools import count
from typing import TypeAlias

from .solver import Clause, Solver

Condition: TypeAlias = int

TRUE, FALSE = 1, -1
MAX_UNNAMED = 8  # tests in a condition; see `named`
SMALL = 1000  # tests in a condition


class TooIntricateError(Exception):
    """The conditions have taken more steps than they were allowed."""


class Logic:
    def __init__(self) -> None:
        self.allowance = 0
        self.clock = count(1)
        # What must hold for the program to get this far. Kept apart, they stay small.
        self.assumptions: list[Condition] = []
        self._variables: dict[int, frozenset[int]] = {}
        # (variable, if it is false, if it is true). Newer variables are nearer the root, which
        # makes it one step to add a new test to a path, however long the path is.
        self._nodes = {FALSE: (0, FALSE, FALSE), TRUE: (0, TRUE, TRUE)}
        self._sizes = {FALSE: 0, TRUE: 0}
        self._unique: dict[tuple[int, Condition, Condition], Condition] = {}
        self._simpler: dict[tuple[Condition, Condition], Condition] = {}
        self._known: dict[tuple[Condition, Condition], Condition] = {}
        self._overlapping: set[tuple[Condition, Condition]] = set()
        self._fixed: dict[Condition, frozenset[tuple[int, bool]]] = dict.fromkeys(
            (TRUE, FALSE), frozenset()
        )
        self._names: dict[Condition, Condition] = {}
        self._meanings: dict[Condition, Condition] = {}  # of the names
        self._solver = Solver(TRUE, self._clauses, self._spend)

    def fresh(self, time: int | None = None) -> Condition:
        """A condition that is independent of all others.

        Diagrams stay small if a test of a value has the `time`, by `clock`, when that was made.
        """
        return self._node(((time or next(self.clock)) << 32) + len(self._nodes), FALSE, TRUE)

    def named(self, condition: Condition) -> Condition:
        """An equal condition: the same one if it is small, or else its name."""
        if self._sizes[condition] <= MAX_UNNAMED:
            return condition
        if condition not in self._names:
            name = self.fresh()
            self._names[condition], self._names[-condition] = name, -name
            self._meanings[name], self._meanings[-name] = condition, -condition
        return self._names[condition]

    def shortened(self, condition: Condition) -> Condition:
        """An equal condition: the outcomes that it fixes, and a name for the rest."""
        fixed = TRUE
        for variable, outcome in sorted(self._fixed_by(condition)):
            fixed = self._node(variable, *((FALSE, fixed) if outcome else (fixed, FALSE)))
        return self.both(fixed, self.named(self.given(condition, fixed)))

    def _fixed_by(self, condition: Condition) -> frozenset[tuple[int, bool]]:
        """The variables that have only one possible outcome where it holds, with that outcome."""
        if condition not in self._fixed:
            variable, low, high = self._nodes[condition]
            if FALSE in (low, high):
                fixed = self._fixed_by(high if low == FALSE else low) | {(variable, low == FALSE)}
            else:
                fixed = self._fixed_by(low) & self._fixed_by(high)
            self._fixed[condition] = fixed
        return self._fixed[condition]

    def both(self, a: Condition, b: Condition) -> Condition:
        if b == TRUE or a == b:
            return a
        if a == TRUE:
            return b
        if a in (FALSE, -b) or b == FALSE:
            return FALSE
        key = (a, b) if a < b else (b, a)
        result = self._known.get(key)
        if result is None:
            variable, a_low, b_low, a_high, b_high = self._expand(a, b)
            low, high = self.both(a_low, b_low), self.both(a_high, b_high)
            result = self._known[key] = low if low == high else self._node(variable, low, high)
        return result

    def overlap(self, a: Condition, b: Condition) -> bool:
        """Is `both(a, b)` other than FALSE? This stops at the first way in which both hold."""
        if a in (FALSE, -b) or b == FALSE:
            return False
        if a in (TRUE, b) or b == TRUE:
            return True
        key = (a, b) if a < b else (b, a)
        if result := self._known.get(key):
            return result != FALSE
        if key not in self._overlapping:
            _, a_low, b_low, a_high, b_high = self._expand(a, b)
            if not (self.overlap(a_high, b_high) or self.overlap(a_low, b_low)):
                self._known[key] = FALSE
                return False
            self._overlapping.add(key)
        return True

    def either(self, a: Condition, b: Condition) -> Condition:
        return -self.both(-a, -b)

    def given(self, condition: Condition, context: Condition) -> Condition:
        """An equal condition wherever `context` holds, without the tests that it decides."""
        if context in (TRUE, FALSE) or condition in (TRUE, FALSE):
            return condition
        if abs(condition) == abs(context):
            return TRUE if condition == context else FALSE
        key = condition, context
        if key not in self._simpler:
            self._simpler[key] = self._restrict(condition, context)
        return self._simpler[key]

    def _restrict(self, condition: Condition, context: Condition) -> Condition:
        """Coudert and Madre's operation of this name."""
        variable, low, if_low, high, if_high = self._expand(condition, context)
        if low == high:
            return self.given(condition, self.either(if_low, if_high))
        if if_low == FALSE:
            return self.given(high, if_high)
        if if_high == FALSE:
            return self.given(low, if_low)
        return self._node(variable, self.given(low, if_low), self.given(high, if_high))

    def can_hold(self, condition: Condition) -> bool:
        """Is it possible, given the assumptions and what its names stand for?"""
        if condition in (TRUE, FALSE):
            return condition == TRUE
        waiting, variables = self.assumptions, self.variables(condition)
        while related := [e for e in waiting if not variables.isdisjoint(self.variables(e))]:
            waiting = [each for each in waiting if variables.isdisjoint(self.variables(each))]
            variables = variables.union(*map(self.variables, related))
        unrelated = set(waiting)
        return self._solver.can_hold(
            [condition, *(e for e in self.assumptions if e not in unrelated)]
        )

    def _spend(self, steps: int) -> None:
        self.allowance -= steps
        if self.allowance < 0:
            raise TooIntricateError

    def _clauses(self, condition: Condition) -> list[Clause]:
        """What else must hold if this does."""
        variable, low, high = self._nodes[condition]
        test = self._unique[variable, FALSE, TRUE]
        if abs(condition) != test:
            return [(-condition, -test, high), (-condition, test, low), (-condition, low, high)]
        return [(-condition, self._meanings[condition])] if condition in self._meanings else []

    def is_plainly_ruled_out(self, condition: Condition) -> bool:
        """Does one small assumption exclude it? This is far quicker than `can_hold`."""
        variables, nodes = self.variables(condition), self._nodes
        return any(
            not self.overlap(condition, each)
            for each in self.assumptions
            if nodes[each][0] in variables  # the quickest of these tests
            if self.size(each) < SMALL and self.variables(each) <= variables
        )

    def variables(self, condition: Condition) -> frozenset[int]:
        """Those that it tests, and those of what its names stand for."""
        root = abs(condition)
        if root not in self._variables:
            seen, waiting = {TRUE}, [root]
            while waiting:
                if (index := abs(waiting.pop())) not in seen:
                    seen.add(index)
                    waiting += self._nodes[index][1:]
            own = frozenset(self._nodes[each][0] for each in seen - {TRUE})
            tests = (self._unique[variable, FALSE, TRUE] for variable in own)
            meanings = filter(None, map(self._meanings.get, tests))
            self._variables[root] = own.union(*map(self.variables, meanings))
        return self._variables[root]

    def size(self, condition: Condition) -> int:
        """How many tests it takes to spell it out as a tree."""
        return self._sizes[condition]

    def _expand(self, a: Condition, b: Condition) -> tuple[int, int, int, int, int]:
        """The newest variable of the two, what they are if it is false, and if it is true."""
        self.allowance -= 1
        if self.allowance < 0:
            raise TooIntricateError
        (variable, a_low, a_high), (other, b_low, b_high) = self._nodes[a], self._nodes[b]
        if variable == other:
            return variable, a_low, b_low, a_high, b_high
        if variable > other:
            return variable, a_low, b, a_high, b
        return other, a, b_low, a, b_high

    def _node(self, variable: int, low: Condition, high: Condition) -> Condition:
        if low == high:
            return low
        node = variable, low, high
        index = self._unique.get(node)
        if index is None:
            index = len(self._nodes)
            opposite = variable, -low, -high
            self._nodes[index], self._nodes[-index] = node, opposite
            self._unique[node], self._unique[opposite] = index, -index
            self._sizes[index] = self._sizes[-index] = 1 + self._sizes[low] + self._sizes[high]
        return index
