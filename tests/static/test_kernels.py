"""A kernel's roles, from its CUDA C."""

import pytest

from safecopy._static.project.kernel_roles import roles_in
from safecopy._tracking import Mode
from tests.static.support import PLAIN, flagged, marked

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
FILL = "__global__ void fill(int *y) { y[threadIdx.x] = 1; }"
LAUNCH = f"""{PLAIN}\
import kernels, safecopy
DECLARE
kernels.load("fill")(d, block=(8, 1, 1), stream=s)
cuda.memcpy_dtoh_async(h, d, t)  # hazard
"""
LOADER = """\
from pycuda.compiler import SourceModule
def load(name):
    return SourceModule(open(f"cuda/{name}.cu").read()).get_function(name)
"""


@pytest.mark.parametrize(
    ("body", "mode", "is_from_start"),
    [
        ("x[i] = 1;", Mode.WRITE, True),
        ("x[i].y = 1;", Mode.WRITE, True),
        ("*x = 1;", Mode.WRITE, True),
        ("if (i >= n) return; x[i] *= 2;", Mode.UPDATE, True),
        ("x[i + 1] = x[i];", Mode.UPDATE, False),
        ("int a = n * x[i] == 2;", Mode.READ, True),
        ("atomicAdd(&x[i], 1);", Mode.ATOMIC, True),
        ("atomicAdd(x + n, 1);", Mode.ATOMIC, False),
        ("float *row = x + blockIdx.y * n; row[i] = 0;", Mode.WRITE, True),
        ("float *rest = &x[n]; rest[i] = 0;", Mode.WRITE, False),
        ("if (i > 0 && i < n) x[i] = 1;", Mode.WRITE, False),
        ("if (i < n) return; x[i] = 1;", Mode.WRITE, False),
        ("if (i % 2) x[i] = 1;", Mode.WRITE, False),
        ("helper(x, i);", None, False),
        ("helper(&x[i]);", None, False),
    ],
)
def test_a_pointer_that_is_used(body, mode, is_from_start):
    ((role, _),) = roles_in(f"__global__ void k(float *x, int n) {{ {INDEX} {body} }}", "k")
    assert (role.mode, role.is_from_start, role.is_certain) == (mode, is_from_start, True)


@pytest.mark.parametrize(
    "body",
    [
        "// x[i] = 1;\n",
        'printf("x[i]"); other.x = 1;',
        "\n#ifdef DEBUG\nx[i] = 1;\n#endif\n",
        "if (n == 2) { x[i] = 1; } else if (n) x[i] = 2;",
        "if (x) x[i] = 1;",
        "if (isnan(table[i])) *x = 1;",
    ],
)
def test_a_pointer_that_may_be_unused(body):
    ((role, _),) = roles_in(f"__global__ void k(float *x, int n) {{ {INDEX} {body} }}", "k")
    assert not role.is_certain


def test_text_that_is_cut_short_anywhere():
    source = f"__global__ void k(float *x) {{ {INDEX} if (f(x[(i)])) {{ atomicOr(x, 1); }} else }}"
    found = [len(roles) for end in range(len(source)) for roles in roles_in(source[:end], "k")]
    assert set(found) == {1}


@pytest.fixture
def cuda_file(tmp_path):
    (tmp_path / "cuda").mkdir()
    return tmp_path / "cuda/fill.cu"


def test_a_source_in_a_file_that_another_module_loads(tmp_path, cuda_file):
    source = LAUNCH.replace("DECLARE", "")
    assert flagged(tmp_path, source, kernels=LOADER) == []
    cuda_file.write_text(FILL)
    assert flagged(tmp_path, source, kernels=LOADER) == marked(source)
    cuda_file.write_text(FILL + FILL.replace("y[threadIdx.x] = 1", "int a = y[0]"))
    assert flagged(tmp_path, source, kernels=LOADER) == []


def test_a_declaration_overrides_the_source(tmp_path, cuda_file):
    cuda_file.write_text(FILL)
    source = LAUNCH.replace("DECLARE", 'safecopy.declare_kernel("fill", untouched="y")')
    assert flagged(tmp_path, source, kernels=LOADER) == []


def test_the_setting_serves_with_no_source(check):
    assert check({"main.py": LAUNCH.replace("DECLARE", ""), "kernels.py": LOADER})[0] == 0
    assert check({"pyproject.toml": "[tool.safecopy.kernels.fill]\nwrites = [0]"})[0] == 1


def test_a_changed_cuda_file_is_noticed(check):
    files = {"main.py": LAUNCH.replace("DECLARE", ""), "kernels.py": LOADER}
    assert check(files | {"cuda/fill.cu": FILL})[0] == 1
    assert check({"cuda/fill.cu": FILL.replace("y[threadIdx.x] = 1", "int a = y[0]")})[0] == 0
