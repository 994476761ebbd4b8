"""The main job: a three-stream, double-buffered pipeline, with each of its waits taken out."""

import pytest

from tests.support import ROOT, follow_fix, python, run

SOURCE = (ROOT / "tests/pipeline_with_events.py").read_text()
EXAMPLE = (ROOT / "docs/examples/pipeline.py").read_text()
FILL, UPLOAD, LAUNCH, DOWNLOAD = "staging[:] =", "copy_from_async", "scale(slot.y", "copy_to_async"

WAITS = {
    "slot.uploaded.synchronize()": ("write-after-read", UPLOAD, FILL),
    "upload.wait_for(slot.computed)": ("write-after-read", LAUNCH, UPLOAD),
    "compute.wait_for(slot.uploaded)": ("read-after-write", UPLOAD, LAUNCH),
    "compute.wait_for(slot.downloaded)": ("write-after-read", DOWNLOAD, LAUNCH),
    "download.wait_for(slot.computed)": ("read-after-write", LAUNCH, DOWNLOAD),
    "download.synchronize()": ("read-after-write", DOWNLOAD, "array_equal"),
}


def line_of(text):
    (line,) = [n for n, each in enumerate(SOURCE.splitlines(), 1) if text in each]
    return line


@pytest.mark.nvcc
@pytest.mark.parametrize("seed", ["", "1", "2"])
def test_the_manuals_version_matches_numpy(seed):
    done = python(ROOT / "docs/examples/pipeline.py", SAFECOPY_SIM_SEED=seed)
    assert (done.returncode, done.stdout) == (0, "The results match NumPy's.\n"), done.stderr


@pytest.mark.nvcc
@pytest.mark.parametrize("wait", ["compute.wait_for", "download.wait_for"])
def test_the_manuals_version_needs_both_its_waits(wait, tmp_path):
    (hazard,) = run(tmp_path, EXAMPLE.replace(wait, "")).hazards
    assert hazard["kind"] == "read-after-write"


def test_those_are_all_its_waits():
    assert SOURCE.count(".wait_for(") + SOURCE.count(".synchronize(") == len(WAITS)


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.slow
def test_each_wait_is_missed_precisely_and_the_fix_works(wait, tmp_path):
    kind, first, second = WAITS[wait]
    racy = SOURCE.replace(wait, "pass")
    (hazard,) = run(tmp_path, racy).hazards
    assert (hazard["kind"], hazard["first"]["line"], hazard["second"]["line"]) == (
        kind,
        line_of(first),
        line_of(second),
    )
    fixed = run(tmp_path, follow_fix(racy, hazard))
    assert (fixed.returncode, fixed.stdout) == (0, "The results match NumPy's.\n"), fixed.stderr
