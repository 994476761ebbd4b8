"""The table of PTX instructions that only compute a value, with the meaning of each.

The CPU translator uses the formulas. The footprint analysis uses the opcodes, to know that an
instruction accesses no memory.

A key is an opcode with its modifiers, apart from the types and from those of `FLOAT_MODIFIERS`. An
instruction with any other modifier is not in the table. A formula is a C expression, which may call
the functions in the headers in `cpu/runtime`, and use these names:

    a, b, c, d     the source operands, of the instruction's type; an integer is extended to 64 bits
    raw_a, ...     the same, as whole registers, for an operand that has another type
    bits           the width of the instruction's type
    is_signed      whether that type is a signed integer
    carry          the carry flag
"""

from __future__ import annotations

# Rounding, flushing of subnormal numbers, and clamping of a floating-point result.
FLOAT_MODIFIERS = frozenset("rn rz rm rp approx full ftz noftz sat relu".split())

_ANY_TYPE = {
    "add": "a + b",
    "sub": "a - b",
    "neg": "-a",
}

_PRODUCTS = {
    "mul.lo": "a * b",
    "mul.hi": "high_product(a, b, bits, is_signed)",
    "mul.wide": "a * b",
    "mul24.lo": "product24(a, b, is_signed)",
    "mul24.hi": "(product24(a, b, is_signed) >> 16)",
}
_PRODUCTS_AND_SUMS = {
    key.replace("mul", "mad"): f"{product} + raw_c" for key, product in _PRODUCTS.items()
}
# Each instruction with a carry, as (first term, second term, carry in). A form with `c` after
# its opcode has the flag as its carry in, and either form sets the flag if it has `.cc`. After a
# subtraction the flag is 1 if there was no borrow. NVIDIA's own 128-bit division relies on that.
_CARRIES = {
    "add{}": ("a", "b", "0"),
    "sub{}": ("a", "~b", "1"),
    "mad{}.lo": (_PRODUCTS["mul.lo"], "c", "0"),
    "mad{}.hi": (_PRODUCTS["mul.hi"], "c", "0"),
}

INTEGER_FORMULAS = {
    **_ANY_TYPE,
    **_PRODUCTS,
    **_PRODUCTS_AND_SUMS,
    **{
        key.format(c) + cc: f"add_with_carry({first}, {second}, {carry_in}, {carry_out}, bits)"
        for key, (first, second, initial) in _CARRIES.items()
        for c, carry_in in (("", initial), ("c", "carry"))
        for cc, carry_out in (("", "0"), (".cc", "&carry"))
        if c or cc
    },
    "add.sat": "saturate(a + b, bits)",
    "sub.sat": "saturate(a - b, bits)",
    "mad.hi.sat": "saturate((a * b >> 32) + c, bits)",
    "mad24.hi.sat": "saturate((s32)(product24(a, b, 1) >> 16) + c, bits)",
    # PTX leaves division by zero open. An H100 gives all ones. C would crash there, and for -1.
    "div": "!b ? -1 : is_signed && b == -1 ? -a : a / b",
    "rem": "!b ? -1 : is_signed && b == -1 ? 0 : a % b",
    "abs": "a < 0 ? -a : a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "min.relu": "a < 0 || b < 0 ? 0 : a < b ? a : b",
    "max.relu": "a < 0 && b < 0 ? 0 : a > b ? a : b",
    "sad": "c + (a < b ? b - a : a - b)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~a",
    "cnot": "!a",
    "lop3": "lookup_bits(a, b, c, d)",
    "shl": "(u32)raw_b < bits ? a << (u32)raw_b : 0",
    "shr": "(u32)raw_b < bits ? a >> (u32)raw_b : a < 0 ? -1 : 0",
    "shf.l.wrap": "(b << 32 | a) << c % 32 >> 32",
    "shf.r.wrap": "(b << 32 | a) >> c % 32",
    "shf.l.clamp": "(b << 32 | a) << (c < 32 ? c : 32) >> 32",
    "shf.r.clamp": "(b << 32 | a) >> (c < 32 ? c : 32)",
    "popc": "__builtin_popcountll(a)",
    "clz": "bits - 1 - highest_bit(a)",
    "bfind": "highest_bit(a < 0 ? ~a : a)",
    "bfind.shiftamt": "(a < 0 ? ~a : a) ? bits - 1 - highest_bit(a < 0 ? ~a : a) : -1",
    "brev": "reverse_bits(a) >> (64 - bits)",
    "bfe": "extract_bits(a, (u8)b, (u8)c, bits, is_signed)",
    "bfi": "insert_bits(a, b, (u8)c, (u8)d)",
    "bmsk.wrap": "low_bits(b % 32) << a % 32",
    "bmsk.clamp": "a < 32 ? low_bits(b) << a : 0",
    "szext.wrap": "extract_bits(a, 0, (u32)b % 32, bits, is_signed)",
    "szext.clamp": "extract_bits(a, 0, (u32)b < 32 ? b : 32, bits, is_signed)",
    "fns": "nth_set_bit(a, b, c)",
    "prmt": "permute_bytes(b << 32 | a, c)",
    # Each of these modes has four selectors, of which the low bits of `c` choose one.
    **{
        f"prmt.{mode}": f"permute_bytes(b << 32 | a, {selectors}ull >> c % 4 * 16)"
        for mode, selectors in {
            "f4e": "0x6543543243213210",
            "b4e": "0x0123701267015670",
            "rc8": "0x3333222211110000",
            "ecl": "0x3333322232113210",
            "ecr": "0x3210221011100000",
            "rc16": "0x3232101032321010",
        }.items()
    },
    # `a_is_signed` and `b_is_signed` are for instructions that have a type for each operand.
    "dp4a": "c + dot_product(a, 8, a_is_signed, b, b_is_signed)",
    "dp2a.lo": "c + dot_product(a, 16, a_is_signed, b, b_is_signed)",
    "dp2a.hi": "c + dot_product(a, 16, a_is_signed, b >> 16, b_is_signed)",
    "vabsdiff4": "(void)c, distances(a, a_is_signed, b, b_is_signed, 8, 1)",
    "vabsdiff2": "(void)c, distances(a, a_is_signed, b, b_is_signed, 16, 1)",
    "vabsdiff4.add": "c + distances(a, a_is_signed, b, b_is_signed, 8, 0)",
    "vabsdiff2.add": "c + distances(a, a_is_signed, b, b_is_signed, 16, 0)",
    "createpolicy.fractional.L2": "0",  # a cache policy has no effect on results
}

