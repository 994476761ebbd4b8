"""A kernel whose launches are checked against what they touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import index
from typing import Any

import numpy as np

from ..errors import ArgumentError, BackendError, ContextError, ShapeError
from ..memory.buffers import Buffer
from ..ptx.arguments import offsets, pack
from ..runtime import contexts, modules, operations
from ..runtime.declared import Declaration
from ..runtime.footprints import Footprint
from ..runtime.leases import Lease
from ..streams.streams import Stream, resolve
from ..tracking import Mode
from .binding import Binder
from .building import build
from .placement import compiled_layout

Size = int | Sequence[int]


class Kernel:
    """A `__global__` function: from CUDA C source and its name, or from a PyCUDA `Function`.

    What a launch reads and writes is worked out from the kernel's PTX. To override that, declare a
    parameter in `reads`, `writes` or `atomics`, by name or by position; one that is both read and
    written goes in both. With no PTX, a launch then touches the whole of that buffer or slice.

    On the simulator, `stand_in` computes a launch. It is called once, with an array for each
    buffer. On a GPU it is ignored. `options` go to the compiler.
    """

    def __init__(
        self,
        source: Any,
        name: str | None = None,
        *,
        reads: Iterable[str | int] = (),
        writes: Iterable[str | int] = (),
        atomics: Iterable[str | int] = (),
        stand_in: Callable[..., object] | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self._context = context = contexts.current()
        if not isinstance(source, str | context.backend.driver.Function):
            raise ArgumentError(
                f"expected CUDA C or a PyCUDA Function, not {type(source).__name__}"
            )
        self._stand_in = stand_in
        function = source
        if isinstance(source, str):
            if not isinstance(name, str):
                raise ArgumentError("give the kernel's name after its source")
            options = [options] if isinstance(options, str) else options
            function = context.call(build, context.backend, source, name, options)
        self._profile = modules.profile_of(function)
        self._noun = f"the kernel `{name}`" if name else self._profile.noun
        parameters = self._profile.parameters
        declaration = Declaration.of(reads=reads, writes=writes, atomics=atomics)
        self._modes = declaration.by_position(self._noun, parameters)
        layout = context.call(compiled_layout, context.backend, function, self._profile)
        # The hooks may know a Function's source, but its arguments are checked only for size.
        self._binder = Binder(self._noun, parameters if isinstance(source, str) else None, layout)
        self._lease = Lease(function, context)
        self._default_stream = resolve(None, context)

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Function`."""
        self._context.require_alive()
        return self._lease.inner

    def __call__(
        self,
        *arguments: Buffer[Any] | np.generic | float,
        grid: Size,
        block: Size,
        stream: Stream | None = None,
        shared: int = 0,
    ) -> None:
        """Queue a launch, with `shared` bytes of dynamic shared memory for each block."""
        context = self._context
        if not isinstance(stream, Stream):
            stream = self._default_stream if stream is None else resolve(stream, context)
        if stream._context.twin is not context.twin:
            context.require_alive()
            stream._context.require_alive()
            raise ContextError(f"{self._noun} can be launched only in a stream of its own context")
        sizes = _dimensions("grid", grid), _dimensions("block", block)
        if not 0 <= index(shared) < 2**32:
            raise ShapeError(f"cannot give a block {shared} bytes of shared memory")
        modes = {**self._profile.declared(), **self._modes}
        values = self._binder.bind(arguments, modes)
        layout = self._binder.place(values, context.backend.simulated)
        starts = self._profile.offsets = offsets(layout)
        uses, extents = [], {}
        for position, (start, buffer) in enumerate(zip(starts, arguments, strict=True)):
            if isinstance(buffer, Buffer):
                mode = modes.get(position)
                operand = buffer._operand(mode or Mode.READ, self._noun, stream._safecopy)
                extents[start] = operand.region if buffer.size and position not in modes else None
                uses += [(operand, mode)] if mode else []
        packed = pack(values, layout)
        footprint = Footprint(self._profile, *sizes, packed, extents)
        if context.backend.simulated:
            from . import stand_ins

            packed = stand_ins.attach(self._stand_in, packed, arguments, values, modes)
        call = partial(self._launch, *sizes, packed, index(shared), stream)
        try:
            context.run(operations.launch, self._noun, stream._safecopy, uses, call, footprint)
        except NotImplementedError as error:
            raise BackendError(
                f"the simulator cannot compute {self._noun}: give it a Python function as stand_in="
            ) from error

    def __repr__(self) -> str:
        return f"<Kernel: {self._noun}>"

    def _launch(self, grid: Size, block: Size, packed: bytes, shared: int, stream: Stream) -> None:
        launch = self._context.backend.plain["Function._launch_kernel"]
        launch(self._lease.cell[0], grid, block, packed, shared, stream._cell[0])


def _dimensions(what: str, size: Any) -> tuple[int, int, int]:
    try:
        sizes = tuple(map(index, size)) if isinstance(size, Sequence) else (index(size),)
    except TypeError as error:
        raise ArgumentError(f"{what} is an integer or a tuple of them, not {size!r}") from error
    if not 1 <= len(sizes) <= 3 or not all(0 < each < 2**31 for each in sizes):
        raise ShapeError(f"{what} takes one to three positive sizes, not {size!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z
