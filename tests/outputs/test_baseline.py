"""A baseline accepts the findings that it was recorded with, and no others."""

import json
import os
import shutil
from pathlib import Path

import pytest

from safecopy._reports import baseline as baseline_module
from safecopy._reports.baseline import Baseline, BaselineError
from safecopy._reports.fingerprints import identity, statement_in
from safecopy._reports.model import Fingerprint, Results
from tests.outputs.support import TWO_RACES, annotations, safecopy, sarif_run
from tests.support import PRELUDE, python

SAVED = Path(__file__).parents[1] / "reports" / "saved" / "baseline-1.json"
USE, UPDATE = ("--baseline", "b.json"), ("--baseline", "b.json", "--update-baseline")
FAILED = {"run": 66, "check": 1}
ONE_FIXED = TWO_RACES.replace("    h[0] = 1\n", "    s.synchronize()\n    h[0] = 1\n")
pytestmark = pytest.mark.slow
both = pytest.mark.parametrize("command", FAILED)


@pytest.fixture
def project(tmp_path):
    """A project whose baseline is the saved one. Call it to run a command on new source."""

    def project(command, source, *flags, name="main.py"):
        (tmp_path / name).write_text(source)
        return safecopy(tmp_path, command, *flags, name)

    shutil.copy(SAVED, tmp_path / "b.json")
    project.entries = lambda: json.loads((tmp_path / "b.json").read_text())["entries"]
    return project


def test_one_run_records_every_finding_in_the_format_of_version_1(project, tmp_path):
    (tmp_path / "b.json").unlink()
    done = project("run", TWO_RACES, *UPDATE)
    assert (done.returncode, done.stdout) == (0, "the end\n") and "2 added" in done.stderr
    assert (tmp_path / "b.json").read_text() == SAVED.read_text()
    assert sorted(os.listdir(tmp_path)) == ["b.json", "main.py"]


@both
def test_accepted_findings_survive_moved_lines_and_formatting(command, project, tmp_path):
    moved = "import os\n\n" + TWO_RACES.replace(
        "    total = int(h[0]) + 1\n", "    pass\n    total = (\n  int(h[0])  # why\n  + 1)\n"
    )
    done = project(command, moved, *USE, "--github", "--sarif", "o.sarif", "--json", "o.json")
    assert done.returncode == 0 and "no new hazard" in done.stderr, done.stderr
    assert "Accepted by the baseline: 2" in done.stderr and "Warning" not in done.stderr
    assert done.stdout == "the end\n" * (command == "run")
    assert sarif_run((tmp_path / "o.sarif").read_text())["results"] == []
    assert safecopy(tmp_path, "report", "o.json").returncode == 0
    assert safecopy(tmp_path, "report", "o.json", "--no-baseline").returncode == 66


@both
@pytest.mark.parametrize("where", ["same function", "other function", "other file"])
def test_a_second_instance_of_the_same_code_is_new(command, where, project):
    body = TWO_RACES.split("def read():\n")[1].split("\n\n")[0] + "\n"
    source = {
        "same function": TWO_RACES.replace(body, body * 2),
        "other function": TWO_RACES + f"def again():\n{body}again()\n",
        "other file": TWO_RACES,
    }[where]
    done = project(command, source, *USE, name="copy.py" if "file" in where else "main.py")
    assert done.returncode == FAILED[command], done.stderr


@both
def test_an_accepted_hazard_does_not_hide_a_new_one_of_the_same_call(command, project):
    start = PRELUDE + "g = cuda.pagelocked_zeros(8, np.int32)\n"
    for old, new in ("hg", "gh"):
        copy, add = f"cuda.memcpy_dtoh_async({old}, d, s)\n", "np.add(h, g)\ns.synchronize()\n"
        assert project(command, start + copy + add, *UPDATE).returncode == 0
        racy = start + copy + f"cuda.memcpy_dtoh_async({new}, d, s)\n" + add
        done = project(command, racy, *USE)
        assert done.returncode == FAILED[command]
        assert command == "check" or f"read `{new}`" in done.stderr


@both
def test_a_new_access_that_lacks_an_accepted_wait_is_reported_at_its_line(command, project):
    source = TWO_RACES.replace("+ 1\n", "+ 1\n    h[1]\n")
    done = project(command, source, *USE)
    assert done.returncode == FAILED[command] and "main.py:7" in done.stdout + done.stderr
    assert "main.py:6" not in done.stdout


