"""Translates the instructions that only compute a value, using the formulas in `instructions`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from ..instructions import (
    COMPARISONS,
    FLOAT_FORMULAS,
    FLOAT_MODIFIERS,
    INTEGER_FORMULAS,
    SUMS_ROUNDED_TWICE,
)
from ..syntax.parser import elements
from .operands import FunctionTranslation
from .types import PREDICATE, Instruction, NotCoveredError, PtxType

_DIRECTED = ("rz", "rm", "rp", "rna")  # the roundings other than to nearest even
_TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_CVT_MODIFIERS = frozenset((*_DIRECTED, *_TO_WHOLE_NUMBER, *"rn ftz sat satfinite relu".split()))
_BOOLEAN_OPERATORS = {"and": "&", "or": "|", "xor": "^"}
_F32, _F64 = PtxType("f32"), PtxType("f64")
_ONE = {"f32": "0x3F800000", "f16": "0x3C00", "bf16": "0x3F80"}  # the bit patterns of 1.0
_SPACE_TESTS = {
    "shared": "is_shared(block, a)",
    "local": "is_local(t, block, a)",
    "global": "!is_shared(block, a) && !is_local(t, block, a)",
}


def translate_arithmetic(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate an instruction that has an entry in the tables of formulas."""
    target, *operands = instruction.operands
    kind = instruction.types[0]
    sources = [state.value(each, kind.bits) for each in operands]
    if instruction.opcode == "copysign":  # it works on the bits, so it keeps a NaN as it is
        sign = f"{1 << kind.bits - 1}ull"
        return state.assign(target, f"({sources[0]} & {sign}) | ({sources[1]} & ~{sign})")
    if kind.is_float:
        key, words = instruction.key(without=FLOAT_MODIFIERS), instruction.words
        result = float_result(key, words, kind, sources)
        if target not in state.read_as_bits:  # much quicker to compile, and to run
            result = result.replace("from_f32(", "from_f32_with_any_nan(")
        return state.assign(target, result)
    formula = INTEGER_FORMULAS[instruction.key()]
    if len(instruction.types) > 1:  # the last two types are those of `a` and `b`
        for name, each in zip("ab", instruction.types[-2:], strict=True):
            formula = formula.replace(f"{name}_is_signed", str(int(each.is_signed)))
    for pattern, is_written in ((r"(?<= )carry\b", False), (r"(?<=&)carry\b", True)):
        if re.search(pattern, formula):
            formula = re.sub(pattern, state.register("carry", is_written), formula)
    result = for_each_element(kind, sources, lambda one, parts: evaluate(formula, one, parts))
    return state.assign(target, PREDICATE.extended(result) if kind == PREDICATE else result)


def evaluate(
    formula: str, kind: PtxType, sources: Sequence[str], flush: bool = False, c_type: str = ""
) -> str:
    """Return C that computes a formula, with `a` to `d` read from registers of the type `kind`."""
    used = set(re.findall(r"\w+", formula))
    if not kind.is_float:
        c_type = "s64" if kind.is_signed else "u64"
    c_type = c_type or ("float" if kind == _F32 else "double")
    constants = {"bits": kind.bits, "is_signed": int(kind.is_signed)}
    lines = [f"const int {name} = {value};" for name, value in constants.items() if name in used]
    if len(sources) != max(
        (n + 1 for n, x in enumerate("abcd") if {x, f"raw_{x}"} & used), default=len(sources)
    ):
        raise NotCoveredError  # a form with more operands has another meaning
    for name, source in zip("abcd", sources, strict=False):
        if name in used:
            lines.append(f"{c_type} {name} = {_number(kind, source, flush)};")
        if f"raw_{name}" in used:
            lines.append(f"u64 raw_{name} = {source};")
    return f"({{ {' '.join(lines)} {formula}; }})"


def for_each_element(
    kind: PtxType, sources: Sequence[str], compute: Callable[[PtxType, list[str]], str]
) -> str:
    """Apply `compute` to a scalar type, or to both halves of a packed type."""
    results = [compute(*_element(kind, sources, index)) for index in range(kind.elements)]
    return _packed(results, kind.bits)


