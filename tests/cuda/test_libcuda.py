"""The ctypes driver queries, tested against a fake driver library that is built from cuda.h."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

from safecopy._cuda import libcuda

pytestmark = [pytest.mark.nvcc, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

FAKE = Path(__file__).with_name("fake_libcuda.c")
STREAM = 0x7F0000000001


class DriverError(Exception):
    pass


class Driver:
    def __init__(self, folder, *options):
        command = "nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", *options, FAKE
        subprocess.run([*command, "-o", folder / "fake.so"], check=True)
        self.library = ctypes.PyDLL(folder / "fake.so")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ctypes, "PyDLL", lambda _: self.library)
            self.queries = libcuda.LibcudaQueries(DriverError)

    def __getitem__(self, variable):
        return ctypes.c_int.in_dll(self.library, variable)


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))


def test_a_context_keeps_its_id_after_exactly_the_errors_that_cuda_h_calls_fatal(fake):
    rule = subprocess.run(["nvcc", "-M", FAKE], capture_output=True, text=True, check=True).stdout
    header = Path(re.search(r"\S+/cuda\.h\b", rule)[0]).read_text(errors="replace")
    errors = header[header.index("enum cudaError_enum") : header.index("} CUresult;")]
    described = re.findall(r"/\*\*(.*?)\*/\s*CUDA_ERROR_\w+\s*= (\d+)", errors, re.DOTALL)
    assert len(described) > 50 and fake.queries.context_id(1) == 7
    for comment, code in described:
        fake["context_status"].value = int(code)
        is_fatal = re.search(r"relaunched|cannot[\s*]+be[\s*]+used[\s*]+anymore", comment)
        assert fake.queries.context_id(1) == (7 if is_fatal else None), code


@pytest.mark.parametrize(
    ("count", "accepted_sizes", "layout"),
    [
        (2, {1}, (range(1), range(16, 18))),
        (0, {0}, ()),
        (2, set(), None),
        (-1, {1}, None),  # a negative count makes the fake's query fail
    ],
)
def test_a_kernels_layout_is_read_from_a_captured_launch(fake, count, accepted_sizes, layout):
    def launch(packed):
        assert fake["is_capturing"].value
        if len(packed) not in accepted_sizes:
            raise DriverError
        fake["nodes"].value = 1

    fake["parameter_count"].value = count
    assert fake.queries.parameter_layout(STREAM, launch) == layout
    assert (fake["is_capturing"].value, fake["graphs"].value) == (0, 0)


def test_nothing_is_launched_unless_it_is_captured_and_the_driver_can_answer(fake, tmp_path):
    assert fake.queries.parameter_layout(STREAM + 1, pytest.fail) is None
    assert Driver(tmp_path, "-DOLD_DRIVER").queries.parameter_layout(STREAM, pytest.fail) is None
