"""A kernel whose launches are checked against what they touch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._kernels import modules
from ..._session.declarations import Declaration
from .. import contexts
from ..buffers.base import Buffer
from ..streams.streams import Stream
from .binding import Binder
from .building import build
from .launcher import Launcher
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
        context = contexts.current()
        if not isinstance(source, str | context.backend.driver.Function):
            raise ArgumentError(
                f"expected CUDA C or a PyCUDA Function, not {type(source).__name__}"
            )
        function = source
        if isinstance(source, str):
            if not isinstance(name, str):
                raise ArgumentError("give the kernel's name after its source")
            options = [options] if isinstance(options, str) else options
            function = context.call(build, context.backend, source, name, options)
        kernel_info = modules.kernel_info_of(function)
        noun = f"the kernel `{name}`" if name else kernel_info.noun
        declaration = Declaration.of(reads=reads, writes=writes, atomics=atomics)
        modes = declaration.by_position(noun, kernel_info.parameters)
        layout = context.call(compiled_layout, context.backend, function, kernel_info)
        # The hooks may know a Function's source, but its arguments are checked only for size.
        binder = Binder(noun, kernel_info.parameters if isinstance(source, str) else None, layout)
        self._launcher = Launcher(context, function, kernel_info, binder, modes, stand_in)

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Function`."""
        self._launcher.context.require_alive()
        return self._launcher.resource.inner

    def __call__(
        self,
        *arguments: Buffer[Any] | np.generic | float,
        grid: Size,
        block: Size,
        stream: Stream | None = None,
        shared: int = 0,
    ) -> None:
        """Queue a launch, with `shared` bytes of dynamic shared memory for each block."""
        self._launcher.launch(arguments, grid, block, stream, shared)

    def __repr__(self) -> str:
        return f"<Kernel: {self._launcher.binder.noun}>"
