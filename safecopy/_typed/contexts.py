"""Chooses the CUDA context for a typed object, and makes it current around each driver call."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .._cuda import backend
from .._errors import BackendError, ContextError, DriverError, OutOfMemoryError, StaleHandleError
from .._observers.cupti import listener
from .._session import registry
from .._session.state import get_backend, session
from .._system.locks import ForkSafeLock
from .._tracking import Action
from .._tracking.mypyc_hints import mypyc_attr

Result = TypeVar("Result")

_STALE_MESSAGE = (
    "this object's context was detached, destroyed or reset, and its memory, streams, events and "
    "graphs went with it"
)

_lock = ForkSafeLock()
_known: WeakValueDictionary[int, TypedContext] = WeakValueDictionary()  # by PyCUDA's hash
_primaries: dict[int, TypedContext] = {}  # by device ordinal
# Every primary context ever retained. A context that was reset may still be on a thread's stack.
_retained: list[TypedContext] = []
_default_ordinal = 0


@mypyc_attr(weakrefs=True)
class TypedContext:
    """A PyCUDA context, kept alive by the typed objects that live in it."""

    def __init__(self, inner: Any, ordinal: int | None = None) -> None:
        self.inner = inner
        self.ordinal = ordinal  # None unless this is a primary context that safecopy retained
        self._handle = inner.handle
        self.backend = get_backend()
        self._context_id: Callable[..., object] = self.backend.queries.context_id
        self.state = registry.context_state(self.backend.queries.context_id(inner.handle))
        # Contexts are told apart by hash, because PyCUDA returns a new Python object for the same
        # context each time, and a handle can be reused by a later context.
        self._key = hash(inner)
        listener.start_when_needed()

    def call(
        self, function: Callable[..., Result], *arguments: Any, in_any_context: bool = False
    ) -> Result:
        """Call `function` with this context current, and translate the driver's errors.

        With `in_any_context`, the context only has to be alive, and is not made current.
        """
        driver = self.backend.driver
        try:
            if in_any_context or self.is_current():
                self.require_alive()
                return function(*arguments)
            self.push()
            try:
                return function(*arguments)
            finally:
                driver.Context.pop()
        except driver.Error as error:
            raise self.translate_error(error) from error

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Do what `call` does, but faster, for a function that creates no PyCUDA object.

        This method asks only the driver which context is current. PyCUDA keeps a context stack of
        its own, which matters when an object is created, and `call` checks that stack.
        """
        if self._context_id() != self.state.identity:
            return self.call(function, *arguments)
        try:
            return function(*arguments)
        except self.backend.driver.Error as error:
            raise self.translate_error(error) from error

    def translate_error(self, error: Exception) -> DriverError:
        if isinstance(error, self.backend.driver.MemoryError):
            return OutOfMemoryError(f"there is not enough memory left ({error})")
        return DriverError(str(error))

    def is_current(self) -> bool:
        """Return whether this context is at the top of PyCUDA's context stack."""
        return hash(self.backend.driver.Context.get_current()) == self._key

    def is_alive(self) -> bool:
        """Ask the driver whether the context exists: another library can destroy or reset it."""
        identity = self.state.identity
        # The query with no handle is about the current context. It is faster, so it comes first.
        return self._context_id() == identity or self._context_id(self._handle) == identity

    def is_primary(self) -> bool:
        return self.backend.queries.primary_device(self.state.identity) is not None

    def push(self) -> None:
        self.require_alive()
        self.inner.push()
        # PyCUDA's context may be detached while the driver's primary context lives on, because
        # another library retains it.
        if not self.is_current():
            raise StaleHandleError(_STALE_MESSAGE)

    def require_alive(self) -> None:
        if not self.is_alive():
            session.tracker.destroy(self.state, Action("the end of its context", None))
            raise StaleHandleError(_STALE_MESSAGE)

    def require_owner_of(self, what: str, identity: int | None) -> None:
        if identity != self.state.identity:
            raise ContextError(f"{what} does not belong to the current context; push its own first")


def current() -> TypedContext:
    """Return the thread's current context, or else the default device's primary context."""
    inner = get_backend().driver.Context.get_current()
    if inner is not None:
        context = _known.get(hash(inner))
        return context if context and context.is_alive() else _wrap_current(inner, context)
    context = primary(_default_ordinal)
    # PyCUDA aborts when a thread ends with a context current. So only the main thread keeps the
    # context current, and pops it at exit. In an exit handler, where the main thread counts as not
    # alive, it is too late to register that pop.
    main = threading.main_thread()
    if threading.current_thread() is main and main.is_alive():
        context.push()
        atexit.register(_pop_default_context)
    return context


def _wrap_current(inner: Any, dead: TypedContext | None) -> TypedContext:
    """Return a `TypedContext` for a current context that is new, or was reset since its last use.

    `dead` is the `TypedContext` from before the reset, if there is one.
    """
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
    """Return the context with this driver ID, if it is current, known already, or primary."""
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
    if inner is not None and not _pop_default_context():
        raise ContextError("another context is current; pop it, or leave its `with` block, first")
    _default_ordinal = ordinal
    current()


def _pop_default_context() -> bool:
    """Pop the current context if it is the default device's primary one, and return whether so."""
    context = _known.get(hash(get_backend().driver.Context.get_current()))
    if context is None or context.ordinal != _default_ordinal:
        return False
    context.backend.driver.Context.pop()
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
    """Return the device's primary context, and retain it again if it has been reset."""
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
