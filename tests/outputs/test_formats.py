"""SARIF and GitHub annotations, from each command."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from jsonschema import ValidationError

from safecopy._reports.annotations import to_annotations
from safecopy._reports.files import why_not_writable
from safecopy._reports.fingerprints import fingerprint_of
from safecopy._reports.model import Finding, Report, ReportedAccess, Results
from safecopy._reports.sarif import to_sarif
from tests.outputs.support import TWO_RACES, annotations, place, safecopy, sarif_run
from tests.support import PRELUDE, RACE, in_two_ranks, python

ALL = "--json", "o.json", "--html", "o.html", "--sarif", "o.sarif", "--github"
SAVED = Path(__file__).parents[1] / "reports" / "saved"


@pytest.mark.parametrize(("command", "status"), [("run", 66), ("check", 1), ("report", 66)])
def test_each_command_gives_every_output(command, status, tmp_path):
    for name in (".git", "src", "elsewhere"):
        (tmp_path / name).mkdir()
    folder = tmp_path / "src"
    (folder / "main.py").write_text(TWO_RACES + "print(end='no newline')")
    flags, target = ("--on-hazard", "warn") * (command == "run"), "main.py"
    if command == "report":  # away from the source
        safecopy(folder, "run", "--on-hazard", "warn", "--json", "../elsewhere/in.json", target)
        shutil.rmtree(folder)
        folder, target = tmp_path / "elsewhere", "in.json"
    for _ in range(2):  # each file replaces an earlier one of its kind
        done = safecopy(folder, command, *ALL, *flags, target)
        assert done.returncode == status and "2 hazards" in done.stderr, done.stderr

    expected = [("read-after-write", 5, 6), ("write-after-read", 10, 11)]
    hazards = json.loads((folder / "o.json").read_text())["hazards"]
    assert [(h["kind"], h["first"]["line"], h["second"]["line"]) for h in hazards] == expected
    assert (folder / "o.html").read_text("utf-8").count('<section id="hazard-') == 2
    run = sarif_run((folder / "o.sarif").read_text())
    assert run["invocations"][0]["executionSuccessful"]
    assert [
        (r["ruleId"], r["level"], place(*r["relatedLocations"]), place(*r["locations"]))
        for r in run["results"]
    ] == [(kind, "error", ("src/main.py", a), ("src/main.py", b)) for kind, a, b in expected]
    printed = annotations(done.stdout)
    assert [(name, each["file"], each["line"]) for name, each, _ in printed] == [
        ("error", "src/main.py", "6"),
        ("error", "src/main.py", "11"),
    ]
    assert "Fix: call s.synchronize()" in printed[0][2]


@pytest.mark.parametrize("command", [("run", "--on-hazard", "warn"), ("check",)], ids=str)
def test_one_missing_wait_is_one_result(command, tmp_path):
    (tmp_path / "main.py").write_text(RACE + "h[1]\n")
    done = safecopy(tmp_path, *command, "--sarif", "o.sarif", "--github", "main.py")
    (result,) = sarif_run((tmp_path / "o.sarif").read_text())["results"]
    assert {place(each)[1] for each in result["relatedLocations"]} == {3, 5}
    ((_, properties, text),) = annotations(done.stdout)
    assert properties["line"] == "4" and "main.py:5" in text


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_dash_is_standard_output_and_gets_nothing_else(command, tmp_path):
    (tmp_path / "main.py").write_text(RACE)
    assert len(sarif_run(safecopy(tmp_path, command, "--sarif", "-", "main.py").stdout)["results"])


@pytest.mark.parametrize("name", ["release-0.1.0.json", "3ccb69a-race.json", "3ccb69a-no-ptx.json"])
def test_a_released_report_converts(name, tmp_path):
    done = safecopy(tmp_path, "report", SAVED / name, "--sarif", "-")
    hazards = json.loads((SAVED / name).read_text())["hazards"]
    run = sarif_run(done.stdout)
    assert [place(*each["locations"])[1] for each in run["results"]] == [
        each["second"]["line"] for each in hazards
    ]
    assert run["invocations"][0]["executionSuccessful"] == ("incomplete" not in done.stderr)


def results_with(text, file="a.py", line=3, certainty="definite"):
    side = ReportedAccess(file, line, text, text, text)
    report = Report(text, certainty, text, side, side, (text,), text)
    fingerprints = (fingerprint_of(report, Path.cwd()),)
    results = Results([Finding(report, 1, tests=(text,), fingerprints=fingerprints)])
    results.coverage.incomplete.add(text)
    results.baseline_notes = (text,)
    return results


def test_the_validation_can_fail():
    text = to_sarif(results_with("text"))
    for wrong in (text.replace('"error"', '"fatal"'), text.replace("a.py", "a b.py")):
        with pytest.raises(ValidationError):
            sarif_run(wrong)


def test_text_is_no_link_or_placeholder_in_sarif():
    run = sarif_run(to_sarif(results_with("h[0](1) \\[a](https://example.com) {0}\x1b")))
    escaped = r"h\[0\](1) \\\[a\](https://example.com) {{0}}\\x1b"
    (result,) = run["results"]
    assert result["message"]["text"].startswith(escaped + "\n")
    assert escaped in result["locations"][0]["message"]["text"]
    assert escaped in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    assert "\\" not in sarif_run(to_sarif(results_with("h[0]")))["results"][0]["message"]["text"]


@pytest.mark.parametrize(
    "file", ["a b#?%41.py", "javascript:x.py", "é\n.py", "//host/a.py", "/a b.py", "<unknown>"]
)
def test_a_file_name_is_a_path_in_sarif(file):
    (result,) = sarif_run(to_sarif(results_with("text", file, line=0)))["results"]
    uri, line = place(*result["locations"])
    expected = f"file:///{file.lstrip('/')}" if os.path.isabs(file) else file
    assert (unquote(uri), line) == (expected, None) and ":" not in uri.removeprefix("file:")


def test_text_is_no_command_in_an_annotation():
    text, file = "a\n::stop-commands::b\r::error::c %0A ##[error]d,line=9", "a,line=9::b%2C.py"
    finding, incomplete, baseline = annotations(to_annotations(results_with(text, file)))
    shown = text.replace("\n", "\\n").replace("\r", "\\r")
    assert finding[1] == {"file": file, "line": "3", "title": f"safecopy: {shown} (definite)"}
    assert finding[2].startswith(shown + "\n") and incomplete[2] == baseline[2] == shown


@pytest.mark.parametrize(
    ("certainty", "level", "name"),
    [("possible", "warning", "warning"), ("advisory", "note", "notice")],
)
def test_levels(certainty, level, name):
    results = results_with("text", certainty=certainty)
    assert sarif_run(to_sarif(results))["results"][0]["level"] == level
    assert annotations(to_annotations(results))[0][0] == name


def test_another_tools_sarif_is_not_replaced(tmp_path):
    own, file = to_sarif(results_with("text")), tmp_path / "out.sarif"
    for text in (own.replace('"safecopy"', '"ruff"'), own + '{"loss": 0.3}\n'):
        file.write_text(text)
        assert "not a safecopy report" in why_not_writable(file)


@pytest.mark.slow
def test_a_childs_hazard_is_in_the_main_outputs(tmp_path):
    (tmp_path / "child.py").write_text(RACE)
    (tmp_path / "main.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])"
    )
    done = python(
        "-m", "safecopy", "run", "--sarif", "o.sarif", "--github", "main.py", cwd=tmp_path
    )
    (result,) = sarif_run((tmp_path / "o.sarif").read_text())["results"]
    assert place(*result["locations"]) == ("child.py", 4)
    assert [each["file"] for _, each, _ in annotations(done.stdout)] == ["child.py"]
    assert [each.name for each in tmp_path.glob("*.sarif")] == ["o.sarif"]


@pytest.mark.slow
@pytest.mark.mpi
def test_ranks_write_their_own_files_and_share_a_baseline(tmp_path):
    (tmp_path / "main.py").write_text(
        PRELUDE + "from mpi4py import MPI\ncuda.memcpy_dtoh_async(h, d, s)\n"
        "if MPI.COMM_WORLD.rank:\n    h[1]\nelse:\n    h[0]\ns.synchronize()\n"
    )

    def run(*flags):
        command = "-m", "safecopy", "run", *flags, "main.py"
        return in_two_ranks(*command, cwd=tmp_path)

    run("--on-hazard", "warn", "--sarif", "o.sarif")
    for rank, line in enumerate([8, 6]):
        (result,) = sarif_run((tmp_path / f"o.rank{rank}.sarif").read_text())["results"]
        assert place(*result["locations"]) == ("main.py", line)
    assert run("--baseline", "b.json", "--update-baseline").returncode == 0
    done = run("--baseline", "b.json")
    assert done.returncode == 0 and "No longer occurs" not in done.stderr, done.stderr
