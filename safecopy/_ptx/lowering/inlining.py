"""Lowers a kernel's control flow to `Step` objects, and inlines every function that it calls.

PTX passes each argument and result of a call in a `.param` variable, which it addresses as memory.
Such a variable is called a *frame* here. `stack` lists the calls that are being inlined, starting
with the kernel itself.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..._tracking import Mode
from ..instructions import COMPUTE_OPCODES
from ..syntax.arguments import ptx_layout
from ..syntax.parser import PtxModule, Statement, UnsupportedPtxError, elements, read_parameters
from .builder import LoweredKernel, StepBuilder
from .compute_instructions import lower_compute
from .memory_instructions import (
    MEMORY_LOWERINGS,
    emit_access,
    emit_unknown_effects,
    lower_load_or_store,
    lower_unknown,
)
from .speculation import SpeculatedLoads, SpeculatedRead
from .steps import FROM_DATA, FROM_PRINTF, Operand, Step

MAX_CALL_DEPTH = 48


@dataclass(frozen=True)
class _InlinedCall:
    """A call that is being inlined, with the frames that hold its arguments and results."""

    name: str
    inputs: list[str]
    results: list[str]


def lower_kernel(module: PtxModule, name: str) -> LoweredKernel:
    """Lower the kernel `name`. Raise `UnsupportedPtxError` if that is not possible."""
    parameters = read_parameters(module.functions[name].parameters)
    names = (each.name for each in parameters)
    kernel = LoweredKernel(parameters=dict(zip(names, ptx_layout(parameters), strict=True)))
    try:
        _inline(module, kernel, [_InlinedCall(name, list(kernel.parameters), [])])
    except (ValueError, LookupError, OverflowError) as error:  # malformed operands
        raise UnsupportedPtxError from error
    return kernel


def _inline(module: PtxModule, kernel: LoweredKernel, stack: list[_InlinedCall]) -> None:
    """Emit the steps of the innermost call on `stack`."""
    if len(stack) > MAX_CALL_DEPTH:
        raise UnsupportedPtxError
    call = stack[-1]
    function = module.functions[call.name]
    formal = read_parameters(function.parameters) + read_parameters(function.results)
    parameter_frames = dict(
        zip((each.name for each in formal), call.inputs + call.results, strict=True)
    )
    builder = StepBuilder(module, kernel, module.body(call.name), parameter_frames)
    speculation = SpeculatedLoads(builder.body, module.variables, builder.used_bytes)
    for at, statement in enumerate(builder.body.statements):
        builder.scope = statement.scope
        for read in speculation.reads.get(at, ()):
            _emit_speculated_read(builder, read)
        if at in speculation.loads:  # its access is emitted where the value is used
            lower_load_or_store(builder, statement, emits_access=False)
        elif statement.guard is None:
            _lower_statement(builder, statement, stack)
        elif statement.opcode == "bra":
            label = builder.resolve(statement.operands[0], "label")
            builder.emit(Step("branch", "", (builder.value(statement.guard),), note=label))
        else:  # skip the statement if its guard is false
            with builder.skipped_if(builder.make("xor", builder.value(statement.guard), 1)):
                _lower_statement(builder, statement, stack)
    builder.emit(Step("label", note=builder.suffix))  # `ret` jumps here


def _emit_speculated_read(builder: StepBuilder, read: SpeculatedRead) -> None:
    """Emit a speculated load's access, guarded by the conditions under which it is used."""
    builder.kernel.speculated_variables.add(read.variable)
    is_used: Operand = 1
    for condition in read.conditions:
        is_used = builder.make("and", is_used, builder.value(condition), bits=1)
    with builder.skipped_if(builder.make("xor", is_used, 1)):
        emit_access(builder, builder.value(f"{read.variable}+{read.offset}"), Mode.READ, read.size)


def _lower_statement(builder: StepBuilder, statement: Statement, stack: list[_InlinedCall]) -> None:
    """Lower one statement. The caller deals with its guard."""
    match statement.opcode, statement.operands:
        case ":" | "bra" as opcode, [label]:
            builder.emit(
                Step("label" if opcode == ":" else "jump", note=builder.resolve(label, "label"))
            )
        case "brx", [index, table]:  # a `switch`: one branch for each case, the last unconditional
            for case, label in enumerate(builder.body.branch_tables[table]):
                test = builder.make("eq", builder.value(index), case, bits=32)
                last = case == len(builder.body.branch_tables[table]) - 1
                builder.emit(
                    Step("branch", "", (1 if last else test,), note=builder.resolve(label, "label"))
                )
        case "ret", []:
            builder.emit(Step("jump", note=builder.suffix))
        case "exit" | "trap" as opcode, []:
            builder.emit(Step(opcode))
        case "call", _:
            _lower_call(builder, statement, stack)
        case "mbarrier", _:
            builder.emit(Step("barrier"))
            lower_compute(builder, statement)
        case opcode, _ if opcode in COMPUTE_OPCODES:
            lower_compute(builder, statement)
        case opcode, _:
            MEMORY_LOWERINGS.get(opcode, lower_unknown)(builder, statement)


