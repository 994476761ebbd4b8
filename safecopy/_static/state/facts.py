"""What tests say of unknown values, so that branches on related conditions go together.

Each question about a term is answered with a condition that is built from the earlier answers.
So `n > 4` implies `n > 0` and `n`, and `mode == "a"` excludes `mode == "b"` and `mode is None`.
A value is taken to be an integer, so that `n > 0` is `n >= 1`, until the program shows otherwise.
"""

from __future__ import annotations

import ast
import operator
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeGuard

from .conditions import FALSE, TRUE, Condition, Logic
from .values import NONE, Choice, Const, Container, External, Symbol, Truth, Tuple, Value, integer

MAX_INTEGER = 1 << 64
MAX_MODULUS = 4  # up to this, a remainder is followed case by case
MAX_FIXED = 8  # below this, a number that tests have fixed decides its remainder
MAX_ORIGINS = 6  # how far back a derived value is traced
FILLED = "<filled>"  # the attribute that says whether an unknown container has items

Limit: TypeAlias = tuple[float, bool]  # a number, and whether it counts as below itself
_AROUND_ZERO: list[Limit] = [(0, False), (0, True)]

_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda a, b: a << min(b, 65),
    ast.RShift: operator.rshift,
}


class Facts:
    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.counter_tests = 0  # how many tests a loop's counter has decided
        self.fractions: set[int] = set()  # the terms that need not be integers
        self.integers: set[int] = set()  # the terms that are annotated `int`
        self.repeated: set[int] = set()  # the terms that several calls of unknown code have given
        self._bounds: set[Hashable] = set()
        self._numbers = logic.clock
        self._times: dict[int, int] = {}
        self._terms: dict[Hashable, int] = {}
        self._origins: dict[int, tuple[object, ...]] = {}
        self._differences: dict[int, tuple[int, int]] = {}  # the terms that are `a - b`
        self._truths: dict[int, Condition] = {}
        self._cuts: dict[int, tuple[list[Limit], list[Condition]]] = {}  # "is it below this?"
        self._labels: dict[int, dict[Hashable, Condition]] = {}  # "is it this?"
        self._unlabelled: dict[int, Condition] = {}

    def symbol(self) -> Symbol:
        return Symbol(next(self._numbers))

    def derived(self, *key: object) -> Symbol:
        """An unknown value that tests like any other with the same key."""
        term = self._terms.get(key)
        if term is None:
            term = self._terms[key] = next(self._numbers)
            self._origins[term] = key
        return Symbol(term)

    def identity(self, value: Value) -> Hashable:
        """A key that two values share only if they are equal, or None if there is no such key."""
        if isinstance(value, Const) and value.remainder_of is not None:
            return "%", value.remainder_of, value.value
        key = self.key(value)
        return None if isinstance(value, Choice) or self._may_vary(key, MAX_ORIGINS) else key

    def _may_vary(self, key: object, depth: int) -> bool:
        if isinstance(key, frozenset):
            return True  # the key of a choice does not say which option it is
        if not _is_term(key):
            return False
        origin = self._origins.get(term := key[0], ())
        return (
            term in self.repeated or not depth or any(self._may_vary(e, depth - 1) for e in origin)
        )

    def key(self, value: Value) -> Hashable:
        if isinstance(value, Symbol):
            return value.term, value.offset
        if isinstance(value, Const):
            return value.value
        if isinstance(value, Tuple):
            return self.derived(*map(self.key, value.items)).term, 0
        if isinstance(value, Choice):
            return frozenset(self.key(each) for _, each in value.options)
        return (value.name,) if isinstance(value, External) else value

    def length(self, value: Value) -> Symbol:
        length = self.derived("len", self.key(value), filled := self.truth(value))
        self._truths[length.term] = filled
        self._cuts.setdefault(length.term, ([*_AROUND_ZERO], [FALSE, -filled]))
        return length

    def at_least(self, least: int) -> Symbol:
        symbol = self.length(self.symbol())
        symbol.offset = least
        return symbol

    def truth(self, value: Value) -> Condition:
        if isinstance(value, Truth):
            return value.condition
        if isinstance(value, Container):
            return self._has_items(value)
        if isinstance(value, Symbol):
            if filled := value.attributes.get(FILLED):
                return self.truth(filled)
            if value.role:  # it is a stream, or the like, unless it is None
                return -self.equal(value, NONE)
            return -self.equal(value, Const(0)) if value.offset else self._truth(value.term)
        if isinstance(value, Const):
            self.counter_tests += value.counts
            return TRUE if value.value else FALSE
        if isinstance(value, Choice):
            return self._cases(value, self.truth)
        if isinstance(value, Tuple):
            return TRUE if value.items else FALSE
        if isinstance(value, External):
            return self._truth(self.derived(self.key(value)).term)
        return TRUE

    def _has_items(self, box: Container) -> Condition:
        result = FALSE
        for entry in box.entries:
            filled = self.truth(entry.count) if entry.count else TRUE
            result = self.logic.either(result, self.logic.both(entry.when, filled))
        return result

    def equal(self, a: Value, b: Value) -> Condition:
        if isinstance(a, Choice):
            return self._cases(a, lambda each: self.equal(each, b))
        if isinstance(b, Choice):
            return self._cases(b, lambda each: self.equal(a, each))
        if isinstance(a, Const) and not isinstance(b, Const):
            a, b = b, a
        if isinstance(b, Const):
            self.counter_tests += b.counts or (isinstance(a, Const) and a.counts)
            return self._is(a, b)
        if self.key(a) == self.key(b):
            return TRUE
        if isinstance(a, Symbol) and isinstance(b, Symbol) and (a.offset or b.offset):
            return self.logic.both(-self.less(a, b), -self.less(b, a))
        one, other = self._as_symbol(a).term, self._as_symbol(b).term
        return self._labels.get(other, {}).get((one,)) or self._label(one, (other,))

    def less(self, a: Value, b: Value) -> Condition:
        if isinstance(a, Choice):
            return self._cases(a, lambda each: self.less(each, b))
        if isinstance(b, Choice):
            return self._cases(b, lambda each: self.less(a, each))
        self.counter_tests += any(isinstance(each, Const) and each.counts for each in (a, b))
        low, high = _number(a), _number(b)
        if low is not None and high is not None:
            return TRUE if low < high else FALSE
        x, y = self._as_symbol(a), self._as_symbol(b)
        if high is not None:
            return self._below(x.term, high - x.offset)
        if low is not None:
            return -self._below(y.term, low - y.offset, or_at=True)
        if x.term == y.term:
            return TRUE if x.offset < y.offset else FALSE
        if (difference := self._differences.get(x.term)) and difference[0] == y.term:
            return -self._below(difference[1], x.offset - y.offset, or_at=True)
        if (difference := self._differences.get(y.term)) and difference[0] == x.term:
            return self._below(difference[1], y.offset - x.offset)
        if x.term < y.term:
            return self._below(
                self.derived("-", (x.term, 0), (y.term, 0)).term, y.offset - x.offset
            )
        return -self._below(
            self.derived("-", (y.term, 0), (x.term, 0)).term, x.offset - y.offset, or_at=True
        )

    def note_bound(self, low: Value, high: Value, line: int) -> None:
        """A line tests `low < high`. If it has both `0 < x` and `x < 1`, `x` is no integer."""
        for value, bound, side in ((high, integer(low), 1), (low, integer(high), -1)):
            if isinstance(value, Symbol | External) and bound is not None:
                symbol = self._as_symbol(value)
                self._bounds.add((line, symbol.term, bound, side))
                if (line, symbol.term, bound + side, -side) in self._bounds:
                    self.fractions.add(symbol.term)

    def compute(self, operation: type[ast.operator], a: Value, b: Value) -> Value:
        x, y = integer(a), integer(b)
        if x is not None and y is not None and operation in _ARITHMETIC:
            try:
                result = _ARITHMETIC[operation](x, y)
            except (ArithmeticError, ValueError):
                return self.symbol()
            if isinstance(result, int) and abs(result) < MAX_INTEGER:
                both = [each for each in (a, b) if isinstance(each, Const)]
                terms = (each.remainder_of for each in both if each.remainder_of is not None)
                return Const(result, any(each.counts for each in both), next(terms, None))
        elif operation is ast.Mult and (x in (0, 1) or y in (0, 1)) and _is_counter(a, b):
            factor, other = (a, b) if x is not None else (b, a)
            return other if integer(factor) else factor
        elif operation is ast.Mod and x is not None and 0 <= x <= MAX_MODULUS:
            return self._small_remainder(a, x, b)
        elif x is not None and operation is ast.Add and isinstance(b, Symbol | External):
            return self.compute(operation, b, a)
        elif y is not None and isinstance(a, Symbol | External):
            a = self._as_symbol(a)
            if operation in (ast.Add, ast.Sub):
                shifted = Symbol(a.term)
                shifted.offset, shifted.parent = a.offset + (y if operation is ast.Add else -y), a
                return shifted
            modulus = y if operation is ast.Mod else 2 if (operation, y) == (ast.BitAnd, 1) else 0
            if 1 < modulus <= MAX_MODULUS:
                return self._remainder(a, modulus)
        elif operation is ast.Sub and all(isinstance(each, Symbol | External) for each in (a, b)):
            return self._difference(self._as_symbol(a), self._as_symbol(b))
        return self._apply(operation, a, b)

    def _difference(self, a: Symbol, b: Symbol) -> Value:
        """`a - b`, which is less than `a` wherever `b` is positive."""
        if a.term == b.term:
            return Const(a.offset - b.offset)
        result = self._apply(ast.Sub, Symbol(a.term), Symbol(b.term))
        result.offset = a.offset - b.offset
        self._differences[result.term] = a.term, b.term
        return result

    def _apply(self, operation: type[ast.operator], a: Value, b: Value) -> Symbol:
        return self.derived(operation, self.key(a), self.key(b))

    def _remainder(self, symbol: Symbol, modulus: int) -> Value:
        chooser = self.derived("%", (symbol.term, 0), modulus)
        term, logic = symbol.term, self.logic
        values = [
            Const((r + symbol.offset) % modulus, remainder_of=chooser.term) for r in range(modulus)
        ]
        choice = self.one_of(values, chooser)
        assert isinstance(choice, Choice)
        # Where a loop's tests have fixed the number, as after three passes, they fix this too.
        limits = self._cuts.get(term, ([], []))[0]
        for number in range(MAX_FIXED):
            if (number, True) in limits or (number + 1, False) in limits:
                is_it = self._is(Symbol(term), Const(number))
                choice.options = [
                    (
                        logic.either(when, is_it)
                        if r == number % modulus
                        else logic.both(when, -is_it),
                        v,
                    )
                    for r, (when, v) in enumerate(choice.options)
                ]
        return choice

    def _small_remainder(self, number: Value, value: int, modulus: Value) -> Value:
        """The index into a ring of unknown size. Its code need not work with only one slot."""
        if not value:
            return number
        options = [(self.less(number, modulus), number)]
        for size in range(2, value + 1):
            remainder = self.compute(ast.Mod, number, Const(size))
            options.append((self.equal(modulus, Const(size)), remainder))
        options.append((self.less(modulus, Const(2)), self._apply(ast.Mod, number, modulus)))
        return Choice(options)

    def one_of(self, values: Sequence[Value], chooser: Symbol | None = None) -> Value:
        if len(values) == 1:
            return values[0]
        term = (chooser or self.symbol()).term
        cases = [self._label(term, each) for each in range(len(values) - 1)]
        return Choice(list(zip([*cases, self._unlabelled[term]], values, strict=True)))

    def _is(self, value: Value, constant: Const) -> Condition:
        both, wanted = self.logic.both, constant.value
        if isinstance(value, Const):
            return TRUE if value.value == wanted else FALSE
        if wanted is None and not isinstance(value, Symbol | External):
            return FALSE
        if isinstance(wanted, bool) or (isinstance(value, Truth) and wanted in (0, 1)):
            return self.truth(value) if wanted else -self.truth(value)
        symbol = self._as_symbol(value)
        if isinstance(wanted, int | float):
            at = wanted - symbol.offset
            return both(-self._below(symbol.term, at), self._below(symbol.term, at, or_at=True))
        truth = self._truth(symbol.term)
        return both(truth if wanted else -truth, self._label(symbol.term, wanted))

    def _cases(self, choice: Choice, test: Callable[[Value], Condition]) -> Condition:
        result = FALSE
        for when, value in choice.options:
            result = self.logic.either(result, self.logic.both(when, test(value)))
        return self.logic.named(result)

    def _as_symbol(self, value: Value) -> Symbol:
        return value if isinstance(value, Symbol) else self.derived(self.key(value))

    def _truth(self, term: int) -> Condition:
        return self._truths.get(term) or self._truths.setdefault(term, self._about(term))

    def _about(self, term: int) -> Condition:
        return self.logic.fresh(self._time(term))

    def _time(self, term: int) -> int:
        """When a term was made, or the latest of those that it is derived from."""
        if term not in self._times:
            origins = (each[0] for each in self._origins.get(term, ()) if _is_term(each))
            self._times[term] = max(map(self._time, origins), default=term)
        return self._times[term]

    def _label(self, term: int, label: Hashable) -> Condition:
        labels = self._labels.setdefault(term, {})
        if label not in labels:
            rest, fresh = self._unlabelled.get(term, TRUE), self._about(term)
            labels[label] = self.logic.both(rest, fresh)
            self._unlabelled[term] = self.logic.both(rest, -fresh)
        return labels[label]

    def _below(self, term: int, number: float, or_at: bool = False) -> Condition:
        logic, limit = self.logic, (number, or_at)
        if isinstance(number, float):
            self.fractions.add(term)
        if term not in self._cuts:
            truth = self._truth(term)
            negative = logic.both(truth, self._about(term))
            self._cuts[term] = [*_AROUND_ZERO], [negative, logic.either(negative, -truth)]
        limits, answers = self._cuts[term]
        at = bisect_left(limits, limit)
        if limits[at : at + 1] == [limit]:
            return answers[at]
        twin = at if or_at else at - 1  # to an integer, `<= 0` and `< 1` are the same
        same = (number + 1, False) if or_at else (number - 1, True)
        if term not in self.fractions and 0 <= twin < len(limits) and limits[twin] == same:
            answer = answers[twin]
        else:
            lower = answers[at - 1] if at else FALSE
            upper = answers[at] if at < len(answers) else TRUE
            answer = logic.either(lower, logic.both(upper, self._about(term)))
        limits.insert(at, limit)
        answers.insert(at, answer)
        return answer


def _number(value: Value) -> float | None:
    if isinstance(value, Const) and isinstance(value.value, int | float):
        return value.value
    return None


def _is_counter(*values: Value) -> bool:
    return any(isinstance(each, Const) and each.counts for each in values)


def _is_term(key: object) -> TypeGuard[tuple[int, int]]:
    """Is it the key of an unknown value?"""
    return isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], int)
