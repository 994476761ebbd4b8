"""Debug mode's life in the process: it starts, reports what the guards caught, and ends."""

from __future__ import annotations

import atexit
import errno
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from ...errors import HazardError
from ...reports.advice import SYSTEM_CALL
from ...reports.sources import Location
from ...tracking import Access, Action, Certainty, Changes, Hazard, Mode
from ...tracking.hazards import conflict
from .. import backend, policy, settings, sites
from ..policy import coverage, judge, tracker
from . import pages
from .guards import Guards

Result = TypeVar("Result")

MAX_LISTED = 20

# An exception must not land in the middle of these.
_PACKAGES = "tracking finalizers ptx sim reports runtime streams memory launch dropin.hooks"
_DELICATE = tuple(f"safecopy.{name}" for name in _PACKAGES.split())

_lock = threading.RLock()
_guards: Guards | None = None


def guards() -> Guards:
    global _guards
    if _guards is None:
        with _lock:
            _guards = _guards or _start()
    return _guards


def _start() -> Guards:
    new = Guards(_interrupt)

    def follow(changes: Changes) -> None:
        new.follow(changes if settings.debug else replace(changes, added=[]))

    tracker.watch(follow)
    if backend.get().simulated:
        from ...sim import queues

        vars(queues)["run_work"] = excused
    atexit.register(_at_exit, new)
    sys.excepthook = _explaining(sys.excepthook)
    threading.excepthook = _explaining_in_threads(threading.excepthook)
    return new


def excused(call: Callable[[], Result]) -> Result:
    """Call the driver, which may touch guarded pages on the device's behalf."""
    handler = guards().handler
    if handler is None:
        return call()
    handler.excuse()
    try:
        return call()
    finally:
        handler.stop_excusing()


def prepare(action: Action, accesses: Sequence[Access]) -> None:
    on_host = [each for each in accesses if each.allocation.place.is_on_the_host]
    if on_host or action.batch:
        list(pages.certain(each for each in on_host if each.footprint))  # slow, so with no lock
        tracker.exclusively(guards().before, action, on_host)


def report(can_raise: bool = True) -> None:
    """Deal with what has been caught. Only the first hazard is raised, and the rest are logged."""
    ours, first = guards(), None
    tracker.exclusively(ours.collect)
    if ours.handler:
        ours.handler.close_opened()
    while ours.caught:
        try:
            judge(ours.caught.popleft(), can_refuse=can_raise)
        except HazardError as error:
            first = first or error
        except IndexError:  # another thread took it
            break
    if first:
        raise first


def overlook(hazards: Sequence[Hazard]) -> None:
    definite = [each for each in hazards if each.certainty is Certainty.DEFINITE]
    tracker.exclusively(guards().overlook, definite)


@contextmanager
def exempt() -> Iterator[None]:
    ours, thread = guards(), threading.get_ident()
    tracker.exclusively(ours.collect)
    ours.exempt_threads[thread] += 1
    try:
        yield
    finally:
        tracker.exclusively(ours.collect)
        tracker.exclusively(ours.checksums.clear)
        ours.exempt_threads[thread] -= 1
        if ours.handler:
            ours.handler.close_opened()


def _interrupt() -> None:
    frame: FrameType | None = sys._getframe().f_back
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_DELICATE):
            return  # the next call will report it
        frame = frame.f_back
    tracker.exclusively(guards().collect)
    if guards().caught:  # otherwise it is a repeat, and the guard stays open for the loop's sake
        report()


def explain(error: BaseException) -> BaseException:
    """A system call on a guarded page makes no fault: it fails. Returns the hazard in its place."""
    first = _guards and _guards.latest
    if not (first and isinstance(error, OSError) and error.errno == errno.EFAULT):
        return error
    modes = {mode for _, mode in pages.certain([first])}
    first = replace(first, footprint=None, trail=None)
    if first.mode is Mode.UPDATE and modes == {Mode.READ}:
        first.mode = Mode.READ
    mode = Mode.WRITE if first.mode is Mode.READ else Mode.READ
    action = Action(SYSTEM_CALL, sites.of_traceback(error.__traceback__))
    kind = conflict(first.mode, mode)
    assert kind is not None
    hazard = policy.refusal(
        [Hazard(kind, first, Access(action, first.allocation, first.region, mode))]
    )
    hazard.__cause__ = error
    return hazard


def _explaining(hook: Callable[..., object]) -> Callable[..., object]:
    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        found = explain(error)
        hook(*((kind, error, traceback) if found is error else (type(found), found, None)))

    return excepthook


def _explaining_in_threads(hook: Callable[[Any], object]) -> Callable[[Any], object]:
    def excepthook(details: Any) -> None:
        found = details.exc_value and explain(details.exc_value)
        if found is not details.exc_value:
            details = threading.ExceptHookArgs((type(found), found, None, details.thread))
        hook(details)

    return excepthook


def _at_exit(ours: Guards) -> None:
    for action in tracker.unwaited_actions() if settings.debug else ():
        if len(coverage.never_waited) < MAX_LISTED:
            coverage.never_waited.add(f"{action.noun} at {Location.of(action.site)}")
    tracker.watch(None)
    tracker.exclusively(ours.stop)
    report(can_raise=False)
    if settings.debug and "safecopy.dropin.hooks" not in sys.modules:  # which would print it
        print(policy.summary(), file=sys.stderr)
