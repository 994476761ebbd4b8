from __future__ import annotations

from collections.abc import Sequence

from ..tracking import Mode
from .bytesets import NOTHING, ByteSet
from .inlining import flatten
from .launches import Launch, Use
from .origins import Flow
from .steps import Root
from .syntax import Source, Unreadable

__all__ = ["ByteSet", "Kernel", "Launch", "Module", "Root", "Use"]


class Kernel:
    def __init__(self, source: Source, name: str) -> None:
        program = flatten(source, name)
        flow = Flow(program)
        self.offsets = tuple(span.start for span in program.parameters.values())
        self.roles: dict[Root, frozenset[Mode]] = {}
        self.wild: frozenset[Mode] = frozenset()
        self.doubt: str | None = None
        for step in program.steps:
            if step.op == "wild":
                self.wild, self.doubt = self.wild | {step.mode}, step.note
            for origin in flow.of(step.args[0]) if step.op == "access" else ():
                if origin.kind == "root":
                    self.roles[origin.name] = self.roles.get(origin.name, frozenset()) | {step.mode}
                elif origin.kind == "unknown":
                    self.wild, self.doubt = self.wild | {step.mode}, str(origin.name)

    def bounds(self, launch: Launch) -> Sequence[Use]:
        doubt = "the launch is too large to work out"
        return [Use(r, m, None, NOTHING, False, doubt) for r, ms in self.roles.items() for m in ms]

    footprint = bounds


class Module:
    def __init__(self, text: str) -> None:
        self._source = Source(text)

    def kernel(self, name: str) -> Kernel | None:
        try:
            return Kernel(self._source, name) if name in self._source.functions else None
        except Unreadable:
            return None
