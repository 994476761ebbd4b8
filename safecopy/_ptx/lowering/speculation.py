"""Finds the reads that the compiler may have moved out from behind a condition.

A load of a module's variable, at a fixed offset, cannot fault. So `flag ? table[1] : 0` becomes a
load that always happens, and a choice. Such a read counts where its value is used, if it is chosen.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..syntax.parser import Body, Statement, elements, types
from .compute_instructions import COMPUTING
from .used_bytes import UsedBytes, runs

# Past these limits, a read counts where it stands.
MAX_USES = 256  # followed from one value
WORK, WORK_PER_STATEMENT = 8192, 16  # uses followed in one function
READ_WORK = 64  # for each read that is moved, since it adds steps

_REGISTER = re.compile(r"%\w+")
_FIXED_PLACE = re.compile(r"\[([\w$]+)(?:\+(\d{1,18}))?\]")
_ENDS_A_BLOCK = (":", "bra", "brx", "call", "ret", "exit", "trap")
_PURE = COMPUTING - {"shfl", "vote", "redux", "match", "mma", "movmatrix"}  # within one thread
_ONLY_SET_THE_FIRST = COMPUTING | {"ld", "ldu", "atom"}  # of their operands


@dataclass(frozen=True)
class Read:
    variable: str
    offset: int
    size: int
    conditions: tuple[str, ...] = ()  # predicates that all hold; `!` negates one


class _Use(NamedTuple):
    at: int  # a statement
    conditions: tuple[str, ...] = ()


class Speculation:
    def __init__(self, body: Body, variables: Mapping[str, str], used: UsedBytes) -> None:
        self.loads: set[int] = set()  # the statements whose reads count elsewhere
        self.reads: dict[int, list[Read]] = defaultdict(list)  # those that count at each
        self._statements = statements = body.statements
        values_at = (_movable(each, variables, used) for each in statements)
        loads = {at: values for at, values in enumerate(values_at) if values}
        self._users: dict[str, list[int]] = defaultdict(list)
        self._writers: dict[str, list[int]] = defaultdict(list)
        for at, each in enumerate(statements) if loads else ():
            for name in _written(each):
                self._writers[name].append(at)
            for name in _read(each):
                self._users[name].append(at)
        self._blocks = list(accumulate(each.opcode in _ENDS_A_BLOCK for each in statements))
        self._work_left = WORK + WORK_PER_STATEMENT * len(statements)
        for at, values in loads.items():
            uses = {name: self._uses(at, name) for name, reads in values.items() if reads}
            work = READ_WORK * sum(map(len, uses.values()))
            if work <= self._work_left and any(found != {_Use(at)} for found in uses.values()):
                self._work_left -= work
                self.loads.add(at)
                for name, found in uses.items():
                    for use, conditions in sorted(found):
                        self.reads[use] += (replace(r, conditions=conditions) for r in values[name])

    def _uses(self, load: int, register: str) -> set[_Use]:
        """Where the value, or one computed from it, has an effect, and on what conditions."""
        in_place, found = {_Use(load)}, set[_Use]()
        if not self._is_set_once(register):
            return in_place
        waiting: list[tuple[str, tuple[str, ...]]] = [(register, ())]
        seen = set(waiting)
        while waiting:
            name, conditions = waiting.pop()
            for at in self._users[name]:
                statement = self._statements[at]
                needs = (*conditions, *self._conditions(statement, name))
                results = _written(statement)
                is_pure = statement.opcode in _PURE and statement.guard is None
                if is_pure and results and all(map(self._is_set_once, results)):
                    new = {(result, needs) for result in results} - seen
                    seen |= new
                    waiting += new
                else:
                    found.add(_Use(at, needs))
                is_certain = _Use(at) in found and self._blocks[at - 1] == self._blocks[load]
                self._work_left -= 1
                if is_certain or len(seen) + len(found) > MAX_USES or self._work_left < 0:
                    return in_place
        return found or in_place

    def _conditions(self, statement: Statement, name: str) -> Iterator[str]:
        """What must hold for the register `name` to make a difference to the statement."""
        needs = [statement.guard] if statement.guard else []
        is_logic = statement.modifiers == ("pred",)
        match statement.opcode, statement.operands:
            case "selp", [_, chosen, other, test] if chosen != other:
                needs.append(test if name == chosen else f"!{test}")
            case "and" | "or" as opcode, [_, a, b] if is_logic:
                needs.append(("!" if opcode == "or" else "") + (b if name == a else a))
        for need in needs:
            if (test := need.removeprefix("!")) != name and self._is_set_once(test):
                yield need

    def _is_set_once(self, register: str) -> bool:
        return len(self._writers[register]) == 1


def _movable(
    statement: Statement, variables: Mapping[str, str], used: UsedBytes
) -> dict[str, list[Read]]:
    """What each register gets, if this is a load that the compiler was free to move."""
    if statement.opcode != "ld" or statement.guard or len(statement.operands) != 2:
        return {}
    place, kinds = _FIXED_PLACE.fullmatch(statement.operands[1]), types(statement.modifiers)
    if not (place and kinds and statement.modifiers[0] == variables.get(place[1]) != "shared"):
        return {}
    start, size = int(place[2] or 0), kinds[-1][1] // 8
    offsets = used.of(statement)
    return {
        name: [
            Read(place[1], start + run.start, len(run))
            for run in runs([at for at in offsets if at // size == index])
        ]
        for index, name in enumerate(elements(statement.operands[0]))
    }


def _written(statement: Statement) -> list[str]:
    """At least those that it sets."""
    first = statement.operands[0] if statement.operands else ""
    return [] if first.startswith("[") else _REGISTER.findall(first)


def _read(statement: Statement) -> set[str]:
    operands = statement.operands[statement.opcode in _ONLY_SET_THE_FIRST :]
    return set(_REGISTER.findall(" ".join((statement.guard or "", *operands))))
