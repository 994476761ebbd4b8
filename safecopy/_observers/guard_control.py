"""The entry points of the page guards: starting, stopping, and raising what they detect.

Debug mode guards all the work on host memory. Otherwise only the copies that are passed to
`add_to_sample` are guarded. This module is `session.observer` in debug mode, and otherwise only
while such a copy is in flight, so that the calls in between pay nothing.
"""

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
from typing import TypeVar, cast

from .._errors import HazardError
from .._reports.model import HAZARD_STATUS
from .._reports.sources import Location
from .._session import control, sites
from .._session.library_code import is_internal
from .._session.state import Observer, get_backend, session
from .._system.frames import is_own
from .._system.locks import ForkSafeLock
from .._tracking import Access, Action, ActionKind, CallSite, Certainty, Changes, Hazard, Mode
from .._verdicts import variable_names
from .._verdicts.policy import judge_observed
from . import excepthooks, fault_handler, system_calls, unseen_waits
from .guards import Guards

Result = TypeVar("Result")

MAX_UNWAITED_LISTED = 20  # lines in the summary's list of work that was never waited for
# How often `_on_fault` tries again to find a frame in which it can raise. After that, the hazard is
# left for the next checked call to raise.
MAX_RAISE_RETRIES = 10_000

# `_on_fault` does not raise a hazard in a frame of these packages.
_NO_RAISE_PACKAGES = {*sys.stdlib_module_names, "_pytest", "pluggy", "xdist", "execnet"}
_NO_RAISE_PACKAGES.discard("__main__")

_step_lock = session.tracker.step_lock
_lock = ForkSafeLock()
_active: Guards | None = None  # set while the guards follow the tracker's changes
_raise_retries = 0  # how often in a row `_on_fault` has rescheduled itself
_is_exiting = False  # `_at_exit` has begun, so no more guards may be set


def _guards() -> Guards:
    """Return the guards. In debug mode, also start them if they are not following the tracker."""
    if guards := _active:
        return guards
    with _lock.held():
        guards = _process_guards()
    if session.is_debug:
        session.tracker.with_lock(_start, guards)
    return guards


def _start(guards: Guards) -> None:
    """Start to follow the tracker's changes. Call this with the tracker's lock held."""
    global _active
    if _active is None and not _is_exiting:
        session.tracker.set_change_listener(_apply_changes)
    _active, session.observer = guards, cast(Observer, sys.modules[__name__])
    if session.cupti:
        session.cupti.connect_guards()


def _apply_changes(changes: Changes) -> None:
    if session.is_debug:  # another library's work gets no guards, since it may poll its own memory
        changes.added = [x for x in changes.added if x.action.kind is not ActionKind.FOREIGN_CALL]
    else:
        changes.added.clear()  # only `add_to_sample` adds guards
    _process_guards().apply_changes(changes)


@cache
def _process_guards() -> Guards:
    """Return the process's one `Guards`. The first call also installs the process-wide hooks."""
    guards = Guards(_on_fault)
    if get_backend().simulated:
        from ..sim import _queues

        _queues.run_work_through(_run_simulated_work)
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    excepthooks.install(explain)
    return guards


def stop() -> None:
    """Lift every guard and stop following the tracker. A later call in debug mode restarts."""
    session.tracker.with_lock(_stop)


def _stop() -> None:
    global _active
    if guards := _active:
        session.tracker.set_change_listener(None)
        guards.lift_all()
    _active = None
    if not session.is_debug:
        session.observer = None


def _stop_if_idle() -> None:
    if _active and _active.is_idle():
        _stop()


def add_to_sample(access: Access) -> str | None:
    """Guard one access in flight, outside debug mode. Return a clause that says why not, if not."""
    if _is_exiting or _step_lock.is_inside_this_thread():
        return "it ran in an exit handler, a signal handler or a finalizer"
    guards = _guards()
    if guards.handler is None:
        return guards.build_failure
    guards.prepare(access.action, [access])
    reason: str | None = session.tracker.with_lock(_add_to_sample, guards, access)
    return reason


def _add_to_sample(guards: Guards, access: Access) -> str | None:
    if not access.action.is_in_flight() or access.allocation.released:  # by another thread
        return None
    _start(guards)
    # A call that began before `_start` does not exempt the driver's accesses from the guards.
    if session.tracker.may_be_in_a_driver_call(access.allocation):
        return "another thread was using its memory"
    return None if guards.add(access) else "it covers no whole page"


def loaded_handler() -> fault_handler.FaultHandler | None:
    """Return the guards' C library, if it is loaded."""
    return _process_guards().handler if _process_guards.cache_info().currsize else None


