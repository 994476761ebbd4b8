"""The steps for instructions that only compute."""

from __future__ import annotations

from ..syntax.parser import Statement, elements, types
from .builder import Writer
from .steps import Operand, wrapped

# Each is known to leave global memory alone, and to write only its first operand.
COMPUTING = frozenset(
    """abs activemask add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt createpolicy
    div dp2a dp4a elect ex2 fma fns getctarank isspacep istypep ldmatrix lg2 lop3 mad mad24 madc
    match max mbarrier min mma mov movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad
    selp set setp shf shfl shl shr sin slct sqrt stmatrix sub subc suq szext tanh testp txq vabsdiff
    vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote
    vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor""".split()
)
_SAME_NAME = dict.fromkeys("add sub and or xor div rem shl shr min max".split(), 2)
_SAME_NAME |= {"mov": 1, "popc": 1, "clz": 1, "brev": 1}
# As (operation, operands swapped, result negated).
_COMPARISONS = {
    "eq": ("eq", False, False),
    "ne": ("eq", False, True),
    **dict.fromkeys(("lt", "lo"), ("lt", False, False)),
    **dict.fromkeys(("ge", "hs"), ("lt", False, True)),
    **dict.fromkeys(("gt", "hi"), ("lt", True, False)),
    **dict.fromkeys(("le", "ls"), ("lt", True, True)),
}


def compute(out: Writer, statement: Statement) -> None:
    target, *sources = statement.operands
    if statement.opcode == "mov" and "{" in target + sources[0]:
        _repack(out, elements(target), elements(sources[0]), types(statement.modifiers)[0][1])
    elif "{" in target or "|" in target or (result := _formula(out, statement)) is None:
        out.forget(target, f"the instruction `{statement.opcode}`")
    else:
        out.assign(target, result)


def _repack(out: Writer, targets: list[str], sources: list[str], bits: int) -> None:
    if bits > 64 or min(len(targets), len(sources)) > 1:
        out.forget(",".join(targets), "a wide register")
    elif len(sources) == 1:
        whole = out.make("mov", out.value(sources[0]))
        for index, target in enumerate(targets):
            out.assign(target, out.make("shr", whole, index * bits // len(targets), bits=bits))
    else:
        total: Operand = 0
        width = bits // len(sources)
        for index, source in enumerate(sources):
            part = out.make("wrap", out.value(source), bits=width)
            total = out.make("add", total, out.make("shl", part, index * width))
        out.assign(targets[0], total)


def _formula(out: Writer, statement: Statement) -> Operand | None:
    opcode, modifiers = statement.opcode, statement.modifiers
    kinds = types(modifiers)
    if not kinds or kinds[-1][1] > 64 or any("{" in text for text in statement.operands):
        return None
    letter, bits = kinds[-1]
    args = [out.value(text, bits) for text in statement.operands[1:]]
    if letter == "p":
        args = [arg & 1 if isinstance(arg, int) else arg for arg in args]

    def typed(op: str, *args: Operand) -> str:
        args = tuple(wrapped(arg) if isinstance(arg, int) else arg for arg in args)
        return out.make(op, *args, bits=bits, signed=letter == "s")

    if opcode == "selp":
        return out.make("select", *args) if len(args) == 3 else None
    if opcode != "mov" and any("f" in letter for letter, _ in kinds):
        if not args:
            return None
        return out.make("float", *args, note=".".join((opcode, *modifiers)))
    if any(word in ("sat", "relu", "pack") or word.endswith(("x2", "x4")) for word in modifiers):
        return None
    if _SAME_NAME.get(opcode) == len(args):
        return typed(opcode, *args)
    match opcode, args:
        case "cvt", [a] if len(kinds) == 2:
            return out.make("wrap", typed("wrap", a), bits=kinds[0][1], signed=kinds[0][0] == "s")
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
                product = out.make("mul", typed("wrap", a), typed("wrap", b))
                if modifiers[0] == "hi":
                    product = out.make("shr", product, bits, signed=letter == "s")
            return out.make("add", product, addend[0]) if addend else product
        case "mul24" | "mad24", [a, b, *addend] if modifiers[0] == "lo":
            a, b = (out.make("wrap", each, bits=24, signed=letter == "s") for each in (a, b))
            return out.make("add", typed("mul", a, b), addend[0] if addend else 0)
        case "shf", [low, high, int(count)] if 0 < count < 32:
            right = count if modifiers[0] == "r" else 32 - count
            return typed("add", typed("shr", low, right), typed("shl", high, 32 - right))
        case "setp", [a, b, *other] if modifiers[0] in _COMPARISONS:
            op, swapped, negated = _COMPARISONS[modifiers[0]]
            test = typed(op, b, a) if swapped else typed(op, a, b)
            test = out.make("xor", test, 1) if negated else test
            if other and modifiers[1] not in ("and", "or", "xor"):
                return None
            return out.make(modifiers[1], test, other[0], bits=1) if other else test
        case "bfe", [a, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
            return out.make("wrap", typed("shr", a, at), bits=width, signed=letter == "s")
        case "bfi", [a, b, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
            hole = typed("sub", b, typed("and", b, (1 << width) - 1 << at))
            return typed("add", hole, typed("mul", typed("and", a, (1 << width) - 1), 1 << at))
    return None
