"""Builds the `Picture` of the steps that led to a hazard, or of the last steps of a clean run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._tracking import Hazard, HazardKind, StreamState, ThreadLabel, Wait
from .._tracking.threads import label_of_caller
from .explain import stack_of
from .model import Picture, PictureStep, Report, ReportedAccess
from .names import HOST, Names, thread_heading
from .near_misses import find_near_miss, steps_before_second_access
from .picture_rows import JournalEntry, Row, RowBuilder
from .sources import Location
from .text import counted

JOURNAL_LENGTH = 256  # entries that the tracker's journal keeps
LAST_ROWS = 10  # rows drawn before the second access
CLEAN_RUN_ROWS = 32  # rows drawn for a run with no hazard
ROWS_BEFORE, ROWS_AFTER = 6, 3  # rows drawn around the first access

# The kinds of hazard that no wait would fix.
_NOT_RACES = (HazardKind.USE_AFTER_FREE.value, HazardKind.OUT_OF_BOUNDS.value)


def picture_of(hazard: Hazard, names: Names, journal: Sequence[JournalEntry]) -> Picture:
    """Draw the two accesses, the steps near each, and for a race the wait that is missing."""
    builder = RowBuilder(names, steps_before_second_access(hazard, journal))
    rows, earlier, later = builder.rows, hazard.first.action, hazard.second.action
    is_race = hazard.is_race()

    first = builder.row_of(earlier)
    is_journal_full = len(journal) >= JOURNAL_LENGTH
    was_dropped = is_journal_full and first is None
    if first is None:  # the journal has dropped the first access, or never had it
        first = builder.make_work_row(earlier, [hazard.first])
        if hazard.kind is HazardKind.OUT_OF_BOUNDS:
            first.detail = f"of {names.brief(hazard.first.allocation)}"
        rows.insert(_insertion_index(first, rows, is_journal_full), first)
    second = builder.add_work(later, [hazard.second])
    second.thread = label_of_caller(later)
    first.role, second.role = "first", "second"
    if is_race:  # show only the access that races, and not the action's other accesses
        first.detail = builder.make_work_row(earlier, [hazard.first]).detail

    at = rows.index(first)
    kept = {first, *rows[at:][-LAST_ROWS - 1 :]}
    kept.update(() if was_dropped else rows[max(at - ROWS_BEFORE, 0) : at + ROWS_AFTER + 1])
    if is_race:
        waits = [row.subject for row in rows if isinstance(row.subject, Wait)]
        if (wait := find_near_miss(hazard, waits)) and (near_miss := builder.row_of(wait)):
            near_miss.role = "near-miss"
            kept |= {near_miss, *near_miss.after}
        assert earlier.stream is not None
        title = f"wait for {names.brief(earlier.stream)}"
        missing = Row("wait", later.stream, later.site, title, role="missing", after=[first])
        missing.thread = second.thread
        rows.insert(-1, missing)
        kept.add(missing)
    cut_at = 1 if was_dropped else 0 if is_journal_full else None
    return _build_picture(rows, kept, cut_at, names, [earlier.stream, later.stream])


def picture_of_run(names: Names, journal: Sequence[JournalEntry]) -> Picture | None:
    """Draw the last steps of a run that had no hazard. Returns None if there were no steps."""
    recent = journal[-2 * CLEAN_RUN_ROWS :]  # a typed call is two entries, and one row
    rows, cut_at = RowBuilder(names, recent).rows, 0 if len(recent) < len(journal) else None
    return _build_picture(rows, set(rows[-CLEAN_RUN_ROWS:]), cut_at, names, []) if rows else None


def minimal_picture(report: Report) -> Picture:
    """Draw only the two accesses and any missing wait, for a report that has no saved picture."""
    columns = [HOST]

    def step(side: ReportedAccess, role: str) -> PictureStep:
        column = side.where.removeprefix("on ") or HOST
        columns.extend({column} - {*columns})
        return PictureStep(
            "work",
            columns.index(column),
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
    if report.kind not in _NOT_RACES:
        title = f"wait for {columns[first.lane]}" if first.lane else "wait for the first access"
        wait = replace(second, kind="wait", title=title, role="missing", after=(0,), stack=())
        steps.insert(2, wait)
    return Picture(tuple(columns), tuple(steps))


def _insertion_index(first: Row, rows: Sequence[Row], is_journal_full: bool) -> int:
    """Return the index in `rows` for a first access that is not in the journal.

    If the journal has dropped nothing, a host action such as an allocation is placed by its line
    number, since it has no serial number to sort by. In every other case the row goes at the top.
    """
    if first.stream is None and not is_journal_full:
        here = Location.of(first.site)
        for index in reversed(range(len(rows))):
            there = Location.of(rows[index].site)
            if there.file == here.file and there.line <= here.line:
                return index + 1
    return 0


def _build_picture(
    rows: Sequence[Row],
    kept: set[Row],
    cut_at: int | None,
    names: Names,
    leading: Iterable[StreamState | None],
) -> Picture:
    """Draw the rows that are in `kept`, with a "gap" step for each run of other rows.

    The journal has dropped an unknown number of steps just before `rows[cut_at]`. The host's
    threads get the first columns, and the streams in `leading` get the next ones.
    """
    shown = [row for row in rows if row in kept]
    threads = list(dict.fromkeys(row.thread for row in shown if row.thread))
    streams = [each for each in dict.fromkeys((*leading, *(row.stream for row in shown))) if each]
    headings = [*map(thread_heading, threads)] if len(threads) > 1 else [HOST]
    callers: dict[ThreadLabel | None, int] = {}  # empty if the host has only one column
    if len(threads) > 1:
        callers = {thread: index for index, thread in enumerate(threads)}
    columns = {stream: index for index, stream in enumerate(streams, len(headings))}
    steps: list[PictureStep] = []
    indices: dict[Row, int] = {}
    skipped, is_unknown = 0, False
    for index, row in enumerate(rows):
        is_unknown = is_unknown or index == cut_at
        if row not in kept:
            skipped += 1
            continue
        if skipped or is_unknown:
            title = f"{'steps' if is_unknown else counted(skipped, 'step')} not shown"
            steps.append(PictureStep("gap", 0, title))
        skipped, is_unknown = 0, False
        indices[row] = len(steps)
        caller = callers.get(row.thread)
        column = columns[row.stream] if row.stream else caller or 0
        steps.append(_build_step(row, column, caller, indices))
    return Picture((*headings, *map(names.column_heading, streams)), tuple(steps))


def _build_step(row: Row, column: int, caller: int | None, indices: dict[Row, int]) -> PictureStep:
    location = Location.of(row.site)
    start, source = location.excerpt()
    return PictureStep(
        row.kind,
        column,
        row.title,
        row.detail,
        row.role,
        location.file,
        location.line,
        tuple(indices[each] for each in row.after if each in indices),
        tuple(indices[each] for each in row.implied if each in indices),
        row.blocks,
        source,
        start,
        () if row.role == "missing" else stack_of(row.site),
        caller,
    )