@contextmanager
def catching_up() -> Iterator[None]:
    """Update the guards for the calls of other libraries that the tracker is told of in the block.

    The host may rightly have changed a source since such a call, so no checksum is compared.
    """
    if not (guards := _active):
        yield
        return
    guards.detections.are_checksums_stale = True
    try:
        yield
        if _step_lock.epilogue:
            _step_lock.epilogue()
    finally:
        guards.detections.are_checksums_stale = False


def note_foreign_writes(accesses: list[Access]) -> None:
    """Drop the checksums of the bytes that another library's call may write."""
    if (guards := _active) and guards.checksums.by_entry:
        for access in accesses:
            if access.mode is not Mode.READ:
                guards.exclude_from_checksums(access.region)


def refresh_checksums() -> None:
    """Take the sources' present contents as right. Call this inside `catching_up`."""
    if _active:
        _active.checksums.verify()


def resume(suspensions: int) -> None:
    """Close the guards again, which CUPTI's callback has opened this often."""
    if suspensions and (handler := loaded_handler()):
        handler.suspend(-suspensions)


def is_guarded(action: Action) -> bool:
    """Return whether an action that is in flight has a page guard."""
    guards = _active
    return guards is not None and session.tracker.with_lock(guards.is_guarded, action)


def has_detected_hazard() -> bool:
    """Examine the faults and checksums now. Return whether a hazard is about to be raised."""
    if not (guards := _active):
        return False
    session.tracker.with_lock(guards.verify)
    if guards.detections.unreported and guards.handler:
        guards.handler.schedule_callback()
    return bool(guards.detections.unreported)


def call_unguarded(call: Callable[[], Result]) -> Result:
    """Return `call()`, without recording this thread's faults during the call.

    This is for accesses that are legal or already checked. For example, the driver may access
    guarded pages from the host in order to carry out a copy.
    """
    handler = _active.handler if _active else None
    if handler is None:
        return call()
    try:
        handler.begin_exemption()
        return call()
    finally:
        handler.end_exemption()


def _run_simulated_work(work: Callable[[], Result]) -> Result:
    """Run the simulator's queued work, which faults on page guards as a real GPU would not.

    The work can run during any call, so first make sure that the fault handler is installed.
    """
    if _active and _active.handler:
        _active.handler.ensure_installed()
    return call_unguarded(work)


def prepare(action: Action, accesses: list[Access]) -> None:
    """Call this just before an action is passed to the driver."""
    _guards().prepare(action, accesses)


def report(can_raise: bool = True) -> None:
    """Report the hazards that have been detected, according to the `on_hazard` setting.

    Args:
        can_raise: If false, every hazard is reported as a warning.

    Raises:
        HazardError: For the first hazard. Any others are only recorded.
    """
    guards = _guards()
    if _step_lock.postponed and _postpone_if_inside_tracker(guards) and can_raise:
        return
    if guards.needs_attention.value and guards.handler:
        session.tracker.with_lock(guards.collect_faults)
        guards.handler.close_opened()
    if guards.detections.unreported:
        _judge_all(guards, can_raise)
    if not session.is_debug and guards.is_idle() and not _step_lock.is_inside_this_thread():
        session.tracker.with_lock(_stop_if_idle)


def _postpone_if_inside_tracker(guards: Guards) -> bool:
    """Postpone the report if the caller has interrupted a step of the tracker. Return whether so.

    Such a caller is a signal handler or a finalizer. If it has waited for the GPU, the tracker has
    postponed that wait, and the guards that the wait should lift are still in place. Faults from
    now on may therefore be legal. They are set aside, and examined by a step that runs after the
    wait.
    """
    with _step_lock.lock:
        if not _step_lock.is_inside:
            return False
        guards.verify()
        faults: list[fault_handler.Fault] = []
        guards.detections.faults_after_wait = faults
        _step_lock.run(_resolve_faults_after_wait, guards, faults)
        return True


def _resolve_faults_after_wait(guards: Guards, faults: list[fault_handler.Fault]) -> None:
    """Turn into hazards the faults that were set aside, now that the postponed wait has run."""
    try:
        if _step_lock.epilogue:
            _step_lock.epilogue()  # lifts the guards of the work that the wait has ended
        guards.collect_faults()
    finally:
        # A later postponed wait may have set a list of its own, which has to stay.
        if guards.detections.faults_after_wait is faults:
            guards.detections.faults_after_wait = None
    for fault in faults:
        guards.detections.add_fault(fault, added=(), dropped=())


def _judge_all(guards: Guards, can_raise: bool) -> None:
    """Report every detected hazard. If any of them raise, raise the first error at the end."""
    if not session.is_debug and unseen_waits.reason():
        # Another library has been loaded since the guards were set, and may have waited.
        guards.detections.unreported.clear()
        stop()
    judge_observed(iter(guards.detections.next_unreported, None), _scopes_at, can_raise)


