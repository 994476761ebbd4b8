"""One flat list of steps for a kernel and everything that it calls."""

from __future__ import annotations

from dataclasses import dataclass

from ..._tracking import Mode
from ..syntax.parser import PtxModule, Statement, UnreadableError, elements, read_parameters
from .builder import Program, Writer
from .compute_instructions import COMPUTING, compute
from .memory_instructions import TRANSFERS, access, anything, move, unknown
from .speculation import Read, Speculation
from .steps import DATA, TEXT, Operand, Step

MAX_CALLS = 48  # calls inside calls


@dataclass(frozen=True)
class _Call:
    name: str
    inputs: list[str]  # frames
    results: list[str]


def flatten(source: PtxModule, name: str) -> Program:
    program, end = Program(), 0
    for parameter in read_parameters(source.functions[name].parameters):
        start = end + -end % parameter.alignment
        end = start + parameter.size
        program.parameters[parameter.name] = range(start, end)
    try:
        _inline(source, program, [_Call(name, list(program.parameters), [])])
    except (ValueError, LookupError, OverflowError) as error:  # operands that do not fit
        raise UnreadableError from error
    return program


def _inline(source: PtxModule, program: Program, stack: list[_Call]) -> None:
    if len(stack) > MAX_CALLS:
        raise UnreadableError
    call = stack[-1]
    function = source.functions[call.name]
    formal = read_parameters(function.parameters) + read_parameters(function.results)
    bound = dict(zip((each.name for each in formal), call.inputs + call.results, strict=True))
    out = Writer(source, program, source.body(call.name), bound)
    speculation = Speculation(out.body, source.variables, out.used_bytes)
    for at, statement in enumerate(out.body.statements):
        out.scope = statement.scope
        for read in speculation.reads.get(at, ()):
            _read_if_chosen(out, read)
        if at in speculation.loads:
            move(out, statement, is_an_access=False)
        elif statement.guard is None:
            _translate(out, statement, stack)
        elif statement.opcode == "bra":
            label = out.declared(statement.operands[0], "label")
            out.emit(Step("branch", "", (out.value(statement.guard),), note=label))
        else:
            with out.unless(out.make("xor", out.value(statement.guard), 1)):
                _translate(out, statement, stack)
    out.emit(Step("label", note=out.suffix))


def _read_if_chosen(out: Writer, read: Read) -> None:
    is_chosen: Operand = 1
    for condition in read.conditions:
        is_chosen = out.make("and", is_chosen, out.value(condition), bits=1)
    with out.unless(out.make("xor", is_chosen, 1)):
        access(out, out.value(f"{read.variable}+{read.offset}"), Mode.READ, read.size)


def _translate(out: Writer, statement: Statement, stack: list[_Call]) -> None:
    match statement.opcode, statement.operands:
        case ":" | "bra" as opcode, [label]:
            out.emit(Step("label" if opcode == ":" else "jump", note=out.declared(label, "label")))
        case "brx", [index, table]:
            for case, label in enumerate(out.body.tables[table]):
                test = out.make("eq", out.value(index), case, bits=32)
                last = case == len(out.body.tables[table]) - 1
                out.emit(
                    Step("branch", "", (1 if last else test,), note=out.declared(label, "label"))
                )
        case "ret", []:
            out.emit(Step("jump", note=out.suffix))
        case "exit" | "trap" as opcode, []:
            out.emit(Step(opcode))
        case "call", _:
            _call(out, statement, stack)
        case "mbarrier", _:
            out.emit(Step("barrier"))
            compute(out, statement)
        case opcode, _ if opcode in COMPUTING:
            compute(out, statement)
        case opcode, _:
            TRANSFERS.get(opcode, unknown)(out, statement)


def _call(out: Writer, statement: Statement, stack: list[_Call]) -> None:
    operands = list(statement.operands)
    results = elements(operands.pop(0)) if operands[0].startswith("(") else []
    name, inputs = operands[0], elements(operands[1]) if operands[1:] else []
    call = _Call(
        name, *([out.declared(each, "param") for each in side] for side in (inputs, results))
    )
    out.program.symbols.update(dict.fromkeys(call.inputs + call.results, "frame"))
    earlier = [each for each in stack if each.name == name]
    if name not in out.source.functions:
        _external(out, call)
    elif not earlier:
        _inline(out.source, out.program, [*stack, call])
    elif len(earlier) == 1:
        # One more copy, which may or may not run and knows nothing of its arguments' values,
        # stands for every deeper level of the recursion.
        _blend(out, call.inputs, call.inputs)
        with out.unless(out.perhaps()):
            _inline(out.source, out.program, [*stack, call])
        _blend(out, call.results, call.results)
    else:
        _blend(out, earlier[-1].inputs, call.inputs)
        _blend(out, call.results, earlier[-1].results)
        with out.unless(out.perhaps()):
            if "exit" in (step.op for step in out.program.steps):
                out.emit(Step("exit"))


def _blend(out: Writer, targets: list[str], sources: list[str]) -> None:
    for target, source in zip(targets, sources, strict=True):
        value = out.make("blend", _anywhere_in(out, out.make("symbol", note=source)), note=DATA)
        place = out.make("add", out.make("symbol", note=target), out.perhaps())
        out.emit(Step("store", "", (place, 0, value), note="param"))


def _anywhere_in(out: Writer, frame: Operand) -> Operand:
    return out.make("load", out.make("add", frame, out.perhaps()), 0)


def _external(out: Writer, call: _Call) -> None:
    frames = [out.make("symbol", note=frame) for frame in call.inputs]
    result = out.perhaps()
    match call.name, frames:
        case "__assertfail", _:
            out.emit(Step("trap"))
        case "malloc", _:
            result = out.make("generic", result, note="shared")  # the host cannot copy the heap
        case "free", _:
            pass
        case "vprintf", [template, values]:
            with out.unless(out.perhaps()):
                access(out, out.make("load", template, 0), Mode.READ, 0)
                if out.source.may_print_strings:
                    value = _anywhere_in(out, out.make("load", values, 0))
                    access(out, out.make("blend", value, note=TEXT), Mode.READ, 0)
        case name, _:
            indirect = name.startswith("%")
            reason = "it calls through a pointer" if indirect else f"it calls `{name[:60]}`"
            anything(out, reason, *(_anywhere_in(out, frame) for frame in frames))
            result = out.make("load", result, 0, note="global")
    for frame in call.results:
        out.emit(Step("store", "", (out.make("symbol", note=frame), 0, result), note="param"))
