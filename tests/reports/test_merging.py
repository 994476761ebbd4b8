"""`safecopy report` reads, validates and merges saved reports."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from safecopy._reports import json_format
from safecopy._reports.merging import merge
from safecopy._reports.model import Coverage, Finding, Results
from tests.support import RACE, run_forked

RELEASED = Path(__file__).with_name("saved") / "release-0.1.0.json"
MINIMAL_HAZARD = {
    "kind": "write-after-read",
    "certainty": "possible",
    "first": {"file": "infer.py", "line": 41},
    "second": {"file": "infer.py", "line": 43},
}


def report_json(**fields):
    """Return the JSON of a report with one minimal hazard, which also has `fields`."""
    return json.dumps({"version": 1, "hazards": [MINIMAL_HAZARD | fields]})


def is_subset(part, whole):
    """Is the JSON value `part` equal to `whole`, except for keys that only `whole` has?"""
    if isinstance(part, dict):
        return all(is_subset(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_subset, part, whole))
    return part == whole


def test_a_report_of_the_last_release_loses_no_field(report):
    status, text, errors = report("old.json")
    assert (status, errors) == (66, "")
    assert "/app/app.py:7  best = scores.argmax()" in text and "Fix: call stream.sync" in text
    assert report("old.json", "--json", "new.json", "--html", "new.html")[0] == 66
    assert is_subset(json.loads(RELEASED.read_text()), json.loads(Path("new.json").read_text()))
    assert 'class="step wait missing"' in Path("new.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["3ccb69a-race.json", "3ccb69a-no-ptx.json"])
def test_every_field_of_a_released_report_is_read(saved, name):
    again = json_format.to_json(json_format.read(saved / name))
    assert is_subset(json.loads((saved / name).read_text()), json.loads(again))


def test_merging_is_linear_in_the_processes_that_share_a_hazard():
    hashed = []

    class Label(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    shared = json_format.from_json(report_json()).findings[0].report
    labels = tuple(Label(f"rank {rank}") for rank in range(500))
    parts = [Results([Finding(shared, 1, processes=(each,))], Coverage(2)) for each in labels]
    merged = merge(parts)
    assert merged == Results([Finding(shared, 500, processes=labels)], Coverage(1000), merged=True)
    assert len(hashed) <= 2 * len(labels)


def test_duplicates_are_counted_and_a_file_named_twice_is_not(report):
    shutil.copy("old.json", "other.json")
    Path("bare.json").write_text(report_json())
    _, text, _ = report("old.json", "other.json", "./old.json", "bare.json")
    assert "safecopy: 1 hazard and 2 warnings; 8 operations checked in 3 processes." in text
    assert "read-after-write (definite, 6 times, in old.json, other.json) at" in text
    assert "(possible, 1 time, in bare.json) at infer.py:41 and infer.py:43" in text


def test_a_saved_picture_is_drawn_without_its_source_file(report, tmp_path):
    run_forked(tmp_path, RACE, "--debug", "--html", "direct.html")
    Path("main.py").unlink()
    assert report("out.json", "--html", "again.html", "--json", "all.json")[0] == 66
    assert Path("again.html").read_bytes() == Path("direct.html").read_bytes()
    assert (
        json_format.read(Path("all.json")).findings == json_format.read(Path("out.json")).findings
    )


STEP = {"kind": "wait", "lane": 0, "title": ""}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "cannot be read: No such file"),
        ("", "it is empty"),
        (RELEASED.read_text()[:200], "it is damaged, or is not JSON"),
        ("\udcff\udcfe\udcfd", "it is damaged, or is not JSON"),
        ("[]", "not a safecopy report"),
        ('{"version": true, "hazards": []}', "not a safecopy report"),
        ('{"version": 2, "findings": {}}', "version 2, newer than the version 1"),
        ('{"version": 1}', "a list of hazards"),
        ('{"version": 1, "hazards": [7]}', "hazards[0] should be an object"),
        ('{"version": 1, "hazards": [{}]}', "hazards[0] has no kind"),
        ('{"version": 1, "hazards": [], "coverage": {"operations": NaN}}', "coverage.operations"),
        (
            report_json(first={"file": "a.py", "line": "3"}),
            "hazards[0].first.line should be a whole",
        ),
        (report_json(count=-1), "hazards[0].count should be a whole number"),
        (report_json(notes="one"), "hazards[0].notes should be a list"),
        (report_json(certainty="Definite"), "certainty should be one of definite"),
        (
            report_json(picture={"lanes": [], "steps": [STEP]}),
            "picture.steps[0] has a `lane` that is out",
        ),
        (
            report_json(picture={"lanes": [""], "steps": [STEP | {"after": [5]}]}),
            "does not come before it",
        ),
        ("[" * 100_000, "deeper than the limit of 64 levels"),
        ("[" * 65 + "]" * 65, "deeper than the limit of 64 levels"),
    ],
    ids=lambda each: ascii(each)[:40],
)
def test_a_bad_file_is_named_and_the_rest_are_merged(report, content, reason):
    if content is not None:
        Path("bad.json").write_text(content, errors="surrogateescape")
    Path("good.json").write_text(report_json())
    status, text, errors = report("bad.json", "good.json", "--html", "page.html")
    assert status == 2 and errors.startswith("safecopy: bad.json is left out") and reason in errors
    assert "1 warning" in text and "Left out, and not merged: bad.json" in text
    assert "Left out, and not merged: bad.json" in Path("page.html").read_text("utf-8")


def test_the_size_limit(report):
    with open("huge.json", "wb") as huge:
        huge.truncate(json_format.MAX_FILE_SIZE + 1)
    status, text, errors = report("huge.json")
    assert (status, text) == (2, "") and "larger than the limit of 64 MiB" in errors
    assert report("huge.json", "old.json")[0] == 66


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_unknown_fields_and_other_encodings_are_fine(report, encoding):
    later = report_json(news=[{}], message="Größe", first=MINIMAL_HAZARD["first"] | {"column": 3})
    later = json.dumps(json.loads(later) | {"more": 1, "coverage": {"new": {}}}, ensure_ascii=False)
    Path("later.json").write_bytes(codecs.encode(later, encoding))
    status, text, errors = report("later.json")
    assert (status, errors) == (0, "") and "infer.py:43: Größe" in text


@pytest.mark.parametrize("flag", ["--json", "--html"])
@pytest.mark.parametrize("output", ["old.json", "link", "first.json", "damaged.json"])
def test_a_report_is_never_overwritten(report, flag, output):
    shutil.copy("old.json", "first.json")  # as the shell's expansion of *.json would put it
    Path("damaged.json").write_text("{")
    Path("link").symlink_to("old.json")
    before = Path(output).read_bytes()
    status, _, errors = report(flag, output, "old.json")
    assert status == 2 and f"would overwrite {output}" in errors
    assert Path(output).read_bytes() == before


def test_its_own_output_is_replaced_and_a_failure_to_write_is_named(report):
    Path("good.json").write_text(report_json())
    for _ in range(2):
        assert report("good.json", "--json", "all.json", "--html", "all.html")[::2] == (0, "")
    status, _, errors = report("good.json", "--html", "no/page.html")
    assert status == 2 and "cannot write no/page.html" in errors
