"""Starts to listen through CUPTI once another library could call the driver, and reports hazards.

A foreign call has already happened when safecopy learns of it, so it cannot be refused. Its hazard
is raised by the next checked call.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from functools import cache
from itertools import islice
from typing import Any

from ..._cuda import libraries
from ..._kernels import signalling
from ..._kernels.footprints import narrow_logged
from ..._session import foreign, registry, sites
from ..._session.state import CUPTI_IS_OFF, get_backend, session
from ..._system.locks import ForkSafeLock
from ..._tracking import Action, CallSite, Hazard
from ..._tracking.hazards import precedence
from ..._verdicts import variable_names
from ..._verdicts.policy import judge_observed
from .. import guard_control
from .records import Records
from .subscription import CannotListenError, Subscription, describe_libraries, load_cupti

_tracker = session.tracker
_lock = ForkSafeLock()


class Listener:
    """`session.cupti`, from its creation until `stop`. The arguments are two native libraries.

    Raises:
        CannotListenError: CUPTI cannot be subscribed to.
    """

    def __init__(self, cupti: Any, driver: Any) -> None:
        self._subscription = subscription = Subscription(cupti, driver, session.catch_up)
        self._records = Records(subscription)
        if pycuda := sys.modules.get("pycuda._driver"):
            subscription.ignore_calls_of(str(pycuda.__file__))
        self.connect_guards()
        if session.cupti_problem:  # other libraries have been waiting unseen
            _tracker.forget_work_in_flight()
        _tracker.step_lock.backlog, session.cupti, session.cupti_problem = self._records, self, None
        subscription.start()

    def update_libraries(self) -> None:
        describe_libraries()

    def connect_guards(self) -> None:
        if handler := guard_control.loaded_handler():
            self._subscription.suspend_guards_with(handler.suspend)

    def is_alive(self) -> bool:
        if not self._subscription.is_alive():
            self.stop("a profiler has ended safecopy's use of CUPTI; run without it")
        return session.cupti is self

    def is_in_host_function(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return self._subscription.host_functions_running.value > 0 and not is_main

    def report(self, can_raise: bool = True) -> None:
        records = self._records
        if not (records.is_pending() or records.hazards):
            return
        if _tracker.step_lock.is_inside_this_thread():  # in a finalizer or a signal handler
            return
        by_action: dict[Action, list[Hazard]] = {}
        for hazard in _tracker.with_lock(self._take_hazards):
            by_action.setdefault(hazard.second.action, []).append(hazard)
            narrow_logged(hazard.first)  # so that it conflicts less from now on
        groups = [sorted(each, key=precedence) for each in by_action.values()]
        judge_observed(groups, _scopes_at, can_raise)

    def _take_hazards(self) -> list[Hazard]:
        hazards, self._records.hazards = self._records.hazards, {}
        return list(hazards.values())

    def stop(self, problem: str | None = None) -> None:
        with _lock.held():
            if session.cupti is not self:
                return
            self._subscription.cancel()
            session.cupti = None
            if problem:
                _note_problem(problem)
        try:
            self.report(can_raise=False)
        finally:
            _tracker.step_lock.backlog = None
            _tracker.forget_foreign_work()
            foreign.textures.clear()

    def after_fork(self) -> None:
        """Go on listening in a child, unless the parent has used CUDA, so that the child cannot."""
        if self._subscription.records_pushed.value:
            self._subscription.pause()
            _tracker.step_lock.backlog = session.cupti = None


def _scopes_at(site: CallSite | None) -> list[dict[str, object]]:
    """Return the scopes in which to look for a report's names, starting with that of `site`.

    If its function has returned, only the global variables of its module are still known.
    """
    frames = list(islice(sites.program_frames(), variable_names.MAX_FRAMES))
    if caller := next(sites.frames_from(site), None):
        innermost = variable_names.variables(caller)
    else:
        file = site and site.code.co_filename
        innermost = next((dict(f.f_globals) for f in frames if f.f_code.co_filename == file), {})
    return [innermost, *map(variable_names.variables, frames)] if frames else []


def start_when_needed() -> None:
    """Listen now if another library could call the driver, and otherwise as soon as one could."""
    if sys.platform == "linux" and not get_backend().simulated:
        _watch_process()
        if registry.exposed or libraries.first_loaded():
            start()


@cache
def _watch_process() -> None:
    session.start_cupti = start
    libraries.call_when_loaded(start)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_at_exit)


def start() -> None:
    """Listen, or else note why not. Only the failures that can pass are tried again."""
    with _lock.held():
        may_succeed = session.is_cupti_postponed or session.cupti_problem in (None, CUPTI_IS_OFF)
        if session.cupti or not may_succeed or _tracker.step_lock.is_inside_this_thread():
            return
        session.is_cupti_postponed = False
        try:
            if not session.settings.cupti:
                raise CannotListenError(CUPTI_IS_OFF)
            # `cuptiSubscribe` waits for the device. This was measured on a GPU.
            if session.capturing_streams or signalling.is_any_kernel_spinning():
                session.is_cupti_postponed = True
                raise CannotListenError(
                    "CUPTI could not be started during a graph capture or a kernel that spins; "
                    "import the library, or read the stream's handle, earlier"
                )
            Listener(load_cupti(), ctypes.PyDLL("libcuda.so.1"))
        except CannotListenError as error:
            _note_problem(str(error))


def _note_problem(problem: str) -> None:
    session.cupti_problem = problem
    session.coverage.unseen_calls.add(f"other libraries' work and waits, since {problem}")
    if session.observer and not session.is_debug:
        session.observer.stop()


def _after_fork() -> None:
    if isinstance(session.cupti, Listener):
        session.cupti.after_fork()


def _at_exit() -> None:
    if session.cupti:
        guard_control.raise_at_exit(session.cupti.report)
