"""Model-written programs in plain PyCUDA, most of them as a racy twin and a clean one.

In a case, `# racy only` and `# clean only` put a line in one twin, and `# first` and `# second`
mark the accesses that the report must name.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import follow_fix, run

CASES = Path(__file__).parent / "cases"
KINDS = {
    f"{case.parent.name}/{case.stem}": re.search("# kind: (.*)", case.read_text())[1]
    for case in sorted(CASES.glob("*/*.py"))
}


def twin(name, without, folder):
    shutil.copy(CASES / "rig.py", folder)
    lines = (CASES / f"{name}.py").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if f"# {without} only" not in line)


@pytest.mark.parametrize("name", KINDS)
def test_the_clean_twin_is_left_alone(name, tmp_path):
    done = run(tmp_path, twin(name, "racy", tmp_path))
    assert (done.returncode, done.stdout) == (0, "result: right\n"), done.stderr
    assert {hazard["certainty"] for hazard in done.hazards} <= {"advisory"}


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind != "none"])
def test_the_racy_twin_is_caught_and_its_fix_works(name, tmp_path):
    source = twin(name, "clean", tmp_path)
    done = run(tmp_path, source)
    assert done.returncode == 66, done.stderr
    hazard = next(each for each in done.hazards if each["certainty"] == "definite")
    assert hazard["kind"] == KINDS[name]
    for side in ("first", "second"):
        assert Path(hazard[side]["file"]).name == "main.py"
        assert f"# {side}" in source.splitlines()[hazard[side]["line"] - 1]

    if hazard["kind"] not in ("use-after-free", "out-of-bounds"):
        fixed = run(tmp_path, follow_fix(source, hazard))
        assert fixed.returncode == 0, fixed.stderr
