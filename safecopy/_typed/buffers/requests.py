"""`Request`, a download or an upload as a `concurrent.futures.Future`."""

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
from ..._observers.hand_offs.callers import call_program
from ..._session import operands, registry
from ..._submit import captures, ordering
from ..._tracking import MemorySpace
from ..contexts import TypedContext
from ..streams import asyncio_wait, callbacks, strategies, waiter
from ..streams.driver_events import DriverEvent
from ..streams.pending import Pending
from ..streams.streams import Stream, resolve
from . import copies, future_waits, layouts
from .base import Buffer
from .host import HostBuffer
from .pools import HostPool

B = TypeVar("B")

MAX_IDLE_STAGING = 256 << 20  # bytes, for each context

_staging: dict[TypedContext, HostPool] = {}  # for uploads from ordinary arrays


class Request(Future[B]):
    """A download or an upload in flight, as a `concurrent.futures.Future` of its end on the host.

    `submit_download` and `submit_upload` return one, and you cannot construct one yourself. It is
    running from the start, so it cannot be cancelled. If the driver fails, the request ends in a
    `TransferError`.

    A request that finishes does not by itself give the host any order. What counts as a wait is
    seeing that it has finished: by `result`, `exception`, a true `done`, `await`, entering a
    callback, `concurrent.futures.wait` or `concurrent.futures.as_completed`.

    Under asyncio, await the request directly. `asyncio.wrap_future` adds a callback, which counts
    as a wait even if nothing awaits the result.

    Example:
        >>> device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])
        >>> request = device.submit_download(sc.Stream(), into=host)
        >>> request.result() is host
        True
    """

    _buffer: Any
    _completion_lock: threading.Lock  # taken, and never released, by the thread that completes it
    _driver_event: DriverEvent | None = None  # None if the copy could not be queued
    _pending: Pending[Any] | None = None  # of a download, whose result may be overwritten
    _watch: waiter.Watch | None = None
    _may_still_run = False  # the wait failed, but the device may still be copying

    def __init__(self, *_: NoReturn, **__: NoReturn) -> None:
        raise ArgumentError("a Request is made by submit_download or submit_upload")

    @classmethod
    def _make(cls, buffer: Any) -> Self:
        request = cls.__new__(cls)
        Future.__init__(request)
        request._buffer, request._completion_lock = buffer, threading.Lock()
        request.set_running_or_notify_cancel()
        return request

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the result, which is known before the request is done."""
        dtype: np.dtype[Any] = self._buffer.dtype
        return dtype

    def result(self, timeout: float | None = None) -> B:
        """Wait for the copy, and return its end on the host.

        If a download has been overwritten, the result refuses to be read, as for a `Pending`.

        Args:
            timeout: The most seconds to wait. None means no limit.

        Raises:
            TransferError: The copy failed.
            concurrent.futures.TimeoutError: The time ran out. The copy is still in flight.
        """
        if error := self.exception(timeout):
            raise error
        if (pending := self._pending) and (view := pending._result()) is not pending._destination:
            result: B = view.array if isinstance(self._buffer, np.ndarray) else view
            return result
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the copy, and return its `TransferError`, or None if it succeeded.

        Args:
            timeout: The most seconds to wait. None means no limit.

        Raises:
            concurrent.futures.TimeoutError: The time ran out. The copy is still in flight.
        """
        self._complete_if_ended(blocking=waiter.is_stopped() and timeout is None)
        error = super().exception(timeout)
        self._record_host_wait()
        return error

    def done(self) -> bool:
        """Return whether the copy has finished or failed. A true answer counts as a wait."""
        self._complete_if_ended()
        is_done = super().done()
        if is_done:
            self._record_host_wait()
        return is_done

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """Call `fn(self)` once the copy has finished or failed.

        Entering `fn` counts as a wait by the thread that runs it, and by no other.

        Callbacks run one at a time on a background thread, except that a request that is done
        already calls `fn` at once. The process waits for outstanding callbacks when it ends, before
        its `atexit` handlers run.

        Args:
            fn: A function that takes this request.
        """

        def enter() -> None:
            self._complete_if_ended(blocking=True)  # returns at once, because the copy has ended
            self.exception()
            call_program(fn, self)

        if asyncio_wait.take_callback(self, self._driver_event, fn):
            return
        if self._driver_event is None or super().done():
            super().add_done_callback(lambda _: enter())
        else:
            callbacks.call_when_done(self._driver_event, enter)

    remove_done_callback = asyncio_wait.remove_callback

    def __await__(self) -> Generator[Any, None, B]:
        """Wait under asyncio, and return the `result`. Cancelling leaves the copy in flight."""
        if self._driver_event:
            with suppress(
                DriverError, StaleHandleError
            ):  # `result` raises these as a `TransferError`
                yield from strategies.wait_untracked(self._driver_event).__await__()
        return self.result()

    def _start(self) -> Self:
        """Have the waiter thread complete the future when the copy ends."""
        if event := self._driver_event:
            # The watch refers to the request weakly. Otherwise a dropped request would keep its
            # buffer alive until the waiter thread next polled the event.
            self._safecopy, weak = event.state, ref(self)
            self._watch = waiter.watch(
                event, lambda: (request := weak()) and request._complete_if_ended()
            )
        return self

    def _complete_if_ended(self, blocking: bool = False) -> None:
        """Set the future's result or exception if the copy has ended. This gives no order."""
        if self._driver_event is None or super().done():
            return
        failure = None
        try:
            if blocking:
                self._driver_event.block()
            elif not self._driver_event.poll():
                return
        except (DriverError, StaleHandleError) as error:
            # A kernel's fault ends all work in the context, and makes every later poll fail too.
            # After any other failure the copy may still be running, so a second poll tells which it
            # is.
            failure = self._failure(error)
            self._may_still_run = not waiter.has_ended(self._driver_event)
        if self._completion_lock.acquire(blocking=False):
            if self._watch:
                self._watch.cancel()
            if failure:
                self.set_exception(failure)
            else:
                self.set_result(self._buffer)

    def _failure(self, cause: SafecopyError) -> TransferError:
        error = TransferError(f"the copy failed: {cause}", self._buffer)
        # The traceback is removed, because its frames refer to PyCUDA objects whose last reference
        # must be held by their `DriverResource`.
        error.__cause__ = (cause.__cause__ or cause).with_traceback(None)
        return error

    def _record_host_wait(self) -> None:
        """Tell the tracker that the host has waited: the program has seen the request end."""
        if self._driver_event and not self._may_still_run:
            ordering.wait_for_event(self._driver_event.state, lambda: True)