def _lower_call(builder: StepBuilder, statement: Statement, stack: list[_InlinedCall]) -> None:
    """Lower `call (results), name, (inputs)`, in which either list may be absent."""
    operands = list(statement.operands)
    results = elements(operands.pop(0)) if operands[0].startswith("(") else []
    name, inputs = operands[0], elements(operands[1]) if operands[1:] else []
    call = _InlinedCall(
        name, *([builder.resolve(each, "param") for each in side] for side in (inputs, results))
    )
    builder.kernel.symbols.update(dict.fromkeys(call.inputs + call.results, "frame"))
    active_copies = [each for each in stack if each.name == name]
    if name not in builder.module.functions:
        _lower_external_call(builder, call)
    elif not active_copies:
        _inline(builder.module, builder.kernel, [*stack, call])
    elif len(active_copies) == 1:
        # The call is recursive. One more copy of the function stands for all deeper levels. That
        # copy may or may not run, and the values of its arguments are unknown.
        _copy_pointers(builder, call.inputs, call.inputs)
        with builder.skipped_if(builder.unknown_value()):
            _inline(builder.module, builder.kernel, [*stack, call])
        _copy_pointers(builder, call.results, call.results)
    else:
        # A recursive call from the second copy is not inlined. Its pointer arguments flow to the
        # second copy's parameters, and the second copy's results flow back.
        _copy_pointers(builder, active_copies[-1].inputs, call.inputs)
        _copy_pointers(builder, call.results, active_copies[-1].results)
        # If any code so far can end the thread, the call that is not inlined may do so too.
        with builder.skipped_if(builder.unknown_value()):
            if "exit" in (step.op for step in builder.kernel.steps):
                builder.emit(Step("exit"))


def _copy_pointers(builder: StepBuilder, targets: list[str], sources: list[str]) -> None:
    """Fill each target frame with unknown values, which may point wherever its source's values do.

    Copying a frame to itself thus discards its numbers, but keeps the roots of its pointers.
    """
    for target, source in zip(targets, sources, strict=True):
        loaded = _load_at_unknown_offset(builder, builder.make("symbol", note=source))
        value = builder.make("opaque_pointer", loaded, note=FROM_DATA)
        address = builder.make("add", builder.make("symbol", note=target), builder.unknown_value())
        builder.emit(Step("store", "", (address, 0, value), note="param"))


def _load_at_unknown_offset(builder: StepBuilder, frame: Operand) -> Operand:
    """Return a register that may hold any of the values in the frame at the address `frame`."""
    return builder.make("load", builder.make("add", frame, builder.unknown_value()), 0)


def _lower_external_call(builder: StepBuilder, call: _InlinedCall) -> None:
    """Lower a call to a function that the module does not define."""
    frames = [builder.make("symbol", note=frame) for frame in call.inputs]
    result = builder.unknown_value()
    match call.name, frames:
        case "__assertfail", _:
            builder.emit(Step("trap"))
        case "malloc", _:
            # The host cannot copy to or from the device heap, so it is as private as shared memory.
            result = builder.make("generic", result, note="shared")
        case "free", _:
            pass
        case "vprintf", [template, values]:
            # `printf` reads its format, and any string that it prints. The lengths are unknown.
            with builder.skipped_if(builder.unknown_value()):
                emit_access(builder, builder.make("load", template, 0), Mode.READ, size=0)
                if builder.module.may_print_strings:
                    value = _load_at_unknown_offset(builder, builder.make("load", values, 0))
                    string = builder.make("printf_argument", value, note=FROM_PRINTF)
                    emit_access(builder, string, Mode.READ, size=0)
        case name, _:
            indirect = name.startswith("%")  # the callee is a register
            reason = "it calls through a pointer" if indirect else f"it calls `{name[:60]}`"
            emit_unknown_effects(
                builder, reason, *(_load_at_unknown_offset(builder, frame) for frame in frames)
            )
            # The result may be any pointer, like a value that is loaded from global memory.
            result = builder.make("load", result, 0, note="global")
    for frame in call.results:
        builder.emit(
            Step("store", "", (builder.make("symbol", note=frame), 0, result), note="param")
        )
