"""Turns the tracker's journal into the rows of a picture, with the order between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from .._tracking import (
    Access,
    Action,
    ActionKind,
    CallSite,
    CommittedAction,
    Completion,
    EventRecord,
    StreamState,
    SyncPoint,
    ThreadLabel,
    Wait,
)
from .explain import VERBS
from .names import Names
from .sources import Location

JournalEntry: TypeAlias = CommittedAction | EventRecord | Wait


@dataclass(eq=False)
class Row:
    """A `PictureStep` under construction, which still refers to the tracker's objects."""

    kind: str
    stream: StreamState | None  # None for the host
    site: CallSite | None
    title: str
    detail: str = ""
    subject: object = None  # the Action, SyncPoint or Wait that the row shows
    tick: int = 0  # the row's position in its stream
    thread: ThreadLabel | None = None  # the host thread that made the call, if that is known
    role: str = ""
    blocks: bool = False
    after: list[Row] = field(default_factory=list)
    implied: list[Row] = field(default_factory=list)


class RowBuilder:
    """Builds `rows` from the entries of a journal, in the same order."""

    def __init__(self, names: Names, journal: Iterable[JournalEntry]) -> None:
        self.rows: list[Row] = []
        self._names = names
        self._rows_by_stream: dict[StreamState | None, list[Row]] = {}
        self._records: dict[SyncPoint, Row] = {}  # the row that recorded each sync point
        # For (waiter, stream), the tick of `stream` that the rows so far order `waiter` after.
        self._drawn_order: dict[tuple[StreamState | None, StreamState], int] = {}
        for entry in journal:
            if isinstance(entry, CommittedAction):
                row = self.add_work(entry.action, entry.accesses)
                row.thread = entry.thread
                row.blocks = bool(row.stream) and entry.action.completion is Completion.FINISHED
            elif isinstance(entry, EventRecord):
                self._add_record(entry)
            else:
                self._add_wait(entry)

    def row_of(self, subject: object) -> Row | None:
        return next((row for row in reversed(self.rows) if row.subject is subject), None)

    def make_work_row(self, action: Action, accesses: Sequence[Access]) -> Row:
        """Return a row for an action, without adding it to `rows`."""
        buffers: dict[str, dict[str, None]] = {}
        for access in sorted(accesses, key=lambda each: each.mode):
            verb = "uses" if access.footprint else VERBS[access.mode][0]
            buffers.setdefault(verb, {})[self._names.brief(access.allocation)] = None
        detail = "; ".join(f"{verb} {', '.join(each)}" for verb, each in buffers.items())
        if list(buffers) == ["reads", "writes"]:
            detail = " → ".join(", ".join(each) for each in buffers.values())
        title = action.noun.removeprefix("a ").removeprefix("an ").removeprefix("the ")
        if action.kind in (
            ActionKind.HOST_ACCESS,
            ActionKind.ARGUMENT_BY_VALUE,
            ActionKind.PAGE_FAULT,
        ):
            title, detail = detail, ""
        return Row("work", action.stream, action.site, title, detail, action, action.tick)

    def add_work(self, action: Action, accesses: Sequence[Access]) -> Row:
        """Add an action's row, with any new order that the default stream's rules give it."""
        row = self.make_work_row(action, accesses)
        if stream := action.stream:
            implied_order = {
                other: tick
                for other, tick in action.ordered_after.as_dict(with_waited=True).items()
                if other is not stream and (other.is_default or stream.is_default)
                if tick > self._drawn_order.get((stream, other), 0)
            }
            row.implied = self._last_rows(implied_order)
            self._mark_as_drawn(stream, implied_order)
        return self._add(row)

    def _add_record(self, entry: EventRecord) -> None:
        event, sync_point = entry.event, entry.sync_point
        last = self.rows[-1] if self.rows else None
        is_internal = not self._names.is_user_event(event)
        if last and last.site == sync_point.site and last.stream is sync_point.stream:
            is_internal = is_internal or (last.kind == "work" and not event.created)
            if is_internal:  # the event of a typed call's Pending shares that call's row
                self._records[sync_point] = last
                return
        title = f"record {self._names.brief(event)}"
        row = Row(
            "record",
            sync_point.stream,
            sync_point.site,
            title,
            subject=sync_point,
            tick=sync_point.tick,
            thread=entry.thread,
        )
        self._records[sync_point] = self._add(row)

    def _add_wait(self, wait: Wait) -> None:
        sync_point, names = wait.sync_point, self._names
        if wait.event and names.is_user_event(wait.event):
            awaited = names.brief(wait.event)
        else:
            awaited = names.brief(sync_point.stream) if sync_point.stream else "the context"
        row = Row("wait", wait.waiter, wait.site, f"wait for {awaited}", subject=wait)
        row.thread = wait.thread
        if record := self._records.get(sync_point):
            row.after = [record]
        elif sync_point.stream and wait.event:
            row.detail = (
                f"recorded at {Location.of(sync_point.site).seen_from(Location.of(wait.site))}"
            )
        elif wait.event:
            row.detail = "never recorded"
        else:
            stream = sync_point.stream
            row.after = self._last_rows(
                {stream: sync_point.tick} if stream else sync_point.as_dict()
            )
        if earlier := self._rows_by_stream.get(wait.waiter):
            row.tick = earlier[-1].tick + 1
        self._mark_as_drawn(wait.waiter, sync_point.as_dict())
        self._add(row)

    def _add(self, row: Row) -> Row:
        self.rows.append(row)
        self._rows_by_stream.setdefault(row.stream, []).append(row)
        return row

    def _mark_as_drawn(self, waiter: StreamState | None, clock: dict[StreamState, int]) -> None:
        """Remember that `waiter` is shown to follow `clock`, so that no arrow repeats this."""
        for stream, tick in clock.items():
            self._drawn_order[waiter, stream] = max(
                self._drawn_order.get((waiter, stream), 0), tick
            )

    def _last_rows(self, clock: dict[StreamState, int]) -> list[Row]:
        """For each stream in `clock`, return its last row at or before the clock's tick."""
        latest = (
            next(
                (row for row in reversed(self._rows_by_stream.get(stream, ())) if row.tick <= tick),
                None,
            )
            for stream, tick in clock.items()
        )
        return [row for row in latest if row]
