"""Conditions on a program's path, as binary decision diagrams.

A condition is an integer and `-condition` is its negation. Equivalent conditions are the same
integer, so one that cannot hold is exactly FALSE.
"""

from __future__ import annotations

from itertools import count
from typing import TypeAlias

Condition: TypeAlias = int

TRUE, FALSE = 1, -1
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
        self._nodes = [(0, FALSE, FALSE), (0, TRUE, TRUE)]
        self._sizes = [0, 0]
        self._unique: dict[tuple[int, Condition, Condition], Condition] = {}
        self._simpler: dict[tuple[Condition, Condition], Condition] = {}
        self._known: dict[tuple[Condition, Condition], Condition] = {}

    def fresh(self, time: int | None = None) -> Condition:
        """A condition that is independent of all others.

        Diagrams stay small if a test of a value has the `time`, by `clock`, when that was made.
        """
        index = len(self._nodes)
        node = ((time or next(self.clock)) << 32) + index, FALSE, TRUE
        self._nodes.append(node)
        self._sizes.append(1)
        self._unique[node] = index
        return index

    def both(self, a: Condition, b: Condition) -> Condition:
        if b == TRUE or a == b:
            return a
        if a == TRUE:
            return b
        if a in (FALSE, -b) or b == FALSE:
            return FALSE
        key = (a, b) if a < b else (b, a)
        return self._known.get(key) or self._known.setdefault(key, self._expand(a, b))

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
        self.allowance -= 1
        variable = max(self._nodes[abs(condition)][0], self._nodes[abs(context)][0])
        (low, high), (if_low, if_high) = (self._branches(e, variable) for e in (condition, context))
        if low == high:
            return self.given(condition, self.either(if_low, if_high))
        if if_low == FALSE:
            return self.given(high, if_high)
        if if_high == FALSE:
            return self.given(low, if_low)
        return self._node(variable, self.given(low, if_low), self.given(high, if_high))

    def _branches(self, condition: Condition, variable: int) -> tuple[Condition, Condition]:
        top, low, high = self._nodes[abs(condition)]
        if top != variable:
            return condition, condition
        return (low, high) if condition > 0 else (-low, -high)

    def can_hold(self, condition: Condition) -> bool:
        """Is it possible, given the assumptions?"""
        waiting = self.assumptions
        while condition not in (TRUE, FALSE):
            variables = self.variables(condition)
            related = [each for each in waiting if not variables.isdisjoint(self.variables(each))]
            if not related:
                break
            waiting = [each for each in waiting if variables.isdisjoint(self.variables(each))]
            for each in sorted(related, key=self.size):
                condition = self.both(condition, each)
        return condition != FALSE

    def is_plainly_ruled_out(self, condition: Condition) -> bool:
        """Does one small assumption exclude it? This is far quicker than `can_hold`."""
        variables = self.variables(condition)
        return any(
            self.both(condition, each) == FALSE
            for each in self.assumptions
            if self.size(each) < SMALL and self.variables(each) <= variables
        )

    def variables(self, condition: Condition) -> frozenset[int]:
        root = abs(condition)
        if root not in self._variables:
            seen, waiting = {TRUE}, [root]
            while waiting:
                if (index := abs(waiting.pop())) not in seen:
                    seen.add(index)
                    waiting += self._nodes[index][1:]
            self._variables[root] = frozenset(self._nodes[each][0] for each in seen - {TRUE})
        return self._variables[root]

    def size(self, condition: Condition) -> int:
        """How many tests it takes to spell it out as a tree."""
        return self._sizes[abs(condition)]

    def _expand(self, a: Condition, b: Condition) -> Condition:
        self.allowance -= 1
        if self.allowance < 0:
            raise TooIntricateError
        nodes = self._nodes
        first, second = nodes[abs(a)], nodes[abs(b)]
        if first[0] < second[0]:
            a, b, first, second = b, a, second, first
        (variable, a_low, a_high), (other, b_low, b_high) = first, second
        if a < 0:
            a_low, a_high = -a_low, -a_high
        if other != variable:
            b_low = b_high = b
        elif b < 0:
            b_low, b_high = -b_low, -b_high
        return self._node(variable, self.both(a_low, b_low), self.both(a_high, b_high))

    def _node(self, variable: int, low: Condition, high: Condition) -> Condition:
        nodes = self._nodes
        if low == high:
            return low
        sign = 1 if high > 0 else -1
        node = variable, sign * low, sign * high
        index = self._unique.setdefault(node, len(nodes))
        if index == len(nodes):
            nodes.append(node)
            self._sizes.append(1 + self._sizes[abs(low)] + self._sizes[abs(high)])
        return sign * index
