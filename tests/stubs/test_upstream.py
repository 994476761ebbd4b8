"""The stubs accept the correct calls in PyCUDA's own examples and tests."""

import os
from pathlib import Path

import pytest

from tests.stubs.checkers import CHECKERS, check

SOURCE = os.environ.get("PYCUDA_SOURCE")


def lines(table):
    return {(file, number) for file, numbers in table for number in numbers}


# Calls that are wrong for this version of PyCUDA. Both checkers must find them.
MISTAKES = lines(
    [
        ("arithmetic_example.py", [46]),  # a float in the grid
        ("demo_struct.py", [66, 67, 79]),  # the block given to prepare(), not to prepared_call()
        ("reduction-perf.py", [28]),  # get_dot_kernel() without its last dtype
        ("test_driver.py", [739, 755]),  # compute_mode.EXCLUSIVE, which CUDA 8 removed
    ]
)

# Correct code that is too dynamic for a type checker. Any stubs would cause these errors.
DYNAMIC = lines(
    [
        # One variable holds several types, as in `a = a.get()`.
        ("demo.py", [48, 49]),
        ("measure_gpuarray_speed.py", [57, 60]),
        ("test_cumath.py", [*range(97, 103), *range(112, 118), *range(126, 132), *range(143, 149)]),
        ("test_gpuarray.py", [61, 62, 73, 74]),
        # One list holds several types.
        ("gpu_scalar_mult.py", [63, 69]),
        ("measure_gpuarray_speed.py", [66, 67]),
        ("measure_gpuarray_speed_random.py", [75, 76]),
        ("reduction-perf.py", [40]),
        ("test_gpuarray.py", range(1571, 1609)),
        # A global starts as None.
        ("sobel_filter.py", [377, 434]),
    ]
)


@pytest.mark.slow
@pytest.mark.skipif(not SOURCE, reason="needs PYCUDA_SOURCE, PyCUDA's unpacked source archive")
@pytest.mark.parametrize("checker", CHECKERS)
def test_the_stubs_add_only_the_known_errors(checker, tmp_path):
    programs = [*Path(SOURCE).glob("examples/**/*.py"), *Path(SOURCE).glob("test/**/*.py")]
    # These programs have many type errors that the stubs do not cause. To identify those, each
    # program is also checked as a copy in which PyCUDA cannot be imported.
    for program in programs:
        text = program.read_text()
        (tmp_path / program.name).write_text(text)
        (tmp_path / f"copy_{program.name}").write_text(text.replace("pycuda", "absent"))
    rejections = check(checker, tmp_path)
    places = {(each.file, each.line) for each in rejections}
    added = {
        (each.file, each.line): each.message
        for each in rejections
        if not each.file.startswith("copy_") and (f"copy_{each.file}", each.line) not in places
    }
    assert {place: added[place] for place in added.keys() - MISTAKES - DYNAMIC} == {}
    assert MISTAKES - added.keys() == set()
