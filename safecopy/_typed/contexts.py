"""Contexts for the typed API: which one to use, and making it current around each driver call."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .._cuda import backend
from .._errors import BackendError, ContextError, DriverError, OutOfMemoryError, StaleHandleError
from .._session import registry
from .._session.state import get_backend, session
from .._system.locks import ForkSafeLock
from .._tracking import Action
from .._tracking.mypyc_hints import mypyc_attr

Result = TypeVar("Result")

_GONE = (
    "this object's context was detached, destroyed or reset, and its memory, streams, events and "
    "graphs went with it"
)

_lock = ForkSafeLock()
_known: WeakValueDictionary[int, TypedContext] = WeakValueDictionary()
_primaries: dict[int, TypedContext] = {}
_retained: list[
    TypedContext
] = []  # with those that were reset, which may still be on a thread's stack
_default_ordinal = 0


@mypyc_attr(weakrefs=True)
class TypedContext:
    """A PyCUDA context, kept alive by the typed objects that live in it."""

    def __init__(self, inner: Any, ordinal: int | None = None) -> None:
        self.inner = inner
        self.ordinal = ordinal  # only for a primary context that we retained
        self._handle = inner.handle
        self.backend = get_backend()
        self._identify: Callable[..., object] = self.backend.queries.context_id
        self.state = registry.context_state(self.backend.queries.context_id(inner.handle))
        self._key = hash(inner)  # PyCUDA wraps a context anew each time, and reuses handles

    def call(
        self, function: Callable[..., Result], *arguments: Any, anywhere: bool = False
    ) -> Result:
        """Call with this context current, and put the driver's errors in our terms.

        A call that works `anywhere` needs the context only to be alive.
        """
        driver = self.backend.driver
        try:
            if anywhere or self.is_current():
                self.require_alive()
                return function(*arguments)
            self.push()
            try:
                return function(*arguments)
            finally:
                driver.Context.pop()
        except driver.Error as error:
            raise self.translated(error) from error

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """As `call`, but quicker: for what creates no object, and so ignores PyCUDA's own stack."""
        if self._identify() != self.state.identity:
            return self.call(function, *arguments)
        try:
            return function(*arguments)
        except self.backend.driver.Error as error:
            raise self.translated(error) from error

    def translated(self, error: Exception) -> DriverError:
        if isinstance(error, self.backend.driver.MemoryError):
            return OutOfMemoryError(f"there is not enough memory left ({error})")
        return DriverError(str(error))

    def is_current(self) -> bool:
        return hash(self.backend.driver.Context.get_current()) == self._key

    def is_alive(self) -> bool:
        """Only the driver knows: another library can destroy or reset a context at any moment."""
        identity = (
            self.state.identity
        )  # it is quicker to ask of the current context, with no handle
        return self._identify() == identity or self._identify(self._handle) == identity

    def is_primary(self) -> bool:
        return self.backend.queries.primary_device(self.state.identity) is not None

    def push(self) -> None:
        self.require_alive()
        self.inner.push()
        if not self.is_current():  # though others still hold this primary context
            raise StaleHandleError(_GONE)

    def require_alive(self) -> None:
        if not self.is_alive():
            session.tracker.destroy(self.state, Action("the end of its context", None))
            raise StaleHandleError(_GONE)

    def require_owner_of(self, what: str, identity: int | None) -> None:
        if identity != self.state.identity:
            raise ContextError(f"{what} does not belong to the current context; push its own first")


def current() -> TypedContext:
    """The caller's context; or if it has none, the default device's primary context."""
    inner = get_backend().driver.Context.get_current()
    if inner is not None:
        context = _known.get(hash(inner))
        return context if context and context.is_alive() else _take_up(inner, context)
    context = primary(_default_ordinal)
    # PyCUDA aborts when a thread ends with a context current, so only the main one keeps it.
    # In an exit handler it is too late to register the pop.
    main = threading.main_thread()
    if threading.current_thread() is main and main.is_alive():
        context.push()
        atexit.register(_pop_ours)
    return context


def _take_up(inner: Any, dead: TypedContext | None) -> TypedContext:
    """A current context that is new to us, or has been reset since we saw it."""
    if dead and dead.ordinal is not None:
        inner.pop()
        context = primary(dead.ordinal)
        context.push()
        return context
    context = TypedContext(inner)
    if context.state.identity is None:
        raise StaleHandleError(
            "the current context was destroyed or reset: pop it, and make another"
        )
    with _lock.held():
        known = _known.get(hash(inner))
        if known and known.state is context.state:
            return known
        _known[hash(inner)] = context
    return context


def with_identity(identity: int | None) -> TypedContext | None:
    """The context that the driver knows by this number, if it is ours or a primary one."""
    here = current()
    with _lock.held():
        for context in (here, *_known.values()):
            if context.state.identity == identity:
                return context
    ordinal = here.backend.queries.primary_device(identity)
    return None if ordinal is None else primary(ordinal)


def ordinal_of(context: TypedContext) -> int:
    device, devices = context.call(context.inner.get_device), context.backend.driver.Device
    return next(ordinal for ordinal in range(devices.count()) if devices(ordinal) == device)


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
    ours = _known.get(hash(get_backend().driver.Context.get_current()))
    if ours is None or ours.ordinal != _default_ordinal:
        return False
    ours.backend.driver.Context.pop()
    return True


def initialized_driver() -> Any:
    loaded = get_backend()
    try:
        loaded.unhooked["init"]()
    except loaded.driver.Error as error:
        raise BackendError(
            f"there is no usable GPU: {error}. {backend.USE_THE_SIMULATOR}"
        ) from error
    return loaded.driver


def primary(ordinal: int) -> TypedContext:
    with _lock.held():
        if ordinal not in _primaries or not _primaries[ordinal].is_alive():
            driver = initialized_driver()
            try:
                inner = driver.Device(ordinal).retain_primary_context()
            except driver.Error as error:
                raise DriverError(f"device {ordinal} cannot be used: {error}") from error
            _primaries[ordinal] = _known[hash(inner)] = TypedContext(inner, ordinal)
            _retained.append(_primaries[ordinal])
        return _primaries[ordinal]
