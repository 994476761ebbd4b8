"""`Kernel`, a CUDA kernel whose launches are checked for races."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, SupportsIndex

import numpy as np
from typing_extensions import TypeVarTuple, Unpack

from ..._errors import ArgumentError
from ..._kernels.modules import kernel_info_of
from ..._ptx.syntax.signatures import parameters as parameters_in_source
from ..._session.declarations import Declaration
from .. import contexts
from ..buffers.base import Buffer
from ..streams.pending import Pending
from ..streams.streams import Stream
from . import signatures
from .binding import ArgumentBinder
from .launcher import Launcher
from .modules import Module
from .placement import compiled_layout

Size = SupportsIndex | Sequence[SupportsIndex]
# A kernel with no signature takes any number of buffers, scalars and null pointers.
Signature = TypeVarTuple(
    "Signature", default=Unpack[tuple["Buffer[Any] | np.generic | float | None", ...]]
)


class Kernel(Generic[Unpack[Signature]]):
    """A `__global__` function, compiled from CUDA C or wrapping a PyCUDA `Function`.

    Call the kernel to launch it. The kernel belongs to the current context (see `Device`), and may
    be used from any thread.

    A kernel may have a signature, as in `Kernel[Out[np.float32], In[np.uint8], float](...)`. A
    pointer is `In[T]`, `Out[T]` or `InOut[T]`, with `| None` if it may be null. A value is `int`,
    `float`, `bool` or a NumPy type. A type checker then checks each launch's arguments. At run
    time, the signature is checked against the compiled kernel, and the arguments against both.

    With or without a signature, what a launch reads and writes is worked out from the kernel's PTX.
    To override that for a parameter, list the parameter in `reads`, `writes` or `atomics`, by name
    or by position from 0. A parameter that is both read and written goes in both lists. With no
    PTX, a launch touches the whole of a listed buffer or slice. Names need source in which no macro
    hides the parameters.

    Args:
        source: CUDA C, a `Module`, or a PyCUDA `Function` whose context is current.
        name: The kernel's name, which is required with CUDA C or a `Module`. It may be a C++ name,
            such as `"filters::blur"`, `"scale<float>"` or the overload `"scale(float *, int)"`.
        reads: The pointer parameters that the kernel reads.
        writes: The pointer parameters that the kernel writes.
        atomics: The pointer parameters that the kernel accesses atomically.
        stand_in: A Python function that the simulator calls in place of the kernel's own code. It
            is ignored on a GPU. It is called once for each launch, with an array in place of each
            buffer. A buffer that is declared only as read is read-only.
        options: Options for `nvcc`.

    Raises:
        ArgumentError: The name does not stand for exactly one kernel. Or a listed parameter does
            not exist or is not a pointer. Or the signature has a wrong length or role, or confuses
            a pointer and a value.
        DtypeError: A type in the signature is not that of the kernel's parameter.
        DriverError: The source does not compile.
        BackendError: `nvcc` is needed, and cannot be run.

    Example:
        >>> source = "__global__ void times(int *x, int k) { x[threadIdx.x] *= k; }"
        >>> times = sc.Kernel[sc.InOut[np.int32], int](source, "times")
        >>> device = sc.DeviceBuffer.from_array([1, 2, 3], np.int32)
        >>> times(device, 2, grid=1, block=3).wait()
        >>> device.to_array().tolist()
        [2, 4, 6]
    """

    _signature: ClassVar[tuple[object, ...] | None] = None  # the types between the brackets

    if not TYPE_CHECKING:

        def __class_getitem__(cls, types):
            # `Generic` would tell an instance of its types only after `__init__` has returned.
            if cls._signature is not None:  # the types are for the signature's type variables
                return Kernel[tuple[cls._signature][types].__args__]
            signature = types if isinstance(types, tuple) else (types,)
            return type(
                cls.__name__, (cls,), {"_signature": signature, "__module__": cls.__module__}
            )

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
        signature = None if self._signature is None else [*map(signatures.read, self._signature)]
        declaration = Declaration.of(reads=reads, writes=writes, atomics=atomics)
        context = source._context if isinstance(source, Module) else contexts.current()
        is_function = isinstance(source, context.backend.driver.Function)
        if not (is_function or isinstance(source, str | Module)):
            raise ArgumentError(
                f"expected CUDA C, a Module or a PyCUDA Function, not {type(source).__name__}"
            )
        function = source
        if not is_function:
            if not isinstance(name, str):
                raise ArgumentError("give the kernel's name after its source")
            if isinstance(source, str):
                names = [name] if _needs_probe(source, name, signature is not None) else []
                source = Module(source, names=names, options=options)
            elif options:
                raise ArgumentError("a Module is compiled already: give the options to the Module")
            function = context.call(source._function, name)
        kernel_info = kernel_info_of(function)
        noun = f"the kernel `{name}`" if name else kernel_info.noun
        modes = declaration.by_position(noun, kernel_info.parameters)
        layout = context.call(compiled_layout, context.backend, function, kernel_info)
        # With no signature, a `Function`'s arguments are checked only for size, even if the hooks
        # saw its source.
        parameters = None if is_function else kernel_info.parameters
        if signature is not None:
            parameters = signatures.check(signature, kernel_info, layout, modes)
        binder = ArgumentBinder(noun, parameters, layout, signature)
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
        *arguments: Unpack[Signature],
        grid: Size,
        block: Size,
        stream: Stream | None = None,
        shared: SupportsIndex = 0,
    ) -> Pending[None]:
        """Queue a launch.

        Each argument is placed where the compiled kernel expects it. The layout comes from the
        kernel's PTX, or else from the driver (CUDA 12.4 or later). If neither has it, sizes are not
        checked, and a launch on a GPU refuses a struct or a complex number whose offset depends on
        its alignment.

        Args:
            *arguments: For each parameter, a buffer of any kind, None for a null pointer, or a
                NumPy scalar. Where the source gives a plain C type, the argument is checked against
                that type, and a Python number is converted to it. Pass a vector type or a struct as
                a structured scalar of the C type's size, padding included.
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
            LayoutError: A buffer is a stepped slice, or is read-only and given as an output.
            ShapeError: `grid`, `block` or `shared` is out of range.
            ContextError: `stream` belongs to another context.
            DriverError: The driver refused the launch.
            BackendError: The simulator cannot compute the kernel, which has no stand-in.
        """
        return self._launcher.launch(arguments, grid, block, stream, shared)

    def __repr__(self) -> str:
        return f"<Kernel: {self._launcher.binder.noun}>"


def _needs_probe(source: str, name: str, has_signature: bool) -> bool:
    """Must the compiler be asked for the kernel's symbol, or for types that the text hides?"""
    if not name.isidentifier():
        return True
    if not has_signature or name.startswith("_Z"):  # a mangled symbol is no name in C++
        return False
    parameters = parameters_in_source(source, name)
    return parameters is None or any(each.dtype is None for each in parameters)
