"""Lets go of what the driver gave us only where and when that is safe."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._errors import DriverError, StaleHandleError
from .._session.state import session
from .._system.finalizers import leak, when_dropped
from .._tracking import Allocation
from .contexts import TypedContext


class DriverResource:
    """Holds a PyCUDA object; or with `on_end`, something else, for which that call cleans up.

    Where: with its context current, since PyCUDA otherwise leaks it. When: once nothing is in
    flight in `allocation`. For that to work, the lease must hold the last reference: never keep
    `inner` in a variable or a partial, but ask for it at the moment of the driver call.
    """

    def __init__(
        self,
        inner: Any,
        context: TypedContext,
        allocation: Allocation | None = None,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        self.cell = [inner]
        end = partial(_let_go, self.cell, context, on_end)
        self._token = when_dropped(
            partial(session.tracker.when_idle, allocation, end) if allocation else end
        )

    @property
    def inner(self) -> Any:
        return self.cell[0]


def _clean_up(cell: list[Any], context: TypedContext, on_end: Callable[[], object] | None) -> None:
    if on_end is not None:
        # After a kernel's fault, which the program's own calls report.
        with suppress(DriverError, context.backend.driver.Error):
            on_end()
    cell.clear()


def _let_go(cell: list[Any], context: TypedContext, on_end: Callable[[], object] | None) -> None:
    try:
        context.call(_clean_up, cell, context, on_end)
    except StaleHandleError:
        # PyCUDA does not notice a reset, and its destructor would crash on the old handle.
        if not on_end:
            leak(cell.copy())
        cell.clear()