def float_result(key: str, words: Collection[str], kind: PtxType, sources: Sequence[str]) -> str:
    """Return C for the bit pattern of a floating-point instruction's result."""
    rounding, flush = _rounding(words), "ftz" in words
    formula = FLOAT_FORMULAS.get(f"{key}.approx", "") if "approx" in words else ""
    formula = formula or FLOAT_FORMULAS[key]
    as_double = SUMS_ROUNDED_TWICE.get(key, formula).replace("rounding", rounding)

    def compute(one: PtxType, parts: list[str]) -> str:
        if one == _F64 and rounding != "RN":
            directed = f"WITH_ROUNDING({rounding}, {formula})"
            return f"from_f64({evaluate(directed, one, parts, c_type='volatile double')})"
        exact = evaluate(as_double, one, parts, flush, "double")
        is_native = rounding == "RN" and one.bits >= 32
        result = _bit_pattern(
            one, evaluate(formula, one, parts, flush) if is_native else exact, words
        )
        if flush and key in ("mul", "fma", "mad", "div"):
            return f"FLUSH_RESULT({result}, {exact}, FORMAT_{one.name}, {rounding})"
        return result

    if kind == _F64 and flush:  # the approximate `rcp` and `rsqrt` use only the high words
        return f"({compute(kind, [f'({sources[0]} >> 32 << 32)'])} >> 32 << 32)"
    return for_each_element(kind, sources, compute)


def _element(kind: PtxType, sources: Sequence[str], index: int) -> tuple[PtxType, list[str]]:
    shifted = [f"({each} >> {index * kind.bits})" if index else each for each in sources]
    return PtxType(kind.name), shifted


def _packed(parts: Sequence[str], bits: int) -> str:
    """Return C that joins values of `bits` bits, with the first lowest."""
    if len(parts) == 1:
        return parts[0]
    fields = (f"(u64)(u{bits})({each}) << {index * bits}" for index, each in enumerate(parts))
    return f"({' | '.join(fields)})"


def _rounding(words: Collection[str]) -> str:
    return next((each for each in _DIRECTED if each in words), "rn").upper()


def _number(kind: PtxType, register: str, flush: bool) -> str:
    """Return C for the number in a register."""
    if not kind.is_float:
        return kind.extended(register)
    if flush:
        register = f"flush({register}, FORMAT_{kind.name})"
    if kind in (_F32, _F64):
        return f"as_{kind.name}({register})"
    return f"widen({register}, FORMAT_{kind.name})"


def _bit_pattern(kind: PtxType, number: str, words: Collection[str]) -> str:
    """Return C that gives a number's bits, clamped, rounded and flushed as the modifiers say."""
    form, rounding = f"FORMAT_{kind.name}", _rounding(words)
    if "sat" in words or "relu" in words:
        number = f"{'SATURATE' if 'sat' in words else 'RELU'}({number})"
    if "satfinite" in words:
        number = f"clamp_to_finite({number}, {form})"
    if kind == _F64 or (kind == _F32 and rounding == "RN"):
        bits = f"from_{kind.name}({number})"
    else:
        bits = f"narrow({number}, {form}, {rounding})"
    bits = f"flush({bits}, {form})" if "ftz" in words else bits
    return f"({bits} << 13)" if kind.name == "tf32" else bits  # it fills a float's high bits


def _convert(state: FunctionTranslation, instruction: Instruction) -> str:
    instruction.allow_only(_CVT_MODIFIERS)
    (target, *operands), (to, source) = instruction.operands, instruction.types
    # Of two operands that are packed into one result, the first goes in the high half.
    registers = [state.value(each, source.bits) for each in reversed(operands)]
    if source.elements > 1:
        registers = [_element(source, registers, index)[1][0] for index in range(2)]
    if len(registers) != to.elements:
        raise NotCoveredError
    scalars = PtxType(to.name), PtxType(source.name)
    results = [_converted(each, *scalars, set(instruction.words)) for each in registers]
    return state.assign(target, _packed(results, to.bits))


def _converted(register: str, to: PtxType, source: PtxType, words: set[str]) -> str:
    number = _number(source, register, "ftz" in words and source == _F32)
    for word in words & _TO_WHOLE_NUMBER.keys():
        number = f"MATH({_TO_WHOLE_NUMBER[word]}, {number})"
    if not to.is_float:
        limits = f"{to.bits}, {int(to.is_signed)}"
        if source.is_float:
            return f"to_integer({number}, {limits}, {int(source == _F64)})"
        return f"clamp({number}, {limits})" if "sat" in words else to.extended(number)
    rounding = _rounding(words)
    if not source.is_float and (rounding != "RN" or to.bits < 32):
        # A double may not hold the whole integer, so its halves are added with the right rounding.
        halves = f"double a = HIGH_HALF(({source.name[0]}64){number}), b = LOW_HALF({number})"
        if to == _F64:
            number = f"({{ volatile {halves}; WITH_ROUNDING({rounding}, a + b); }})"
        else:
            number = f"({{ {halves}; sum_rounded_to_odd(a, b, RN); }})"
    return _bit_pattern(to, number, words if to == _F32 else words - {"ftz"})