def test_a_notebooks_findings_survive_a_new_cell(project, tmp_path):
    def notebook(*cells):
        return json.dumps({"cells": [{"cell_type": "code", "source": each} for each in cells]})

    race = "cuda.memcpy_dtoh_async(h, d, s)\nh[0]\ns.synchronize()"
    assert "1 added" in project("check", notebook(PRELUDE, race), *UPDATE, name="a.ipynb").stderr
    assert project("check", notebook(PRELUDE, "1", race), *USE, name="a.ipynb").returncode == 0
    done = project("check", notebook(PRELUDE, race, race), *USE, "--github", name="a.ipynb")
    ((_, properties, text),) = annotations(done.stdout)
    assert properties["file"] == "a.ipynb" and "line" not in properties and "in cell 3" in text
    assert "a.ipynb: Cell 3, line 1: cuda.memcpy_dtoh_async" in text and "a.ipynb:1" not in text
    project("check", notebook(PRELUDE, race), "--html", "o.html", name="a.ipynb")
    assert "a.ipynb: Cell 2, " in (tmp_path / "o.html").read_text()


def test_a_baseline_from_reports_accepts_each_hazard_of_one_call(project, tmp_path):
    source = PRELUDE + "g = cuda.pagelocked_zeros(8, np.int32)\n"
    source += "cuda.memcpy_dtoh_async(h, d, s)\ncuda.memcpy_dtoh_async(g, d, s)\nnp.add(h, g)\n"
    project("run", source, "--on-hazard", "warn", "--json", "o.json")
    assert safecopy(tmp_path, "report", "o.json", *USE).returncode == 66
    assert safecopy(tmp_path, "report", "o.json", *UPDATE).returncode == 0
    assert project("run", source, *USE).returncode == 0


