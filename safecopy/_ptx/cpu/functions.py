"""Translates one PTX function to a C function that can stop and resume.

A register that is live at a stop is kept in the thread's stack of registers. The others are local
variables in C, which the compiler can keep in the CPU's registers.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..lowering.used_bytes import UsedBytes
from ..syntax.parser import Statement
from . import collectives, compute, memory
from .control import ControlFlow, UndefinedFunctionError
from .operands import FunctionTranslation, KernelTranslation
from .types import Instruction, NotCoveredError

FRAME_ALIGNMENT = 32  # that of the widest access

_TRANSLATORS = compute.TRANSLATORS | memory.TRANSLATORS | collectives.TRANSLATORS
_C_REGISTER = re.compile(r"\br(\d+)\b")


class UntranslatableError(Exception):
    """A kernel cannot be translated. The text is a clause that says why, such as "it uses X"."""

    def __init__(self, reason: str, statement: Statement | None = None) -> None:
        super().__init__(reason)
        self.statement = statement


@dataclass(frozen=True)
class CFunction:
    declarations: str  # its prototype, and the sizes of its frames
    definition: str
    local_size: int
    register_count: int  # in its frame on the stack of registers; 0 if it needs no frame
    callees: set[str]


@dataclass(frozen=True)
class _CStatement:
    """The C for one instruction. A set of registers is an integer with a bit for each."""

    code: str
    reads: int
    overwrites: int
    successors: list[int]  # the positions of the instructions that may run next
    may_stop: bool


def translate_function(kernel: KernelTranslation, name: str) -> CFunction:
    state = FunctionTranslation(kernel, name)
    instructions = list(map(Instruction.of, state.body.statements))
    control, used_bytes = ControlFlow(state, instructions), UsedBytes(state.body.statements)
    statements = [
        _translate(state, each, position, control, used_bytes)
        for position, each in enumerate(instructions)
    ]
    saved = _live_at_stops(statements)
    # Slot 0 says where the function resumes.
    numbers = range(len(state.registers))
    slots = {number: slot for slot, number in enumerate((n for n in numbers if saved >> n & 1), 1)}
    register_count = 1 + len(slots) if state.stop_count or not state.is_kernel else 0
    local_size = state.frame.size + -state.frame.size % FRAME_ALIGNMENT
    prototype = (
        f"{'INLINE' if state.is_kernel else 'static'} State function_{state.number}("
        "Thread *restrict t, Block *restrict block, const Constants *constants, "
        "u64 *restrict registers, char *local)"
    )
    resumes = " ".join(f"case {n}: goto resume{n};" for n in range(1, state.stop_count + 1))
    code = _C_REGISTER.sub(
        lambda found: f"registers[{slots[n]}]" if (n := int(found[1])) in slots else found[0],
        "\n".join(each.code for each in statements),
    )
    lines = [
        f"{prototype} {{ State state;",
        *(f"u64 r{number} = 0;" for number in numbers if number not in slots),
        f"switch (registers[0]) {{ {resumes} }}" if resumes else "",
        code,
        f"return {'EXITED' if state.is_kernel else 'RETURNED'}; }}",
    ]
    sizes = f"REGISTERS_{state.number} = {register_count}, LOCAL_{state.number} = {local_size}"
    declarations = f"{prototype};\nenum {{ {sizes} }};"
    return CFunction(declarations, "\n".join(lines), local_size, register_count, control.callees)


def _translate(
    state: FunctionTranslation,
    instruction: Instruction,
    position: int,
    control: ControlFlow,
    used_bytes: UsedBytes,
) -> _CStatement:
    statement, stops_before = instruction.statement, state.stop_count
    state.begin(statement)
    try:
        guard = statement.guard and state.value(statement.guard)
        if instruction.opcode in ("ld", "ldu"):
            code = memory.translate_load(state, instruction, used_bytes)
        else:
            code = control.translate(instruction, position) or _TRANSLATORS[instruction.opcode](
                state, instruction
            )
    except UndefinedFunctionError as error:
        reason = f"it calls `{str(error)[:100]}`, which its module does not define"
        raise UntranslatableError(reason, statement) from None
    except (NotCoveredError, LookupError, ValueError, ArithmeticError) as error:
        # The last three mean that the opcode, a modifier or the operands are not as in any table.
        name = ".".join((statement.opcode, *statement.modifiers))
        special = [x for x in statement.operands if isinstance(error, KeyError) and x in error.args]
        what = (
            f"the register `{special[0][:100]}`" if special else f"the instruction `{name[:100]}`"
        )
        raise UntranslatableError(f"it uses {what}, which is not simulated", statement) from None
    successors = [control.positions[label] for label in state.jumps_to]
    if guard or instruction.opcode not in ("bra", "brx", "ret", "exit"):
        successors.append(position + 1)
    code = f"if ({guard}) {{ {code} }}" if guard else code
    may_stop = state.stop_count > stops_before
    return _CStatement(code, state.reads, 0 if guard else state.writes, successors, may_stop)


def _live_at_stops(statements: list[_CStatement]) -> int:
    """Return the registers that are live before any instruction at which the thread may stop."""
    live = [0] * (len(statements) + 1)
    has_changed = any(each.may_stop for each in statements)
    while has_changed:
        has_changed = False
        for position in reversed(range(len(statements))):
            statement, after = statements[position], 0
            for successor in statement.successors:
                after |= live[successor]
            before = statement.reads | (after & ~statement.overwrites)
            has_changed |= before != live[position]
            live[position] = before
    saved = 0
    for statement, before in zip(statements, live, strict=False):
        saved |= before if statement.may_stop else 0
    return saved
