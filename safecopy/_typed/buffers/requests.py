"""Copies that are submitted for a `concurrent.futures.Future` of their buffer on the host."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from ..._errors import (
    ArgumentError,
    DriverError,
    LayoutError,
    PageableMemoryError,
    SafecopyError,
    StaleHandleError,
    TransferError,
)
from ..._session import operands, registry
from ..._submit import captures, ordering
from ..._tracking import MemorySpace
from ..contexts import TypedContext
from ..streams import callbacks, strategies, waiter
from ..streams.driver_events import DriverEvent
from ..streams.streams import Stream, resolve
from . import copies, future_waits, layouts
from .base import Buffer
from .host import HostBuffer
from .pools import HostPool

B = TypeVar("B")

MAX_IDLE_STAGING = 256 << 20  # bytes, for each context

_staging: dict[TypedContext, HostPool] = {}


class Request(Future[B]):
    """A download or an upload in flight, as a future of its end on the host. It may be awaited.

    It is running from the start, so it cannot be cancelled. Seeing that it is done counts as a
    wait, by any of a future's means; its being done does not. It fails with a `TransferError`.
    """

    _buffer: Any
    _settling: threading.Lock
    _signal: DriverEvent | None = None
    _watch: waiter.Watch | None = None
    _may_go_on = False  # it has failed, but the device may still be at work

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Request is made by submit_download or submit_upload")

    @classmethod
    def _make(cls, buffer: Any) -> Self:
        request = cls.__new__(cls)
        Future.__init__(request)
        request._buffer, request._settling = buffer, threading.Lock()
        request.set_running_or_notify_cancel()
        return request

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the buffer, known before it is done."""
        dtype: np.dtype[Any] = self._buffer.dtype
        return dtype

    def result(self, timeout: float | None = None) -> B:
        if error := self.exception(timeout):
            raise error
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._settle(blocking=waiter.is_stopped() and timeout is None)
        error = super().exception(timeout)
        self._observe()
        return error

    def done(self) -> bool:
        self._settle()
        is_done = super().done()
        if is_done:
            self._observe()
        return is_done

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        def enter() -> None:
            self._settle(blocking=True)  # at once, since the work has ended
            self.exception()
            fn(self)

        if self._signal is None or super().done():
            super().add_done_callback(lambda _: enter())
        else:
            callbacks.call_when_done(self._signal, enter)

    def __await__(self) -> Generator[Any, None, B]:
        if self._signal:
            with suppress(DriverError, StaleHandleError):  # which the result reports
                yield from strategies.arrival(self._signal).__await__()
        return self.result()

    def _start(self) -> Self:
        if signal := self._signal:
            # Weakly, or a dropped request would keep its buffer until the waiter came round to it.
            self._safecopy, weak = signal.state, ref(self)
            self._watch = waiter.watch(signal, lambda: (request := weak()) and request._settle())
        return self

    def _settle(self, blocking: bool = False) -> None:
        """Make the future done, if the work has ended. That gives no order yet."""
        if self._signal is None or super().done():
            return
        failure = None
        try:
            if blocking:
                self._signal.block()
            elif not self._signal.poll():
                return
        except (DriverError, StaleHandleError) as error:
            # A fault ends all work, and fails every later poll too. Any other failure ends none.
            failure = self._failure(error)
            self._may_go_on = not waiter.has_ended(self._signal)
        if self._settling.acquire(blocking=False):
            if self._watch:
                self._watch.cancel()
            if failure:
                self.set_exception(failure)
            else:
                self.set_result(self._buffer)

    def _failure(self, cause: SafecopyError) -> TransferError:
        error = TransferError(f"the copy failed: {cause}", self._buffer)
        # With no traceback, whose frames would keep PyCUDA's objects past their leases.
        error.__cause__ = (cause.__cause__ or cause).with_traceback(None)
        return error

    def _observe(self) -> None:
        if self._signal and not self._may_go_on:
            ordering.wait_for_event(self._signal.state, lambda: None)


def _on_handed_over(future: Future[Any]) -> None:
    if isinstance(future, Request):
        future._observe()


future_waits.observe(_on_handed_over)


def download(device: Buffer[Any], into: Any, stream: Stream | None) -> Request[Any]:
    stream = _usable(device, stream)
    if into is None:
        into = device._storage.context.call(HostBuffer.empty, device.shape, device.dtype)
    elif isinstance(into, HostPool):
        taken = into.take(device.shape, device.dtype)
        try:
            return _queue(taken, taken, device, stream)._start()
        except BaseException:
            taken.free()  # or the error's traceback would keep it from the pool
            raise
    elif isinstance(into, np.ndarray) and not registry.allocation_of(into):
        raise PageableMemoryError(
            "a request cannot download into a plain array, since reading that too early would go "
            "unnoticed. Leave `into` out and use the request's result, give a HostBuffer or a "
            "HostPool, or wait for the data with copy_to(array)."
        )
    host = _page_locked(into, device, "into is a HostBuffer or a HostPool")
    return _queue(into, host, device, stream)._start()


def upload(device: Buffer[Any], source: Any, stream: Stream | None) -> Request[Any]:
    stream = _usable(device, stream)
    host = _page_locked(source, device, "the source is a HostBuffer or an array")
    if host is None:
        data = layouts.as_array(source, None)
        host = _stage(device, source)._filled_from(data)
    return _queue(source, device, host, stream)._start()


def _usable(device: Buffer[Any], stream: Stream | None) -> Stream:
    device._storage.resource()
    stream = resolve(stream, device._storage.context)
    captures.refuse_stream(stream._safecopy, "submit a request in a captured stream")
    return stream


def _page_locked(end: object, device: Buffer[Any], rule: str) -> HostBuffer[Any] | None:
    """The host's end as a buffer, or None if it is an ordinary array."""
    if isinstance(end, HostBuffer):
        return end
    if not isinstance(end, np.ndarray):
        raise ArgumentError(f"{rule}, not {type(end).__name__}")
    copies.check_match(end, device)
    known = operands.in_buffer(end).allocation
    if known is None:
        return None
    if known.space is not MemorySpace.PAGE_LOCKED:
        raise ArgumentError("a request cannot take a managed array: use copy_to or copy_from")
    if not end.flags.c_contiguous:
        raise LayoutError("a page-locked array has to be contiguous, in C order and unstepped")
    return HostBuffer.adopt(end)


def _stage(device: Buffer[Any], array: NDArray[Any]) -> HostBuffer[Any]:
    context = device._storage.context
    if context not in _staging:
        for dead in [each for each in list(_staging) if not each.is_alive()]:
            _staging.pop(dead, None)
        _staging.setdefault(context, context.call(HostPool))
    pool = _staging[context]
    staged = pool.take(array.shape, array.dtype)
    pool._trim_to(MAX_IDLE_STAGING)
    return staged


def _queue(reply: Any, destination: Any, source: Any, stream: Stream) -> Request[Any]:
    request: Request[Any] = Request._make(reply)
    try:
        request._signal = copies.copy_async(destination, source, stream)._signal
    except DriverError as error:
        request.set_exception(request._failure(error))
    return request
