"""The one owner of a process's state: its settings, its tracker, and what has been found."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from typing import Final, Protocol, TypeVar

from .._cuda import backend
from .._reports.model import Coverage, Finding, Results
from .._reports.sources import Location
from .._system.locks import ForkSafeLock
from .._tracking import Access, Action, Certainty, Hazard, Tracker
from .settings import Settings, read_settings

Result = TypeVar("Result")
Key = tuple[str, Certainty, Location, Location]  # of a finding: its kind, and its two lines


class Observer(Protocol):
    """Sees the host's accesses after they have happened, as debug mode's page guards do."""

    def prepare(self, action: Action, accesses: list[Access]) -> None:
        """The driver is about to get this action."""

    def call_unguarded(self, call: Callable[[], Result]) -> Result:
        """Make a call whose accesses are the driver's own, or are checked in another way."""

    def mark_reported(self, hazards: list[Hazard]) -> None:
        """The access of these hazards has been judged, and is about to happen."""

    def unchecked_block(self) -> AbstractContextManager[None]:
        """For an `unchecked` block."""

    def report(self, can_raise: bool = True) -> None:
        """Judge what has been seen."""

    def report_final(self, can_raise: bool) -> None:
        """As `report`, with what only a wait would otherwise show."""

    def explain(self, error: BaseException) -> BaseException:
        """The hazard that caused a system call's error, or else that error."""

    def stop(self) -> None: ...


class Session:
    def __init__(self) -> None:
        self.tracker = Tracker(on_late=self.judge_late)
        self._coverage = Coverage()
        self._operations = self._host_transfers = 0  # which the coverage does not have yet
        self.on_next_operation: Callable[[], None] | None = None
        self.has_hooks = False
        self.has_had_hooks = False  # if so, printing the summary is left to whoever installed them
        self.findings: dict[Key, Finding] = {}
        self.listeners: list[Callable[[Finding], None]] = []  # told of every occurrence
        self.is_unchecked = ContextVar("safecopy.unchecked", default=False)
        self.loaded_backend: backend.Backend | None = None
        self.observer: Observer | None = None  # debug mode, while it is on
        self._debug_mode: Observer | None = None
        self._settings: Settings | None = None
        self._judge: Callable[[list[Hazard]], None] | None = None

    @property
    def settings(self) -> Settings:
        return self._settings or self.load()

    @property
    def backend_in_use(self) -> str | None:
        loaded = self.loaded_backend
        return None if loaded is None else "sim" if loaded.simulated else "cuda"

    @property
    def coverage(self) -> Coverage:
        operations, self._operations = self._operations, 0
        host_transfers, self._host_transfers = self._host_transfers, 0
        self._coverage.operations += operations
        self._coverage.host_transfers += host_transfers
        return self._coverage

    def count(self, is_checked: bool, is_host_transfer: bool) -> None:
        """Count an operation, in fields that compiled code reaches with no lookup."""
        self._operations += int(is_checked)
        self._host_transfers += int(is_host_transfer)
        if (callback := self.on_next_operation) is not None:
            self.on_next_operation = None
            callback()

    def load(self, start: Path | None = None) -> Settings:
        settings = read_settings(start)
        self.use(settings)
        return settings

    def use(self, settings: Settings) -> None:
        before, self._settings = self.observer, settings
        self.observer = self._debug_mode if settings.debug else None
        if before and not self.observer:
            before.stop()

    def connect(self, judge: Callable[[list[Hazard]], None], debug_mode: Observer) -> None:
        """Receive the two parts of higher layers that the session calls.

        Both import NumPy, so they are connected when `_submit` is loaded, and not at start-up.
        """
        self._judge, self._debug_mode = judge, debug_mode
        if self._settings:
            self.use(self._settings)

    def judge_late(self, hazards: list[Hazard]) -> None:
        """Report the hazards of an action that has already happened, and so cannot be refused."""
        assert self._judge is not None  # a hazard needs work that went through `_submit`
        self._judge(hazards)

    def catch_up(self) -> None:
        """Log what the observer has seen and not yet reported."""
        if self.observer:
            self.observer.report(can_raise=False)

    def results(self) -> Results:
        return Results(list(self.findings.values()), self.coverage)

    def has_definite_hazard(self) -> bool:
        return any(certainty is Certainty.DEFINITE for _, certainty, _, _ in list(self.findings))

    def start_afresh(self) -> None:
        """In a forked child, since what has happened so far is the parent's to report."""
        self.findings.clear()
        self.on_next_operation = None
        for name, value in asdict(self.coverage).items():
            if isinstance(value, set):
                getattr(self.coverage, name).clear()  # in place, since the simulator shares one
            else:
                setattr(self.coverage, name, 0)


session: Final = Session()

_backend_lock = ForkSafeLock()


def get_backend() -> backend.Backend:
    """The back end in use. The first call loads the one that the settings choose."""
    return session.loaded_backend or _load_backend()


def _load_backend() -> backend.Backend:
    with _backend_lock.held():
        # Importing PyCUDA may install the hooks, which call this again. The first result is kept.
        loaded = session.loaded_backend or backend.load(session.settings.backend)
        session.loaded_backend = loaded = session.loaded_backend or loaded
        return loaded


if hasattr(os, "register_at_fork"):  # or a child could find it locked by a thread that it lacks
    os.register_at_fork(
        before=session.tracker.step_lock.lock.acquire,
        after_in_parent=session.tracker.step_lock.lock.release,
        after_in_child=session.tracker.after_fork,
    )