@pytest.mark.parametrize("marker", [".git", "pyproject.toml", "none"])
@pytest.mark.parametrize("file", ["b.json", "ci/b.json"])
def test_a_baseline_survives_another_checkout(marker, file, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    (first / "ci").mkdir(parents=True)
    (first / marker).touch()
    (first / "main.py").write_text(TWO_RACES)
    safecopy(first, "run", "--baseline", file, "--update-baseline", "main.py")
    first.rename(second)
    assert safecopy(second, "run", "--baseline", file, "main.py").returncode == 0


def test_the_setting_works_from_any_folder_and_without_the_command(project, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.safecopy]\nbaseline = 'b.json'")
    assert project("run", TWO_RACES, "--no-baseline").returncode == 66
    assert safecopy(tmp_path.parent, "run", tmp_path / "main.py").returncode == 0
    (tmp_path / "main.py").write_text("import safecopy; safecopy.install()\n" + TWO_RACES)
    assert python("main.py", cwd=tmp_path).stdout == "the end\n"


@both
def test_an_entry_that_no_longer_occurs_is_reported_and_then_removed(command, project, tmp_path):
    (tmp_path / "b.json").unlink()
    project(command, TWO_RACES, *UPDATE)
    done = project(command, ONE_FIXED, *USE, "--github")
    line = "No longer occurs: write-after-read at `cuda.memcpy_htod_async(d, h, s)` (write in main"
    assert done.returncode == 0 and line in done.stderr and len(project.entries()) == 2
    assert [(name, line in text) for name, _, text in annotations(done.stdout)] == [
        ("notice", True)
    ]
    assert "1 removed" in project(command, ONE_FIXED, *UPDATE).stderr
    assert [each["kind"] for each in project.entries()] == ["read-after-write"]


@pytest.mark.parametrize(
    ("ending", "flags", "status"),
    [
        ("raise SystemExit(3)", [], 3),
        ("import os, signal, time; os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", [], -15),
        ("import safecopy._session.state as m; m.session.coverage.incomplete.add('x')", [], 67),
        (
            "import safecopy._session.state as m; m.session.coverage.incomplete.add('x')",
            ["--allow-incomplete"],
            0,
        ),
    ],
)
def test_an_unfinished_run_removes_nothing(ending, flags, status, project):
    done = project("run", TWO_RACES.replace("\nwrite()", f"\n{ending}"), *UPDATE, *flags)
    assert done.returncode == status and "Kept in the baseline: 1 entry" in done.stderr
    assert len(project.entries()) == 2


@both
def test_another_program_removes_only_entries_whose_code_is_gone(command, project, tmp_path):
    (tmp_path / "main.py").write_text(ONE_FIXED)
    assert "0 removed" in project(command, PRELUDE, *UPDATE, name="other.py").stderr
    (tmp_path / "main.py").write_text(TWO_RACES.replace("h[0] = 1", "pass"))
    assert "1 removed" in project(command, PRELUDE, *UPDATE, name="other.py").stderr


def test_a_run_that_a_caught_error_cut_short_calls_no_entry_fixed(project):
    new = "cuda.memcpy_dtoh_async(h, d, s)\ntry: h[2], write()\nexcept Exception: pass"
    done = project("run", TWO_RACES.replace("\nwrite()", f"\n{new}"), *USE)
    assert done.returncode == 66 and "No longer" not in done.stderr


def test_a_run_with_other_arguments_removes_nothing(project, tmp_path):
    (tmp_path / "main.py").write_text("import sys\nif '-h' in sys.argv: sys.exit()\n" + TWO_RACES)
    assert "0 removed" in safecopy(tmp_path, "run", *UPDATE, "main.py", "-h").stderr
    safecopy(tmp_path, "run", *UPDATE, "main.py", "--token=secret")
    assert "secret" not in (tmp_path / "b.json").read_text()


def test_a_call_is_accepted_only_if_the_function_has_the_race_by_itself(project):
    helpers = TWO_RACES.split("\nread()")[0]
    helpers += "def start(): cuda.memcpy_dtoh_async(h, d, s)\ndef get(): return h[0]\n"
    project("check", helpers, *UPDATE, name="helpers.py")
    caller = "from helpers import get, read, s, start\n"
    assert project("check", caller + "read()", *USE, name="new.py").returncode == 0
    caller += "start()\nget()\ns.synchronize()\n"
    assert "1 added" in project("check", caller, *UPDATE, name="new.py").stderr
    assert project("check", caller, *USE, name="newer.py").returncode == 1


def test_updating_with_another_command_changes_nothing(project, tmp_path):
    project("check", TWO_RACES, *UPDATE)
    assert (tmp_path / "b.json").read_text() == SAVED.read_text()


def test_a_hazard_that_has_become_more_certain_is_new(project, tmp_path):
    (tmp_path / "b.json").write_text(SAVED.read_text().replace("definite", "possible"))
    assert project("run", TWO_RACES, *USE).returncode == 66


def test_children_and_threads_go_on_after_an_accepted_hazard(tmp_path):
    (tmp_path / "child.py").write_text(TWO_RACES)
    (tmp_path / "main.py").write_text(
        "import multiprocessing, os, runpy, subprocess, sys\n"
        "if __name__ == '__main__':\n"
        "    subprocess.run([sys.executable, os.path.abspath('child.py')], cwd='/', check=True)\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        pool.map(exec, ['import child'])\n"
    )
    for flags in (UPDATE, USE):
        done = python("-m", "safecopy", "run", *flags, "main.py", cwd=tmp_path)
        assert done.returncode == 0 and "Accepted by the baseline: 2" in done.stderr, done.stderr
    assert "No longer" not in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved(encoding, tmp_path):
    (tmp_path / "b.json").write_text(SAVED.read_text(), encoding, newline="\r\n")
    assert Baseline(tmp_path / "b.json").entries == Baseline(SAVED).entries != {}


def test_an_update_never_writes_the_old_file_and_waits_for_a_lock(tmp_path, monkeypatch):
    file = tmp_path / "b.json"
    file.write_text(compact := json.dumps(json.loads(SAVED.read_text())))
    os.link(file, tmp_path / "old")
    Baseline(file, True).update(Results(), tmp_path)
    assert (file.read_text(), (tmp_path / "old").read_text()) == (SAVED.read_text(), compact)
    (tmp_path / ".b.json.lock").mkdir()
    monkeypatch.setattr(baseline_module, "LOCK_SECONDS", 0)
    with pytest.raises(BaselineError, match="it is locked; delete"):
        Baseline(file, True).update(Results(), tmp_path)


def test_statements_are_told_apart_by_function_and_instance():
    source = "class A:\n  async def f(self):\n    g('#')  # c\n"
    source += '    g(\n"#",\n)\n  x = 1\ndef f(): 1\ng()\n'
    lines = tuple(source.splitlines(keepends=True))
    found = [statement_in(lines, line, "a.py") for line in (3, 5, 7, 9, 99)]
    assert [(each.function, each.code, each.instance) for each in found] == [
        ("A.f", "g('#')", 1),
        ("A.f", 'g( "#", )', 2),
        ("A", "x = 1", 1),
        ("", "g()", 1),
        ("", "", 99),
    ]
    assert len({identity(Fingerprint("kind", "definite", each, each)) for each in found}) == 5
