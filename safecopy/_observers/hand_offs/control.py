"""Decides when the host's threads have clocks, and installs the hooks for that time.

In debug mode, they have from when there is a second thread. Otherwise they have from the first
`add_done_callback`, and only the callback thread's waits are kept from the other threads. Until
then, no lock or queue is hooked.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..._session.state import session
from ..._system.locks import ForkSafeLock
from ..._tracking.clocks import Clock
from ..._tracking.threads import ThreadClocks
from . import c_methods, python_methods

_lock = ForkSafeLock()
_start_hook: ExitStack | None = None  # closing it removes the hook on `Thread.start`
_other_hooks = ExitStack()
_has_ended = False  # Python has joined the program's threads


def set_debug(is_debug: bool) -> None:
    """Start or stop, when the settings have been put in force."""
    with _lock.held():
        threads = session.tracker.threads
        if threads is not None and is_debug:
            threads.only_callbacks = False
        elif is_debug:
            _hook_thread_start()
            if any(map(_is_another_of_the_program, threading.enumerate())):
                _start()
        elif threads is None or not threads.only_callbacks:
            stop()


def _is_another_of_the_program(thread: threading.Thread) -> bool:
    return thread is not threading.main_thread() and not thread.name.startswith("safecopy-")


def _hook_thread_start() -> None:
    global _start_hook
    if _start_hook is None:
        _start_hook = ExitStack()
        python_methods.hook_thread_start(_start_hook, _start)


def _start() -> None:
    if session.tracker.threads is not None or _has_ended:
        return
    with _lock.held():
        if isinstance(library := c_methods.library(), str):
            session.coverage.unseen_calls.add(
                f"races that another thread's wait hides, since {library}"
            )
        elif session.tracker.threads is None:
            _hook_thread_start()
            python_methods.hook_the_rest(_other_hooks)
            python_methods.hook(_other_hooks, threading, "_shutdown", _join_all_threads)
            _other_hooks.callback(library.sc_switch, False)
            library.sc_switch(True)
            # This comes last, so that no hand-off of an unsettled wait can be missed.
            threads = ThreadClocks(only_callbacks=not session.is_debug)
            threads.current()
            session.tracker.set_thread_clocks(threads)


def stop() -> None:
    """Remove the hooks. From now on, a wait in one thread counts for all."""
    global _start_hook
    with _lock.held():
        if _start_hook is not None:
            session.tracker.set_thread_clocks(None)
            _other_hooks.close()
            _start_hook.close()
            _start_hook = None


def _join_all_threads(original: Callable[[], Any], _: object) -> None:
    """Python joins the threads before the exit handlers run, so those follow every wait."""
    global _has_ended
    try:
        original()
    finally:
        _has_ended = True
        stop()


def for_callback_thread(callback: Callable[[], object]) -> Callable[[], object]:
    """Return a function that runs `callback`, as a hand-off from the caller."""
    _start()
    threads = session.tracker.threads
    if threads is None:
        return callback
    return partial(_run_callback, threads, threads.current().clock, callback)


def _run_callback(threads: ThreadClocks, clock: Clock, callback: Callable[[], object]) -> None:
    # Callbacks run one at a time, so they share one clock, even if the thread is replaced.
    before = threads.current()
    threads.set_current(threads.callback_thread)
    try:
        threads.callback_thread.follow(clock)
        callback()
    finally:
        threads.set_current(before)
