"""Can several conditions hold at once? A SAT solver answers without building their conjunction.

It learns a clause from each conflict, in the usual way. Its literals are conditions, and the
clauses of one are made only once it is taken to hold, so most of a large diagram is never visited.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

Clause: TypeAlias = Sequence[int]  # at least one of these literals holds


class Solver:
    def __init__(self, true: int, clauses_of: Callable[[int], Iterable[Clause]]) -> None:
        """`clauses_of` gives what a literal demands. It is asked each time that one is taken."""
        self._clauses_of = clauses_of
        self._trail = [true]  # the literals that are taken to hold, in order
        self._levels = {true: 0}  # for each, how many guesses had been made
        self._reasons: dict[int, Clause] = {}
        self._guesses: list[int] = []  # their positions in the trail
        self._propagated = self._settled = 1  # positions in the trail
        self._demands: dict[int, list[Clause]] = defaultdict(list)  # by the literal that makes them
        self._affected: dict[int, list[Clause]] = defaultdict(list)  # by a literal that they negate

    def can_hold(self, literals: Iterable[int]) -> bool:
        if not all(self._enforce([each]) for each in literals):
            return False
        while True:
            if conflict := self._propagate():
                if not self._guesses:
                    return False
                self._learn(conflict)
            elif guess := self._next_guess():
                self._guesses.append(len(self._trail))
                self._enforce([guess])
            else:
                return True

    def _enforce(self, clause: Clause) -> bool:
        """Take the clause's last possible literal to hold. False if none is possible."""
        levels = self._levels
        possible = [each for each in clause if -each not in levels]
        if len(possible) == 1 and (literal := possible[0]) not in levels:
            levels[literal], self._reasons[literal] = len(self._guesses), clause
            self._trail.append(literal)
        return bool(possible)

    def _add(self, clause: Clause) -> None:
        for literal in clause:
            self._affected[-literal].append(clause)

    def _propagate(self) -> Clause | None:
        """Take all that follows. Returns a clause that has become false."""
        while self._propagated < len(self._trail):
            literal = self._trail[self._propagated]
            self._propagated += 1
            demands = list(self._clauses_of(literal))
            if literal not in self._demands:
                self._demands[literal] = demands
                for clause in demands:
                    self._add(clause)
            for clause in self._affected[literal]:
                if not self._enforce(clause):
                    return clause
        return None

    def _next_guess(self) -> int | None:
        """A literal for the first demand that is not yet met."""
        levels = self._levels
        while self._settled < len(self._trail):
            for clause in self._demands[self._trail[self._settled]]:
                if not any(each in levels for each in clause):
                    return next(each for each in clause if -each not in levels)
            self._settled += 1
        return None

    def _learn(self, conflict: Clause) -> None:
        """Find the one literal since the last guess that led to the conflict, and reverse it."""
        levels, level = self._levels, len(self._guesses)
        causes = {-each for each in conflict}
        for last in reversed(self._trail):
            if last in causes:
                causes.remove(last)
                if all(levels[each] < level for each in causes):
                    break
                causes.update(-each for each in self._reasons[last] if each != last)
        level = max((levels[each] for each in causes), default=0)
        kept = self._guesses[level]
        for literal in self._trail[kept:]:
            del levels[literal]
        del self._trail[kept:], self._guesses[level:]
        self._propagated, self._settled = kept, 1
        learned = [-last, *(-each for each in causes if levels[each])]
        self._add(learned)
        self._enforce(learned)
