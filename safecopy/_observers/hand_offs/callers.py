"""Decides whether a call on a lock or a queue is a hand-off, by the code that made the call.

Any two threads that log, or that import, take the same lock. That orders them only by chance, and
counting it would hide races. The same goes for safecopy's own locks and threads.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from inspect import unwrap
from types import CodeType, FrameType, FunctionType
from typing import Any

from ..._session.state import session
from ..._system.frames import is_own
from ..._tracking.threads import HostThread

# These modules' locks, events and semaphores are no hand-offs. `threading` and `queue` have hooks
# of their own, which are more exact, and a thread pool hands its work over through a queue.
_LOCK_FOR_THEMSELVES = {
    *("logging", "importlib._bootstrap", "_frozen_importlib", "tqdm.std"),
    *("threading", "queue", "concurrent.futures.thread"),
}


def call_program(callback: Callable[[Any], object], argument: object) -> None:
    """Call a callback of the program's, which may itself be a hand-off, such as a queue's `put`."""
    callback(argument)


def _codes(*functions: object) -> set[CodeType]:
    return {unwrap(each).__code__ for each in functions if isinstance(each, FunctionType)}


# A condition uses its lock on behalf of its caller. `notify` is not here: a waiter is ordered after
# the notifier when it gets the lock back.
_ON_BEHALF_OF_CALLER = _codes(
    *(
        vars(threading.Condition)[name]
        for name in "__enter__ __exit__ wait wait_for _release_save _acquire_restore".split()
    )
)
# These count as the program's code, whichever module they are in.
_HAND_OFFS = _codes(call_program, *vars(threading.Barrier).values())


def is_own_call(frame: FrameType | None) -> bool:
    return (
        frame is not None
        and is_own(frame.f_globals.get("__name__"))
        and frame.f_code not in _HAND_OFFS
    )


def thread_of(frame: FrameType | None) -> HostThread | None:
    """Return the calling thread's clock, or None if the call that `frame` made is no hand-off."""
    threads = session.tracker.threads
    return None if threads is None or is_own_call(frame) else threads.current()


def locking_thread_of(frame: FrameType | None) -> HostThread | None:
    """Like `thread_of`, for a call on a lock, an event or a semaphore."""
    while frame is not None and frame.f_code in _ON_BEHALF_OF_CALLER:
        frame = frame.f_back
    is_internal = (
        frame is not None
        and frame.f_globals.get("__name__") in _LOCK_FOR_THEMSELVES
        and frame.f_code not in _HAND_OFFS
        # The `run` of a thread or of a pool's work item may call a target such as `event.set`.
        and frame.f_code.co_name != "run"
    )
    return None if is_internal else thread_of(frame)