FLOAT_FORMULAS = {
    **_ANY_TYPE,
    "mul": "a * b",
    "fma": "MATH(fma, a, b, c)",
    "mad": "MATH(fma, a, b, c)",
    "div": "a / b",
    "div.approx": "MATH(fabs, b) > 0x1p126f ? a * MATH(copysign, 0.0f, b) : a / b",
    "rcp": "1 / a",
    "sqrt": "MATH(sqrt, a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "abs": "MATH(fabs, a)",
    "sin": "MATH(sin, a)",
    "cos": "MATH(cos, a)",
    "tanh": "MATH(tanh, a)",
    "ex2": "MATH(exp2, a)",
    "lg2": "MATH(log2, a)",
    "min": "MINIMUM(a, b)",
    "max": "MAXIMUM(a, b)",
    "min.NaN": "a != a || b != b ? a + b : MINIMUM(a, b)",
    "max.NaN": "a != a || b != b ? a + b : MAXIMUM(a, b)",
}
# Where a result is computed as a double and then rounded again, a sum needs extra care.
SUMS_ROUNDED_TWICE = {
    "add": "sum_rounded_to_odd(a, b, rounding)",
    "sub": "sum_rounded_to_odd(a, -b, rounding)",
    "fma": "sum_rounded_to_odd(a * b, c, rounding)",
    "mad": "sum_rounded_to_odd(a * b, c, rounding)",
}

# The tests of `setp`, `set` and `testp`, for integers and floats alike.
COMPARISONS = {
    "eq": "a == b",
    "ne": "a < b || a > b",  # false for NaN
    **dict.fromkeys(("lt", "lo"), "a < b"),
    **dict.fromkeys(("le", "ls"), "a <= b"),
    **dict.fromkeys(("gt", "hi"), "a > b"),
    **dict.fromkeys(("ge", "hs"), "a >= b"),
    "equ": "!(a < b || a > b)",
    "neu": "a != b",
    "ltu": "!(a >= b)",
    "leu": "!(a > b)",
    "gtu": "!(a <= b)",
    "geu": "!(a < b)",
    "num": "a == a && b == b",
    "nan": "a != a || b != b",
    "finite": "__builtin_isfinite(a)",
    "infinite": "__builtin_isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "a == 0 || __builtin_isnormal(a)",
    "subnormal": "a != 0 && __builtin_isfinite(a) && !__builtin_isnormal(a)",
}

# The new value that `atom` and `red` store, where `a` is the old value. `add` is as for any type.
ATOMIC_FORMULAS = {
    **{name: INTEGER_FORMULAS[name] for name in ("add", "min", "max", "and", "or", "xor")},
    "inc": "a >= b ? 0 : a + 1",
    "dec": "a == 0 || a > b ? b : a - 1",
    "exch": "b",
    "cas": "a == b ? c : a",
}

# Instructions across a warp. Each lane has published its operand `a`, and the formula runs once all
# the lanes in the mask have. A shuffle's formula gives the lane to read, or -1 if there is none.
SHUFFLE_SOURCES = {
    "shfl.sync.up": "shuffle_up(t, b, c)",
    "shfl.sync.down": "shuffle_to(t, LANE + b % 32, c)",
    "shfl.sync.bfly": "shuffle_to(t, LANE ^ b % 32, c)",
    "shfl.sync.idx": "shuffle_to(t, (LANE & c >> 8) | (b % 32 & ~(c >> 8)), c)",
}
WARP_FORMULAS = {
    "vote.sync.ballot": "ballot(t)",
    "vote.sync.any": "ballot(t) != 0",
    "vote.sync.all": "ballot(t) == t->group",
    "vote.sync.uni": "ballot(t) == 0 || ballot(t) == t->group",
    "match.any.sync": "matching_lanes(t)",
    "match.all.sync": "matching_lanes(t) == t->group ? t->group : 0",
    **{
        f"redux.sync.{name}": f"REDUCE(t, {INTEGER_FORMULAS[name]})"
        for name in ("add", "min", "max", "and", "or", "xor")
    },
}

# Opcodes that the translator decodes itself, since their modifiers and types combine freely.
_DECODED = "activemask copysign cvt isspacep mov selp set setp slct testp"
# Opcodes that the translator does not cover.
_NOT_TRANSLATED = """
    elect getctarank istypep ldmatrix mbarrier mma movmatrix stmatrix suq txq vabsdiff
    vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr
    vsub vsub2 vsub4
"""
# Opcodes that are known not to access global memory, and to write only their first operand.
COMPUTE_OPCODES = frozenset(
    key.partition(".")[0]
    for keys in (INTEGER_FORMULAS, FLOAT_FORMULAS, SHUFFLE_SOURCES, WARP_FORMULAS)
    for key in (*keys, *_DECODED.split(), *_NOT_TRANSLATED.split())
)
