"""The `Session` object, which holds a process's settings, back end, tracker and findings."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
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
from . import library_code
from .settings import Settings, read_settings

Result = TypeVar("Result")
# Identifies a finding: its kind, its certainty, and the lines of its first and second accesses.
FindingKey = tuple[str, Certainty, Location, Location]

CUPTI_IS_OFF: Final = "the setting `cupti` is false; set it to true"


class Observer(Protocol):
    """The interface of the page guards, which detect the host's accesses after they have happened.

    The guards are in a higher layer, so the lower layers call them through this protocol.
    """

    def prepare(self, action: Action, accesses: list[Access]) -> None:
        """Prepare to guard an action's memory. Called just before the action goes to the driver."""

    def call_unguarded(self, call: Callable[[], Result]) -> Result:
        """Return `call()`, whose host accesses are the driver's own or are already checked."""

    def mark_reported(self, hazards: list[Hazard]) -> None:
        """Note that a host access is about to happen, and that its hazards are already reported."""

    def unchecked_block(self) -> AbstractContextManager[None]:
        """Return the context manager to enter for the duration of an `unchecked` block."""

    def report(self, can_raise: bool = True) -> None:
        """Report the accesses that have been detected since the last call."""

    def report_final(self, can_raise: bool) -> None:
        """Like `report`, but also look for accesses that are normally detected only at a wait."""

    def explain(self, error: BaseException) -> BaseException:
        """Return the hazard that made a system call fail with `error`, or else `error` itself."""

    def stop(self) -> None:
        """Lift all page guards."""


class CuptiListener(Protocol):
    """The interface of the code that sees other libraries' driver calls, in a higher layer."""

    def report(self, can_raise: bool = True) -> None:
        """Report the hazards of the calls that were made since the last report."""

    def is_alive(self) -> bool:
        """Return whether calls are still seen. If not, stop."""

    def is_in_host_function(self) -> bool:
        """Return whether this thread may be running a function that is queued in a stream."""

    def update_libraries(self) -> None:
        """Take note of which packages are now marked as libraries."""

    def connect_guards(self) -> None:
        """Make other libraries' waits and copies open the page guards, if those are loaded."""

    def stop(self, problem: str | None = None) -> None:
        """Stop listening. `problem` becomes `Session.cupti_problem`."""