def _scopes_at(site: CallSite | None) -> list[dict[str, object]]:
    frames = islice(sites.frames_from(site), variable_names.MAX_FRAMES)
    return [*map(variable_names.variables, frames)]


def report_final(can_raise: bool) -> None:
    """Like `report`, but compare all checksums first. For the end of a test or of the program."""
    if _active:
        session.tracker.with_lock(_active.verify)
        report(can_raise)


def mark_reported(hazards: Sequence[Hazard]) -> None:
    """Keep the guards from reporting again the hazards that another check has reported."""
    definite = [each for each in hazards if each.certainty is Certainty.DEFINITE]
    session.tracker.with_lock(_guards().mark_reported, definite)


@contextmanager
def unchecked_block() -> Iterator[None]:
    """Allow this thread's accesses during the block, for `safecopy.unchecked`.

    An unhooked system call succeeds only if the guards are open. Other threads need them closed, so
    they are all opened only if the program has no other thread.
    """
    guards = _guards()
    session.tracker.with_lock(guards.verify)
    with ExitStack() as undo:
        # At the end, update the checksums and ignore what the block has changed.
        undo.callback(session.tracker.with_lock, guards.checksums.verify)
        if handler := guards.handler:
            handler.begin_exemption()
            undo.callback(handler.end_exemption)
            threads = threading.enumerate()
            if sum(not each.name.startswith("safecopy-") for each in threads) == 1:
                handler.suspend(1)  # opens every guard, until the matching `suspend(-1)`
                undo.callback(handler.suspend, -1)
        yield


def _on_fault() -> None:
    """Raise the hazard in the main thread. Python calls this between bytecodes, after a fault."""
    global _raise_retries
    guards = _active
    if not (
        guards and guards.handler and (guards.needs_attention.value or guards.detections.unreported)
    ):
        _raise_retries = 0  # there is nothing to report
    elif _can_raise_in(sys._getframe().f_back):
        _raise_retries = 0
        session.tracker.with_lock(guards.collect_faults)
        # `report` also closes the guards. Skip it for a line that keeps faulting with no new
        # hazard, so that the line's loop runs at full speed.
        if guards.detections.unreported or not guards.detections.is_repeating:
            report()
    elif _raise_retries < MAX_RAISE_RETRIES:
        _raise_retries += 1
        guards.handler.schedule_callback()  # Python will call this function again
    else:
        _raise_retries = 0
        guards.handler.close_opened()


def _can_raise_in(frame: FrameType | None) -> bool:
    """Return whether `frame` is the program's own code, and was not called by safecopy."""
    if _step_lock.is_inside:  # the compiled tracker has no frames for the search below to find
        return False
    module = frame and frame.f_globals.get("__name__")
    if not frame or is_internal(module) or str(module).partition(".")[0] in _NO_RAISE_PACKAGES:
        return False
    if module == "__main__" and frame.f_globals is not vars(sys.modules["__main__"]):
        return False  # this is the launcher's `__main__`, so the program itself has ended
    # If safecopy called the program, as for a callback, the exception would pass through safecopy.
    while frame and not sites.is_runner(module := frame.f_globals.get("__name__")):
        if is_own(module):
            return False
        frame = frame.f_back
    return True


def explain(error: BaseException) -> BaseException:
    """Return the hazard that made a system call fail with `error`, or else `error` itself."""
    if _active and isinstance(error, OSError) and system_calls.is_efault(error):
        guarded: list[Access] = session.tracker.with_lock(list, _active.recently_guarded)
        return system_calls.explain(error, guarded) or error
    return error


def _after_fork() -> None:
    """Lift the guards in a forked child.

    The work in flight belongs to the parent, and CUDA's memory may not even be mapped in the child.
    """
    guards = _process_guards()
    guards.lift_all()
    guards.detections.unreported.clear()


def _at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    if not (_active and session.observer):
        stop()
        return
    for action in session.tracker.unwaited_actions() if session.is_debug else ():
        is_own_work = action.kind is not ActionKind.FOREIGN_CALL
        if is_own_work and len(session.coverage.never_waited) < MAX_UNWAITED_LISTED:
            session.coverage.never_waited.add(f"{action.noun} at {Location.of(action.site)}")
    try:
        raise_at_exit(report_final)
    finally:
        stop()
    if session.is_debug and not session.has_had_hooks:
        print(control.summary(), file=sys.stderr)


def raise_at_exit(report: Callable[[bool], None]) -> None:
    """Call `report` from an exit handler, where an exception would not set the exit status."""
    try:
        with variable_names.searching([dict(vars(sys.modules["__main__"]))]):
            report(True)
    except HazardError as error:
        sys.excepthook(type(error), error.with_traceback(None), None)
        fault_handler.exit_with(HAZARD_STATUS)
