"""Sample kernels and launches: those in kernels.cu, and more that are generated from seeds."""

import os
import random
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from safecopy._ptx.analysis import ModuleAnalysis
from safecopy._ptx.compiler.recipes import Recipe, to_ptx

BUILDS = {"optimized": (), "debug": ("-G",)}
USUAL_ARCHITECTURE = os.environ.get("ARCHITECTURE", "sm_90")
GENERATED_SEEDS = range(*map(int, os.environ.get("MADE_UP_KERNELS", "0:14").split(":")))


def _architectures():
    if not shutil.which("nvcc"):
        return ["sm_90"]
    listed = subprocess.check_output(["nvcc", "--list-gpu-arch"], text=True)
    return listed.replace("compute_", "sm_").split()


ARCHITECTURES = _architectures()


class KernelGenerator:
    """Generates a random kernel. It uses unsigned arithmetic, so that every result is defined."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def number(self, names, depth=2):
        pick = self.random.choice
        if depth == 0 or self.random.random() < 0.2:
            return pick(
                [*names, *names, "X", "Y", "threadIdx.x", "blockIdx.x", "N", "P", "q", "3u"]
            )
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        small = pick([1, 2, 3, 4, 5, 8, 16, 24])
        plain = [f"{a} + {b}", f"{a} - {b}", f"{a} * {small}u", f"{a} + {small}u", f"{a} * P"]
        other = [
            *(f"{a} {op} {b}" for op in "*&|^"),
            *(f"{a} {op} {small}u" for op in ("/", "%", ">>", "<<", "|", "^", "& ~")),
            *(f"{a} {op} P" for op in "/%"),
            *(f"(unsigned)((int){a} {op} {small})" for op in ("/", "%", ">>")),
            *(f"(unsigned)({kind}){a}" for kind in ("short", "unsigned char")),
            *(f"{name}({a}, {b})" for name in ("min", "max")),
            f"{a} & {(1 << small) - 1}u",
            f"(unsigned)((long long)(int){a} * (int){b} >> {small})",
            f"{self.test(names, 0)} ? {a} : {b}",
            f"(unsigned)in[{a} & 1023]",
        ]
        return f"({pick(pick([plain, other]))})"

    def test(self, names, depth=1):
        pick, cast = self.random.choice, self.random.choice(["", "(int)"])
        a, b = self.number(names, depth), self.number(names, depth)
        test = f"{cast}{a} {pick(['<', '<', '<=', '>', '!=', '=='])} {cast}{b}"
        if self.random.random() < 0.2:
            return f"({test} {pick(['&&', '||'])} {self.test(names, 0)})"
        return f"(in[X] & {pick([1, 6])})" if self.random.random() < 0.1 else test

    def statement(self, names, depth):
        pick = self.random.choice
        kind = pick(
            ["store", "set", "if", "if", "for", "for"] if depth else ["store", "store", "set"]
        )
        if kind == "store":
            return (
                f"{{ unsigned at = {self.number(names)}; if (at < 60000) {pick('ab')}[at] = 7; }}"
            )
        if kind == "set":
            leave = pick(["return", "break", "continue"] if len(names) > 2 else ["return"])
            change = f"{pick('uv')} {pick(['=', '+='])} {self.number(names, 1)};"
            return pick([change, change, f"if ({self.test(names)}) {leave};"])
        if kind == "if":
            one, other = self.block(names, depth - 1), self.block(names, depth - 1)
            return f"if ({self.test(names)}) {one}" + pick(["", f" else {other}"])
        self.loops += 1
        i = f"i{self.loops}"
        start, end, stride = pick(
            [
                ("X", "N", "ALL"),
                ("0", "P", "1"),
                ("threadIdx.x", "P * 8", "32"),
                ("X % 4", "9", "2"),
            ]
        )
        body = self.block([*names, i], depth - 1)
        return f"for (unsigned {i} = {start}; {i} < {end}; {i} += {stride}) {body}"

    def block(self, names, depth):
        statements = (self.statement(names, depth) for _ in range(self.random.randint(1, 3)))
        return "{ " + "\n".join(statements) + " }"

    def kernel(self, name):
        kind, body = self.random.choice(["char", "int"]), self.block(["u", "v"], 2)
        last = "if (u < 60000) a[u] = 7;"
        return f"KERNEL({name}, {kind}) {{ unsigned N = n, P = p, u = X, v = P; {body} {last} }}\n"


HANDWRITTEN = (Path(__file__).parent / "kernels.cu").read_text()
SOURCE = HANDWRITTEN + "".join(
    KernelGenerator(seed).kernel(f"vague_generated_{seed}") for seed in GENERATED_SEEDS
)
NAMES = re.findall(r"^KERNEL\((\w+)", SOURCE, re.MULTILINE)


def launches(name, count):
    """Yield random launches: a grid, a block, and the values of `n`, `p` and `q`."""
    rng = random.Random(name)
    for index in range(count):
        block = rng.choice([(32, 1, 1), (256, 1, 1), (100, 1, 1), (7, 3, 2), (16, 16, 1)])
        blocks = rng.randint(1, 6) if index % 3 == 0 else rng.randint(4200, 14000) // block[0]
        grid = (blocks, 1, 1) if block[1] == 1 else (blocks % 40 + 1, rng.randint(1, 5), 2)
        n = rng.choice([0, 1, 4096]) if rng.random() < 0.15 else rng.randint(0, 20000)
        yield grid, block, (n, rng.randint(1, 40), rng.getrandbits(32))


@cache
def ptx_of(source, build="optimized", arch=USUAL_ARCHITECTURE):
    return to_ptx(Recipe(source, (*BUILDS[build], "-w", "-arch", arch)))


@cache
def module_of(source, build="optimized", arch=USUAL_ARCHITECTURE):
    return ModuleAnalysis(ptx_of(source, build, arch))
