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
from ._attributes import device_attribute
from ._constants import func_cache, limit, shared_config
from ._errors import LaunchError, LogicError, checked, invalid_argument, unsigned
from ._queues import BusyQueues, Queue, QueuePoint

DEVICES = (_arenas.Arena(), _arenas.Arena())

_DEFAULT_LIMITS = {
    limit.STACK_SIZE: 1024,
    limit.PRINTF_FIFO_SIZE: 1 << 20,
    limit.MALLOC_HEAP_SIZE: 8 << 20,
    limit.DEV_RUNTIME_SYNC_DEPTH: 2,
    limit.DEV_RUNTIME_PENDING_LAUNCH_COUNT: 2048,
}

handles = count(0x1000, 0x10)
alive: dict[int, CuContext] = {}  # by handle
primaries: dict[int, CuContext] = {}  # by device ordinal
unraised_faults: set[LaunchError] = set()  # those that no wait or poll has reported yet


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
        self.peers: set[CuContext] = set()  # the contexts to which access has been enabled
        self.limits = dict(_DEFAULT_LIMITS)
        self.cache_config = func_cache.PREFER_NONE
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

    def fail(self, fault: LaunchError) -> None:
        """Store a kernel's fault for the next wait to raise, unless there is an earlier one."""
        if not self.failure:
            self.failure = fault
            unraised_faults.add(fault)

    def wait(self, points: list[QueuePoint], polling: bool = False) -> bool:
        """Wait for the points or poll them. Return whether they had been reached before the call.

        If a kernel has failed, this raises `LaunchError`. A wait then clears the failure. A poll
        does not, so the next poll or wait raises the error again.
        """
        done = _queues.poll(points) if polling else _queues.finish(points)
        with _queues.atomically():
            failure, self.failure = self.failure, self.failure if polling else None
        if failure:
            unraised_faults.discard(failure)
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
    def attach(flags: int = 0) -> Context:
        context = Context(current()._cu_context)
        context.push()
        return context

    def get_api_version(self) -> int:
        return 3020

    # The settings below are only stored. For example, a kernel can always access a peer's memory.

    @staticmethod
    def enable_peer_access(peer: Context, flags: int = 0) -> None:
        peers = current()._cu_context.peers
        if checked(peer, Context)._cu_context in peers:
            raise LogicError("cuCtxEnablePeerAccess failed: peer access is already enabled")
        peers.add(peer._cu_context)

    @staticmethod
    def disable_peer_access(peer: Context) -> None:
        peers = current()._cu_context.peers
        if checked(peer, Context)._cu_context not in peers:
            raise LogicError("cuCtxDisablePeerAccess failed: peer access has not been enabled")
        peers.remove(peer._cu_context)

    @staticmethod
    def get_limit(which: limit, /) -> int:
        return current()._cu_context.limits[checked(which, limit)]

    @staticmethod
    def set_limit(which: limit, value: int, /) -> None:
        current()._cu_context.limits[checked(which, limit)] = unsigned(value)

    @staticmethod
    def get_cache_config() -> func_cache:
        return current()._cu_context.cache_config

    @staticmethod
    def set_cache_config(config: func_cache, /) -> None:
        current()._cu_context.cache_config = checked(config, func_cache)

    @staticmethod
    def get_shared_config() -> shared_config:
        current()
        return shared_config.FOUR_BYTE_BANK_SIZE

    @staticmethod
    def set_shared_config(config: shared_config, /) -> None:
        """Do nothing, as on a GPU whose banks of shared memory have a fixed size."""
        checked(config, shared_config)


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


class Device:
    def __init__(self, ordinal: int | str) -> None:
        if isinstance(ordinal, str):
            by_bus_id = {Device(each).pci_bus_id(): each for each in range(len(DEVICES))}
            if ordinal not in by_bus_id:
                raise invalid_argument("cuDeviceGetByPCIBusId")
            ordinal = by_bus_id[ordinal]
        if not isinstance(ordinal, int) or not 0 <= ordinal < len(DEVICES):
            raise LogicError("cuDeviceGet failed: invalid device ordinal")
        self._ordinal = ordinal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._ordinal == other._ordinal

    def __hash__(self) -> int:
        return self._ordinal

    def __getattr__(self, name: str) -> int:
        if name.upper() not in device_attribute.__members__:
            raise AttributeError(f"a device has no attribute {name!r}")
        return self.get_attribute(device_attribute[name.upper()])

    @staticmethod
    def count() -> int:
        return len(DEVICES)

    def name(self) -> str:
        return "safecopy simulator"

    def pci_bus_id(self) -> str:
        return f"0000:{self.get_attribute(device_attribute.PCI_BUS_ID):02X}:00.0"

    def compute_capability(self) -> tuple[int, int]:
        return self.compute_capability_major, self.compute_capability_minor

    def total_memory(self) -> int:
        return _arenas.CAPACITY

    def get_attribute(self, attribute: device_attribute) -> int:
        if checked(attribute, device_attribute) is device_attribute.PCI_BUS_ID:
            return self._ordinal + 1
        return attribute._device_value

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
