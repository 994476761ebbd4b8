"""Promotes parameters and local variables to registers, as a compiler's mem2reg pass does.

A *frame* is one such parameter or variable, which PTX addresses as memory. A *cell* is the (offset,
size) that a load or store addresses in a frame. A frame is split into *pieces* wherever a cell
begins or ends, and each piece becomes one register. `lowering.steps` lists the kinds of step.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..lowering.builder import MAX_STEPS
from ..lowering.steps import FROM_DATA, SPECIAL_REGISTERS, Root, Step
from ..syntax.parser import UnsupportedPtxError
from .points_to import PointsTo

_FROM_LOCAL_ARRAY = "an array in local memory"  # a report prints this after "depends on"


def promote_to_registers(points_to: PointsTo) -> list[Step]:
    """Return the kernel's steps with every `load`, `store` and `generic` replaced.

    A load from a kernel parameter becomes an `argument`, and one from a known offset of a frame
    reads registers. Any other load gives an opaque value.
    """
    frames, steps = _FrameRegisters(points_to), list[Step]()
    for step in points_to.kernel.steps:
        if step.op == "load":
            steps += frames.load(step)
        elif step.op == "store":
            steps += frames.store(step)
        else:
            steps.append(step._replace(op="mov") if step.op == "generic" else step)
        if len(steps) > 2 * MAX_STEPS:
            raise UnsupportedPtxError
    # A register that nothing sets, such as a struct's padding, may hold any value, so use 0.
    defined = SPECIAL_REGISTERS.union(step.dest for step in steps)
    return [
        step._replace(args=tuple(a if isinstance(a, int) or a in defined else 0 for a in step.args))
        for step in steps
    ]


class _FrameRegisters:
    """Splits each frame into pieces, and rewrites loads and stores to use their registers."""

    def __init__(self, points_to: PointsTo) -> None:
        self._points_to = points_to
        self._written: set[Root] = set()  # the frames and roots that some store may write to
        boundaries: dict[Root, set[int]] = defaultdict(set)
        for step in points_to.kernel.steps:
            if step.op not in ("load", "store"):
                continue
            for origin, (offset, size) in points_to.cells(step):
                if origin.kind == "frame" and offset is not None:
                    boundaries[origin.name] |= {offset, offset + size}
                if step.op == "store":
                    self._written.add(origin.name)
        # For each frame, the offsets at which its pieces begin and end.
        self._boundaries = {frame: sorted(offsets) for frame, offsets in boundaries.items()}

    def load(self, step: Step) -> Iterator[Step]:
        """Yield the steps that replace a load, which may assemble its value from several pieces."""
        fresh, location = self._points_to.kernel.fresh, self._exact_location(step)
        if location is None:
            is_local = all(
                origin.kind == "frame" for origin in self._points_to.origins(step.args[0])
            )
            yield step._replace(
                op="opaque", args=(), note=_FROM_LOCAL_ARRAY if is_local else FROM_DATA
            )
            return
        frame, offset = location
        if (parameter := self._points_to.kernel.parameters.get(str(frame))) is not None:
            # The value is the launch's argument, unless the kernel overwrites or overruns it.
            if frame in self._written or not 0 <= offset <= len(parameter) - step.bits // 8:
                yield step._replace(op="opaque", args=(), note=FROM_DATA)
            else:
                yield step._replace(op="argument", args=(parameter.start + offset,))
            return
        total = ""  # the register that holds the pieces so far, each shifted into its place
        for register, start, end in self._pieces(frame, offset, step.bits // 8):
            part = fresh()
            yield Step("wrap", part, (register,), 8 * (end - start))
            if total:
                yield Step("mul", shifted := fresh(), (part, 1 << 8 * (start - offset)))
                yield Step("add", part := fresh(), (shifted, total))
            total = part
        yield step._replace(op="wrap", args=(total,))

    def store(self, step: Step) -> Iterator[Step]:
        """Yield the steps that replace a store.

        If its location is not known exactly, each piece that it may write gets an opaque value.
        """
        if location := self._exact_location(step):
            frame, offset = location
            _, _, value = step.args
            for register, start, _ in self._pieces(frame, offset, step.bits // 8):
                if start == offset:
                    yield Step("mov", register, (value,))
                else:
                    yield Step("shr", register, (value, 8 * (start - offset)))
            return
        for origin, cell in self._points_to.cells(step):
            for register, _, _ in self._pieces(origin.name, *cell):
                yield Step("opaque", register, note=_FROM_LOCAL_ARRAY)

    def _exact_location(self, step: Step) -> tuple[Root, int] | None:
        """Return the frame and offset that the step addresses, if both are known exactly.

        Return None for an escaped frame too, since it may be written through an unknown pointer.
        """
        match list(self._points_to.cells(step)):
            case [(origin, (int(offset), _))] if origin.kind == "frame" and step.bits <= 64:
                return None if origin.name in self._points_to.escaped else (origin.name, offset)
        return None

    def _pieces(self, frame: Root, offset: int | None, size: int) -> list[tuple[str, int, int]]:
        """Return (register, start, end) for each piece of a cell, or with no offset, of a frame."""
        boundaries = self._boundaries.get(frame, [])
        if offset is not None:
            boundaries = boundaries[
                bisect_left(boundaries, offset) : bisect_left(boundaries, offset + size) + 1
            ]
        return [(f"{frame}@{start}", start, end) for start, end in pairwise(boundaries)]
