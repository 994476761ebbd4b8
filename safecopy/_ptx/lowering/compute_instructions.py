"""Lowers the PTX instructions that only compute a value, to the operations listed in `steps`.

A result is *opaque* if the analysis cannot compute it.
"""

from __future__ import annotations

from ..syntax.parser import Statement, elements, operand_types
from .builder import StepBuilder
from .steps import BITWISE_OPS, Operand, wrapped

# Opcodes that become a step of the same name, with the number of operands of each.
_DIRECT_OPS = dict.fromkeys("add sub and or xor div rem shl shr min max".split(), 2)
_DIRECT_OPS |= {"mov": 1, "popc": 1, "clz": 1, "brev": 1}
# Each comparison of `setp`, as (step operation, operands are swapped, result is negated).
_COMPARISONS = {
    "eq": ("eq", False, False),
    "ne": ("eq", False, True),
    **dict.fromkeys(("lt", "lo"), ("lt", False, False)),
    **dict.fromkeys(("ge", "hs"), ("lt", False, True)),
    **dict.fromkeys(("gt", "hi"), ("lt", True, False)),
    **dict.fromkeys(("le", "ls"), ("lt", True, True)),
}


def lower_compute(builder: StepBuilder, statement: Statement) -> None:
    """Lower one of the `COMPUTE_OPCODES`. A result that is not modelled becomes opaque."""
    target, *sources = statement.operands
    if statement.opcode == "mov" and "{" in target + sources[0]:
        _, bits = operand_types(statement.modifiers)[0]
        _pack_or_unpack(builder, elements(target), elements(sources[0]), bits)
    elif (  # several results, written `{a,b}` or `a|b`, are not modelled
        "{" in target or "|" in target or (result := _lower_expression(builder, statement)) is None
    ):
        builder.assign_unknown(target, f"the instruction `{statement.opcode}`")
    else:
        builder.assign(target, result)


def _pack_or_unpack(
    builder: StepBuilder, targets: list[str], sources: list[str], bits: int
) -> None:
    """Lower a `mov` that packs several registers into one, or unpacks one into several."""
    if bits > 64 or min(len(targets), len(sources)) > 1:
        builder.assign_unknown(",".join(targets), "a wide register")
    elif len(sources) == 1:
        whole = builder.make("mov", builder.value(sources[0]))
        for index, target in enumerate(targets):
            builder.assign(
                target, builder.make("shr", whole, index * bits // len(targets), bits=bits)
            )
    else:
        total: Operand = 0
        width = bits // len(sources)
        for index, source in enumerate(sources):
            part = builder.make("wrap", builder.value(source), bits=width)
            total = builder.make("add", total, builder.make("shl", part, index * width))
        builder.assign(targets[0], total)


def _lower_expression(builder: StepBuilder, statement: Statement) -> Operand | None:
    """Emit the steps for an instruction's result and return it, or None if it is not modelled."""
    opcode, modifiers = statement.opcode, statement.modifiers
    types = operand_types(modifiers)
    if not types or any("{" in text for text in statement.operands):
        return None
    letter, bits = types[-1]  # the type of the source operands
    if bits > 64:
        return None
    args = [builder.value(text, bits) for text in statement.operands[1:]]
    if letter == "p":  # PTX may write a true predicate as -1, but a step needs 1
        args = [arg & 1 if isinstance(arg, int) else arg for arg in args]

    def typed(op: str, *args: Operand) -> str:
        """Emit a step that has the type of this instruction's source operands."""
        args = tuple(wrapped(arg) if isinstance(arg, int) else arg for arg in args)
        return builder.make(op, *args, bits=bits, signed=letter == "s")

    if opcode == "selp":
        return builder.make("select", *args) if len(args) == 3 else None
    if opcode != "mov" and any("f" in letter for letter, _ in types):
        if not args:
            return None
        return builder.make("float", *args, note=".".join((opcode, *modifiers)))
    if any(word in ("sat", "relu", "pack") or word.endswith(("x2", "x4")) for word in modifiers):
        return None  # saturating and packed (SIMD) arithmetic are not modelled
    if _DIRECT_OPS.get(opcode) == len(args):
        return typed(opcode, *args)
    match opcode, args:
        case "cvt", [a] if len(types) == 2:
            to_letter, to_bits = types[0]
            return builder.make("wrap", typed("wrap", a), bits=to_bits, signed=to_letter == "s")
        case "neg", [a]:
            return typed("sub", 0, a)
        case "not", [a]:
            return typed("xor", a, 1) if letter == "p" else typed("sub", -1, a)
        case "abs", [a]:
            return typed("max", a, typed("sub", 0, a))
        case "mul" | "mad", [a, b, *addend] if modifiers[0] in ("lo", "wide", "hi"):
            if modifiers[0] == "hi" and bits == 64:
                product = typed("mulhi", a, b)
            elif modifiers[0] == "lo":
                product = typed("mul", a, b)
            else:
                product = builder.make("mul", typed("wrap", a), typed("wrap", b))
                if modifiers[0] == "hi":
                    product = builder.make("shr", product, bits, signed=letter == "s")
            return builder.make("add", product, addend[0]) if addend else product
        case "mul24" | "mad24", [a, b, *addend] if modifiers[0] == "lo":
            a, b = (builder.make("wrap", each, bits=24, signed=letter == "s") for each in (a, b))
            return builder.make("add", typed("mul", a, b), addend[0] if addend else 0)
        case "shf", [low, high, int(count)] if 0 < count < 32:  # a funnel shift
            right = count if modifiers[0] == "r" else 32 - count
            return typed("add", typed("shr", low, right), typed("shl", high, 32 - right))
        case "setp", [a, b, *other] if modifiers[0] in _COMPARISONS:
            # As in `setp.lt.and`, a second modifier combines the test with the predicate `other`.
            op, swapped, negated = _COMPARISONS[modifiers[0]]
            test = typed(op, b, a) if swapped else typed(op, a, b)
            test = builder.make("xor", test, 1) if negated else test
            if other and modifiers[1] not in BITWISE_OPS:
                return None
            return builder.make(modifiers[1], test, other[0], bits=1) if other else test
        case "bfe", [a, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
            # Extract `width` bits of `a`, starting at bit `at`.
            return builder.make("wrap", typed("shr", a, at), bits=width, signed=letter == "s")
        case "bfi", [a, b, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
            # Insert the low `width` bits of `a` into `b`, starting at bit `at`.
            cleared = typed("sub", b, typed("and", b, (1 << width) - 1 << at))
            return typed("add", cleared, typed("mul", typed("and", a, (1 << width) - 1), 1 << at))
    return None
