"""Hooks the hand-offs that are written in Python: threads, queues, events, semaphores and asyncio.

Each function object is changed in place, so that a hook also applies to a method that is already
bound, such as the `queue.get` in a thread's arguments. A hook is called with the original function
and the frame that called it, and then with the call's own arguments.
"""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from inspect import unwrap
from types import FrameType, FunctionType
from typing import Any

from ..._session.state import session
from ..._system.imports import OnImport
from ..._tracking.clocks import EMPTY_CLOCK, Clock
from ..._tracking.threads import HostThread
from .callers import is_own_call, locking_thread_of, thread_of
from .channels import StateTable, channels, permits, queues

Call = Callable[..., Any]
Caller = FrameType | None


class _StartedThread:
    """Both fields are None if the thread started before the hooks."""

    inherited: Clock | None = None  # from the thread that started it
    own: HostThread | None = None


_threads = StateTable(_StartedThread)


def hook_thread_start(undo: ExitStack, before_start: Callable[[], None]) -> None:
    """Hook `Thread.start`. `before_start` is called unless the thread is safecopy's own."""

    def start(original: Call, caller: Caller, new: threading.Thread) -> Any:
        if not is_own_call(caller):
            before_start()
        if session.tracker.threads is not None and new.ident is None:
            parent = thread_of(caller)
            _threads.of(new).inherited = parent.clock if parent else EMPTY_CLOCK
        return original(new)

    hook(undo, threading.Thread, "start", start)


def hook_the_rest(undo: ExitStack) -> None:
    for owner, names, handler in _HOOKS:
        for name in names.split():
            if name in vars(owner):
                hook(undo, owner, name, handler)
    for module, loop in ("asyncio.base_events", "BaseEventLoop"), ("uvloop", "Loop"):
        undo.callback(OnImport(module, partial(_hook_loop, undo, loop)).cancel)


# Threads


def _begin_thread(original: Call, _: Caller, new: threading.Thread) -> Any:
    """Hook a new thread's first call. A hook on `run` would be in all the thread's stacks."""
    threads, started = session.tracker.threads, _threads.of(new)
    if threads is not None and started.inherited is not None and started.own is None:
        started.own = HostThread(started.inherited)
        threads.set_current(started.own)
    return original(new)


