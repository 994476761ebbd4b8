"""Emits steps, and resolves the names and operands of PTX statements.

A *step* is one operation of the intermediate representation in `steps`. An *opaque* value is one
that the analysis cannot compute. A *frame* is a local variable or a parameter that PTX addresses as
memory. `text` is always an operand as it is written in the PTX.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..syntax.literals import literal
from ..syntax.parser import FunctionBody, PtxModule, Scope, UnsupportedPtxError, elements
from .steps import FROM_DATA, SPECIAL_REGISTERS, Operand, Step, wrapped
from .used_bytes import UsedBytes

MAX_STEPS = 100_000  # the most steps in a kernel, with every call inlined

_STRING_LITERAL_PREFIXES = ("$str", "__unnamed_")  # the variables that hold string literals


@dataclass
class LoweredKernel:
    """A kernel as one flat list of steps, with all calls inlined."""

    steps: list[Step] = field(default_factory=list)
    # The kind of each symbol: "root" for a module variable, "frame" for a local variable or a
    # parameter, or "private" for memory that no other launch or copy can reach.
    symbols: dict[str, str] = field(default_factory=dict)
    # Each parameter's bytes in the packed arguments.
    parameters: dict[str, range] = field(default_factory=dict)
    # The module variables that are loaded ahead of a condition. See `speculation`.
    speculated_variables: set[str] = field(default_factory=set)
    name_count: int = 0  # how many names `fresh` has returned

    def fresh(self) -> str:
        """Return a new, unique name for a register or a label."""
        self.name_count += 1
        return f"#{self.name_count}"


class StepBuilder:
    """Appends the steps for one inlined copy of a function to a `LoweredKernel`."""

    def __init__(
        self,
        module: PtxModule,
        kernel: LoweredKernel,
        body: FunctionBody,
        parameter_frames: dict[str, str],
    ) -> None:
        self.module, self.kernel, self.body = module, kernel, body
        self.parameter_frames = parameter_frames  # maps each formal parameter to the caller's frame
        self.used_bytes = UsedBytes(body.statements)
        self.suffix = kernel.fresh()  # makes this copy's names unique, and labels its end
        self.scope: Scope = (0,)  # the braces around the statement that is being lowered

    def emit(self, step: Step) -> None:
        if len(self.kernel.steps) >= MAX_STEPS:
            raise UnsupportedPtxError
        self.kernel.steps.append(step)

    def make(
        self, op: str, *args: Operand, bits: int = 64, signed: bool = False, note: str = ""
    ) -> str:
        """Emit a step, and return the new register that holds its result."""
        dest = self.kernel.fresh()
        self.emit(Step(op, dest, args, bits, signed, note))
        return dest

    def assign(self, text: str, value: Operand) -> None:
        """Set the PTX register named `text` to `value`."""
        if text == "_":  # PTX's name for a discarded result
            return
        dest, last = self.resolve(text, "reg"), self.kernel.steps[-1:]
        if last and last[0].dest == value == f"#{self.kernel.name_count}":
            # `value` is a temporary that the last step made, so that step can write `dest` itself.
            self.kernel.steps[-1] = last[0]._replace(dest=dest)
        else:
            self.emit(Step("mov", dest, (value,)))

    def assign_unknown(self, text: str, reason: str) -> None:
        """Give an opaque value to every register in `text`, such as `{%r1,%r2}` or `%r1|%p1`.

        A report prints `reason` after the words "depends on".
        """
        for name in elements(text.replace("|", ",")):
            _, space = self._find(name)
            if space == "reg":
                self.assign(name, self.make("opaque", note=reason))

    @contextmanager
    def skipped_if(self, skip: Operand) -> Iterator[None]:
        """Branch around the steps that the `with` block emits, if `skip` is not 0."""
        label = self.kernel.fresh()
        self.emit(Step("branch", "", (skip,), note=label))
        yield
        self.emit(Step("label", note=label))

    def unknown_value(self) -> Operand:
        """Return a register whose value depends on data, so that a branch on it goes both ways."""
        return self.make("opaque", note=FROM_DATA)

    def resolve(self, text: str, space: str) -> str:
        """Return a name for `text` that is unique in the kernel, across scopes and inlined calls.

        `text` must be declared in the state space `space`.
        """
        name, found = self._find(text)
        if found != space:
            raise UnsupportedPtxError
        return name

    def value(self, text: str, bits: int = 64) -> Operand:
        """Return the literal or register for the PTX operand `text`, emitting steps if needed.

        `bits` matters only for a double-precision literal, which a 32-bit instruction narrows.
        """
        text = text.strip("[]")
        if (number := literal(text, bits)) is not None:
            return wrapped(number)
        if text.count("+") == 1:
            return self.make("add", *map(self.value, text.split("+")))
        if text.startswith("!"):
            return self.make("xor", self.resolve(text[1:], "reg"), 1)
        name, space = self._find(text)
        if space == "reg":
            return name
        if space in ("local", "param", "shared", "global", "const"):
            private = space == "shared" or name.startswith(_STRING_LITERAL_PREFIXES)
            kind = "frame" if space in ("local", "param") else "private" if private else "root"
            self.kernel.symbols[name] = kind
            return self.make("symbol", note=name)
        if text in SPECIAL_REGISTERS:
            return text
        if text == "%laneid":  # the thread's linear index in its block, modulo 32
            rows = self.make("add", self.make("mul", "%tid.z", "%ntid.y"), "%tid.y")
            return self.make(
                "and", self.make("add", self.make("mul", rows, "%ntid.x"), "%tid.x"), 31
            )
        return 32 if text == "WARP_SZ" else self.make("opaque", note=f"`{text[:40]}`")

    def _find(self, text: str) -> tuple[str, str | None]:
        """Return (unique name, state space) for `text`. The space is None if it is undeclared."""
        if found := self.body.find(text, self.scope):
            brace, space = found
            return f"{text}:{brace}{self.suffix}", space
        if text in self.parameter_frames:
            return self.parameter_frames[text], "param"
        variable = self.module.variables.get(text)
        return text, variable.space if variable else None
