"""A kernel whose launches are checked against what it is declared to touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from operator import index
from typing import Any

import numpy as np

from ..errors import ArgumentError, BackendError, ContextError, ShapeError
from ..memory.buffers import Buffer
from ..ptx import signatures
from ..ptx.arguments import pack
from ..runtime import contexts, operations
from ..runtime.leases import Lease
from ..streams.streams import Stream, resolve
from ..tracking import Mode
from .declarations import Declarations

Size = int | Sequence[int]


class Kernel:
    """A `__global__` function: from CUDA C source and its name, or from a PyCUDA `Function`.

    Each buffer parameter is declared in `reads`, `writes` or `atomics`, by name or by position;
    one that is both read and written goes in both. A launch is taken to touch the whole of each
    buffer or slice that it is given.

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
        self._noun = f"the kernel `{name}`" if name else "a kernel"
        self._stand_in = stand_in
        function, parameters = source, None
        if isinstance(source, str):
            if not isinstance(name, str):
                raise ArgumentError("give the kernel's name after its source")
            options = [options] if isinstance(options, str) else options
            function = context.call(self._compile, source, name, options)
            parameters = signatures.parameters(source, name)
        self._declarations = Declarations(self._noun, parameters, reads, writes, atomics)
        self._lease = Lease(function, context)

    def _compile(self, source: str, name: str, options: Sequence[str]) -> Any:
        package = "safecopy.sim.pycuda" if self._context.backend.simulated else "pycuda"
        compiler = import_module(f"{package}.compiler")
        # PyCUDA wraps the source in extern "C", where templates and most headers are illegal.
        has_linkage = 'extern "C"' in source
        try:
            module = compiler.SourceModule(source, options=list(options), no_extern_c=has_linkage)
        except OSError as error:
            raise BackendError(f"nvcc is needed to compile {self._noun}: {error}") from error
        try:
            return module.get_function(name)
        except self._context.backend.driver.LogicError as error:
            raise ArgumentError(f'the source has no extern "C" kernel called `{name}`') from error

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
        context.require_alive()
        stream = resolve(stream, context)
        if stream._context.twin is not context.twin:
            raise ContextError(f"{self._noun} can be launched only in a stream of its own context")
        sizes = _dimensions("grid", grid), _dimensions("block", block)
        if not 0 <= index(shared) < 2**32:
            raise ShapeError(f"cannot give a block {shared} bytes of shared memory")
        bound = self._declarations.bind(arguments)
        values, uses = [], []
        for argument, mode in bound:
            if isinstance(argument, Buffer) and mode:
                uses.append((argument._operand(mode, self._noun, stream._safecopy), mode))
                argument = np.uintp(argument._region.start)
            values.append(argument)
        packed = self._simulated(values, bound) if context.backend.simulated else pack(values)
        launch = context.backend.plain["Function._launch_kernel"]

        def call() -> None:
            launch(self._lease.inner, *sizes, packed, index(shared), stream._raw)

        try:
            context.call(operations.launch, self._noun, stream._safecopy, uses, call)
        except NotImplementedError as error:
            raise BackendError(
                f"the simulator cannot compute {self._noun}: give it a Python function as stand_in="
            ) from error

    def __repr__(self) -> str:
        return f"<Kernel: {self._noun}>"

    def _simulated(self, values: list[Any], bound: list[tuple[Any, Mode | None]]) -> bytes:
        from ..sim import arenas, kernels

        def view(buffer: Buffer[Any], mode: Mode) -> Any:
            data = arenas.bytes_at(buffer._region.start, buffer._region.end - buffer._region.start)
            if mode is Mode.READ:
                data.flags.writeable = False
            return np.ndarray(buffer.shape, buffer.dtype, data, strides=buffer._strides())

        packed = kernels.Arguments.of(values)
        if self._stand_in:
            arguments = (view(each, mode) if mode else each.copy() for each, mode in bound)
            packed.compute = partial(self._stand_in, *arguments)
        return packed


def _dimensions(what: str, size: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(index, size)) if isinstance(size, Sequence) else (index(size),)
    except TypeError as error:
        raise ArgumentError(f"{what} is an integer or a tuple of them, not {size!r}") from error
    if not 1 <= len(sizes) <= 3 or not all(0 < each < 2**31 for each in sizes):
        raise ShapeError(f"{what} takes one to three positive sizes, not {size!r}")
    return sizes
