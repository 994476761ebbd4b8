"""Can several conditions hold at once? A SAT solver answers without building their conjunction.

It learns a clause from each conflict, in the usual way. Its literals are conditions, and the
clauses of one are made only once it is taken to hold, so most of a large diagram is never visited.

One question is usually much like the one before. So the solver keeps the clauses that it has
learned, and its guesses repeat its last answer where they can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

Clause: TypeAlias = Sequence[int]  # at least one of these literals holds

CLAUSES_PER_STEP = 4  # looking at so many takes about as long as one step in a diagram


class Solver:
    def __init__(
        self, true: int, clauses_of: Callable[[int], Iterable[Clause]], spend: Callable[[int], None]
    ) -> None:
        """`clauses_of` gives what a literal demands. `spend` is told of the steps taken."""
        self._clauses_of, self._spend = clauses_of, spend
        self._trail = [true]  # the literals that are taken to hold, in order
        self._levels = {true: 0}  # for each, how many guesses had been made
        self._reasons: dict[int, Clause] = {}
        self._guesses: list[tuple[int, int]] = []  # the trail's length and `_settled` at each
        self._propagated = self._settled = 1  # positions in the trail
        self._demands: dict[int, list[Clause]] = {}  # by the literal that makes them
        self._affected: dict[int, list[Clause]] = defaultdict(list)  # by a literal that they negate
        self._latest: dict[int, int] = {}  # of a literal and its negation, the one that held last

    def can_hold(self, literals: Sequence[int]) -> bool:
        """The literals are the first guesses, so no clause that is learned depends on them."""
        self._go_back(0)
        while True:
            if conflict := self._propagate():
                self._learn(conflict)
                continue
            level = len(self._guesses)
            guess = literals[level] if level < len(literals) else self._next_guess()
            if guess is None or -guess in self._levels:
                return guess is None
            self._guesses.append((len(self._trail), self._settled))
            self._enforce([guess])

    def _enforce(self, clause: Clause) -> bool:
        """Take the clause's last possible literal to hold. False if none is possible."""
        levels = self._levels
        possible = [each for each in clause if -each not in levels]
        if len(possible) == 1 and (literal := possible[0]) not in levels:
            levels[literal], self._reasons[literal] = len(self._guesses), clause
            self._latest[abs(literal)] = literal
            self._trail.append(literal)
        return bool(possible)

    def _add(self, clause: Clause) -> None:
        for literal in clause:
            self._affected[-literal].append(clause)

    def _propagate(self) -> Clause | None:
        """Take all that follows. Returns a clause that has become false."""
        while self._propagated < len(self._trail):
            literal = self._trail[self._propagated]
            self._spend(1 + len(self._affected[literal]) // CLAUSES_PER_STEP)
            self._propagated += 1
            if literal not in self._demands:
                self._demands[literal] = list(self._clauses_of(literal))
                for clause in self._demands[literal]:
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
                    guess = next(each for each in clause if -each not in levels)
                    return self._latest.get(abs(guess), guess)
            self._settled += 1
            self._spend(self._settled % CLAUSES_PER_STEP == 0)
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
        learned = [-last, *(-each for each in causes if levels[each])]
        self._go_back(max((levels[each] for each in causes), default=0))
        self._add(learned)
        self._enforce(learned)

    def _go_back(self, level: int) -> None:
        """Keep only the first `level` guesses, and what follows from them."""
        if level < len(self._guesses):
            kept, self._settled = self._guesses[level]
            for literal in self._trail[kept:]:
                del self._levels[literal]
            del self._trail[kept:], self._guesses[level:]
            self._propagated = kept