class Session:
    """The state that all threads, the typed API and the hooks share. `session` is the only one."""

    def __init__(self) -> None:
        self.tracker = Tracker(on_late=self.report_late)
        self._coverage = Coverage()
        self._operations = self._host_transfers = 0  # counts not yet added to `_coverage`
        self.on_next_operation: Callable[[], None] | None = None  # called once, then cleared
        self.has_hooks = False  # the hooks are installed on PyCUDA now
        # The hooks have been installed at some time. Whatever installed them is then responsible
        # for the summary at exit, so debug mode does not print one.
        self.has_had_hooks = False
        self.findings: dict[FindingKey, Finding] = {}
        self.accepted: dict[FindingKey, Finding] = {}  # the findings that the baseline accepts
        self.listeners: list[Callable[[Finding], None]] = []  # called each time a finding occurs
        # True in an `unchecked` block.
        self.is_unchecked = ContextVar("safecopy.unchecked", default=False)
        self.loaded_backend: backend.Backend | None = None
        self.unchecked_blocks: set[object] = set()  # a token for each open block, in any thread
        self.has_tried_interception = False  # of NumPy's entry points
        self.is_debug = False  # the setting, where compiled code can read it quickly
        # The page guards: always in debug mode, and otherwise while a guarded copy is in flight.
        self.observer: Observer | None = None
        self._guard_control: Observer | None = None  # the same at all times. Set by `connect`.
        self.cupti: CuptiListener | None = None  # set while other libraries' calls are seen
        # Why they are not seen, although they could be made, and what to do about it.
        self.cupti_problem: str | None = None
        self.is_cupti_postponed = False  # the problem can pass, so each wait tries again
        self.capturing_streams: Collection[object] = ()  # those that are in safecopy's own captures
        # The name of a foreign call that has ordered work in a way that the tracker cannot follow.
        self.unknown_order: str | None = None
        self.start_cupti: Callable[[], None] | None = None  # set once a GPU is in use
        self._settings: Settings | None = None
        self._report_late: Callable[[list[Hazard]], None] | None = None  # set by `connect`
        self._set_debug: Callable[[bool], None] | None = None  # set by `connect_hand_offs`

    @property
    def settings(self) -> Settings:
        return self._settings or self.load()

    @property
    def backend_in_use(self) -> str | None:
        loaded = self.loaded_backend
        return None if loaded is None else "sim" if loaded.simulated else "cuda"

    @property
    def coverage(self) -> Coverage:
        """The counts of what was and was not checked."""
        operations, self._operations = self._operations, 0
        host_transfers, self._host_transfers = self._host_transfers, 0
        self._coverage.operations += operations
        self._coverage.host_transfers += host_transfers
        return self._coverage

    def count(self, is_checked: bool, is_host_transfer: bool) -> None:
        """Count one operation for the summary.

        `is_host_transfer` means that it queues work on host memory while debug mode is off, so that
        only a sample of such work has page guards.

        The counts are kept on the session, whose fields compiled code reaches without a lookup. The
        `coverage` property adds them to the totals.
        """
        self._operations += int(is_checked)
        self._host_transfers += int(is_host_transfer)
        if (callback := self.on_next_operation) is not None:
            self.on_next_operation = None
            callback()

    def load(
        self, start: Path | None = None, flags: Mapping[str, object] | None = None
    ) -> Settings:
        """Read the settings from pyproject.toml and the environment, and put them in force."""
        settings = read_settings(start, flags)
        self.use(settings)
        return settings

    def use(self, settings: Settings) -> None:
        """Put these settings in force, which may turn debug mode or CUPTI on or off."""
        before, self._settings = self.observer, settings
        self.is_debug = settings.debug
        library_code.mark(settings.libraries)
        self.observer = self._guard_control if settings.debug else None
        if before and not self.observer:
            before.stop()
        if self._set_debug:
            self._set_debug(settings.debug)
        if self.cupti:
            self.cupti.update_libraries()
        if self.cupti and not settings.cupti:
            self.cupti.stop(CUPTI_IS_OFF)
        elif self.cupti_problem and self.start_cupti:
            self.start_cupti()

    def connect(self, report_late: Callable[[list[Hazard]], None], guard_control: Observer) -> None:
        """Receive the two things from higher layers that the session has to call.

        Both import NumPy, so they are connected when `_submit` is loaded, and not at start-up.
        """
        self._report_late, self._guard_control = report_late, guard_control
        if self._settings:
            self.use(self._settings)

    def connect_hand_offs(self, set_debug: Callable[[bool], None]) -> None:
        """Tell the hooks on threads whether debug mode is on, now and whenever that may change."""
        self._set_debug = set_debug
        set_debug(self.is_debug)

    def report_late(self, hazards: list[Hazard]) -> None:
        """Report the hazards of an action that has already happened, and so cannot be refused."""
        assert self._report_late is not None  # a hazard implies that `_submit` has been loaded
        self._report_late(hazards)

    def catch_up(self) -> None:
        """Tell the tracker of other libraries' calls now. Taking its lock does that."""
        if self.cupti is not None:
            self.tracker.with_lock(int)

    def report_observed(self) -> None:
        """Report the hazards that CUPTI and the guards have detected since the last call."""
        if self.cupti is not None:
            self.cupti.report()
        if self.observer is not None:
            self.observer.report()

    def log_detected_hazards(self) -> None:
        """Like `report_observed`, but raise no `HazardError`."""
        if self.cupti and self.cupti.is_alive():
            self.cupti.report(can_raise=False)
        if self.observer:
            self.observer.report(can_raise=False)

    def results(self) -> Results:
        findings, accepted = list(self.findings.values()), list(self.accepted.values())
        results, advisor = Results(findings, self.coverage, accepted=accepted), self.tracker.advisor
        if advisor is not None:
            results = advisor.add_advice(results)
        return results

    def has_definite_hazard(self) -> bool:
        return any(certainty is Certainty.DEFINITE for _, certainty, _, _ in list(self.findings))

    def reset_results(self) -> None:
        """Clear the findings and counts, as in a forked child, whose parent reports those."""
        self.findings.clear()
        self.accepted.clear()
        self.on_next_operation = None
        for name, value in asdict(self.coverage).items():
            if isinstance(value, set):
                getattr(self.coverage, name).clear()  # in place: the simulator shares one set
            else:
                setattr(self.coverage, name, 0)


session: Final = Session()

_backend_lock = ForkSafeLock()


def get_backend() -> backend.Backend:
    """Return the back end. The first call loads the one that the settings choose."""
    return session.loaded_backend or _load_backend()


def _load_backend() -> backend.Backend:
    with _backend_lock.held():
        # Importing PyCUDA may install the hooks, which call this function again and load the back
        # end. If that happens, keep the result of the inner call.
        loaded = session.loaded_backend or backend.load(session.settings.backend)
        session.loaded_backend = loaded = session.loaded_backend or loaded
        return loaded


# Hold the tracker's lock across a fork. Otherwise the child could inherit it locked by a thread
# that does not exist in the child.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=session.tracker.step_lock.lock.acquire,
        after_in_parent=session.tracker.step_lock.lock.release,
        after_in_child=session.tracker.after_fork,
    )
