"""The corpus's clean programs stay clean and right with all their advice followed.

Every eighth case is run. EVERY=1 runs them all.
"""

import os
import re
from pathlib import Path

import pytest

from tests.corpus.test_corpus import KINDS, cases, check, version

pytestmark = pytest.mark.slow

NAMES = [name for name in KINDS if not name.startswith(("foreign/", "indirect/"))]


def followed(source, advice):
    """The fixes that are given in words are left out, as any part of the advice may be."""
    lines = source.splitlines(keepends=True)
    for each in advice:
        if code := re.fullmatch(r"remove it\.|replace it with (.*)\.", each["fix"]):
            index = each["second"]["line"] - 1
            lines[index] = re.sub(r"[\w.\[\]]+\.synchronize\(\)", code[1] or "pass", lines[index])
    return "".join(lines)


def is_right(done):
    return done.returncode == 0 and done.stdout.endswith("result: right\n")


@pytest.mark.parametrize(("name", "flags"), cases(NAMES[:: int(os.environ.get("EVERY", 8))]))
def test_following_the_advice_keeps_a_program_clean(name, flags, tmp_path):
    source = version(name, "racy", tmp_path)
    before = check([*flags, "--advise"], tmp_path, source)
    assert is_right(before), before.stderr
    advice = {"main.py": [], "rig.py": []}
    for each in before.hazards:
        if each["kind"].endswith("-wait"):
            advice[Path(each["second"]["file"]).name].append(each)
    if count := sum(map(len, advice.values())):
        rig = tmp_path / "rig.py"
        rig.write_text(followed(rig.read_text(), advice["rig.py"]))
        after = check(["--debug"], tmp_path, followed(source, advice["main.py"]))
        assert is_right(after), after.stderr
        assert len(after.hazards) == len(before.hazards) - count, after.stderr
