"""Devices, contexts, and each thread's stack of contexts."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import partial
from itertools import count
from weakref import WeakSet

from .._system.finalizers import when_dropped
from . import _arenas, _captures, _queues
from ._constants import ATTRIBUTES, device_attribute
from ._errors import LaunchError, LogicError, no_attribute, unsigned, unsimulated_methods
from ._queues import BusyQueues, Queue, QueuePoint

DEVICES = (_arenas.Arena(), _arenas.Arena())

handles = count(0x1000, 0x10)
alive: dict[int, CuContext] = {}  # by handle
primaries: dict[int, CuContext] = {}  # by device ordinal


class CuContext:
    """The driver's state for one context, which a `CUcontext` handle refers to.

    PyCUDA's `Context` wraps this. Several `Context` objects may share one primary context.
    """

    def __init__(self, ordinal: int) -> None:
        self.handle = next(handles)
        self.ordinal = ordinal
        self.arena = DEVICES[ordinal]
        self.reference_count = 0
        self.busy = BusyQueues()  # the streams with unfinished work
        # The blocking streams with work that the default stream is not yet ordered after.
        self.busy_blocking = BusyQueues()
        self.default = Queue(busy_sets=(self.busy,))
        self.queues = WeakSet([self.default])
        self.failure: LaunchError | None = None  # a kernel's fault, until a wait reports it
        self.has_faulted = False  # a fault was raised; `context_has_faulted` resets this
        alive[self.handle] = self

    def new_queue(self, blocking: bool) -> Queue:
        busy_sets = (self.busy, self.busy_blocking) if blocking else (self.busy,)
        with _queues.atomically():
            self.queues.add(queue := Queue(blocking=blocking, busy_sets=busy_sets))
        return queue

    def queue_ends(self) -> list[QueuePoint]:
        """Return the point at the end of each stream that has unfinished work."""
        with _queues.atomically():
            return [queue.end() for queue in list(self.busy)]

    def wait(self, points: list[QueuePoint], polling: bool = False) -> bool:
        """Wait for the points or poll them. Return whether they had been reached before the call.

        If a kernel has failed, this raises `LaunchError`. A wait then clears the failure. A poll
        does not, so the next poll or wait raises the error again.
        """
        done = _queues.poll(points) if polling else _queues.finish(points)
        with _queues.atomically():
            failure, self.failure = self.failure, self.failure if polling else None
        if failure:
            _queues.finish(self.queue_ends() + points)  # after a fault, no work is in flight
            self.has_faulted = True
            raise LaunchError(*failure.args) from failure.__cause__
        return done

    def release(self) -> None:
        with _queues.atomically():
            self.reference_count -= 1
            if not self.reference_count:
                self.destroy()

    def destroy(self) -> None:
        """Destroy the context even if it is still referenced, as a device reset does."""
        with _queues.atomically():
            if alive.pop(self.handle, None):
                _queues.finish(self.queue_ends())
                _arenas.release_all(self)

    @property
    def is_alive(self) -> bool:
        return self.handle in alive


class _ContextStack(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []


_stack = _ContextStack()


@unsimulated_methods(
    *("attach", "get_api_version", "disable_peer_access", "get_limit", "set_limit"),
    *("get_cache_config", "set_cache_config", "get_shared_config", "set_shared_config"),
)
class Context:
    def __init__(self, cu_context: CuContext) -> None:
        cu_context.reference_count += 1
        self._cu_context = cu_context
        self._thread = threading.get_ident()
        self._attached = [cu_context]  # emptied on detach; shared with the finalizer
        self._token = when_dropped(partial(_detach, self._attached))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._cu_context is other._cu_context

    def __hash__(self) -> int:
        return id(self)

    @property
    def handle(self) -> int:
        return self._cu_context.handle

    def push(self) -> None:
        if self.handle not in alive:
            raise LogicError("cuCtxPushCurrent failed: context is destroyed")
        _stack.contexts.append(self)

    def detach(self) -> None:
        if not self._attached:
            raise LogicError("context::detach failed: cannot detach from invalid context")
        _detach(self._attached)

    @staticmethod
    def pop() -> None:
        if Context.get_current() is None:
            raise LogicError("context::pop failed: cannot pop non-current context")
        _stack.contexts.pop()

    @staticmethod
    def get_current() -> Context | None:
        contexts = _stack.contexts
        while contexts and not contexts[-1]._attached:
            contexts.pop()
        return contexts[-1] if contexts else None

    @staticmethod
    def get_device() -> Device:
        return Device(current()._cu_context.ordinal)

    @staticmethod
    def synchronize() -> None:
        cu_context = current()._cu_context
        _captures.forbid_while_capturing(
            cu_context.queues.__contains__, "the context was synchronized"
        )
        with _queues.atomically():
            cu_context.wait(cu_context.queue_ends())

    @staticmethod
    def enable_peer_access(peer: Context, flags: int = 0) -> None:
        """Do nothing: simulated devices can always access each other's memory."""


def _detach(attached: list[CuContext]) -> None:
    if attached:
        attached.pop().release()


def current() -> Context:
    context = Context.get_current()
    if context is None:
        raise LogicError("invalid device context - no currently active context?")
    return context


def clean_up(context: Context, description: str, release: Callable[[], None] | None = None) -> None:
    """Call `release` to destroy a resource of `context`, in the cases where PyCUDA would.

    Nothing is done if the context has been detached. In a thread that did not create the context
    and in which it is not current, PyCUDA warns and leaks the resource, and so does this function.
    """
    if not context._attached:
        return
    if Context.get_current() is not context and threading.get_ident() != context._thread:
        warnings.warn(
            f"{description} in out-of-thread context could not be cleaned up", stacklevel=1
        )
    elif release:
        release()


@unsimulated_methods("pci_bus_id")
class Device:
    def __init__(self, ordinal: int) -> None:
        if not isinstance(ordinal, int) or not 0 <= ordinal < len(DEVICES):
            raise LogicError("cuDeviceGet failed: invalid device ordinal")
        self._ordinal = ordinal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._ordinal == other._ordinal

    def __hash__(self) -> int:
        return self._ordinal

    def __getattr__(self, name: str) -> int:
        if name.upper() not in device_attribute.__members__:
            raise no_attribute("Device", name)
        return self.get_attribute(device_attribute[name.upper()])

    @staticmethod
    def count() -> int:
        return len(DEVICES)

    def name(self) -> str:
        return "safecopy simulator"

    def compute_capability(self) -> tuple[int, int]:
        return self.compute_capability_major, self.compute_capability_minor

    def total_memory(self) -> int:
        return _arenas.CAPACITY

    def get_attribute(self, attribute: device_attribute) -> int:
        return ATTRIBUTES.get(attribute.name, 1)

    def get_attributes(self) -> dict[device_attribute, int]:
        return {attribute: self.get_attribute(attribute) for attribute in device_attribute}

    def can_access_peer(self, other: Device) -> bool:
        return self != other

    def make_context(self, flags: int = 0) -> Context:
        unsigned(flags)
        context = Context(CuContext(self._ordinal))
        context.push()
        return context

    def retain_primary_context(self) -> Context:
        with _queues.atomically():
            cu_context = primaries.get(self._ordinal)
            if cu_context is None or not cu_context.is_alive:
                cu_context = primaries[self._ordinal] = CuContext(self._ordinal)
            return Context(cu_context)


def init(flags: int = 0) -> None:
    unsigned(flags)
