"""Model-written programs in plain PyCUDA, most of them as a racy version and a clean one.

In a case, `# racy only` and `# clean only` put a line in one version, and `# first` and `# second`
mark the accesses that the report must name.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import SOURCE, follow_fix, run_forked

CASES = Path(__file__).parent / "cases"
KINDS = {
    f"{case.parent.name}/{case.stem}": re.search("# kind: (.*)", case.read_text())[1]
    for case in sorted(CASES.glob("*/*.py"))
}
NEEDS = {"kernels": [pytest.mark.nvcc], "gpuarray": [pytest.mark.nvcc, pytest.mark.pycuda_modules]}
ONE_WAIT_FOR_EACH_PASS = {"kernels/chunks_by_offset"}  # of a loop, over a list of streams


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
    assert done.returncode == 66, done.stderr
    hazard = next(each for each in done.hazards if each["certainty"] == "definite")
    assert hazard["kind"] == KINDS[name]
    for side in ("first", "second"):
        assert Path(hazard[side]["file"]).name == "main.py"
        assert f"# {side}" in source.splitlines()[hazard[side]["line"] - 1]

    if " before line " in hazard["fix"] and name not in ONE_WAIT_FOR_EACH_PASS:
        fixed = check(flags, tmp_path, follow_fix(source, hazard))
        assert fixed.returncode == 0, fixed.stderr
