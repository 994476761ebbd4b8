"""Finds speculated loads: those that the compiler may have hoisted out of a condition.

A load from a module variable at a fixed offset cannot fault. So the compiler turns
`flag ? table[1] : 0` into an unconditional load and a select. To match the source, such a read is
*counted* (added to the footprint) where its value is used, and only under the conditions that
select it. `at` is a statement's index in its function.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..._bytesets.byte_runs import merge_ranges
from ..instructions import COMPUTE_OPCODES
from ..syntax.parser import FunctionBody, Statement, elements, operand_types
from ..syntax.variables import Variable
from .used_bytes import UsedBytes

# Beyond these limits, a read is counted at the load itself.
MAX_USES = 256  # the most uses followed from one loaded value
BASE_WORK, WORK_PER_STATEMENT = 8192, 16  # the budget of uses followed in one function
WORK_PER_READ = 64  # charged for each read that is moved, since it adds steps

_REGISTER = re.compile(r"%\w+")
_FIXED_ADDRESS = re.compile(r"\[([\w$]+)(?:\+(\d{1,18}))?\]")
_ENDS_A_BASIC_BLOCK = (":", "bra", "brx", "call", "ret", "exit", "trap")
# The compute opcodes, except those that pass an operand to other threads of the warp.
_PURE = COMPUTE_OPCODES - {"shfl", "vote", "redux", "match", "mma", "movmatrix"}
_FIRST_OPERAND_IS_RESULT = COMPUTE_OPCODES | {"ld", "ldu", "atom"}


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

    def __init__(
        self, body: FunctionBody, variables: Mapping[str, Variable], used: UsedBytes
    ) -> None:
        self.loads: set[int] = set()  # the indices of the speculated loads
        # The reads that count at each statement.
        self.reads: dict[int, list[SpeculatedRead]] = defaultdict(list)
        self._statements = statements = body.statements
        reads_at = (_reads_if_speculable(each, variables, used) for each in statements)
        candidates = {at: reads for at, reads in enumerate(reads_at) if reads}
        if not candidates:
            return
        # For each register, the indices of the statements that read it and that write it.
        self._readers: dict[str, list[int]] = defaultdict(list)
        self._writers: dict[str, list[int]] = defaultdict(list)
        for at, each in enumerate(statements):
            for name in _registers_written(each):
                self._writers[name].append(at)
            for name in _registers_read(each):
                self._readers[name].append(at)
        # For each statement, the number of the basic block that control is in just after it.
        self._block_numbers = list(
            accumulate(each.opcode in _ENDS_A_BASIC_BLOCK for each in statements)
        )
        self._work_left = BASE_WORK + WORK_PER_STATEMENT * len(statements)
        for at, reads in candidates.items():  # `reads` and `uses` are by destination register
            uses = {name: self._use_sites(at, name) for name in reads if reads[name]}
            work = WORK_PER_READ * sum(map(len, uses.values()))
            is_any_read_moved = any(found != {_UseSite(at)} for found in uses.values())
            if is_any_read_moved and work <= self._work_left:
                self._work_left -= work
                self.loads.add(at)
                for name, found in uses.items():
                    for use, conditions in sorted(found):
                        self.reads[use] += (replace(r, conditions=conditions) for r in reads[name])

    def _use_sites(self, load: int, register: str) -> set[_UseSite]:
        """Return where the value in `register`, or a value computed from it, has an effect.

        `load` is the index of the statement that loads the register.
        Return the load itself if the value is certain to be used, or cannot be followed.
        """
        at_the_load, found = {_UseSite(load)}, set[_UseSite]()
        if not self._is_set_once(register):
            return at_the_load
        worklist: list[tuple[str, tuple[str, ...]]] = [(register, ())]
        seen = set(worklist)
        while worklist:
            name, conditions = worklist.pop()
            for at in self._readers[name]:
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
                # An unconditional use in the load's own basic block is certain to happen.
                is_same_block = self._block_numbers[at - 1] == self._block_numbers[load]
                is_certain = _UseSite(at) in found and is_same_block
                self._work_left -= 1
                if is_certain or len(seen) + len(found) > MAX_USES or self._work_left < 0:
                    return at_the_load
        return found or at_the_load

    def _conditions(self, statement: Statement, name: str) -> Iterator[str]:
        """Yield the predicates that must hold for the register `name` to affect the statement."""
        needs = [statement.guard] if statement.guard else []
        is_logic = statement.modifiers == ("pred",)
        match statement.opcode, statement.operands:
            case "selp", [_, chosen, other, test] if chosen != other:
                needs.append(test if name == chosen else f"!{test}")
            case "and" | "or" as opcode, [_, a, b] if is_logic:
                # One side matters only if the other is true for `and`, or false for `or`.
                needs.append(("!" if opcode == "or" else "") + (b if name == a else a))
        for need in needs:
            if (test := need.removeprefix("!")) != name and self._is_set_once(test):
                yield need

    def _is_set_once(self, register: str) -> bool:
        """Return whether one statement writes the register, so all its uses get that result."""
        return len(self._writers[register]) == 1


def _reads_if_speculable(
    statement: Statement, variables: Mapping[str, Variable], used: UsedBytes
) -> dict[str, list[SpeculatedRead]]:
    """Map each destination register to its reads, if the statement could be a speculated load."""
    if statement.opcode != "ld" or statement.guard or len(statement.operands) != 2:
        return {}
    address = _FIXED_ADDRESS.fullmatch(statement.operands[1])
    types = operand_types(statement.modifiers)
    if not (address and types):
        return {}
    variable, offset = address.groups()
    # The first modifier must be the variable's state space, which rules out `ld.volatile`.
    space = variables[variable].space if variable in variables else None
    if statement.modifiers[0] != space or space == "shared":
        return {}
    _, bits = types[-1]
    start, size = int(offset or 0), bits // 8
    offsets = used.of(statement)
    return {
        name: [
            SpeculatedRead(variable, start + low, high - low)
            for low, high in merge_ranges((at, at + 1) for at in offsets if at // size == index)
        ]
        for index, name in enumerate(elements(statement.operands[0]))
    }


def _registers_written(statement: Statement) -> list[str]:
    """Return the registers that the statement writes, and possibly some that it only reads."""
    first = statement.operands[0] if statement.operands else ""
    return [] if first.startswith("[") else _REGISTER.findall(first)


def _registers_read(statement: Statement) -> set[str]:
    first_source = 1 if statement.opcode in _FIRST_OPERAND_IS_RESULT else 0
    operands = statement.operands[first_source:]
    return set(_REGISTER.findall(" ".join((statement.guard or "", *operands))))
