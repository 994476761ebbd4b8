"""The steps that led up to a hazard, or that ended a clean run, as data to draw."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._tracking import Hazard, HazardKind, StreamState, Wait
from . import fixes
from .fixes import HOST
from .explain import stack_of
from .model import Picture, PictureStep, Report, ReportedAccess
from .names import Names
from .picture_rows import Entry, Row, Storyboard
from .sources import Location
from .text import counted

JOURNAL_LENGTH = 256  # steps that the journal keeps
LAST_ROWS = 10  # drawn before the second access
CLEAN_ROWS = 32  # drawn of a run with no hazard
ROWS_BEFORE, ROWS_AFTER = 6, 3  # drawn around the first access

_NO_WAIT_HELPS = (HazardKind.USE_AFTER_FREE.value, HazardKind.OUT_OF_BOUNDS.value)


def picture_of(hazard: Hazard, names: Names, journal: Sequence[Entry]) -> Picture:
    board = Storyboard(names, fixes.leading_up_to(hazard, journal))
    rows, earlier, later = board.rows, hazard.first.action, hazard.second.action
    is_race = hazard.kind.value not in _NO_WAIT_HELPS

    first = board.row_of(earlier)
    is_cut, has_left = len(journal) >= JOURNAL_LENGTH, first is None
    if first is None:  # it has left the window, or was never in the journal
        first = board.work(earlier, [hazard.first])
        if hazard.kind is HazardKind.OUT_OF_BOUNDS:
            first.detail = f"of {names.brief(hazard.first.allocation)}"
        rows.insert(_place_of(first, rows, is_cut), first)
    second = board.add_work(later, [hazard.second])
    first.role, second.role = "first", "second"
    first.detail = board.work(earlier, [hazard.first]).detail if is_race else first.detail

    at = rows.index(first)
    has_left = has_left and is_cut
    kept = {first, *rows[at:][-LAST_ROWS - 1 :]}
    kept.update(() if has_left else rows[max(at - ROWS_BEFORE, 0) : at + ROWS_AFTER + 1])
    if is_race:
        waits = [row.subject for row in rows if isinstance(row.subject, Wait)]
        if (wait := fixes.near_miss(hazard, waits)) and (near_miss := board.row_of(wait)):
            near_miss.role = "near-miss"
            kept |= {near_miss, *near_miss.after}
        assert earlier.stream is not None
        title = f"wait for {names.brief(earlier.stream)}"
        missing = Row("wait", later.stream, later.site, title, role="missing", after=[first])
        rows.insert(-1, missing)
        kept.add(missing)
    cut_at = 1 if has_left else 0 if is_cut else None
    return _picture(rows, kept, cut_at, names, [earlier.stream, later.stream])


def picture_of_run(names: Names, journal: Sequence[Entry]) -> Picture | None:
    recent = journal[-2 * CLEAN_ROWS :]  # a typed call is two entries, and one row
    rows, cut_at = Storyboard(names, recent).rows, 0 if len(recent) < len(journal) else None
    return _picture(rows, set(rows[-CLEAN_ROWS:]), cut_at, names, []) if rows else None


def sketch(report: Report) -> Picture:
    """A picture of the two accesses alone, for a report that was saved with none."""
    lanes = [HOST]

    def step(side: ReportedAccess, role: str) -> PictureStep:
        lane = side.where.removeprefix("on ") or HOST
        lanes.extend({lane} - {*lanes})
        return PictureStep(
            "work",
            lanes.index(lane),
            side.access or f"the {role} access",
            role=role,
            file=side.file,
            line=side.line,
            source=(side.source,) if side.source else (),
            source_start=side.line,
            stack=side.stack,
        )

    first, second = step(report.first, "first"), step(report.second, "second")
    steps = [first, PictureStep("gap", 0, "any steps in between"), second]
    if report.kind not in _NO_WAIT_HELPS:
        title = f"wait for {lanes[first.lane]}" if first.lane else "wait for it"
        wait = replace(second, kind="wait", title=title, role="missing", after=(0,), stack=())
        steps.insert(2, wait)
    return Picture(tuple(lanes), tuple(steps))


def _place_of(first: Row, rows: Sequence[Row], is_cut: bool) -> int:
    """Where a step with no entry belongs. One with no serial either goes by its line."""
    if first.stream is None and not is_cut:
        here = Location.of(first.site)
        for index in reversed(range(len(rows))):
            there = Location.of(rows[index].site)
            if there.file == here.file and there.line <= here.line:
                return index + 1
    return 0


def _picture(
    rows: Sequence[Row],
    kept: set[Row],
    cut_at: int | None,
    names: Names,
    leading: Iterable[StreamState | None],
) -> Picture:
    """`cut_at` is the row before which an unknown number of steps have left the journal."""
    shown = [row for row in rows if row in kept]
    streams = dict.fromkeys((None, *leading, *(row.stream for row in shown)))
    lanes = {stream: index for index, stream in enumerate(streams)}
    steps: list[PictureStep] = []
    numbers: dict[Row, int] = {}
    skipped, is_unknown = 0, False
    for index, row in enumerate(rows):
        is_unknown = is_unknown or index == cut_at
        if row not in kept:
            skipped += 1
            continue
        if skipped or is_unknown:
            title = "more steps" if is_unknown else counted(skipped, "more step")
            steps.append(PictureStep("gap", 0, title))
        skipped, is_unknown = 0, False
        numbers[row] = len(steps)
        steps.append(_step(row, lanes[row.stream], numbers))
    return Picture(tuple(names.lane(each) if each else HOST for each in lanes), tuple(steps))


def _step(row: Row, lane: int, numbers: dict[Row, int]) -> PictureStep:
    location = Location.of(row.site)
    start, source = location.excerpt()
    return PictureStep(
        row.kind,
        lane,
        row.title,
        row.detail,
        row.role,
        location.file,
        location.line,
        tuple(numbers[each] for each in row.after if each in numbers),
        tuple(numbers[each] for each in row.implied if each in numbers),
        row.blocks,
        source,
        start,
        () if row.role == "missing" else stack_of(row.site),
    )
