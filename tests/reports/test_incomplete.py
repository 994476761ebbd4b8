"""A check that was not complete does not look like a clean one."""

import json
from pathlib import Path

import pytest

from safecopy._reports import json_format
from safecopy._reports.html.page import to_html
from safecopy._reports.model import Coverage, Process, Results
from safecopy._reports.text import summarize
from safecopy._session.state import session
from tests.support import PRELUDE, run_forked

REASON = "nvcc is not on the <PATH>, so add it"
LAST_LINE = "safecopy: the check is incomplete: "


def results(*reasons, processes=(), children=()):
    return Results([], Coverage(4, incomplete=set(reasons)), processes, children=children)


def store(name, results):
    Path(name).write_text(json_format.to_json(results))
    return name


def test_the_summarys_first_and_last_lines_say_that_the_check_is_incomplete():
    incomplete = results(REASON, "a worker\x1b died")
    incomplete.coverage.suppressed_hazards = 1
    assert summarize(incomplete).splitlines() == [
        "safecopy: incomplete check, so no verdict; 4 operations checked.",
        "  Suppressed: 1 hazard.",
        f"{LAST_LINE}a worker\\x1b died. Also, {REASON}.",
    ]
    assert summarize(results()) == "safecopy: no hazard in the 4 operations checked."


def test_the_page_says_that_the_check_is_incomplete():
    page = to_html(results(REASON))
    assert "<h1>Incomplete check" in page and '<header class="possible">' in page
    assert "The check is incomplete:</b> nvcc is not on the &#60;PATH&#62;, so add it." in page
    assert '<header class="clean">' in to_html(results())


@pytest.mark.parametrize(
    ("incomplete", "cause"),
    [
        (results(REASON), REASON),
        (results(processes=(Process("process 7", ended=False),)), "process 7 had not ended"),
        (results(processes=(Process("rank 1", rank=1, ended=False),)), "rank 1 had not ended"),
        (results(children=("out.pid7.json",)), "a child's report was not named"),
    ],
)
def test_an_incomplete_check_passes_only_with_allow_incomplete(report, incomplete, cause):
    files = store("clean.json", results()), store("out.json", incomplete)
    for arguments in ([*files, "--json", "all.json"], ["all.json"]):
        status, text, _ = report(*arguments)
        assert status == 2 and text.splitlines()[-1].startswith(LAST_LINE + cause)
    assert report("all.json", "--allow-incomplete")[:2] == (0, text)
    session.load()
    status, text, _ = report("out.json", "old.json")
    assert status == 66 and "8 operations checked in 2 processes. The check is incomplete." in text


def test_a_terminated_worker_leaves_the_check_complete(report):
    worker = results(processes=(Process("child 7 of rank 1", rank=1, ended=False),))
    first = results(children=("out.pid7.json",))
    status, text, _ = report(store("out.json", first), store("out.pid7.json", worker))
    assert status == 0 and "incomplete" not in text and "Stopped or still running" in text


def test_the_files_of_a_killed_run_do_not_pass(report, tmp_path):
    run_forked(tmp_path, PRELUDE + "import os; os.kill(os.getpid(), 9)", "--html", "out.html")
    status, text, _ = report("out.json")
    assert status == 2 and "had not ended" in text.splitlines()[-1]
    assert "<h1>Incomplete check" in Path("out.html").read_text("utf-8")


def test_a_merge_that_left_a_file_out_does_not_pass_later(report):
    _, text, _ = report(store("clean.json", results()), "absent.json", "--json", "all.json")
    assert text.splitlines()[-1].startswith(LAST_LINE + "a report could not be read")
    assert report("all.json")[0] == 2


def test_a_released_report_of_kernels_with_no_ptx_does_not_pass(report, saved):
    status, text, _ = report(saved / "3ccb69a-no-ptx.json")
    assert status == 2 and text.splitlines()[-1].startswith(LAST_LINE + "kernels had no PTX")


@pytest.mark.parametrize(("doubt", "status"), [("there is no PTX for it", 2), ("it loops", 0)])
def test_a_released_report_does_not_pass_if_only_a_note_mentions_missing_ptx(
    report, saved, doubt, status
):
    old = json.loads((saved / "3ccb69a-race.json").read_text()) | {"children": []}
    note = f"What `fill` touches is not certain: {doubt}."
    old["hazards"][0] |= {"certainty": "possible", "notes": [note]}
    Path("noted.json").write_text(json.dumps(old))
    assert report("noted.json")[0] == status
