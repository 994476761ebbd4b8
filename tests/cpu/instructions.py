"""Runs the instructions in `instructions.txt` on edge values and random values, on any driver."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

EDGES = 24  # values of each type; all their triples are tried
ROWS = 1 << 15  # the rows after those triples are random
BATCH = 100  # instructions in one kernel

# The exponent bits and the mantissa bits of each floating-point type.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "tf32": (8, 23), "f64": (11, 52)}
FLOATS |= {"e4m3": (4, 3), "e5m2": (5, 2)}
RANGES = {  # 32-bit operands with a limited range
    "small": [*range(70), 255, 256, 257, 1 << 16, 1 << 31, (1 << 32) - 1],
    "byte": [*range(70), 128, 255],
    "lane": range(32),
    "offset": [n % (1 << 32) for n in range(-33, 34)],
    "angle": np.linspace(-3.14, 3.14, 999, dtype=np.float32).view(np.uint32).tolist(),
}
TYPE = re.compile(r"pred|([bsuf]|bf|tf)\d+(x2)?|e\dm\dx2")


@dataclass(frozen=True)
class Case:
    name: str
    result: str
    operands: tuple

    @property
    def is_exact(self):
        return not {"approx", "full"}.intersection(self.name.split("."))

    def __str__(self):
        return " ".join([self.name, *filter(lambda x: x[0].isdigit(), self.operands)])


def expand(text):
    if not (choice := re.search(r"\{([^{}]*)\}", text)):
        return [text]
    before, after = text[: choice.start()], text[choice.end() :]
    return [each for option in choice[1].split(",") for each in expand(before + option + after)]


def read_cases():
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    for line in (x for each in lines if each and not each.startswith("#") for x in expand(each)):
        name, *kinds = line.split()
        types = [each for each in name.split(".") if TYPE.fullmatch(each)]
        result, *operands = ({"D": types[0], "T": types[-1]}.get(x, x) for x in kinds)
        yield Case(name, result, tuple(operands))


CASES = list(dict.fromkeys(read_cases()))
BATCHES = [CASES[start : start + BATCH] for start in range(0, len(CASES), BATCH)]


def width(kind):
    if kind.endswith("x2"):
        return 2 * width(kind[:-2])
    if kind in FLOATS:
        return 1 + sum(FLOATS[kind])
    return 32 if kind in RANGES else 1 if kind in ("pred", "pair") else int(kind[1:])


def float_values(kind, random):
    exponent_bits, mantissa_bits = FLOATS[kind]
    unit, bias = 1 << mantissa_bits, (1 << exponent_bits - 1) - 1
    one, infinity, sign = bias * unit, (2 * bias + 1) * unit, unit << exponent_bits
    both = [0, 1, unit - 1, unit, one - unit, one, one + unit + unit // 4, infinity - 1, infinity]
    edges = [
        *both,
        *(sign | x for x in both),
        one + 1,
        one - 1,
        one + unit // 2,
        infinity + unit // 2,
    ]
    edges += [min(bias + power, 2 * bias) * unit for power in (31, 63)]
    # Near 1 or anywhere in the range, and with few enough bits that many results are ties.
    spread = random.choice([2, 12, 66, 2 * bias], ROWS)
    exponents = np.clip(bias + random.randint(-spread, spread + 1), 0, 2 * bias).astype(np.uint64)
    dropped = (random.randint(0, mantissa_bits, ROWS) * random.randint(0, 2, ROWS)).astype(
        np.uint64
    )
    mantissas = random.randint(0, unit, ROWS, np.uint64) >> dropped << dropped
    signs = random.randint(0, 2, ROWS, np.uint64) * np.uint64(sign)
    return edges, signs | exponents * np.uint64(unit) | mantissas


def integer_values(bits, random):
    top = 1 << bits - 1
    both = [1, 2, 3, 127, 128, 255, 0x8000, 0x800000, 0x1000001, 1 << 32, top - 1]
    edges = [x % (2 * top) for x in (0, top, *both, *(-x for x in both))]
    shifts = (random.randint(0, bits, ROWS) * random.randint(0, 2, ROWS)).astype(np.uint64)
    return edges, random.randint(0, 2 * top, ROWS, np.uint64) >> shifts


@cache
def column(kind, position):
    """The bit patterns that an operand of this type takes at this position."""
    random = np.random.RandomState(position)  # its values are the same in every NumPy
    if kind.endswith("x2"):
        half = column(kind[:-2], position)
        return half | half[::-1] << np.uint64(width(kind) // 2)
    if kind in RANGES:
        return random.choice(np.array(RANGES[kind], np.uint64), ROWS)
    edges, values = (
        float_values(kind, random) if kind in FLOATS else integer_values(width(kind), random)
    )
    if position < 3:
        values[: EDGES**3] = np.array(edges, np.uint64)[
            np.arange(EDGES**3) // EDGES**position % EDGES
        ]
    return values


def register_type(kind):
    return "pred" if width(kind) == 1 else f"b{max(16, width(kind))}"


def ptx_for(cases, columns):
    lines = []
    for index, (kind, _) in enumerate(columns):
        load = f"ld.global.{register_type(kind).replace('pred', 'b16')}"
        address = f"[input+{8 * ROWS * index}]"
        lines += [f".reg .{register_type(kind)} c{index};"]
        if kind == "pred":
            lines += [f"{load} flag, {address}; setp.ne.b16 c{index}, flag, 0;"]
        else:
            lines += [f"{load} c{index}, {address};"]
    for index, case in enumerate(cases):
        operands = (
            x if x[0].isdigit() else f"c{columns.index((x, at))}"
            for at, x in enumerate(case.operands)
        )
        kind, address = register_type(case.result), f"[output+{8 * ROWS * index}]"
        target = "r|s" if case.result == "pair" else "r"
        lines += [f"{{ .reg .{kind} r, s; {case.name} {target}, {', '.join(operands)};"]
        if kind != "pred":
            lines += [f"st.global.{kind} {address}, r; }}"]
            continue
        lines += ["selp.b16 flag, 1, 0, r;", "@s or.b16 flag, flag, 2;" * (case.result == "pair")]
        lines += [f"st.global.b16 {address}, flag; }}"]
    body = "\n".join(lines)
    return f"""
