"""Finds the handle, the context and the tracker's state of another library's stream."""

from __future__ import annotations

from typing import Any, Protocol

from ..._errors import ArgumentError, ContextError
from ..._session import registry
from ..._session.sites import here
from ..._session.state import get_backend
from .. import contexts
from .driver_events import BaseStream

LEGACY, PER_THREAD = 1, 2  # these handles, and 0, stand for a default stream
_LOWEST_ADDRESS = 4096  # any other handle is a pointer, and cannot be in the first page


class HasCudaStream(Protocol):
    """An object that implements the CUDA stream protocol."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


def open_stream(stream: object) -> BaseStream:
    """Return a `BaseStream` for an object with `__cuda_stream__`, or for an integer `CUstream`."""
    handle = _handle_of(stream)
    context: contexts.TypedContext | None = contexts.current()
    assert context is not None
    if handle > PER_THREAD:
        context = contexts.with_identity(context.backend.queries.stream_context(handle))
    elif isinstance(stream, BaseStream):
        context = stream._context
    elif not isinstance(stream, int):  # other libraries work in a device's primary context
        context = contexts.primary(_device_of(stream, context))
    if context is None:
        raise ContextError(f"the stream {handle:#x} is gone, or its context has to be current")
    if handle <= LEGACY:
        stream_state = context.state.default
    else:
        stream_state = context.call(registry.stream_state_at, handle, here())
        registry.stream_objects.setdefault(stream_state, lambda: stream)
    registry.expose_handle(stream_state)
    return BaseStream(context, stream_state, [None], handle)


def is_stream(thing: object) -> bool:
    return hasattr(thing, "__cuda_stream__")


def _handle_of(stream: Any) -> int:
    handle = stream
    if is_stream(stream):
        answer = stream.__cuda_stream__
        # In the first version of the protocol, this was an attribute and not a method.
        answer = answer() if callable(answer) else answer
        if not (isinstance(answer, tuple) and len(answer) == 2 and answer[0] == 0):
            raise ArgumentError(f"__cuda_stream__ should give (0, handle), and gave {answer!r}")
        handle = answer[1]
    if type(handle) is not int:
        raise ArgumentError(
            f"expected an object with __cuda_stream__, or a handle, not {type_name(handle)}"
        )
    if not (0 <= handle <= PER_THREAD or _LOWEST_ADDRESS <= handle < 1 << 63):
        raise ArgumentError(f"{handle} cannot be a stream's handle")
    return handle


def _device_of(stream: object, current: contexts.TypedContext) -> int:
    """Return the ordinal of the stream's device, or else of the current context's device.

    PyTorch's streams have a `device_index`. CuPy's have a `device_id`, which may be -1.
    """
    for name in ("device_index", "device_id"):
        if isinstance(ordinal := getattr(stream, name, None), int) and ordinal >= 0:
            return ordinal
    return contexts.ordinal_of(current)


def type_name(thing: object) -> str:
    """Name the type of `thing` for an error message, with its library for a stream or event."""
    name, package = type(thing).__name__, type(thing).__module__
    if name not in ("Stream", "Event"):
        return name
    if get_backend().defines(type(thing)):
        return f"PyCUDA's {name}, which {name}.adopt can wrap"
    return f"{package.partition('.')[0]}'s {name}"
