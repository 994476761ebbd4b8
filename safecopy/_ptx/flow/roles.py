"""What a kernel may do through each root, whatever the launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..._tracking import Mode
from ..lowering.steps import Operand, Root, Step
from .points_to import NUMBER, Flow


class Target(NamedTuple):
    """Where one access may go."""

    roots: frozenset[Root]
    elsewhere: bool  # it may also go to memory that is not a root's


class Roles:
    def __init__(self, flow: Flow) -> None:
        self.modes: dict[Root, frozenset[Mode]] = {}
        self.wild: frozenset[Mode] = frozenset()  # what it may do to any memory at all
        self.doubt: str | None = None  # why
        self.targets: dict[Step, Target] = {}  # of the accesses that may go through a root
        for step in flow.program.steps:
            if step.op == "wild":
                self._lose(step.mode, step.note)
            elif step.op == "access":
                self._note(step, flow)

    def _note(self, step: Step, flow: Flow) -> None:
        origins = flow.of(step.args[0]) or {NUMBER}
        roots = frozenset(origin.name for origin in origins if origin.kind == "root")
        for root in roots:
            self.modes[root] = self.modes.get(root, frozenset()) | {step.mode}
        for reason in sorted(str(origin.name) for origin in origins if origin.kind == "unknown"):
            self._lose(step.mode, reason)
        if roots:
            self.targets[step] = Target(roots, any(origin.kind != "root" for origin in origins))

    def _lose(self, mode: Mode, reason: str) -> None:
        self.wild, self.doubt = self.wild | {mode}, self.doubt or reason


def excuse_first_guesses(flow: Flow) -> None:
    """An atomic made of `atomicCAS` starts with a plain read, which may be stale: it is no race."""
    steps = flow.program.steps
    writers = defaultdict(list)
    for index, step in enumerate(steps):
        writers[step.dest].append(index)

    def reads_behind(register: Operand) -> Iterator[int]:
        seen, waiting = {register}, [register]
        while waiting and len(seen) < 64:
            for index in writers.get(str(waiting.pop()), ()):
                step = steps[index]
                if step.op == "load" and steps[index - 1].op == "access":
                    yield index - 1
                sources = step.args[:1] if step.op in ("mov", "wrap") else ()
                if step.op == "load" and step.note != "global":
                    sources = stored.get(frozenset(flow.cells(step)), ())
                waiting += set(sources) - seen
                seen.update(sources)

    swaps = [index for index, step in enumerate(steps) if (step.op, step.note) == ("store", "cas")]
    stored: dict[object, tuple[Operand, ...]] = {}
    for step in steps if swaps else ():
        if step.op == "store" and any(each.kind == "frame" for each in flow.of(step.args[0])):
            place = frozenset(flow.cells(step))
            stored[place] = (*stored.get(place, ()), step.args[2])
    for swap in swaps:
        address, _, expected = steps[swap].args
        for index in reads_behind(expected):
            if flow.of(steps[index].args[0]) == flow.of(address):
                steps[index] = steps[index]._replace(mode=Mode.ATOMIC)