def _move(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `mov`, which may also pack several registers into one, or unpack one."""
    (kind,), (targets, sources) = instruction.types, map(elements, instruction.operands)
    bits = kind.bits * kind.elements
    values = [state.value(each, bits // len(sources)) for each in sources]
    if len(targets) == len(sources):  # two lists are a vector, and each element is moved
        return assign_all(state, targets, [f"{x} & 1" if bits == 1 else x for x in values])
    instruction.allow_only(frozenset())
    whole, width = _packed(values, bits // len(sources)), bits // len(targets)
    return assign_all(state, targets, [f"{whole} >> {n * width}" for n in range(len(targets))])


def assign_all(state: FunctionTranslation, targets: Sequence[str], values: Sequence[str]) -> str:
    """Return C that computes all the values before it changes any of the registers."""
    if len(targets) == 1:
        return state.assign(targets[0], values[0])
    temporaries = ", ".join(f"v{index} = {value}" for index, value in enumerate(values))
    assignments = (state.assign(target, f"v{index}") for index, target in enumerate(targets))
    return f"{{ u64 {temporaries}; {' '.join(assignments)} }}"


def _tests(
    state: FunctionTranslation, instruction: Instruction, negated: bool = False
) -> list[str]:
    """Return C for the outcome of a `set`, `setp` or `testp`, for each element of its operands."""
    test, *words = (each for each in instruction.words if each != "ftz")
    kind, operands = instruction.types[-1], list(instruction.operands[1:])
    # A second word, as in `setp.lt.and`, combines the outcome with a further predicate.
    combination = (
        f" {_BOOLEAN_OPERATORS[words[0]]} {_predicate(state, operands.pop())}" if words else ""
    )
    sources = [state.value(each, kind.bits) for each in operands]
    formula, flush = f"{'!' if negated else ''}({COMPARISONS[test]})", "ftz" in instruction.words
    return [
        f"(!!{evaluate(formula, *_element(kind, sources, index), flush)}{combination})"
        for index in range(kind.elements)
    ]


def _predicate(state: FunctionTranslation, text: str) -> str:
    return PREDICATE.extended(state.value(text))


def _set_predicate(state: FunctionTranslation, instruction: Instruction) -> str:
    targets, outcomes = instruction.operands[0].split("|"), _tests(state, instruction)
    if len(targets) > len(outcomes):  # for a scalar type, a second result is from the opposite test
        outcomes += _tests(state, instruction, negated=True)
    return assign_all(state, targets, outcomes)


def _set(state: FunctionTranslation, instruction: Instruction) -> str:
    to, source = instruction.types
    true = _ONE[to.name] if to.is_float else "-1"
    results = [f"({each} ? {true} : 0)" for each in _tests(state, instruction)]
    return state.assign(instruction.operands[0], _packed(results, source.bits))


def _select(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `selp`, which tests a predicate, and `slct`, which tests the sign of a number."""
    (target, first, second, third), bits = instruction.operands, instruction.types[0].bits
    if instruction.opcode == "selp":
        test = _predicate(state, third)
    else:
        flush = "ftz" in instruction.words
        test = evaluate("a >= 0", instruction.types[1], [state.value(third, 32)], flush)
    return state.assign(
        target, f"{test} ? {state.value(first, bits)} : {state.value(second, bits)}"
    )


def _test_space(state: FunctionTranslation, instruction: Instruction) -> str:
    (space,), (target, address) = instruction.words, instruction.operands
    return state.assign(
        target, evaluate(_SPACE_TESTS[space], PtxType("u64"), [state.value(address)])
    )


TRANSLATORS: dict[str, Callable[[FunctionTranslation, Instruction], str]] = {
    **{
        key.partition(".")[0]: translate_arithmetic
        for key in (*INTEGER_FORMULAS, *FLOAT_FORMULAS, "copysign")
    },
    "cvt": _convert,
    "mov": _move,
    "setp": _set_predicate,
    "testp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select,
    "isspacep": _test_space,
}
