"""Where each register may point, whatever the launch and the order of the steps.

PTX does not tell pointers from integers. So an origin has a rank, which says how sure we are that
it is an address, and a sum points where its higher-ranked operand does, or on a tie, either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..lowering.builder import Program
from ..lowering.steps import SPECIALS, TEXT, Operand, Root, Step
from ..syntax.parser import UnreadableError

MAX_WORK = 3_000_000  # steps visited, and origins combined
SMALL, INTEGER, WIDE, ADDRESS = range(4)
ADDITIVE = ("add", "or", "xor", "and")


class Origin(NamedTuple):
    rank: int
    kind: str  # null, root, frame, private or unknown
    name: Root = ""  # for an unknown origin, the reason
    offset: int | None = None  # within a frame, if it is known


Origins = frozenset[Origin]
Cell = tuple[int | None, int]  # an offset in a frame, and a size

NULL = Origin(SMALL, "null")
NUMBER = Origin(INTEGER, "unknown", "it makes a pointer from an integer")
LOADED = Origin(WIDE, "unknown", "it loads a pointer from memory")
PRIVATE = Origin(ADDRESS, "private")
_NULLS, _NUMBERS = frozenset([NULL]), frozenset([NUMBER])


def overlap(one: Cell, other: Cell) -> bool:
    if one[0] is None or other[0] is None:
        return True
    return one[0] < other[0] + other[1] and other[0] < one[0] + one[1]


class Flow:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.registers: dict[str, Origins] = dict.fromkeys(SPECIALS, _NUMBERS)
        self.escaped: set[Root] = set()  # frames that unseen code may change
        self._frames: dict[Root, dict[Cell, Origins]] = defaultdict(dict)
        self._work, self._changed = 0, True
        while self._changed:
            self._changed, escaped = False, len(self.escaped)
            for step in program.steps:
                self._visit(step)
            self._changed |= len(self.escaped) > escaped

    def of(self, operand: Operand) -> Origins:
        if isinstance(operand, int):
            return _NULLS if abs(operand) < 1 << 20 else _NUMBERS
        return self.registers.get(operand, frozenset())

    def cells(self, step: Step) -> Iterator[tuple[Origin, Cell]]:
        """The places that a load or a store may reach."""
        for origin in self.of(step.args[0]) - _NULLS:
            offset = None if origin.offset is None else origin.offset + int(step.args[1])
            yield origin, (offset, step.bits // 8)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise UnreadableError

    def _visit(self, step: Step) -> None:
        self._spend(3)
        if step.dest:
            old, new = self.of(step.dest), frozenset(self._result(step))
            if not new <= old and (merged := _merged(old, new)) != old:
                self.registers[step.dest], self._changed = merged, True
        elif step.op == "wild":
            self._escape(origin for arg in step.args for origin in self.of(arg))
        elif step.op == "store":
            value = self.of(step.args[2])
            for origin, cell in self.cells(step):
                if origin.kind != "frame" or origin.name in self.escaped:
                    self._escape(value)
                    continue
                frame = self._frames[origin.name]
                old = frame.get(cell, frozenset())
                frame[cell] = _merged(old, value)
                self._changed |= frame[cell] != old

    def _escape(self, origins: Iterable[Origin]) -> None:
        for origin in origins:
            if origin.kind == "frame" and origin.name not in self.escaped:
                self.escaped.add(origin.name)
                self._changed = True

    def _result(self, step: Step) -> Iterable[Origin]:
        op, args = step.op, [self.of(arg) for arg in step.args]
        if op == "mov" or (op == "wrap" and step.bits == 64):
            return args[0]
        if op in ("select", "min", "max"):
            return args[0] | args[1]
        if op == "load":
            return [each for place in self.cells(step) for each in self._load(*place)]
        if op == "symbol":
            kind = self.program.symbols[step.note]
            return [Origin(ADDRESS, kind, step.note, 0 if kind == "frame" else None)]
        if op == "generic" and step.note == "shared":
            return [each if each.kind == "private" else PRIVATE for each in args[0]]
        if op == "generic":
            return [each if each == NULL else each._replace(rank=ADDRESS) for each in args[0]]
        if op == "blend":  # what is printed as text is not one of the numbers beside it
            numbers = NULL if step.note == TEXT else NUMBER
            return [numbers if each == NUMBER else each._replace(offset=None) for each in args[0]]
        if op == "and" and any(isinstance(arg, int) and 0 <= arg < 1 << 32 for arg in step.args):
            return _NUMBERS
        if op in ADDITIVE or op == "sub":
            self._spend(len(args[0]) * len(args[1]))
            return [each for a in args[0] for b in args[1] for each in self._sum(step, a, b)]
        if op not in ("lt", "eq"):
            self._escape(origin for arg in args for origin in arg)
        return _NUMBERS

    def _sum(self, step: Step, a: Origin, b: Origin) -> Iterator[Origin]:
        if step.op == "sub" and b.rank >= WIDE:
            same = a.kind != "unknown" and (a.kind, a.name) == (b.kind, b.name)
            yield NUMBER if same or a == NULL else a._replace(offset=None)
            return
        for origin, other, literal in ((a, b, step.args[1]), (b, a, step.args[0])):
            if origin.rank < other.rank:
                continue
            if origin.offset is None:
                yield origin
            elif isinstance(literal, int) and _adds(step.op, origin.offset, literal):
                yield origin._replace(offset=origin.offset + literal)
            else:
                yield origin._replace(offset=None)

    def _load(self, origin: Origin, cell: Cell) -> Iterator[Origin]:
        offset, size = cell
        if origin.kind != "frame" or origin.name in self.escaped:
            self._escape(each for held in self._frames[origin.name].values() for each in held)
            yield LOADED if size == 8 else NUMBER
        elif (span := self.program.parameters.get(str(origin.name))) is not None:
            starts = span[: len(span) - 7 : 8] if offset is None else [span.start + offset]
            self._spend(len(starts))
            yield from [Origin(WIDE, "root", at) for at in starts] if size == 8 else _NUMBERS
        else:
            self._spend(len(self._frames[origin.name]))
            for other, held in self._frames[origin.name].items():
                if size == other[1] == 8 and (offset == other[0] or None in (offset, other[0])):
                    yield from held
                elif overlap(cell, other):
                    self._escape(held)
                    yield NUMBER


def _adds(op: str, offset: int, literal: int) -> bool:
    """The compiler writes `or` for `add` where a frame's alignment leaves the bits clear."""
    return op == "add" or (op == "or" and 0 <= literal < 8 and not offset & literal)


def _merged(old: Origins, new: Origins) -> Origins:
    """The union, in which two offsets in one frame become an unknown one, so that loops settle."""
    both = old | new
    if len(both) == 1:
        return both
    frames = [origin.name for origin in both if origin.kind == "frame"]
    return frozenset(
        each._replace(offset=None) if each.kind == "frame" and frames.count(each.name) > 1 else each
        for each in both
    )
