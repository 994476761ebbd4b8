"""Hooks on copies and memsets, and on the calls that read an array on the host.

If a hook cannot interpret its arguments, it calls PyCUDA unchecked, so that the program gets
PyCUDA's own error.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from operator import index
from typing import Any, Final

import numpy as np

from .._effects import Addressing, Transfer, TransferEnd
from .._ndarray import interception, plain_views
from .._reports.sources import Location
from .._reports.warning import warn_at
from .._session import foreign, operands, registry
from .._session.operands import Operand
from .._session.sites import here
from .._session.state import get_backend
from .._submit import operations
from .._tracking import Allocation, MemorySpace, Region
from . import Call
from .streams import checked_stream_state

_BAD_ARGUMENTS: Final = (TypeError, ValueError, KeyError, BufferError)


def transfer(original: Call, effect: Transfer) -> Call:
    names, unit, is_async = effect.parameters, effect.unit, effect.is_async
    # The position of each of these parameters, or -1 if the call does not have it.
    count_at, stream_at, pitch_at, height_at = (
        names.index(name) if name in names else -1
        for name in (effect.count or "", "stream", "pitch", "height")
    )
    destination_locator = _OperandLocator(effect.destination, names)
    source_locator = _OperandLocator(effect.source, names) if effect.source else None

    def hook(*args: Any, **kwargs: Any) -> Any:
        call, values = original, args
        if kwargs:
            call = partial(original, **kwargs)
        if len(args) < len(names):
            values = (*args, *[kwargs.get(name) for name in names[len(args) :]])
        try:
            stream_state = checked_stream_state(values[stream_at] if is_async else None)
            if stream_state is not None:
                destination = destination_locator.locate(values)
                source = None if source_locator is None else source_locator.locate(values)
                # A call with no count parameter transfers the whole of its host buffer.
                buffer = destination if destination_locator.is_buffer or source is None else source
                width = buffer.region.end - buffer.region.start
                if count_at >= 0:
                    width = _size(values[count_at]) * unit
                rows = (
                    [(_size(values[pitch_at]), _size(values[height_at]))] if pitch_at >= 0 else None
                )
        except _BAD_ARGUMENTS:
            stream_state = None
        if stream_state is None:
            return call(*args)
        source = None if source is None else source.select(0, width)
        destination = destination.select(0, width, rows)
        return operations.transfer(stream_state, destination, source, is_async, call, args)

    return hook


class _OperandLocator:
    """Finds a transfer's source or destination among the arguments of a call."""

    def __init__(self, end: TransferEnd, parameters: tuple[str, ...]) -> None:
        self._position = parameters.index(end.parameter)
        self._is_cuda_array = end.side is Addressing.ARRAY
        self.is_buffer = end.side is Addressing.BUFFER

    def locate(self, args: tuple[Any, ...]) -> Operand:
        value = args[self._position]
        if self._is_cuda_array:
            return _in_cuda_array(value)[0].select(_size(args[self._position + 1]), 0)
        if self.is_buffer:
            return _in_buffer(value, may_have_gaps=False)
        operand = operands.at_pointer(value)
        # Memory that was allocated before the hooks were installed is tracked from now on.
        if operand.allocation is not None or not (adopted := registry.adopt_device(value)):
            return operand
        _warn_if_array_is_untracked(adopted)  # managed memory has an ndarray, which stays plain
        return operands.at_pointer(value)


def read_buffer(original: Call) -> Call:
    def hook(bf_obj: Any) -> Any:
        with suppress(*_BAD_ARGUMENTS):
            operations.host_read(operands.in_buffer(bf_obj))
        return original(bf_obj)

    return hook


def set_buffer(original: Call, end: str) -> Call:
    """Hook a method that gives a copy descriptor a host buffer. `end` is "src" or "dst"."""

    def hook(descriptor: Any, buffer: Any, /) -> None:
        original(descriptor, buffer)
        vars(descriptor)[f"_safecopy_{end}"] = _in_buffer(buffer)

    return hook


