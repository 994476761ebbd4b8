"""Names and operands: what every instruction needs in order to become steps."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..syntax.parser import Body, PtxModule, Scope, UnreadableError, elements, integer
from .steps import DATA, SPECIALS, Operand, Step, wrapped
from .used_bytes import UsedBytes

MAX_STEPS = 100_000  # in a kernel, with every call inlined

_FLOAT = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_LITERAL_TEXT = ("$str", "__unnamed_")  # variables that the compiler makes for strings


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    # Every symbol is a "root", a "frame" (a thread's own stack or parameters), or "private":
    # memory that no other launch or copy can reach.
    symbols: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, range] = field(default_factory=dict)  # within the packed arguments
    names: int = 0

    def fresh(self) -> str:
        self.names += 1
        return f"#{self.names}"


class Writer:
    """Appends the steps for one inlined copy of a function."""

    def __init__(
        self, source: PtxModule, program: Program, body: Body, bound: dict[str, str]
    ) -> None:
        self.source, self.program, self.body = source, program, body
        self.bound = bound  # the frame behind each of its parameters
        self.used_bytes = UsedBytes(body.statements)
        self.suffix = program.fresh()
        self.scope: Scope = (0,)

    def emit(self, step: Step) -> None:
        if len(self.program.steps) >= MAX_STEPS:
            raise UnreadableError
        self.program.steps.append(step)

    def make(
        self, op: str, *args: Operand, bits: int = 64, signed: bool = False, note: str = ""
    ) -> str:
        """A new register that holds the result."""
        dest = self.program.fresh()
        self.emit(Step(op, dest, args, bits, signed, note))
        return dest

    def assign(self, text: str, value: Operand) -> None:
        if text == "_":
            return
        dest, last = self.declared(text, "reg"), self.program.steps[-1:]
        if last and last[0].dest == value == f"#{self.program.names}":
            self.program.steps[-1] = last[0]._replace(dest=dest)  # it was made only for this
        else:
            self.emit(Step("mov", dest, (value,)))

    def forget(self, text: str, reason: str) -> None:
        """Every register in the operand `text` gets a value that cannot be worked out."""
        for name in elements(text.replace("|", ",")):
            if self._find(name)[1] == "reg":
                self.assign(name, self.make("opaque", note=reason))

    @contextmanager
    def unless(self, skip: Operand) -> Iterator[None]:
        label = self.program.fresh()
        self.emit(Step("branch", "", (skip,), note=label))
        yield
        self.emit(Step("label", note=label))

    def perhaps(self) -> Operand:
        return self.make("opaque", note=DATA)

    def declared(self, text: str, space: str) -> str:
        name, found = self._find(text)
        if found != space:
            raise UnreadableError
        return name

    def value(self, text: str, bits: int = 64) -> Operand:
        text = text.strip("[]")
        if (literal := integer(text)) is not None:
            return wrapped(literal)
        if number := _FLOAT.fullmatch(text):
            if number[2] and bits == 32:
                narrow = struct.pack("<f", *struct.unpack(">d", bytes.fromhex(number[2])))
                return int.from_bytes(narrow, "little")
            return wrapped(int(number[1] or number[2], 16))
        if text.count("+") == 1:
            return self.make("add", *map(self.value, text.split("+")))
        if text.startswith("!"):
            return self.make("xor", self.declared(text[1:], "reg"), 1)
        name, space = self._find(text)
        if space == "reg":
            return name
        if space in ("local", "param", "shared", "global", "const"):
            private = space == "shared" or name.startswith(_LITERAL_TEXT)
            kind = "frame" if space in ("local", "param") else "private" if private else "root"
            self.program.symbols[name] = kind
            return self.make("symbol", note=name)
        if text in SPECIALS:
            return text
        if text == "%laneid":
            rows = self.make("add", self.make("mul", "%tid.z", "%ntid.y"), "%tid.y")
            return self.make(
                "and", self.make("add", self.make("mul", rows, "%ntid.x"), "%tid.x"), 31
            )
        return 32 if text == "WARP_SZ" else self.make("opaque", note=f"`{text[:40]}`")

    def _find(self, text: str) -> tuple[str, str | None]:
        """The name's unique form, and its state space."""
        numbered = text.rstrip("0123456789") + "<"
        for braces in self.scope:
            names = self.body.names
            if space := names.get((braces, text)) or names.get((braces, numbered)):
                return f"{text}:{braces}{self.suffix}", space
        if text in self.bound:
            return self.bound[text], "param"
        return text, self.source.variables.get(text)
