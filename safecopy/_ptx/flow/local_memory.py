"""Turns parameters and a thread's own stack into registers, so that no load or store is left."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..lowering.builder import MAX_STEPS
from ..lowering.steps import DATA, SPECIALS, Root, Step
from ..syntax.parser import UnreadableError
from .points_to import Flow

_INDEXED = "an array in local memory"


def promote(flow: Flow) -> list[Step]:
    frames, steps = _Frames(flow), list[Step]()
    for step in flow.program.steps:
        if step.op == "load":
            steps += frames.load(step)
        elif step.op == "store":
            steps += frames.store(step)
        else:
            steps.append(step._replace(op="mov") if step.op == "generic" else step)
        if len(steps) > 2 * MAX_STEPS:
            raise UnreadableError
    # A register that nothing sets, as for a struct's padding, may hold any value.
    known = SPECIALS.union(step.dest for step in steps)
    return [
        step._replace(args=tuple(a if isinstance(a, int) or a in known else 0 for a in step.args))
        for step in steps
    ]


class _Frames:
    """A frame is cut wherever a load or a store begins or ends. Each piece is one register."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._written: set[Root] = set()
        cuts: dict[Root, set[int]] = defaultdict(set)
        for step in flow.program.steps:
            for origin, (offset, size) in flow.cells(step) if step.op in ("load", "store") else ():
                if origin.kind == "frame" and offset is not None:
                    cuts[origin.name] |= {offset, offset + size}
                if step.op == "store":
                    self._written.add(origin.name)
        self._cuts = {frame: sorted(offsets) for frame, offsets in cuts.items()}

    def load(self, step: Step) -> Iterator[Step]:
        fresh, place = self._flow.program.fresh, self._place(step)
        if place is None:
            is_local = all(origin.kind == "frame" for origin in self._flow.of(step.args[0]))
            yield step._replace(op="opaque", args=(), note=_INDEXED if is_local else DATA)
            return
        frame, offset = place
        if (span := self._flow.program.parameters.get(str(frame))) is not None:
            if frame in self._written or not 0 <= offset <= len(span) - step.bits // 8:
                yield step._replace(op="opaque", args=(), note=DATA)
            else:
                yield step._replace(op="argument", args=(span.start + offset,))
            return
        total = ""
        for register, start, end in self._pieces(frame, offset, step.bits // 8):
            part = fresh()
            yield Step("wrap", part, (register,), 8 * (end - start))
            if total:
                yield Step("mul", shifted := fresh(), (part, 1 << 8 * (start - offset)))
                yield Step("add", part := fresh(), (shifted, total))
            total = part
        yield step._replace(op="wrap", args=(total,))

    def store(self, step: Step) -> Iterator[Step]:
        if place := self._place(step):
            frame, offset = place
            for register, start, _ in self._pieces(frame, offset, step.bits // 8):
                if start == offset:
                    yield Step("mov", register, (step.args[2],))
                else:
                    yield Step("shr", register, (step.args[2], 8 * (start - offset)))
            return
        for origin, cell in self._flow.cells(step):
            for register, _, _ in self._pieces(origin.name, *cell):
                yield Step("opaque", register, note=_INDEXED)

    def _place(self, step: Step) -> tuple[Root, int] | None:
        """The frame and the offset, if there is only one that it can be."""
        match list(self._flow.cells(step)):
            case [(origin, (int(offset), _))] if origin.kind == "frame" and step.bits <= 64:
                return None if origin.name in self._flow.escaped else (origin.name, offset)
        return None

    def _pieces(self, frame: Root, offset: int | None, size: int) -> list[tuple[str, int, int]]:
        cuts = self._cuts.get(frame, [])
        if offset is not None:
            cuts = cuts[bisect_left(cuts, offset) : bisect_left(cuts, offset + size) + 1]
        return [(f"{frame}@{start}", start, end) for start, end in pairwise(cuts)]
