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
NEEDS |= {"foreign": [pytest.mark.gpu], "indirect": [pytest.mark.nvcc]}
NEEDS["foreign/cuda_array_read_back_early"] = []
FLAGS = {"escapes": [[], ["--debug"]], "threads": [["--debug"]]}
FIXES_IN_WORDS = "a wait alone would hide|give the download|keep line|free it only|launch in a"


def cases(names):
    """Each case with the flags of its group, which by default are none."""
    return [
        pytest.param(
            name,
            flags,
            marks=NEEDS.get(name, NEEDS.get(name.partition("/")[0], ())),
            id=name + "".join(flags),
        )
        for name in names
        for flags in FLAGS.get(name.partition("/")[0], [[]])
    ]


def is_on_a_gpu():
    return os.environ["SAFECOPY_BACKEND"] == "cuda"


def is_indirect(name):
    return name.startswith("indirect/")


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


def is_as_marked(hazard, name, source):
    return hazard["kind"] == KINDS[name] and all(
        Path(hazard[side]["file"]).name == "main.py"
        and f"# {side}" in source.splitlines()[hazard[side]["line"] - 1]
        for side in ("first", "second")
    )


@pytest.mark.parametrize(("name", "flags"), cases(KINDS))
def test_the_clean_version_is_left_alone(name, flags, tmp_path):
    source = version(name, "racy", tmp_path)
    done = check(flags, tmp_path, source)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("result: right\n")
    may_be_possible = is_on_a_gpu() and ("# tags: possible" in source or is_indirect(name))
    allowed = {"advisory", "possible"} if may_be_possible else {"advisory"}
    assert {hazard["certainty"] for hazard in done.hazards} <= allowed


@pytest.mark.parametrize(
    ("name", "flags"), cases(name for name, kind in KINDS.items() if kind != "none")
)
def test_the_racy_version_is_caught_and_its_fix_works(name, flags, tmp_path):
    source = version(name, "clean", tmp_path)
    done = check(flags, tmp_path, source)
    may_be_possible = name.startswith(("foreign/", "threads/")) and "# tags: suspected" in source
    may_be_possible |= is_indirect(name) and is_on_a_gpu()
    assert done.returncode == 66 or may_be_possible, done.stderr
    hazards = [each for each in done.hazards if may_be_possible or each["certainty"] == "definite"]
    if is_indirect(name) and is_on_a_gpu():  # there may be other possible hazards before it
        hazards = [each for each in hazards if is_as_marked(each, name, source)]
    hazard = hazards[0]
    assert is_as_marked(hazard, name, source), hazard

    if hazard["edits"]:
        fixed = check(flags, tmp_path, follow_fix(source, hazard))
        assert fixed.returncode == 0 and fixed.stdout.endswith("result: right\n"), fixed.stderr
    else:
        assert re.match(FIXES_IN_WORDS, hazard["fix"]) or name.startswith("foreign/"), hazard["fix"]


@pytest.mark.sim
@pytest.mark.nvcc
@pytest.mark.parametrize("name", [name for name in KINDS if is_indirect(name)])
def test_with_no_recording_as_on_a_gpu_a_race_is_at_least_possible(name, tmp_path):
    for without in ["racy"] if KINDS[name] == "none" else ["racy", "clean"]:
        source = version(name, without, tmp_path)
        with (tmp_path / "rig.py").open("a") as rig:
            rig.write(
                "from safecopy._kernels import recorded\nrecorded.is_needed = lambda _: False\n"
            )
        done = check([], tmp_path, source)
        if without == "racy":
            assert done.returncode == 0, done.stderr
        else:
            assert any(is_as_marked(each, name, source) for each in done.hazards), done.stderr
