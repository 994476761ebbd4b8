"""Copies that are submitted for a `concurrent.futures.Future` of their buffer on the host."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from ..errors import (
    ArgumentError,
    DriverError,
    LayoutError,
    SafecopyError,
    StaleHandleError,
    TransferError,
)
from ..runtime import captures, operands, ordering
from ..runtime.contexts import Context
from ..runtime.policy import tracker
from ..streams import completion, waiter
from ..streams.signals import Signal
from ..streams.streams import Stream, resolve
from ..tracking import Place
from . import copies, layouts
from .buffers import Buffer
from .host import HostBuffer
from .pools import HostPool

B = TypeVar("B")

MAX_IDLE_STAGING = 256 << 20  # bytes, for each context

_staging: dict[Context, HostPool] = {}


class Request(Future[B]):
    """A download or an upload in flight, as a future of its end on the host. It may be awaited.

    It is running from the start, so it cannot be cancelled. Seeing that it is done counts as a
    wait, by any of a future's means; its being done does not. It fails with a `TransferError`.
    """

    def __init__(self, buffer: Any) -> None:
        super().__init__()
        self._buffer = buffer
        self._signal: Signal | None = None
        self._delivery: _Delivery | None = None
        self._settling = threading.Lock()
        self.set_running_or_notify_cancel()
        # `wait` and `as_completed` call no method of a future. They look at it under this lock,
        # which its own methods take by `with`, and if it is not done they join its `_waiters`.
        vars(self._condition)["release"] = partial(_release, self._condition.release, ref(self))
        self._waiters.append(cast(Any, _Lookout()))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the buffer, known before it is done."""
        dtype: np.dtype[Any] = self._buffer.dtype
        return dtype

    def result(self, timeout: float | None = None) -> B:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._signal and (waiter.is_stopped() or timeout == 0):
            self._settle(blocking=timeout != 0)
        error = super().exception(timeout)
        self._observe()
        return error

    def done(self) -> bool:
        self._settle()
        is_done = super().done()
        if is_done:
            self._observe()
        return is_done

    def add_done_callback(self, fn: Callable[[Future[B]], object]) -> None:
        def enter() -> None:
            self._observe()
            fn(self)

        super().add_done_callback(lambda _: waiter.call_back(enter))

    def __await__(self) -> Generator[Any, None, B]:
        if self._signal:
            yield from completion.arrival(self._signal).__await__()
            self._settle()
        return self.result()

    def _start(self, signal: Signal) -> None:
        self._signal, self._safecopy = signal, signal.twin
        waiter.watch(signal, self._settle)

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
            failure = error
        if self._settling.acquire(blocking=False):
            if failure:
                self._fail(failure)
            else:
                self.set_result(self._buffer)

    def _fail(self, cause: SafecopyError) -> None:
        if self._delivery:
            self._delivery.cancel()
        error = TransferError(f"the copy failed: {cause}", self._buffer)
        error.__cause__ = cause.__cause__ or cause
        self.set_exception(error)

    def _observe(self) -> None:
        if self._signal:  # the work is over, even if it failed
            ordering.wait_for_event(self._signal.twin, lambda: None)
        if self._delivery:
            self._delivery.make()


def _release(release: Callable[[], None], request: Callable[[], Request[Any] | None]) -> None:
    seen = request()
    is_done = seen is not None and Future.done(seen)
    release()
    if seen and is_done:
        seen._observe()


class _Lookout:
    """The first of a request's `_waiters`, so it hears of the end before any other is woken."""

    def add_result(self, request: Request[Any]) -> None:
        if len(request._waiters) > 1:
            request._observe()

    add_exception = add_result


class _Delivery:
    """The last step of a staged download, which is made in the wait that covers it.

    A background thread must not make it, or the array would change under the program's eyes.
    """

    def __init__(self, array: NDArray[Any], staged: HostBuffer[Any], signal: Signal) -> None:
        self._lock = threading.RLock()
        self._due: tuple[NDArray[Any], HostBuffer[Any], Signal] | None = array, staged, signal

    def cancel(self) -> None:
        self._due = None

    def make(self) -> None:
        with self._lock:
            if due := self._due:
                array, staged, signal = due
                with suppress(DriverError, StaleHandleError):  # which the request reports
                    signal.block()  # over already, unless the tracker was told to forget
                    array[...] = staged.inner
                self._due = None


def download(device: Buffer[Any], into: Any, stream: Stream | None) -> Request[Any]:
    stream = _usable(device, stream)
    if into is None:
        into = device._storage.context.call(HostBuffer.empty, device.shape, device.dtype)
    elif isinstance(into, HostPool):
        taken = into.take(device.shape, device.dtype)
        try:
            return _submit(taken, taken, device, stream)
        except BaseException:
            taken.free()  # or the error's traceback would keep it from the pool
            raise
    host = _page_locked(into, device, "into is a HostBuffer, an array or a HostPool")
    if host is not None:
        return _submit(into, host, device, stream)
    if not into.flags.writeable:
        raise LayoutError("the copy's destination is read-only")
    staged = _stage(device, into)
    return _submit(into, staged, device, stream, deliver=True)


def upload(device: Buffer[Any], source: Any, stream: Stream | None) -> Request[Any]:
    stream = _usable(device, stream)
    host = _page_locked(source, device, "the source is a HostBuffer or an array")
    if host is None:
        host = _stage(device, source)
        host.inner[...] = layouts.as_array(source, None)
    return _submit(source, device, host, stream)


def _usable(device: Buffer[Any], stream: Stream | None) -> Stream:
    device._storage.lease()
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
    if known.place is not Place.PAGE_LOCKED:
        raise ArgumentError("a request cannot take a managed array: use copy_to or copy_from")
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


def _submit(
    reply: Any, destination: Any, source: Any, stream: Stream, deliver: bool = False
) -> Request[Any]:
    request: Request[Any] = Request(reply)
    try:
        signal = copies.copy_async(destination, source, stream)
    except DriverError as error:
        request._fail(error)
        return request
    if deliver:
        request._delivery = _Delivery(reply, destination, signal)
        tracker.when_idle(destination._storage.allocation, request._delivery.make)
    request._start(signal)
    return request
