"""All that is in flight, whichever way it is kept: one by one, as a routine or as a replay."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from .accesses import Access, Action, Mode
from .batches import Batch
from .clocks import NOTHING, Clock, Timeline, join
from .history import History
from .ledger import Ledger
from .regions import Region
from .routines import Routines


class Flights:
    def __init__(self, on_idle: Callable[[Iterable[Callable[[], None]]], None]) -> None:
        self.ledger = Ledger(self._call_back_if_idle)
        self.routines = Routines(self.ledger)
        self.replays: list[Action] = []  # replaced and never changed, for `is_idle`
        self._after_replays: dict[History, None] = {}  # whose callbacks wait for a replay
        self._after_forgotten: dict[Timeline, dict[History, None]] = {}  # or for forgotten work
        self._on_idle = on_idle

    def near(self, history: History, region: Region, modes: Container[Mode]) -> list[Access]:
        """As `History.near`."""
        nearby = history.near(region, modes) if history.grids else []
        if history in self.routines.homes:
            nearby += self.routines.near(history, region, modes)
        for replay in self.replays:
            assert replay.batch
            nearby += replay.batch.near(replay, history, region, modes)
        return nearby

    def is_idle(self, history: History) -> bool:
        """True only if nothing is in flight in the allocation. It is safe with no lock."""
        # In this order, since a routine that is dismissed moves from its home to the history.
        home = self.routines.homes.get(history)
        if home and not self.routines.are_idle_in(home):
            return False
        return not (history.grids or (self.replays and self._is_in_a_replay(history)))

    def actions(self) -> list[Action]:
        ordinary = dict.fromkeys(access.action for access in self.ledger)
        return [*ordinary, *filter(Action.is_in_flight, self.routines), *self.replays]

    def add(self, action: Action, accesses: Iterable[Access]) -> None:
        assert action.timeline is not None
        if action.batch:
            self.replays = [*self.replays, action]
            self._keep_replays(lambda each: each is action or not _repeats(action, each))
            if self.ledger.changes:
                self.ledger.changes.added += action.batch.made_by(action)
        for access in accesses:
            if not access.allocation.released:
                self.routines.disturb(access)
                self.ledger.add(access, action.timeline)

    def unpack(self, replay: Action, batch: Batch, is_contested: bool) -> list[Access]:
        """Put a replay behind the last one of its graph, and list the accesses worth checking."""
        for other in self.replays:
            assert other.timeline and other.batch
            if other.batch is batch:
                replay.behind = join(replay.behind, other.behind, {other.timeline: other.tick})
            elif not replay.follows(other) and batch.meets(other.batch):
                is_contested = True
        # Routines that have all run, or that run ahead of this replay, are not worth a glance.
        assert replay.timeline is not None
        clock = {**replay.behind, replay.timeline: replay.tick}
        streams = self.routines.streams
        is_behind = all(each.ticks <= max(each.waited, clock.get(each, 0)) for each in streams)
        homes = () if is_behind else self.routines.homes
        allocations = batch.allocations
        if not is_contested:
            allocations = [
                each
                for each in allocations
                if each.freed or each.history.grids or each.history in homes
            ]
        return batch.made_by(replay, allocations)

    def finish(self, clock: Clock) -> None:
        """The host has waited for all that the clock stands for."""
        try:
            self._finish(clock)
        except BaseException:  # a signal handler's; no later wait would come back to these streams
            self._finish(clock)
            raise

    def _finish(self, clock: Clock) -> None:
        for timeline, tick in clock.items():
            timeline.finish(tick)
            if timeline in self.ledger.queues:
                self.ledger.drop_waited(timeline)
            if self.routines.watched:
                self.routines.note_wait(timeline)
            if timeline in self._after_forgotten:
                self._end_forgotten(timeline)
        if self.replays:
            self._keep_replays(Action.is_in_flight)

    def when_idle(self, history: History, callback: Callable[[], None]) -> None:
        self.routines.evict(history)  # and none is admitted until the callback is due
        history.when_idle.append(callback)
        self._call_back_if_idle(history)

    def forget(self) -> None:
        self.routines.dismiss_all(self.routines)
        for action, allocation in (
            *((access.action, access.allocation) for access in self.ledger),
            *(
                (each, used)
                for each in self.replays
                if each.batch
                for used in each.batch.allocations
            ),
        ):
            assert action.timeline is not None
            history = allocation.history
            history.forgotten = join(history.forgotten, {action.timeline: action.tick})
        self._keep_replays(lambda _: False)
        for access in self.ledger:
            self.ledger.drop(access)

    def clear(self, history: History) -> None:
        """The driver has taken the memory back, and so has finished with it."""
        forgotten, history.forgotten = history.forgotten, NOTHING
        self.ledger.clear(history)
        if forgotten:
            self._call_back_if_idle(history)

    def _end_forgotten(self, timeline: Timeline) -> None:
        waiting = self._after_forgotten[timeline]
        for history in list(waiting):
            if history.forgotten.get(timeline, 0) <= timeline.waited:
                self._call_back_if_idle(history)
                del waiting[history]
        if not waiting:
            del self._after_forgotten[timeline]

    def _call_back_if_idle(self, history: History) -> None:
        if history.grids:
            return
        if self._is_in_a_replay(history):
            self._after_replays[history] = None
        elif unfinished := history.forgotten and join(history.forgotten):
            self._after_forgotten.setdefault(next(iter(unfinished)), {})[history] = None
        else:
            self._on_idle(history.when_idle)
            history.when_idle = []

    def _is_in_a_replay(self, history: History) -> bool:
        return any(each.batch and each.batch.touches(history) for each in self.replays)

    def _keep_replays(self, is_kept: Callable[[Action], object]) -> None:
        if changes := self.ledger.changes:
            for replay in self.replays:
                if replay.batch and not is_kept(replay):
                    changes.dropped += replay.batch.made_by(replay)
        self.replays = list(filter(is_kept, self.replays))
        waiting, self._after_replays = self._after_replays, {}
        for history in waiting:
            self._call_back_if_idle(history)


def _repeats(replay: Action, earlier: Action) -> bool:
    is_alike = (replay.hold, replay.exempt) == (earlier.hold, earlier.exempt)
    return is_alike and replay.batch is earlier.batch
