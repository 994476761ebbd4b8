"""`Kernel`, a CUDA kernel whose launches are checked for races."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._kernels import modules
from ..._session.declarations import Declaration
from .. import contexts
from ..buffers.base import Buffer
from ..streams.pending import Pending
from ..streams.streams import Stream
from .binding import ArgumentBinder
from .building import build
from .launcher import Launcher
from .placement import compiled_layout

Size = int | Sequence[int]


class Kernel:
    """A `__global__` function, compiled from CUDA C or wrapping a PyCUDA `Function`.

    Call the kernel to launch it. What a launch reads and writes is worked out from the kernel's
    PTX. To override that for a parameter, list the parameter in `reads`, `writes` or `atomics`, by
    name or by position from 0. A parameter that is both read and written goes in both lists. With
    no PTX, a launch touches the whole of a listed buffer or slice. Names need source in which no
    macro hides the parameters.

    The kernel belongs to the current context (see `Device`), and may be used from any thread.

    Args:
        source: CUDA C, or a PyCUDA `Function` whose context is current. Source that never says
            `extern "C"` is wrapped in it.
        name: The kernel's name, which is required with CUDA C.
        reads: The pointer parameters that the kernel reads.
        writes: The pointer parameters that the kernel writes.
        atomics: The pointer parameters that the kernel accesses atomically.
        stand_in: A Python function that the simulator calls in place of the kernel's own code. It
            is ignored on a GPU. It is called once for each launch, with an array in place of each
            buffer. A buffer that is declared only as read is read-only.
        options: Options for `nvcc`.

    Raises:
        ArgumentError: The source has no such kernel, or a listed parameter does not exist or is not
            a pointer.
        DriverError: The source does not compile.
        BackendError: `nvcc` is needed, and cannot be run.

    Example:
        >>> source = "__global__ void twice(int *x) { x[threadIdx.x] *= 2; }"
        >>> def twice_in_python(x):
        ...     x *= 2
        >>> twice = sc.Kernel(source, "twice", reads=["x"], writes=["x"], stand_in=twice_in_python)
        >>> device = sc.DeviceBuffer.from_array([1, 2, 3], np.int32)
        >>> twice(device, grid=1, block=3).wait()
        >>> device.to_array().tolist()
        [2, 4, 6]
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
        # A `Function`'s arguments are checked only for size, even if the hooks saw its source.
        binder = ArgumentBinder(
            noun, kernel_info.parameters if isinstance(source, str) else None, layout
        )
        self._launcher = Launcher(context, function, kernel_info, binder, modes, stand_in)

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Function`. `Kernel(function)` is the way back.

        Unless the hooks are installed, safecopy does not see launches that you make through it.
        """
        self._launcher.context.require_alive()
        return self._launcher.resource.inner

    def __call__(
        self,
        *arguments: Buffer[Any] | np.generic | float,
        grid: Size,
        block: Size,
        stream: Stream | None = None,
        shared: int = 0,
    ) -> Pending[None]:
        """Queue a launch.

        Each argument is placed where the compiled kernel expects it. The layout comes from the
        kernel's PTX, or else from the driver (CUDA 12.4 or later). If neither has it, sizes are not
        checked, and a launch on a GPU refuses a struct or a complex number whose offset depends on
        its alignment.

        Args:
            *arguments: For each parameter, a buffer of any kind or a NumPy scalar. Where the source
                gives a plain C type, the argument is checked against that type, and a Python number
                is converted to it. Pass a vector type or a struct as a structured scalar of the C
                type's size, padding included.
            grid: The number of blocks, as an integer or a tuple of up to three.
            block: The number of threads in a block, as an integer or a tuple of up to three.
            stream: The stream to launch in. None means the default stream.
            shared: The bytes of dynamic shared memory for each block.

        Returns:
            A `Pending` for the launch, whose `wait` returns None. Pass it to another stream's
            `wait_for`, or drop it.

        Raises:
            HazardError: The launch races with work in flight.
            ArgumentError: The number of arguments is wrong, or one is of the wrong kind.
            DtypeError: An argument does not match its parameter's type or size.
            LayoutError: A buffer is a stepped slice.
            ShapeError: `grid`, `block` or `shared` is out of range.
            ContextError: `stream` belongs to another context.
            DriverError: The driver refused the launch.
            BackendError: The simulator cannot compute the kernel, which has no stand-in.
        """
        return self._launcher.launch(arguments, grid, block, stream, shared)

    def __repr__(self) -> str:
        return f"<Kernel: {self._launcher.binder.noun}>"
