"""The steps and columns of a `Picture`, before it is rendered."""

from collections import deque
from contextlib import suppress

import numpy as np
import pytest

import safecopy as sc
from safecopy._reports.model import Report, ReportedAccess
from safecopy._reports.names import Names
from safecopy._reports.pictures import JOURNAL_LENGTH, minimal_picture, picture_of_run
from safecopy._session.state import session
from tests.support import RACE, compiles_c, run_forked


@pytest.fixture(autouse=True)
def journal(monkeypatch):
    monkeypatch.setattr(session.tracker, "journal", deque(maxlen=JOURNAL_LENGTH))
    return session.tracker.journal


def steps_of(picture=None):
    """Return each step as its role, column and title, and the indices of the steps it follows."""
    picture = picture or next(iter(session.findings.values())).picture
    return [
        (step.role, picture.lanes[step.lane], step.title, *step.after, *step.implied)
        for step in picture.steps
    ]


def test_an_event_recorded_too_early(cuda):
    copies, done = cuda.Stream(), cuda.Event()
    host, device = cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
    cuda.memset_d8(device, 0, 32)
    cuda.memcpy_htod_async(device, host, copies)
    done.record(copies)
    cuda.memcpy_dtoh_async(host, device, copies)
    done.synchronize()
    with pytest.raises(sc.ReadAfterWriteError):
        host[0]
    copies.synchronize()
    assert steps_of() == [
        ("", "the default stream", "memset"),
        ("", "`copies`", "upload", 0),
        ("", "`copies`", "record `done`"),
        ("first", "`copies`", "download"),
        ("near-miss", "the host", "wait for `done`", 2),
        ("missing", "the host", "wait for `copies`", 3),
        ("second", "the host", "reads `host`"),
    ]


@pytest.mark.parametrize("between", [40, 2 * JOURNAL_LENGTH])
def test_the_first_access_is_drawn_however_long_ago(cuda, journal, between):
    slow, busy = cuda.Stream(), cuda.Stream()
    host, device, other = cuda.pagelocked_zeros(8, np.int32), *map(cuda.mem_alloc, (32, 32))
    cuda.memcpy_dtoh_async(host, device, slow)
    for _ in range(between):
        cuda.memset_d8_async(other, 0, 32, busy)
    with pytest.raises(sc.ReadAfterWriteError):
        host[0]
    slow.synchronize()
    steps = steps_of()
    gap = "27 steps not shown" if between < JOURNAL_LENGTH else "steps not shown"
    assert steps[0] == ("first", "`slow`", "download") and ("", "the host", gap) in steps
    assert steps[-2] == ("missing", "the host", "wait for `slow`", 0) and len(steps) < 20


def test_a_typed_call_is_one_step(ends, stream, journal):
    device, host = ends
    journal.clear()
    early = device.copy_from_async(host, stream)
    device.copy_to_async(host, stream)
    early.wait()
    with pytest.raises(sc.ReadAfterWriteError):
        host[0]
    assert steps_of()[:3] == [
        ("", "`stream`", "upload"),
        ("first", "`stream`", "download"),
        ("near-miss", "the host", "wait for `early`", 0),
    ]


def test_no_wait_is_offered_where_none_would_help(cuda):
    small, freed = cuda.mem_alloc(4), cuda.mem_alloc(4)
    freed.free()
    for target in (small, freed):
        with suppress(sc.HazardError):
            cuda.memset_d8(target, 0, 8)
    past_the_end, after_free = (steps_of(each.picture) for each in session.findings.values())
    assert [title for _, _, title in past_the_end] == ["allocation", "frees `freed`", "memset"]
    assert [role for role, _, _ in after_free] == ["first", "second"]


def test_a_race_inside_a_graph_being_captured(ends, stream, journal):
    device, host = ends
    other = sc.Stream()
    journal.clear()
    with pytest.raises(sc.HazardError), sc.Graph.capture(stream):
        other.wait_for(stream)
        device.copy_from_async(host, other)
        device.copy_to_async(host, stream)
    assert [step[:2] for step in steps_of()] == [
        *[("first", "`other`"), ("missing", "`stream`"), ("second", "`stream`")]
    ]


def test_a_run_is_drawn_with_names_from_its_source(cuda, journal):
    staging = cuda.Stream()
    host, device = cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
    cuda.memcpy_dtoh_async(host, device, staging)
    cuda.Context.synchronize()
    cuda.memcpy_dtoh(host, device)
    picture = picture_of_run(Names(), list(journal))
    assert picture.lanes[1].startswith("`staging` #")
    assert [(step.title, step.after, step.blocks) for step in picture.steps] == [
        *[("download", (), False), ("wait for the context", (0,), False), ("download", (), True)]
    ]


def test_a_report_with_no_picture_gets_a_minimal_one():
    first, second = (
        ReportedAccess("a.py", 1, "f()", "writes", "on `s`"),
        ReportedAccess("a.py", 2, "g()", "reads", ""),
    )
    picture = minimal_picture(Report("read-after-write", "definite", "", first, second, (), ""))
    assert [step for step in steps_of(picture) if step[0]] == [
        ("first", "`s`", "writes"),
        ("missing", "the host", "wait for `s`", 0),
        ("second", "the host", "reads"),
    ]


@compiles_c
def test_a_late_report_leaves_out_the_wait_that_came_too_late(tmp_path):
    source = RACE.replace("dtoh_async(h, d", "htod_async(d, h").removesuffix("h[0]\n")
    source += "h.view(np.ndarray)[0] = 1\ns.synchronize()"
    (hazard,) = run_forked(tmp_path, source, "--debug", CC="false").hazards
    assert [step["role"] for step in hazard["picture"]["steps"]] == ["first", "missing", "second"]
    assert not any("was synchronized" in note for note in hazard["notes"])


def test_the_journal_is_off_unless_it_is_wanted(tmp_path):
    source = "from safecopy._session.state import *; print(session.tracker.journal)\n" + RACE
    done = run_forked(tmp_path, source)
    assert done.stdout == "None\n" and done.hazards[0]["picture"] is None
