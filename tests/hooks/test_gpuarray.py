"""GPUArray, on a GPU or on the simulator. PYCUDA_SOURCE may name PyCUDA's unpacked sources."""

import pytest

from tests.support import SOURCE, python, run

PRELUDE = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
from pycuda import gpuarray
import safecopy as sc
s, t = cuda.Stream(1), cuda.Stream(1)
g, h = gpuarray.to_gpu(np.ones((4, 4), 'f4')), cuda.pagelocked_zeros((4, 4), 'f4')
cuda.Context.synchronize()
"""


@pytest.mark.pycuda_modules
@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("g.get_async(s, h)", "h /= 2", "read-after-write"),
        ("g.set_async(h, s)", "h[0] = 1", "write-after-read"),
        ("g.set_async(h, s)", "g.get()", "read-after-write"),
        ("out = g.get(pagelocked=True, async_=True, stream=s)", "out.sum()", "read-after-write"),
        ("new = gpuarray.to_gpu_async(h, stream=s)", "new.gpudata.free()", "free-in-flight"),
        ("g[:, :2].get_async(s, h[:, :2])", "h[3, 1]", "read-after-write"),
        ("g[:, :2].get_async(s, h[:, :2])", "h[:, 2:] = 1; g[:, 2:].set_async(h[:, 2:], t)", None),
        (
            "sc.DeviceBuffer.adopt(g[2:]).fill_async(1, sc.Stream.adopt(s))",
            "g[2].get()",
            "read-after-write",
        ),
        ("sc.DeviceBuffer.adopt(g[2:]).fill_async(1, sc.Stream.adopt(s))", "g[:2].get()", None),
        ("sc.declare_access(s, writes=[g[:, 1:]])", "g[:, :1].get()", None),
    ],
)
@pytest.mark.slow
def test_transfers_are_checked(first, second, kind, tmp_path):
    source = f"{PRELUDE}{first}\n{second}\ncuda.Context.synchronize()"
    done = run(tmp_path, source, PYTHONPATH=SOURCE)
    found = [(each["kind"], each["first"]["line"], each["second"]["line"]) for each in done.hazards]
    assert (done.returncode, found) == ((66, [(kind, 7, 8)]) if kind else (0, [])), done.stderr


@pytest.mark.pycuda_modules
def test_an_empty_array_is_adopted_with_the_shape_and_dtype_that_are_given(tmp_path):
    source = f"""{PRELUDE}
empty = gpuarray.empty(0, np.float32)
adopted = sc.DeviceBuffer.adopt(empty, (0, 3), np.int8)
print(adopted.shape, adopted.dtype)
sc.DeviceBuffer.adopt(empty, 1)
"""
    done = run(tmp_path, source, PYTHONPATH=SOURCE)
    assert done.stdout == "(0, 3) int8\n" and "ShapeError: shape (1,)" in done.stderr


@pytest.mark.gpu
def test_installing_after_gpuarray_updates_its_default_allocator():
    late = (
        PRELUDE
        + "sc.install(); new = gpuarray.empty(8, 'f4'); cuda.memset_d8_async(new.ptr, 0, 4, s)\n"
    )
    assert "ReadAfterWriteError" in python("-c", late + "new[:1].get()").stderr
