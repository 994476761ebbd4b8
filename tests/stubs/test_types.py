"""Plain mypy and pyright reject the lines in `cases` that are marked `# error`, and no others."""

import re
import shutil
from pathlib import Path

import pytest

from tests.stubs.checkers import CHECKERS, check
from tests.support import ROOT

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.slow
def test_exactly_the_marked_lines_are_rejected(checker, tmp_path):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)
    manual = (ROOT / "docs/types.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```$", manual, re.DOTALL | re.MULTILINE)
    (tmp_path / "manual.py").write_text("".join(blocks))
    marked = {
        (path.name, number)
        for path in tmp_path.glob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if "  # error" in line
    }
    rejections = check(checker, tmp_path, strict=True)
    unmarked = [each for each in rejections if (each.file, each.line) not in marked]
    assert not unmarked, "\n".join(map(str, unmarked))
    assert marked - {(each.file, each.line) for each in rejections} == set()