.version 8.3
.target sm_90
.address_size 64
.visible .entry k(.param .u64 inputs, .param .u64 outputs) {{
.reg .b16 flag; .reg .b32 block, thread; .reg .b64 input, output;
mov.u32 block, %ctaid.x; mov.u32 thread, %tid.x; mad.lo.u32 thread, block, 128, thread;
ld.param.u64 input, [inputs]; mad.wide.u32 input, thread, 8, input;
ld.param.u64 output, [outputs]; mad.wide.u32 output, thread, 8, output;
{body}
}}"""


def columns_of(cases):
    operands = ((x, at) for case in cases for at, x in enumerate(case.operands))
    return list(dict.fromkeys((x, at) for x, at in operands if not x[0].isdigit()))


def run(driver, cases):
    """Return a row of results, as bit patterns, for each case."""
    columns, results = columns_of(cases), np.zeros((len(cases), ROWS), np.uint64)
    kernel = driver.module_from_buffer(ptx_for(cases, columns).encode()).get_function("k")
    inputs = np.array([column(*each) for each in columns])
    kernel(driver.In(inputs), driver.InOut(results), block=(128, 1, 1), grid=(ROWS // 128, 1))
    for case, row in zip(cases, results, strict=True):
        # PTX does not say which NaN these give. The GPU keeps the operand's sign and payload.
        if case.name.startswith(("cvt", "neg.f64")) and case.result in FLOATS:
            row[np.isnan(numbers(row, case.result))] = 1
    return results


def numbers(patterns, kind):
    """Return bit patterns as doubles. For a packed type, each pattern gives two."""
    if kind.endswith("x2"):
        return numbers(np.concatenate([patterns & 0xFFFF, patterns >> 16]), kind[:-2])
    if kind == "bf16":
        patterns, kind = patterns << 16, "f32"
    size = width(kind) // 8
    with np.errstate(invalid="ignore"):
        return patterns.astype(f"u{size}").view(f"f{size}").astype(np.float64)
