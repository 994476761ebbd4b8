"""A flow-insensitive points-to analysis: where each register may point, in any launch.

An *origin* is one place that a register may point into. PTX does not distinguish pointers from
integers. So each origin has a rank, which says how likely the value is to be an address. A sum
points where its higher-ranked operand does, or on a tie, where either does.

A *frame* is a local variable or a parameter that PTX addresses as memory, and a *cell* is a range
of bytes in a frame. The analysis follows pointers through cells, unless the frame has *escaped*:
its address has gone where the analysis cannot follow it. `lowering.steps` lists the kinds of step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..lowering.builder import LoweredKernel
from ..lowering.steps import BITWISE_OPS, COMPARISON_OPS, SPECIAL_REGISTERS, Operand, Root, Step
from ..syntax.parser import UnsupportedPtxError

MAX_WORK = 3_000_000  # steps visited, and origins combined
# The ranks: a small literal; any other integer; a 64-bit argument or loaded value, which may be a
# pointer; and a value that is known to be an address.
SMALL, INTEGER, WIDE, ADDRESS = range(4)


class Origin(NamedTuple):
    """One place that a register may point into."""

    rank: int
    # "root", "frame", "unknown", "null" for a literal too small to be an address, or "private" for
    # memory that no other launch or copy can reach, such as shared memory.
    kind: str
    name: Root = ""  # the root or symbol; for an unknown origin, the reason to give in a report
    offset: int | None = None  # the offset within a frame, if it is known
    # For a value loaded from memory, the root at which the chain of loads began, if that is known.
    table: Root | None = None
    is_nested: bool = False  # the chain has more than one load


Origins = frozenset[Origin]
Cell = tuple[int | None, int]  # an offset in a frame (None if unknown), and a size

NULL = Origin(SMALL, "null")
FROM_INTEGER = Origin(INTEGER, "unknown", "it makes a pointer from an integer")
FROM_MEMORY = Origin(WIDE, "unknown", "it loads a pointer from memory")
PRIVATE = Origin(ADDRESS, "private")
_NULLS, _INTEGERS = frozenset([NULL]), frozenset([FROM_INTEGER])


def _loaded_from(address: Origin) -> Origin:
    """Return the origin of eight bytes that are loaded from memory that is not followed."""
    if address.kind == "root":
        return FROM_MEMORY._replace(table=address.name)
    return FROM_MEMORY._replace(table=address.table, is_nested=address.table is not None)


def _cells_may_overlap(one: Cell, other: Cell) -> bool:
    (offset, size), (other_offset, other_size) = one, other
    if offset is None or other_offset is None:
        return True
    return offset < other_offset + other_size and other_offset < offset + size


class PointsTo:
    """The origins of every register of a kernel, found by iterating to a fixed point."""

    def __init__(self, kernel: LoweredKernel) -> None:
        self.kernel = kernel
        self.registers: dict[str, Origins] = dict.fromkeys(SPECIAL_REGISTERS, _INTEGERS)
        # Frames whose address has escaped, so their contents are unknown.
        self.escaped: set[Root] = set()
        # The origins of the values that may be stored in each cell of each frame.
        self._frame_contents: dict[Root, dict[Cell, Origins]] = defaultdict(dict)
        self._work = 0  # counts towards `MAX_WORK`
        self._changed = True  # whether the latest pass over the steps found anything new
        while self._changed:
            self._changed, escaped = False, len(self.escaped)
            for step in kernel.steps:
                self._visit(step)
            self._changed |= len(self.escaped) > escaped

    def origins(self, operand: Operand) -> Origins:
        if isinstance(operand, int):
            return _NULLS if abs(operand) < 1 << 20 else _INTEGERS
        return self.registers.get(operand, frozenset())

    def cells(self, step: Step) -> Iterator[tuple[Origin, Cell]]:
        """Yield each origin that a load or store may address, with the cell within it."""
        address, displacement = step.args[:2]
        for origin in self.origins(address) - _NULLS:
            offset = None if origin.offset is None else origin.offset + int(displacement)
            yield origin, (offset, step.bits // 8)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise UnsupportedPtxError

    def _visit(self, step: Step) -> None:
        """Add the origins that the step gives to a register or a cell, and note any escape."""
        self._spend(3)
        if step.dest:
            old, new = self.origins(step.dest), frozenset(self._result(step))
            if not new <= old and (merged := _widened_union(old, new)) != old:
                self.registers[step.dest], self._changed = merged, True
        elif step.op == "access_anywhere":
            self._escape(origin for arg in step.args for origin in self.origins(arg))
        elif step.op == "store":
            _, _, stored = step.args
            value = self.origins(stored)
            for origin, cell in self.cells(step):
                if origin.kind != "frame" or origin.name in self.escaped:
                    self._escape(value)
                    continue
                frame = self._frame_contents[origin.name]
                old = frame.get(cell, frozenset())
                frame[cell] = _widened_union(old, value)
                self._changed |= frame[cell] != old

    def _escape(self, origins: Iterable[Origin]) -> None:
        """Mark every frame among the origins as escaped."""
        for origin in origins:
            if origin.kind == "frame" and origin.name not in self.escaped:
                self.escaped.add(origin.name)
                self._changed = True

    def _result(self, step: Step) -> Iterable[Origin]:
        """Return the origins of the value that `step` computes."""
        op, args = step.op, [self.origins(arg) for arg in step.args]
        if op == "mov" or (op == "wrap" and step.bits == 64):
            return args[0]
        if op in ("select", "min", "max"):
            return args[0] | args[1]
        if op == "load":
            return [each for place in self.cells(step) for each in self._load(*place)]
        if op == "symbol":
            kind = self.kernel.symbols[step.note]
            return [Origin(ADDRESS, kind, step.note, 0 if kind == "frame" else None)]
        if op == "generic" and step.note == "shared":
            return [each if each.kind == "private" else PRIVATE for each in args[0]]
        if op == "generic":
            return [each if each == NULL else each._replace(rank=ADDRESS) for each in args[0]]
        if op in ("opaque_pointer", "printf_argument"):
            # An argument of `printf` that is a plain integer is printed as a number, so nothing is
            # read through it.
            numbers = NULL if op == "printf_argument" else FROM_INTEGER
            return [
                numbers if each == FROM_INTEGER else each._replace(offset=None) for each in args[0]
            ]
        # Masking an address to its low 32 bits leaves an integer.
        if op == "and" and any(isinstance(arg, int) and 0 <= arg < 1 << 32 for arg in step.args):
            return _INTEGERS
        if op in ("add", "sub") or op in BITWISE_OPS:
            self._spend(len(args[0]) * len(args[1]))
            return [
                each for a in args[0] for b in args[1] for each in self._origins_of_sum(step, a, b)
            ]
        # Any other operation gives an integer. Except after a comparison, that integer may still
        # encode a frame's address, which can no longer be followed.
        if op not in COMPARISON_OPS:
            self._escape(origin for arg in args for origin in arg)
        return _INTEGERS

    def _origins_of_sum(self, step: Step, a: Origin, b: Origin) -> Iterator[Origin]:
        """Yield the origins of a sum, difference or bitwise combination of `a` and `b`."""
        if step.op == "sub" and b.rank >= WIDE:
            # `b` may be a pointer. A difference within one object, or a negation, is an integer.
            same = a.kind != "unknown" and (a.kind, a.name) == (b.kind, b.name)
            yield FROM_INTEGER if same or a == NULL else a._replace(offset=None)
            return
        left, right = step.args[:2]  # the operands whose origins are `a` and `b`
        for origin, other, addend in ((a, b, right), (b, a, left)):
            if origin.rank < other.rank:
                continue
            if origin.offset is None:
                yield origin
            elif isinstance(addend, int) and _is_addition(step.op, origin.offset, addend):
                yield origin._replace(offset=origin.offset + addend)
            else:
                yield origin._replace(offset=None)

    def _load(self, origin: Origin, cell: Cell) -> Iterator[Origin]:
        """Yield the origins of a value that is loaded from `cell` of `origin`."""
        offset, size = cell
        if origin.kind != "frame" or origin.name in self.escaped:
            # The value is not followed, so any frame whose address was stored here escapes too.
            self._escape(
                each for contents in self._frame_contents[origin.name].values() for each in contents
            )
            yield _loaded_from(origin) if size == 8 else FROM_INTEGER
        elif (parameter := self.kernel.parameters.get(str(origin.name))) is not None:
            # Eight bytes of a kernel parameter are a root. At an unknown offset, they may be any
            # aligned word of the parameter.
            starts = (
                parameter[: len(parameter) - 7 : 8]
                if offset is None
                else [parameter.start + offset]
            )
            self._spend(len(starts))
            yield from [Origin(WIDE, "root", at) for at in starts] if size == 8 else _INTEGERS
        else:
            self._spend(len(self._frame_contents[origin.name]))
            for other, contents in self._frame_contents[origin.name].items():
                other_offset, other_size = other
                may_coincide = offset == other_offset or None in (offset, other_offset)
                if size == other_size == 8 and may_coincide:  # a whole pointer is loaded back
                    yield from contents
                elif _cells_may_overlap(cell, other):  # part of a pointer cannot be followed
                    self._escape(contents)
                    yield FROM_INTEGER


def _is_addition(op: str, offset: int, literal: int) -> bool:
    """Return whether `op` adds `literal` to an offset in a frame.

    The compiler writes `or` for `add` where the frame's alignment leaves those bits clear.
    """
    return op == "add" or (op == "or" and 0 <= literal < 8 and not offset & literal)


def _widened_union(old: Origins, new: Origins) -> Origins:
    """Return the union, widening several offsets in one frame to an unknown offset.

    The widening makes the analysis terminate on a loop that advances a pointer.
    """
    both = old | new
    if len(both) == 1:
        return both
    frames = [origin.name for origin in both if origin.kind == "frame"]
    return frozenset(
        each._replace(offset=None) if each.kind == "frame" and frames.count(each.name) > 1 else each
        for each in both
    )