def _on_future_returned(future: Future[Any]) -> None:
    if isinstance(future, Request):
        future._record_host_wait()


future_waits.observe(_on_future_returned)


def download(device: Buffer[Any], into: Any, stream: Stream | None) -> Request[Any]:
    stream = _checked_stream(device, stream)
    if into is None:
        into = device._storage.context.call(HostBuffer.empty, device.shape, device.dtype)
    elif isinstance(into, HostPool):
        taken = into.take(device.shape, device.dtype)
        try:
            return _queue(taken, taken, device, stream)._start()
        except BaseException:
            taken.free()  # otherwise the traceback would keep the buffer from returning to the pool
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
    stream = _checked_stream(device, stream)
    host = _page_locked(source, device, "the source is a HostBuffer or an array")
    if host is None:
        data = layouts.as_array(source, None)
        host = _stage(device, source)._filled_from(data)
    return _queue(source, device, host, stream)._start()


def _checked_stream(device: Buffer[Any], stream: Stream | None) -> Stream:
    """Return the stream to use, or raise if the buffer is gone or the stream is captured."""
    device._storage.resource()  # raises if the memory is gone
    stream = resolve(stream, device._storage.context)
    captures.refuse_stream(stream._safecopy, "submit a request in a captured stream")
    return stream


def _page_locked(end: object, device: Buffer[Any], rule: str) -> HostBuffer[Any] | None:
    """Return the host's end as a `HostBuffer`, or None if it is an ordinary array.

    `rule` begins the error message for an `end` that is neither.
    """
    if isinstance(end, HostBuffer):
        return end
    if not isinstance(end, np.ndarray):
        raise ArgumentError(f"{rule}, not {type(end).__name__}")
    copies.check_match(end, device)
    known = operands.in_buffer(end).allocation
    if known is None or known.is_foreign:
        return None
    if known.space is not MemorySpace.PAGE_LOCKED:
        raise ArgumentError("a request cannot take a managed array: use copy_to or copy_from")
    if not end.flags.c_contiguous:
        raise LayoutError("a page-locked array has to be contiguous, in C order and unstepped")
    return HostBuffer.adopt(end)


def _stage(device: Buffer[Any], array: NDArray[Any]) -> HostBuffer[Any]:
    """Take a staging buffer for `array` from safecopy's own pool for the device's context."""
    context = device._storage.context
    if context not in _staging:
        for dead in [each for each in list(_staging) if not each.is_alive()]:
            _staging.pop(dead, None)
        _staging.setdefault(context, context.call(HostPool))
    pool = _staging[context]
    staged = pool.take(array.shape, array.dtype)
    pool._trim_to(MAX_IDLE_STAGING)
    return staged


def _queue(result: Any, destination: Any, source: Any, stream: Stream) -> Request[Any]:
    """Queue the copy, and return a request whose result will be `result`."""
    request: Request[Any] = Request._make(result)
    try:
        pending = copies.copy_async(destination, source, stream)
        request._driver_event = pending._driver_event
        request._pending = pending if pending._download else None
    except DriverError as error:
        request.set_exception(request._failure(error))
    return request
