"""`--fail-on`, and the refusal of a bad flag, setting or baseline."""

import json

import pytest

from tests.outputs.support import safecopy
from tests.support import PRELUDE

pytestmark = pytest.mark.slow

ADVISORY = PRELUDE + "cuda.memcpy_htod_async(d, np.zeros(8, np.int32), s)\ns.synchronize()\n"
ENTRY = {"kind": "x", "certainty": "sure", "first": {"file": "a"}, "second": {"file": "a"}}


@pytest.mark.parametrize("certainty", ["definite", "possible", "advisory"])
def test_fail_on_is_a_threshold(certainty, tmp_path):
    side = {"file": "a.py", "line": 1}
    hazard = {"kind": "read-after-write", "certainty": certainty, "first": side, "second": side}
    (tmp_path / "in.json").write_text(json.dumps({"version": 1, "hazards": [hazard]}))
    statuses = [
        safecopy(tmp_path, "report", "--fail-on", level, "in.json").returncode
        for level in ("definite", "possible", "advisory")
    ]
    expected = {"definite": [66, 66, 66], "possible": [0, 66, 66], "advisory": [0, 0, 66]}
    assert statuses == expected[certainty]


def test_fail_on_changes_the_status_but_does_not_stop_the_program(tmp_path):
    (tmp_path / "main.py").write_text(ADVISORY + "print('the end')")
    (tmp_path / "pyproject.toml").write_text("[tool.safecopy]\nfail-on = 'advisory'")
    done = safecopy(tmp_path, "run", "main.py")
    assert (done.returncode, done.stdout) == (66, "the end\n") and "fail-on" in done.stderr
    assert safecopy(tmp_path, "run", "main.py", SAFECOPY_FAIL_ON="possible").returncode == 0
    assert safecopy(tmp_path, "run", "--fail-on", "definite", "main.py").returncode == 0


MISTAKES = {
    "--fail-on posible": ("", "did you mean 'possible'?"),
    "--sarfi=x": ("", "unrecognized arguments: --sarfi"),
    "--json=": ("", "--json needs the name of a file"),
    "--sarif none/x": ("", "its folder does not exist"),
    "--sarif b": ("text", "which is not a safecopy report"),
    "--json x --sarif ./x": ("", "--json and --sarif both name x"),
    "--json x --baseline x --update-baseline": ("", "--json and --baseline both name x"),
    "--update-baseline": ("", "--update-baseline needs a file"),
    "--baseline b --no-baseline": ("", "cannot be used with"),
    "--baseline none": ("", "does not exist; record it with --update-baseline"),
    "--baseline none/b --update-baseline": ("", "cannot write none/b"),
    "--baseline .": ("", "not a regular file"),
    "--baseline b": ("", "it is empty"),
    "--baseline b --update-baseline": ("print(1)", "is not JSON"),
    "--baseline=b": ('{"version": 2, "entries": []}', "upgrade safecopy"),
    "--baseline=./b": ('{"version": 1, "hazards": []}', "it is not a baseline"),
    "--baseline ./b": (json.dumps({"version": 1, "entries": [ENTRY]}), "entries[0].certainty"),
}


@pytest.mark.parametrize(
    ("command", "flags"),
    [("run", each) for each in MISTAKES]
    + [(name, each) for name in ("check", "report") for each in [*MISTAKES][::4]],
)
def test_a_mistake_gets_one_line_before_anything_is_done(command, flags, tmp_path):
    content, message = MISTAKES[flags]
    (tmp_path / "b").write_text(content)
    (tmp_path / "main.py").write_text("print('started')")
    done = safecopy(tmp_path, command, *flags.split(), "main.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and done.stderr.count("\n") == 1, done.stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == ["b", "main.py"]
    assert (tmp_path / "b").read_text() == content


@pytest.mark.parametrize("setting", ["baseline = 3", "baseline = ''", "fail-on = 'all'"])
def test_a_bad_setting(setting, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f"[tool.safecopy]\n{setting}")
    done = safecopy(tmp_path, "check", ".")
    assert done.returncode == 2 and f"[tool.safecopy] {setting.split()[0]}" in done.stderr