def _join(original: Call, caller: Caller, self: threading.Thread, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    _is_alive(threading.Thread.is_alive, caller, self)  # the join may have timed out
    return result


def _is_alive(original: Call, caller: Caller, other: threading.Thread) -> Any:
    is_alive, threads = original(other), session.tracker.threads
    if not is_alive and other.ident is not None and threads is not None:
        ended = _threads.of(other).own
        if thread := thread_of(caller):
            thread.follow(ended.clock if ended else threads.all_waited)
    return is_alive


# Queues. A queue's channel is that of its mutex, which a subclass may use directly.


def _put(original: Call, caller: Caller, self: Any, item: object, *args: Any, **kwargs: Any) -> Any:
    if (thread := thread_of(caller)) is None:
        return original(self, item, *args, **kwargs)
    state = queues.of(self)
    channels.of(self.mutex).send(thread.clock)
    state.blocked_puts += 1
    try:
        state.put(item, thread.clock)
        result = original(self, item, *args, **kwargs)
    finally:
        state.blocked_puts -= 1
    if self.maxsize > 0:
        thread.follow(state.places.acquire(self.maxsize - self._qsize()))
    return result


def _get(original: Call, caller: Caller, self: Any, *args: Any, **kwargs: Any) -> Any:
    if (thread := thread_of(caller)) is None:
        return original(self, *args, **kwargs)
    state, channel = queues.of(self), channels.of(self.mutex)
    channel.send(thread.clock)
    if self.maxsize > 0:
        state.places.release(thread.clock)
    item = original(self, *args, **kwargs)
    thread.follow(state.get(item, self._qsize()) or channel.receive())
    return item


def _finish_task(original: Call, caller: Caller, self: Any, *args: Any, **kwargs: Any) -> Any:
    if thread := thread_of(caller):
        channels.of(self.mutex).send(thread.clock)
    return original(self, *args, **kwargs)


def _inspect_queue(original: Call, caller: Caller, self: Any) -> Any:
    result = original(self)
    if thread := thread_of(caller):
        thread.follow(channels.of(self.mutex).receive())
    return result


# Events and semaphores


def _change_event(original: Call, caller: Caller, self: object) -> Any:
    if thread := locking_thread_of(caller):
        channels.of(self).send(thread.clock)
    return original(self)


def _read_event(original: Call, caller: Caller, self: object, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    if (channel := channels.find(self)) and (thread := locking_thread_of(caller)):
        thread.follow(channel.receive())
    return result


def _release_permits(original: Call, caller: Caller, self: object, n: Any = 1) -> Any:
    if isinstance(n, int) and (thread := locking_thread_of(caller)):
        permits.of(self).release(thread.clock, n)
    return original(self, n)


def _acquire_permit(original: Call, caller: Caller, self: Any, *args: Any, **kwargs: Any) -> Any:
    is_acquired = original(self, *args, **kwargs)
    if is_acquired and (thread := locking_thread_of(caller)):
        thread.follow(permits.of(self).acquire(self._value))
    return is_acquired


def _exit_semaphore(original: Call, caller: Caller, self: object, /, *args: Any) -> Any:
    """The original calls `release` from `threading`, and that call is no hand-off."""
    if thread := locking_thread_of(caller):
        permits.of(self).release(thread.clock)
    return original(self, *args)


# asyncio. `to_thread`, `run_in_executor` and `run_coroutine_threadsafe` are built on this one call.


def _hook_loop(undo: ExitStack, name: str, module: object) -> None:
    if loop := getattr(module, name, None):
        hook(undo, loop, "call_soon_threadsafe", _call_soon)


def _call_soon(original: Call, caller: Caller, self: object, *args: Any, **kwargs: Any) -> Any:
    if (thread := thread_of(caller)) and not thread.clock.is_settled():
        original(self, _follow, thread.clock)  # a loop runs its callbacks in order
    return original(self, *args, **kwargs)


def _follow(clock: Clock) -> None:
    if (threads := session.tracker.threads) is not None:
        threads.current().follow(clock)


_HOOKS: list[tuple[type, str, Call]] = [
    (threading.Thread, "_set_native_id", _begin_thread),
    (threading.Thread, "join", _join),
    (threading.Thread, "is_alive", _is_alive),
    (queue.Queue, "put", _put),
    (queue.Queue, "get", _get),
    (queue.Queue, "task_done shutdown", _finish_task),
    (queue.Queue, "join qsize empty full", _inspect_queue),
    (threading.Event, "set clear", _change_event),
    (threading.Event, "wait is_set", _read_event),
    (threading.Semaphore, "acquire", _acquire_permit),  # which is also its `__enter__`
    (threading.Semaphore, "release", _release_permits),
    (threading.Semaphore, "__exit__", _exit_semaphore),
    (threading.BoundedSemaphore, "release", _release_permits),
]


def hook(undo: ExitStack, owner: Any, name: str, handler: Call) -> None:
    """Make `owner.name` call `handler`, until `undo` is closed."""
    current = getattr(owner, name)
    function = unwrap(current)  # another library may have decorated it
    if type(function) is not FunctionType or function.__closure__:  # its code cannot be replaced

        @wraps(current)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return handler(current, sys._getframe().f_back, *args, **kwargs)

        undo.callback(setattr, owner, name, current)
        setattr(owner, name, replacement)
        return
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = keywords = function.__kwdefaults__
    # Another thread may be calling the function, so the keywords are there before the new code.
    function.__kwdefaults__ = {
        **(keywords or {}),
        "_hook": partial(handler, original),
        "_getframe": sys._getframe,
    }
    undo.callback(setattr, function, "__code__", function.__code__)
    function.__code__ = _call_hook.__code__
    undo.callback(vars(function).pop, "__wrapped__", None)
    vars(function)["__wrapped__"] = original  # so that `help` shows the original signature


def _call_hook(*args: Any, _hook: Call, _getframe: Call, **kwargs: Any) -> Any:
    """This code runs with the globals and the keyword defaults of the function that it replaces."""
    return _hook(_getframe().f_back, *args, **kwargs)
