"""Turns the tracker's journal into rows: one for each step, with the rows that it follows."""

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
    Wait,
)
from .explain import VERBS
from .names import Names
from .sources import Location

Entry: TypeAlias = CommittedAction | EventRecord | Wait


@dataclass(eq=False)
class Row:
    kind: str
    stream: StreamState | None
    site: CallSite | None
    title: str
    detail: str = ""
    subject: object = None  # the action, marker or wait that it shows
    tick: int = 0
    role: str = ""
    blocks: bool = False
    after: list[Row] = field(default_factory=list)
    implied: list[Row] = field(default_factory=list)


class Storyboard:
    def __init__(self, names: Names, journal: Iterable[Entry]) -> None:
        self.rows: list[Row] = []
        self._names = names
        self._lanes: dict[StreamState | None, list[Row]] = {}
        self._records: dict[SyncPoint, Row] = {}
        self._known: dict[
            tuple[StreamState | None, StreamState], int
        ] = {}  # the order drawn so far
        for entry in journal:
            if isinstance(entry, CommittedAction):
                row = self.add_work(entry.action, entry.accesses)
                row.blocks = bool(row.stream) and entry.action.completion is Completion.FINISHED
            elif isinstance(entry, EventRecord):
                self._add_record(entry)
            else:
                self._add_wait(entry)

    def row_of(self, subject: object) -> Row | None:
        return next((row for row in reversed(self.rows) if row.subject is subject), None)

    def work(self, action: Action, accesses: Sequence[Access]) -> Row:
        """A row that has no place yet."""
        buffers: dict[str, dict[str, None]] = {}
        for access in sorted(accesses, key=lambda each: each.mode):
            verb = "uses" if access.footprint else VERBS[access.mode][0]
            buffers.setdefault(verb, {})[self._names.brief(access.allocation)] = None
        detail = "; ".join(f"{verb} {', '.join(each)}" for verb, each in buffers.items())
        if list(buffers) == ["reads", "writes"]:
            detail = " → ".join(", ".join(each) for each in buffers.values())
        title = action.noun.removeprefix("a ").removeprefix("an ").removeprefix("the ")
        if action.kind in (ActionKind.HOST_ACCESS, ActionKind.PAGE_FAULT):
            title, detail = detail, ""
        return Row("work", action.stream, action.site, title, detail, action, action.tick)

    def add_work(self, action: Action, accesses: Sequence[Access]) -> Row:
        row = self.work(action, accesses)
        if stream := action.stream:
            barrier = {
                other: tick
                for other, tick in action.ordered_after.as_dict(with_waited=True).items()
                if other is not stream and (other.is_default or stream.is_default)
                if tick > self._known.get((stream, other), 0)
            }
            row.implied = self._reach(barrier)
            self._learn(stream, barrier)
        return self._add(row)

    def _add_record(self, entry: EventRecord) -> None:
        event, sync_point = entry.event, entry.sync_point
        last = self.rows[-1] if self.rows else None
        is_ours = not self._names.is_the_programs(event)
        if last and last.site == sync_point.site and last.stream is sync_point.stream:
            is_ours = is_ours or (last.kind == "work" and not event.created)
            if is_ours:  # a typed call records an event for its Pending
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
        )
        self._records[sync_point] = self._add(row)

    def _add_wait(self, wait: Wait) -> None:
        sync_point, names = wait.sync_point, self._names
        if wait.event and names.is_the_programs(wait.event):
            awaited = names.brief(wait.event)
        else:
            awaited = names.brief(sync_point.stream) if sync_point.stream else "the context"
        row = Row("wait", wait.waiter, wait.site, f"wait for {awaited}", subject=wait)
        if record := self._records.get(sync_point):
            row.after = [record]
        elif sync_point.stream and wait.event:
            row.detail = (
                f"recorded at {Location.of(sync_point.site).seen_from(Location.of(wait.site))}"
            )
        elif wait.event:
            row.detail = "never recorded"
        else:
            own = (
                {sync_point.stream: sync_point.tick} if sync_point.stream else sync_point.as_dict()
            )
            row.after = self._reach(own)
        if earlier := self._lanes.get(wait.waiter):
            row.tick = earlier[-1].tick + 1
        self._learn(wait.waiter, sync_point.as_dict())
        self._add(row)

    def _add(self, row: Row) -> Row:
        self.rows.append(row)
        self._lanes.setdefault(row.stream, []).append(row)
        return row

    def _learn(self, waiter: StreamState | None, clock: dict[StreamState, int]) -> None:
        for stream, tick in clock.items():
            self._known[waiter, stream] = max(self._known.get((waiter, stream), 0), tick)

    def _reach(self, clock: dict[StreamState, int]) -> list[Row]:
        """The last row of each stream that the clock covers."""
        latest = (
            next((row for row in reversed(self._lanes.get(stream, ())) if row.tick <= tick), None)
            for stream, tick in clock.items()
        )
        return [row for row in latest if row]
