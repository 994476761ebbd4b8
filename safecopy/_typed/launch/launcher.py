"""Takes one launch of a typed kernel from its arguments to the driver call.

This module is compiled, and compiled code enforces annotations at run time. So arguments that come
from the program unchecked are typed as `Any`.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any, Final

from ..._errors import ArgumentError, BackendError, ContextError, ShapeError
from ..._kernels.footprints import Footprint, Size
from ..._kernels.modules import KernelInfo
from ..._session.operands import Operand
from ..._submit import operations
from ..._tracking import Allocation, Mode, Region
from ..buffers import fields
from ..buffers.copies import run_async
from ..buffers.fields import BufferFields
from ..contexts import TypedContext
from ..resources import DriverResource
from ..streams.driver_events import BaseStream
from ..streams.pending import Pending
from ..streams.streams import Stream, resolve
from .binding import ArgumentBinder


class Launcher:
    """The compiled part of a `Kernel`, which holds all that a launch needs."""

    def __init__(
        self,
        context: TypedContext,
        function: Any,
        kernel_info: KernelInfo,
        binder: ArgumentBinder,
        modes: dict[int, Mode | None],
        stand_in: Any,
    ) -> None:
        self.context = context
        self.resource = DriverResource(function, context)
        self.binder = binder
        self._kernel_info = kernel_info
        self._modes = modes  # as declared for this `Kernel`, by position
        self._stand_in = stand_in
        self._default_stream = resolve(None, context)

    def launch(
        self, arguments: tuple[Any, ...], grid: Any, block: Any, stream: Any, shared: Any
    ) -> Pending[None]:
        context, kernel_info, noun = self.context, self._kernel_info, self.binder.noun
        if not isinstance(stream, Stream):
            stream = self._default_stream if stream is None else resolve(stream, context)
        base_stream: BaseStream = stream  # the compiled base class has faster attribute access
        stream_state = base_stream._state
        if base_stream._context.state is not context.state:
            context.require_alive()
            base_stream._context.require_alive()
            raise ContextError(f"{noun} can be launched only in a stream of its own context")
        grid_size, block_size = _dimensions("grid", grid), _dimensions("block", block)
        try:
            shared_size = _integer(shared)
        except TypeError as error:
            raise ArgumentError(f"shared is a whole number of bytes, not {shared!r}") from error
        if not 0 <= shared_size < 1 << 32:
            raise ShapeError(f"cannot give a block {shared} bytes of shared memory")
        modes = kernel_info.declared() | self._modes if self._modes else kernel_info.declared()
        values = self.binder.bind(arguments, modes)
        packer = self.binder.packer_for(arguments, values, context.backend.simulated)
        kernel_info.offsets = packer.offsets
        uses: list[tuple[Operand, Mode]] = []
        # The region of each buffer argument, by its offset in the packed arguments. It is None
        # where no accesses are to be inferred, because the buffer is empty or has a declared role.
        extents: dict[int, Region | None] = {}
        overwritten_views: dict[Any, Allocation] | None = None
        for position, buffer in enumerate(arguments):
            if isinstance(buffer, BufferFields):
                mode = modes.get(position)
                operand = fields.operand(
                    buffer, mode or self.binder.least_mode(position), noun, stream_state
                )
                is_inferred = operand.region.start < operand.region.end and position not in modes
                extents[packer.offsets[position]] = operand.region if is_inferred else None
                if mode is not None:
                    uses.append((operand, mode))
                elif buffer._allocation.overwritten is not None:
                    overwritten_views = overwritten_views or {}
                    overwritten_views[packer.offsets[position]] = buffer._allocation
        packed = packer.pack(values)
        footprint = Footprint(kernel_info, grid_size, block_size, packed, extents)
        footprint.overwritten_views = overwritten_views
        if context.backend.simulated:
            from . import stand_ins

            scalars = self.binder.as_scalars(arguments, values)
            packed = stand_ins.attach(self._stand_in, packed, arguments, scalars, modes)
        call = self, grid_size, block_size, packed, shared_size, stream
        try:
            return run_async(
                None,
                base_stream,
                _launch,
                (noun, stream_state, uses, _call_driver, footprint, call),
            )
        except NotImplementedError as error:
            raise BackendError(f"{error} A `Kernel` takes its stand-in as stand_in=.") from error

    def _call_driver(
        self, grid: Any, block: Any, packed: Any, shared: Any, stream: BaseStream
    ) -> None:
        launch = self.context.backend.unhooked["Function._launch_kernel"]
        launch(self.resource.inner, grid, block, packed, shared, stream._holder[0])


_launch: Final = operations.launch
_call_driver: Final = Launcher._call_driver


def _dimensions(what: str, size: Any) -> Size:
    """Validate a `grid` or `block` argument, and return it as three sizes."""
    if type(size) is int and 0 < size < 1 << 31:
        return size, 1, 1
    is_many = isinstance(size, tuple) or (not isinstance(size, int) and isinstance(size, Sequence))
    try:
        sizes = [_integer(each) for each in size] if is_many else [_integer(size)]
    except TypeError as error:
        raise ArgumentError(f"{what} is an integer or a tuple of them, not {size!r}") from error
    count = len(sizes)
    if not 1 <= count <= 3 or not all(0 < each < 1 << 31 for each in sizes):
        raise ShapeError(f"{what} takes one to three positive sizes, not {size!r}")
    return sizes[0], sizes[1] if count > 1 else 1, sizes[2] if count > 2 else 1


def _integer(value: Any) -> int:
    return value if type(value) is int else index(value)
