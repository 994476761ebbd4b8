"""Model-written programs in plain PyCUDA, most of them as a racy version and a clean one.

In a case, `# racy only` and `# clean only` put a line in one version, and `# first` and `# second`
mark the accesses that the report must name.
"""

import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import SOURCE, follow_fix, run_forked

pytestmark = pytest.mark.slow

CASES = Path(__file__).parent / "cases"
KINDS = {
    f"{case.parent.name}/{case.stem}": re.search("# kind: (.*)", case.read_text())[1]
    for case in sorted(CASES.glob("*/*.py"))
}
NEEDS = {"kernels": [pytest.mark.nvcc], "gpuarray": [pytest.mark.nvcc, pytest.mark.pycuda_modules]}
NEEDS["foreign"] = [pytest.mark.gpu]
NO_SINGLE_CALL = {  # fixes these
    "kernels/chunks_by_offset",  # each pass of a loop over streams needs its own wait
    "foreign/texture_shared_by_two_streams",  # the same
    "foreign/torch_reads_before_upload",  # the stream is not in scope at the second access
}


def cases(names):
    """Each case with no flag, and the `escapes` in debug mode too."""
    return [
        pytest.param(
            name, flags, marks=NEEDS.get(name.partition("/")[0], ()), id=name + "".join(flags)
        )
        for name in names
        for flags in ([[], ["--debug"]] if name.startswith("escapes/") else [[]])
    ]


def version(name, without, folder):
    shutil.copy(CASES / "rig.py", folder)
    lines = (CASES / f"{name}.py").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if f"# {without} only" not in line)


def check(flags, folder, source):
    for package in re.findall(r"^import (torch|cupy)", source, re.MULTILINE):
        if not find_spec(package):
            pytest.skip(f"needs {package}")
    path = SOURCE if os.environ["SAFECOPY_BACKEND"] == "sim" else ""
    return run_forked(folder, source, *flags, PYTHONPATH=path)


@pytest.mark.parametrize(("name", "flags"), cases(KINDS))
def test_the_clean_version_is_left_alone(name, flags, tmp_path):
    source = version(name, "racy", tmp_path)
    done = check(flags, tmp_path, source)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("result: right\n") or done.coverage["uncomputed_kernels"]
    allowed = {"advisory", "possible"} if "# tags: possible" in source else {"advisory"}
    assert {hazard["certainty"] for hazard in done.hazards} <= allowed


@pytest.mark.parametrize(
    ("name", "flags"), cases(name for name, kind in KINDS.items() if kind != "none")
)
def test_the_racy_version_is_caught_and_its_fix_works(name, flags, tmp_path):
    source = version(name, "clean", tmp_path)
    done = check(flags, tmp_path, source)
    may_be_possible = name.startswith("foreign/") and "# tags: suspected" in source
    assert done.returncode == 66 or may_be_possible, done.stderr
    hazard = next(x for x in done.hazards if may_be_possible or x["certainty"] == "definite")
    assert hazard["kind"] == KINDS[name]
    for side in ("first", "second"):
        assert Path(hazard[side]["file"]).name == "main.py"
        assert f"# {side}" in source.splitlines()[hazard[side]["line"] - 1]

    if " before line " in hazard["fix"] and name not in NO_SINGLE_CALL:
        fixed = check(flags, tmp_path, follow_fix(source, hazard))
        assert fixed.returncode == 0, fixed.stderr
