"""Debug mode's life in the process: it starts, reports what the guards caught, and ends."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from types import FrameType
from typing import TypeVar

from .._errors import HazardError
from .._reports.model import HAZARD_STATUS
from .._reports.sources import Location
from .._session import control, sites
from .._session.state import get_backend, session
from .._system.frames import is_own
from .._system.locks import ForkSafeLock
from .._tracking import Access, Action, Certainty, Hazard
from .._verdicts import variable_names
from .._verdicts.policy import judge
from . import excepthooks, fault_handler, system_calls
from .guards import Guards

Result = TypeVar("Result")

MAX_LISTED = 20
MAX_PUT_OFF = 10_000  # interruptions that find no place to raise, before the next call has to

# A hazard is not raised in a frame of these packages.
_BYSTANDERS = {*sys.stdlib_module_names, "_pytest", "pluggy", "xdist", "execnet"} - {"__main__"}

_exclusion = session.tracker.step_lock
_lock = ForkSafeLock()
_active: Guards | None = None
_put_off = 0
_has_ended = False


def _start() -> Guards:
    global _active
    with _lock.held():
        if _active is None:
            ours = _installed()
            if not _has_ended:
                session.tracker.set_change_listener(ours.follow)
            _active = ours
        return _active


@cache
def _installed() -> Guards:
    ours = Guards(_interrupt)
    if get_backend().simulated:
        from ..sim import _queues

        _queues.run_work_through(_as_the_device)
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    excepthooks.install(explain)
    return ours


def stop() -> None:
    """Lift every guard. The next call in debug mode starts afresh."""
    global _active
    if ours := _active:
        session.tracker.set_change_listener(None)
        session.tracker.with_lock(ours.lift_all)
        _active = None


def call_unguarded(call: Callable[[], Result]) -> Result:
    """Call the driver, which may touch guarded pages on the device's behalf."""
    handler = _active.handler if _active else None
    if handler is None:
        return call()
    try:
        handler.excuse()
        return call()
    finally:
        handler.stop_excusing()


def _as_the_device(work: Callable[[], Result]) -> Result:
    """The simulator's queued work can run in any call, and has the host's own page tables."""
    if _active and _active.handler:
        _active.handler.step_in()
    return call_unguarded(work)


def prepare(action: Action, accesses: list[Access]) -> None:
    (_active or _start()).prepare(action, accesses)


def report(can_raise: bool = True) -> None:
    """Deal with what has been caught. Only the first hazard is raised, and the rest are logged."""
    ours = _active or _start()
    if _exclusion.postponed and _judge_later(ours) and can_raise:
        return
    if ours.alarm.value and ours.handler:
        session.tracker.with_lock(ours.collect)
        ours.handler.close_opened()
    if ours.catches.unreported:
        _judge_all(ours, can_raise)


def _judge_later(ours: Guards) -> bool:
    """For a signal handler or a finalizer that has interrupted the tracker. False for any other.

    Its wait is postponed, so the guards are still up. What they catch from here on is judged by a
    step that is postponed behind that wait.
    """
    with _exclusion.lock:
        if not _exclusion.is_inside:
            return False
        ours.verify()
        faults: list[fault_handler.Fault] = []
        ours.catches.after_wait = faults
        _exclusion.run(_judge_after_wait, ours, faults)
        return True


def _judge_after_wait(ours: Guards, faults: list[fault_handler.Fault]) -> None:
    try:
        if _exclusion.epilogue:
            _exclusion.epilogue()  # which lifts the guards that the wait has ended
        ours.collect()
    finally:
        if ours.catches.after_wait is faults:  # or the handler has made a later wait
            ours.catches.after_wait = None
    for fault in faults:
        ours.catches.add_fault(fault, (), ())


