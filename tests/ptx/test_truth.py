"""Compares footprints with the bytes that really change, on the GPU and in an emulation by g++."""

import ctypes
import os
import re
import shutil
import struct
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from safecopy._ptx import analysis
from safecopy._ptx.analysis import Launch, ModuleAnalysis
from safecopy._tracking import Mode, Region
from tests.ptx.samples import (
    ARCHITECTURES,
    BUILDS,
    HANDWRITTEN,
    NAMES,
    SOURCE,
    launches,
    module_of,
    ptx_of,
)

pytestmark = pytest.mark.nvcc

HALF = 1 << 19  # bytes on either side of a pointer
DATA = np.random.default_rng(0).integers(0, 1000, 1 << 17, np.int32)
LAUNCHES = int(os.environ.get("LAUNCHES", 0))  # for each kernel; 0 means each test's default


class Emulation:
    def __init__(self, folder):
        (folder / "kernels.cpp").write_text(SOURCE)
        header = Path(__file__).with_name("emulation.h")
        flags = "-std=c++17 -O1 -w -fno-strict-aliasing -shared -fPIC -o kernels.so".split()
        subprocess.run(["g++", *flags, "-include", header, "kernels.cpp"], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "kernels.so"))
        self.memory = np.empty(4 * HALF, np.uint8)
        start = self.memory.ctypes.data
        self.pointers = start + HALF, start + 3 * HALF, DATA.ctypes.data

    def run(self, name, grid, block, scalars, background):
        self.memory[:] = background
        sizes, pointers = (ctypes.c_uint * 6)(*grid, *block), map(ctypes.c_void_p, self.pointers)
        self.library.launch(self.library[name], sizes, *pointers, *map(ctypes.c_uint, scalars))
        return self.memory


class Device:
    def __init__(self, driver, build):
        self.driver = driver
        compiler = import_module("pycuda.compiler")
        self.module = compiler.SourceModule(
            SOURCE, options=[*BUILDS[build], "-w"], no_extern_c=True
        )
        self.memory, self.data = driver.mem_alloc(4 * HALF), driver.to_device(DATA)
        self.pointers = int(self.memory) + HALF, int(self.memory) + 3 * HALF, int(self.data)

    def run(self, name, grid, block, scalars, background):
        self.driver.memset_d8(self.memory, background, 4 * HALF)
        arguments = *map(np.uintp, self.pointers), *map(np.uint32, scalars)
        self.module.get_function(name)(*arguments, grid=grid, block=block)
        return self.driver.from_device(self.memory, 4 * HALF, np.uint8)


@pytest.fixture(scope="module")
def emulation(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return Emulation(tmp_path_factory.mktemp("emulation"))


def as_mask(byteset, at):
    """Return a mask of the memory's bytes that are in the set, whose offsets start from `at`."""
    starts, ends = byteset.shifted(at).runs(Region(0, 4 * HALF))
    lengths = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=4 * HALF)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def mismatches(uses, changed, is_exact):
    may, must = np.zeros((2, 4 * HALF), bool)
    for use in uses:
        if use.mode is Mode.READ or use.root not in (0, 8):
            continue
        at = HALF if use.root == 0 else 3 * HALF
        certain = as_mask(use.must, at)
        may |= certain if use.may is use.must else use.may is None or as_mask(use.may, at)
        must |= certain
        if not Region(0, 4 * HALF).covers(use.must.shifted(at).span):
            yield "it leaves the memory"
        if use.happens and not changed[at - HALF : at + HALF].any():
            yield f"a write through {use.root} is said to happen"
        if not use.doubt and use.may is not use.must:
            yield "it is not exact, and gives no doubt"
        if use.doubt and is_exact and use.mode is Mode.WRITE:
            yield f"it is in doubt: {use.doubt}"
    if (missed := np.flatnonzero(changed & ~may)).size:
        yield f"{missed.size} bytes from {missed[0] - HALF} changed outside its footprint"
    if (untouched := np.flatnonzero(must & ~changed)).size:
        yield f"{untouched.size} bytes from {untouched[0] - HALF} are said to change, and did not"


def compare(machine, module, count, monkeypatch, names=NAMES):
    """Return all the disagreements as text, so that one run shows every one."""
    found, usual = [], analysis.FOR_A_FOOTPRINT
    for name in names:
        kernel, is_vague = module.kernel(name), name.startswith("vague")
        monkeypatch.setattr(analysis, "FOR_A_FOOTPRINT", usual // 6 if is_vague else usual)
        found += [f"{name}: {kernel.doubt}"] if kernel.wild else []
        for index, (grid, block, scalars) in enumerate(launches(name, LAUNCHES or count)):
            # A written byte must differ from at least one of these two backgrounds.
            changed = machine.run(name, grid, block, scalars, 0x00) != 0x00
            changed |= machine.run(name, grid, block, scalars, 0xFF) != 0xFF
            packed = struct.pack("3Q3I", *machine.pointers, *scalars)
            launch = Launch(grid, block, packed, frozenset([0, 8, 16]))
            # A budget of 0 leaves only the interval analysis, and a small one interrupts the
            # interpreter.
            for budget in (0, 600_000 * 2 ** (index % 4), None):
                monkeypatch.setattr(analysis, "BOUNDS_BUDGET", budget)
                ask = kernel.footprint if budget is None else kernel.bounds
                uses = [*ask(launch, [0]), *ask(launch, [8])]
                is_exact = budget is None and not is_vague
                found += [
                    f"{name}<<<{grid}, {block}>>>{scalars}, with a budget of {budget}: {mismatch}"
                    for mismatch in mismatches(uses, changed, is_exact)
                ]
    return "\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDS)
def test_against_an_emulation(emulation, build, monkeypatch):
    disagreements = compare(emulation, module_of(SOURCE, build), 3, monkeypatch)
    assert not disagreements, disagreements


@pytest.mark.slow
def test_every_architecture_against_an_emulation(emulation, monkeypatch):
    """Most architectures give identical PTX, which is compared only once."""
    texts = {re.sub(r"\.target .*", "", ptx_of(HANDWRITTEN, arch=a)): a for a in ARCHITECTURES}
    names = [name for name in NAMES if name in HANDWRITTEN]
    for text, arch in texts.items():
        with monkeypatch.context() as patch:
            disagreements = compare(emulation, ModuleAnalysis(text), 2, patch, names)
        assert not disagreements, f"{arch}: {disagreements}"


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA compiler succeeded")  # recursion's stack size
@pytest.mark.parametrize("build", BUILDS)
def test_against_the_gpu(driver, build, monkeypatch):
    arch = "sm_{}{}".format(*driver.Context.get_device().compute_capability())
    module = module_of(SOURCE, build, arch)
    disagreements = compare(Device(driver, build), module, 12, monkeypatch)
    assert not disagreements, disagreements
