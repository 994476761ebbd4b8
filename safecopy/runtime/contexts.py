"""Contexts for the typed API: which one to use, and making it current around each driver call."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..errors import BackendError, ContextError, DriverError, OutOfMemoryError
from ..finalizers import when_dropped
from ..tracking import Action, Allocation
from . import backend, twins
from .policy import tracker

Result = TypeVar("Result")

_lock = threading.RLock()
_known: WeakValueDictionary[int, Context] = WeakValueDictionary()
_primaries: dict[int, Context] = {}
_default_ordinal = 0


class Context:
    """A PyCUDA context, kept alive by the typed objects that live in it."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.backend = backend.get()
        self.twin = twins.context_with(self.backend.queries.context_id(inner.handle))
        self._key = hash(inner)  # PyCUDA wraps a context anew each time, and reuses handles

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call with this context current, and put the driver's errors in our terms."""
        driver = self.backend.driver
        try:
            if self.is_current():
                return function(*arguments)
            self.push()
            try:
                return function(*arguments)
            finally:
                driver.Context.pop()
        except driver.MemoryError as error:
            raise OutOfMemoryError(f"there is not enough memory left ({error})") from error
        except driver.Error as error:
            raise DriverError(str(error)) from error

    def is_current(self) -> bool:
        return hash(self.backend.driver.Context.get_current()) == self._key

    def push(self) -> None:
        self.require_alive()
        self.inner.push()
        if not self.is_current():  # detached, though others still hold this primary context
            raise self._gone()

    def require_alive(self) -> None:
        if self.backend.queries.context_id(self.inner.handle) != self.twin.identity:
            tracker.destroy(self.twin, Action("the end of its context", None))
            raise self._gone()

    def require_owner_of(self, what: str, identity: int | None) -> None:
        if identity != self.twin.identity:
            raise ContextError(f"{what} does not belong to the current context; push its own first")

    def _gone(self) -> ContextError:
        return ContextError(
            "this object's context was detached, and its memory, streams and events went with it"
        )


def current() -> Context:
    """The caller's context; or if it has none, the default device's primary context."""
    inner = backend.get().driver.Context.get_current()
    if inner is not None:
        with _lock:
            return _known.get(hash(inner)) or _known.setdefault(hash(inner), Context(inner))
    context = primary(_default_ordinal)
    # PyCUDA aborts when a thread ends with a context current, so only the main one keeps it.
    if threading.current_thread() is threading.main_thread():
        context.push()
        atexit.register(_pop_ours)
    return context


def select(ordinal: int) -> None:
    global _default_ordinal
    if threading.current_thread() is not threading.main_thread():
        raise ContextError("select a device in the main thread; here, use `with device:`")
    context = primary(ordinal)
    inner = context.backend.driver.Context.get_current()
    if inner is not None and not _pop_ours():
        raise ContextError("another context is current; pop it, or leave its `with` block, first")
    _default_ordinal = ordinal
    current()


def _pop_ours() -> bool:
    ours = _primaries.get(_default_ordinal)
    if ours is None or not ours.is_current():
        return False
    ours.backend.driver.Context.pop()
    return True


def initialized_driver() -> Any:
    loaded = backend.get()
    try:
        loaded.plain["init"]()
    except loaded.driver.Error as error:
        raise BackendError(
            f"there is no usable GPU: {error}. {backend.USE_THE_SIMULATOR}"
        ) from error
    return loaded.driver


def primary(ordinal: int) -> Context:
    with _lock:
        if ordinal not in _primaries:
            driver = initialized_driver()
            try:
                inner = driver.Device(ordinal).retain_primary_context()
            except driver.Error as error:
                raise DriverError(f"device {ordinal} cannot be used: {error}") from error
            _primaries[ordinal] = _known[hash(inner)] = Context(inner)
        return _primaries[ordinal]


class Lease:
    """Holds a PyCUDA object, and lets go of it only where and when that is safe.

    Where: with its context current, since PyCUDA otherwise leaks it. When: once nothing is in
    flight in `allocation`. For that to work, the lease must hold the last reference: never keep
    `inner` in a variable or a partial, but ask for it at the moment of the driver call.
    """

    def __init__(self, inner: Any, context: Context, allocation: Allocation | None = None) -> None:
        self._cell = [inner]
        end = partial(_let_go, self._cell, context)
        self._token = when_dropped(
            partial(tracker.when_idle, allocation, end) if allocation else end
        )

    @property
    def inner(self) -> Any:
        return self._cell[0]


def _let_go(cell: list[Any], context: Context) -> None:
    try:
        context.call(cell.clear)
    except ContextError:
        cell.clear()
