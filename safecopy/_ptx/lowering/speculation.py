"""Finds speculated loads: those that the compiler may have hoisted out of a condition.

A load from a module variable at a fixed offset cannot fault. So the compiler turns `flag ? table[1]
: 0` into an unconditional load and a select. To match the source, such a read is counted where its
value is used, and only under the conditions that select it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..._bytesets.byte_runs import merge_ranges
from ..syntax.parser import FunctionBody, Statement, elements, operand_types
from .compute_instructions import COMPUTE_OPCODES
from .used_bytes import UsedBytes

# Beyond these limits, a read is counted at the load itself.
MAX_USES = 256  # the most uses followed from one loaded value
BASE_WORK, WORK_PER_STATEMENT = 8192, 16  # the budget of uses followed in one function
WORK_PER_READ = 64  # charged for each read that is moved, since it adds steps

_REGISTER = re.compile(r"%\w+")
_FIXED_ADDRESS = re.compile(r"\[([\w$]+)(?:\+(\d{1,18}))?\]")
_ENDS_A_BLOCK = (":", "bra", "brx", "call", "ret", "exit", "trap")
# No other thread is involved.
_PURE = COMPUTE_OPCODES - {"shfl", "vote", "redux", "match", "mma", "movmatrix"}
_WRITE_ONLY_FIRST_OPERAND = COMPUTE_OPCODES | {"ld", "ldu", "atom"}


@dataclass(frozen=True)
class SpeculatedRead:
    """Bytes of a module variable that a speculated load reads."""

    variable: str
    offset: int
    size: int
    conditions: tuple[str, ...] = ()  # predicates that must all hold; `!` negates one


class _UseSite(NamedTuple):
    """A statement at which a loaded value has an effect, if all the conditions hold."""

    at: int  # the statement's index
    conditions: tuple[str, ...] = ()


class SpeculatedLoads:
    """The speculated loads of one function, and the statements at which their reads count."""

    def __init__(self, body: FunctionBody, variables: Mapping[str, str], used: UsedBytes) -> None:
        self.loads: set[int] = set()  # the indices of the speculated loads
        # The reads that count at each statement.
        self.reads: dict[int, list[SpeculatedRead]] = defaultdict(list)
        self._statements = statements = body.statements
        values_at = (_reads_if_speculable(each, variables, used) for each in statements)
        loads = {at: values for at, values in enumerate(values_at) if values}
        self._users: dict[str, list[int]] = defaultdict(list)
        self._writers: dict[str, list[int]] = defaultdict(list)
        for at, each in enumerate(statements) if loads else ():
            for name in _registers_written(each):
                self._writers[name].append(at)
            for name in _registers_read(each):
                self._users[name].append(at)
        self._blocks = list(accumulate(each.opcode in _ENDS_A_BLOCK for each in statements))
        self._work_left = BASE_WORK + WORK_PER_STATEMENT * len(statements)
        for at, values in loads.items():
            uses = {name: self._use_sites(at, name) for name, reads in values.items() if reads}
            work = WORK_PER_READ * sum(map(len, uses.values()))
            if work <= self._work_left and any(found != {_UseSite(at)} for found in uses.values()):
                self._work_left -= work
                self.loads.add(at)
                for name, found in uses.items():
                    for use, conditions in sorted(found):
                        self.reads[use] += (replace(r, conditions=conditions) for r in values[name])

    def _use_sites(self, load: int, register: str) -> set[_UseSite]:
        """Return where the loaded value, or a value computed from it, has an effect.

        Return the load itself if the value is certain to be used, or cannot be followed.
        """
        in_place, found = {_UseSite(load)}, set[_UseSite]()
        if not self._is_set_once(register):
            return in_place
        worklist: list[tuple[str, tuple[str, ...]]] = [(register, ())]
        seen = set(worklist)
        while worklist:
            name, conditions = worklist.pop()
            for at in self._users[name]:
                statement = self._statements[at]
                needs = (*conditions, *self._conditions(statement, name))
                results = _registers_written(statement)
                is_pure = statement.opcode in _PURE and statement.guard is None
                if is_pure and results and all(map(self._is_set_once, results)):
                    new = {(result, needs) for result in results} - seen
                    seen |= new
                    worklist += new
                else:
                    found.add(_UseSite(at, needs))
                is_certain = _UseSite(at) in found and self._blocks[at - 1] == self._blocks[load]
                self._work_left -= 1
                if is_certain or len(seen) + len(found) > MAX_USES or self._work_left < 0:
                    return in_place
        return found or in_place

    def _conditions(self, statement: Statement, name: str) -> Iterator[str]:
        """Yield the predicates that must hold for the register `name` to affect the statement."""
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


def _reads_if_speculable(
    statement: Statement, variables: Mapping[str, str], used: UsedBytes
) -> dict[str, list[SpeculatedRead]]:
    """Map each destination register to its reads, if the statement could be a speculated load."""
    if statement.opcode != "ld" or statement.guard or len(statement.operands) != 2:
        return {}
    address, types = (
        _FIXED_ADDRESS.fullmatch(statement.operands[1]),
        operand_types(statement.modifiers),
    )
    if not (address and types and statement.modifiers[0] == variables.get(address[1]) != "shared"):
        return {}
    start, size = int(address[2] or 0), types[-1][1] // 8
    offsets = used.of(statement)
    return {
        name: [
            SpeculatedRead(address[1], start + low, high - low)
            for low, high in merge_ranges((at, at + 1) for at in offsets if at // size == index)
        ]
        for index, name in enumerate(elements(statement.operands[0]))
    }


def _registers_written(statement: Statement) -> list[str]:
    """Return the registers that the statement writes, and possibly some that it only reads."""
    first = statement.operands[0] if statement.operands else ""
    return [] if first.startswith("[") else _REGISTER.findall(first)


def _registers_read(statement: Statement) -> set[str]:
    operands = statement.operands[statement.opcode in _WRITE_ONLY_FIRST_OPERAND :]
    return set(_REGISTER.findall(" ".join((statement.guard or "", *operands))))