def _judge_all(ours: Guards, can_raise: bool) -> None:
    first = None
    while True:
        try:
            hazards = ours.catches.unreported.popleft()
        except IndexError:
            break
        frames = islice(sites.frames_from(hazards[0].second.action.site), variable_names.MAX_FRAMES)
        try:
            with variable_names.searching([*map(variable_names.variables, frames)]):
                judge(hazards, can_refuse=can_raise)
        except HazardError as error:
            first = first or error
    if first:
        raise first


def report_final(can_raise: bool) -> None:
    """At the end of a test or of the program: report what even a wait would have shown."""
    if _active:
        session.tracker.with_lock(_active.verify)
        report(can_raise)


def mark_reported(hazards: Sequence[Hazard]) -> None:
    definite = [each for each in hazards if each.certainty is Certainty.DEFINITE]
    session.tracker.with_lock((_active or _start()).mark_reported, definite)


@contextmanager
def unchecked_block() -> Iterator[None]:
    """Let this thread's accesses through.

    Only lifting the guards lets its system calls through too, but other threads need them up.
    """
    ours = _active or _start()
    session.tracker.with_lock(ours.verify)
    with ExitStack() as undo:
        undo.callback(session.tracker.with_lock, ours.checksums.verify)
        if handler := ours.handler:
            handler.excuse()
            undo.callback(handler.stop_excusing)
            if sum(not each.name.startswith("safecopy-") for each in threading.enumerate()) == 1:
                handler.suspend(1)
                undo.callback(handler.suspend, -1)
        yield


def _interrupt() -> None:
    global _put_off
    ours = _active
    if not (ours and ours.handler and (ours.alarm.value or ours.catches.unreported)):
        _put_off = 0
    elif _can_raise_in(sys._getframe().f_back):
        _put_off = 0
        session.tracker.with_lock(ours.collect)
        if ours.catches.unreported or not ours.catches.is_looping:
            report()
    elif _put_off < MAX_PUT_OFF:
        _put_off += 1
        ours.handler.schedule()
    else:
        _put_off = 0
        ours.handler.close_opened()


def _can_raise_in(frame: FrameType | None) -> bool:
    if _exclusion.is_inside:  # the compiled tracker has no frames for the search below to find
        return False
    module = frame and frame.f_globals.get("__name__")
    if not frame or sites.is_library(module) or str(module).partition(".")[0] in _BYSTANDERS:
        return False
    if module == "__main__" and frame.f_globals is not vars(sys.modules["__main__"]):
        return False  # the command that has started the program, which has now ended
    # If safecopy called the program, as for a callback, the exception would pass through safecopy.
    while frame and not sites.is_runner(module := frame.f_globals.get("__name__")):
        if is_own(module):
            return False
        frame = frame.f_back
    return True


def explain(error: BaseException) -> BaseException:
    """The hazard, if this is a system call's failure on a guarded page; and otherwise the error."""
    if _active and isinstance(error, OSError) and system_calls.could_be_ours(error):
        return system_calls.explain(error, session.tracker.with_lock(list, _active.recent)) or error
    return error


def _after_fork() -> None:
    """The work in flight is the parent's, and CUDA's memory may not even be mapped here."""
    ours = _installed()
    ours.lift_all()
    ours.catches.unreported.clear()


def _at_exit() -> None:
    global _has_ended
    _has_ended = True
    if not (_active and session.observer):
        stop()
        return
    for action in session.tracker.unwaited_actions():
        if len(session.coverage.never_waited) < MAX_LISTED:
            session.coverage.never_waited.add(f"{action.noun} at {Location.of(action.site)}")
    try:
        with variable_names.searching([dict(vars(sys.modules["__main__"]))]):
            report_final(can_raise=True)
    except HazardError as error:  # which has nowhere left to go
        sys.excepthook(type(error), error.with_traceback(None), None)
        fault_handler.exit_with(HAZARD_STATUS)
    finally:
        stop()
    if not session.has_had_hooks:
        print(control.summary(), file=sys.stderr)
