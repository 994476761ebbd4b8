"""Releases driver objects in the right context, and only when no work in flight uses them."""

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
    """Owns a driver object, and releases it after this `DriverResource` is dropped.

    `inner` is a PyCUDA object, which is released by dropping the last reference to it. Or `inner`
    is something else, such as a raw handle, and `on_release` is called to release it.

    The release happens with `context` current, because PyCUDA otherwise leaks the object. If
    `allocation` is given, the release is put off until nothing is in flight in that allocation.

    For this to work, the `DriverResource` must hold the last reference to the object. So never keep
    `inner` in a variable or a `partial`: read it at the moment of the driver call.
    """

    def __init__(
        self,
        inner: Any,
        context: TypedContext,
        allocation: Allocation | None = None,
        on_release: Callable[[], object] | None = None,
    ) -> None:
        # The finalizer cannot refer to `self`, so it shares this list and empties it.
        self.holder = [inner]
        release = partial(_release_in_context, self.holder, context, on_release)
        self._token = when_dropped(
            partial(session.tracker.when_idle, allocation, release) if allocation else release
        )

    @property
    def inner(self) -> Any:
        return self.holder[0]


def _release(
    holder: list[Any], context: TypedContext, on_release: Callable[[], object] | None
) -> None:
    if on_release is not None:
        # The release fails after a kernel's fault. The program's own calls report that fault.
        with suppress(DriverError, context.backend.driver.Error):
            on_release()
    holder.clear()


def _release_in_context(
    holder: list[Any], context: TypedContext, on_release: Callable[[], object] | None
) -> None:
    try:
        context.call(_release, holder, context, on_release)
    except StaleHandleError:
        # PyCUDA does not notice a reset, and its destructor would crash on the old handle.
        if not on_release:
            leak(holder.copy())
        holder.clear()
