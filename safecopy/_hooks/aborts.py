"""Keeps PyCUDA from aborting the process at exit, which would replace safecopy's exit status."""

from __future__ import annotations

import threading
from contextlib import suppress

from .._reports.model import Finding
from .._session.state import get_backend, session
from .._system.finalizers import when_dropped
from .allocations import all_pools

# Holds each worker thread's `token`, which Python drops when that thread ends.
_thread = threading.local()


def on_finding(finding: Finding) -> None:
    """After a definite hazard in a worker thread, arrange to pop its contexts when it ends.

    PyCUDA aborts if a thread ends with a context still pushed, and the hazard's exception may skip
    the thread's own `pop`.
    """
    is_worker = threading.current_thread() is not threading.main_thread()
    if is_worker and finding.report.is_definite and not hasattr(_thread, "token"):
        _thread.token = when_dropped(_pop_contexts)


def at_exit() -> None:
    """Clean up after the program's own exit handlers, such as that of `pycuda.autoinit`.

    PyCUDA aborts if a context is still pushed, as one may be after a hazard.
    """
    loaded = get_backend()
    # PyCUDA also aborts if a device block returns to its pool after the context has been popped.
    for pool in all_pools():
        if pool.active_blocks and isinstance(pool, loaded.driver.DeviceMemoryPool):
            loaded.unhooked["DeviceMemoryPool.stop_holding"](pool)
    if session.has_definite_hazard():
        _pop_contexts()


def _pop_contexts() -> None:
    driver = get_backend().driver
    with suppress(driver.Error):
        while driver.Context.get_current():
            driver.Context.pop()
