"""Keeps PyCUDA from aborting the process at its end, and taking our exit status with it."""

from __future__ import annotations

import threading
from contextlib import suppress

from .._reports.model import Finding
from .._session.state import get_backend, session
from .._system.finalizers import when_dropped
from .allocations import all_pools

_thread = threading.local()


def on_finding(finding: Finding) -> None:
    """A hazard can skip a thread's own pop, and PyCUDA aborts if one ends with a context pushed."""
    is_worker = threading.current_thread() is not threading.main_thread()
    if is_worker and finding.report.is_definite and not hasattr(_thread, "token"):
        _thread.token = when_dropped(_pop_contexts)


def at_exit() -> None:
    """For after the program's exit handlers, among which `pycuda.autoinit` pops its context."""
    loaded = get_backend()
    # It also aborts if a device block that outlived them goes back to its pool.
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
