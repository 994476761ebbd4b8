"""The CPU's results against a GPU's: live where there is one, and always against recorded ones."""

import json
import math

import numpy as np
import pytest

from tests.cpu import instructions, math_library, programs
from tests.cpu.record import RECORDED, digest

pytestmark = [pytest.mark.slow, pytest.mark.nvcc]

DIGESTS = json.loads(RECORDED.read_text())
# The relative and the absolute error that PTX allows an approximate instruction, by the start of
# its name and its type. The CPU's own rounding adds one unit in the last place.
ERRORS = {
    **{(name, "f32"): (2**-22, 0) for name in ("div", "rcp", "sqrt", "rsqrt", "ex2")},
    **{(name, "f32"): (0, 2**-20.5) for name in ("sin", "cos")},
    ("lg2", "f32"): (2**-22, 2**-22),
    ("tanh", "f32"): (2**-11, 0),
    ("tanh", "f16"): (0, 2**-10.987),
    ("tanh", "bf16"): (0, 2**-8),
    ("ex2", "f16"): (2**-9.9, 0),
    ("ex2", "bf16"): (2**-7, 0),
    ("rsqrt.approx.f64", "f64"): (2**-51, 0),
    # These two give only the 20 mantissa bits in a double's high word.
    **{(f"{name}.approx.ftz", "f64"): (2**-19, 0) for name in ("rcp", "rsqrt")},
}


def agree(case, expected, actual):
    if case.is_exact:
        return np.array_equal(expected, actual)
    kind = case.result.removesuffix("x2")
    relative, absolute = next(
        errors for (name, of), errors in ERRORS.items() if case.name.startswith(name) and of == kind
    )
    smallest = instructions.numbers(np.ones(1, np.uint64), kind)[0]
    relative += 2.0 ** -instructions.FLOATS[kind][1]
    expected, actual = (instructions.numbers(each, case.result) for each in (expected, actual))
    return np.allclose(actual, expected, relative, absolute + 2 * smallest, equal_nan=True)


@pytest.fixture(scope="module", params=[[], ["-G"]], ids=["optimized", "debug"])
def options(request):
    return request.param


@pytest.fixture(scope="module")
def cpu_module(cpu, options):
    return programs.build(cpu.compiler, *options)


@pytest.fixture(scope="module")
def gpu_module(gpu, options):
    return programs.build(gpu.compiler, *options)


@pytest.mark.parametrize("cases", instructions.BATCHES, ids=lambda cases: cases[0].name)
def test_instructions_give_what_a_gpu_gave(cpu, cases):
    rows = zip(cases, instructions.run(cpu.driver, cases), strict=True)
    assert [str(x) for x, row in rows if x.is_exact and digest(row) != DIGESTS[str(x)]] == []


@pytest.mark.gpu
@pytest.mark.parametrize("cases", instructions.BATCHES, ids=lambda cases: cases[0].name)
def test_instructions_agree_with_this_gpu(cpu, gpu, cases):
    rows = zip(cases, *(instructions.run(each.driver, cases) for each in (gpu, cpu)), strict=True)
    assert [str(case) for case, expected, actual in rows if not agree(case, expected, actual)] == []


@pytest.mark.parametrize("name", programs.NAMES)
def test_kernels_give_what_a_gpu_gave(cpu, cpu_module, name):
    assert digest(programs.run(cpu.driver, cpu_module, name)) == DIGESTS[name]


@pytest.mark.gpu
@pytest.mark.parametrize("name", programs.NAMES)
def test_kernels_agree_with_this_gpu(cpu, gpu, cpu_module, gpu_module, options, name):
    if options and name == "warp_synchronous_reduction":
        pytest.skip("a GPU does not keep a debug build's lanes in lockstep")
    expected = programs.run(gpu.driver, gpu_module, name)
    np.testing.assert_array_equal(programs.run(cpu.driver, cpu_module, name), expected)


def assert_close(actual, expected, name):
    """The library's functions are accurate to 11 units in the last place, or near 0, absolutely."""
    limits = np.finfo(actual.dtype)
    has_zeros = name in ("lgamma", "j0", "j1", "y0", "y1")
    absolute = 16 * limits.eps if has_zeros else limits.tiny
    np.testing.assert_allclose(actual, expected, 12 * limits.eps, absolute, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_math_library_agrees_with_pythons(cpu, dtype):
    results, inputs = math_library.run(cpu.driver, cpu.compiler, dtype), math_library.inputs(dtype)
    is_moderate = ((abs(inputs) > 0.01) & (abs(inputs) < 1)).all(axis=0)
    for name in ("atan", "erf", "exp", "expm1", "log1p", "sin", "tan", "tanh", "atan2", "hypot"):
        arguments = inputs[: 1 if name in math_library.UNARY else 2, is_moderate].tolist()
        assert_close(results[name][is_moderate], list(map(getattr(math, name), *arguments)), name)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_math_library_agrees_with_this_gpu(cpu, gpu, dtype):
    expected, actual = (math_library.run(x.driver, x.compiler, dtype) for x in (gpu, cpu))
    for name in math_library.NAMES:
        assert_close(actual[name], expected[name], name)