def set_array(original: Call, end: str) -> Call:
    """Like `set_buffer`, for a CUDA array."""

    def hook(descriptor: Any, array: Any, /) -> None:
        original(descriptor, array)
        vars(descriptor)[f"_safecopy_{end}_array"] = _in_cuda_array(array)

    return hook


def _in_cuda_array(array: Any) -> tuple[Operand, int, int]:
    """Return an empty operand at the array's start, its pitch, and the rows in each slice."""
    if not isinstance(array, get_backend().driver.Array):
        raise TypeError("it is not a CUDA array")
    allocation, pitch, rows = foreign.adopt_array(array)
    start = allocation.region.start
    return Operand(allocation, Region(start, start), allocation.space), pitch, rows


def described_copy(original: Call) -> Call:
    """Hook the call of a copy descriptor, such as a `Memcpy2D` or a `Memcpy3D`."""

    def hook(descriptor: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(original, descriptor, *args, **kwargs)
        # The copy is asynchronous if, and only if, it is given a stream.
        streams = [each for each in args if isinstance(each, get_backend().driver.Stream)]
        stream = streams[0] if streams else None
        try:
            destination, source = (
                _descriptor_operand(descriptor, "dst"),
                _descriptor_operand(descriptor, "src"),
            )
        except _BAD_ARGUMENTS:
            return call()
        return operations.transfer(
            registry.stream_state(stream), destination, source, bool(streams), call
        )

    return hook


def _descriptor_operand(descriptor: Any, end: str) -> Operand:
    """Return the memory at one end of a copy descriptor. `end` is "src" or "dst"."""
    x, y, z, pitch, rows, memory_type = (
        _size(getattr(descriptor, f"{end}_{field}", 0))
        for field in ("x_in_bytes", "y", "z", "pitch", "height", "memory_type")
    )
    width, height = _size(descriptor.width_in_bytes), _size(descriptor.height)
    pitch, rows = pitch or width, rows or height  # the driver takes 0 to mean tightly packed
    if memory_type == operands.HOST_MEMORY:
        base: Operand = vars(descriptor)[f"_safecopy_{end}"]
    elif memory_type == operands.CUDA_ARRAY:
        base, pitch, rows = vars(descriptor)[f"_safecopy_{end}_array"]
    else:
        base = operands.at_pointer(getattr(descriptor, f"{end}_device"))
    axes = [(pitch, height), (pitch * rows, _size(getattr(descriptor, "depth", 1)))]
    return base.select((z * rows + y) * pitch + x, width, axes)


def _in_buffer(buffer: Any, may_have_gaps: bool = True) -> Operand:
    """Like `operands.in_buffer`, but start to track a PyCUDA array that is not yet tracked."""
    operand = operands.in_buffer(buffer, may_have_gaps)
    if operand.allocation and operand.allocation.is_foreign and type(buffer) is np.ndarray:
        interception.start()
        plain_views.watch_foreign(buffer, operand.allocation)
    is_known = operand.allocation is not None or operand.space is MemorySpace.PAGEABLE
    if is_known or not (adopted := registry.adopt_host(buffer)):
        return operand
    _warn_if_array_is_untracked(adopted)
    return operands.in_buffer(buffer)


def _warn_if_array_is_untracked(allocation: Allocation) -> None:
    """Warn about host memory that was allocated before the hooks were installed.

    Such memory is tracked from its first copy, but the program's arrays over it remain plain
    ndarrays.
    """
    if allocation.space is not MemorySpace.DEVICE:
        location = Location.of(here())
        message = (
            "this array was made before safecopy was installed. Copies to and from it are checked, "
            "but the host's own reads and writes of it will be missed; allocate it again."
        )
        warn_at(UserWarning(message), location.file, location.line)


def _size(value: Any) -> int:
    size = value if isinstance(value, int) else index(value)
    if size < 0 or size >> 64:
        raise ValueError("it does not fit in a size_t")
    return size
