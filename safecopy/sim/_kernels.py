"""PyCUDA's `Module` and `Function`. A launch queues the kernel's stand-in, or else its own code."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._ptx.compiler.recipes import Recipe
from .._ptx.cpu.launches import Size
from .._ptx.syntax import signatures
from .._ptx.syntax.arguments import pack, parameters_in, prepared_layout, ptx_layout, pycuda_layout
from .._system.c_libraries import BuildError
from . import _errors, _stand_ins
from ._attributes import device_attribute
from ._constants import MAX_BLOCK, MAX_GRID, MAX_THREADS, function_attribute
from ._contexts import Context
from ._launches import OnRecorded, QueuedLaunch
from ._memory import ManagedAllocation, Pointer
from ._modules import CuModule
from ._streams import Event, Stream, resolve_stream

# The bytes of shared memory for a block: by default, and if the function asks for more.
DEFAULT_MAX_SHARED = device_attribute.MAX_SHARED_MEMORY_PER_BLOCK._device_value
MAX_SHARED = device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN._device_value
# Only a machine-code compiler could count a kernel's registers. This many allow full occupancy.
NOMINAL_REGISTERS = 32
_SETTABLE = (
    function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES,
    function_attribute.PREFERRED_SHARED_MEMORY_CARVEOUT,
)


class Arguments(bytes):
    """A launch's packed arguments, together with the unpacked values that a stand-in needs."""

    values: list[Any]
    compute: Callable[[], object] | None = None  # a typed `Kernel`'s stand-in, with its arguments
    # If this is set, the launch's accesses are recorded, and it is called with them each time the
    # launch has run. It gets None if the launch failed or was not computed from PTX.
    on_recorded: OnRecorded | None = None

    @staticmethod
    def of(packed: bytes, values: list[Any]) -> Arguments:
        arguments = Arguments(packed)
        arguments.values = [value.copy() for value in values]
        return arguments


class Module:
    def __init__(self, ptx: str | None, recipe: Recipe | None = None) -> None:
        self._cu_module = CuModule(ptx, recipe)
        self._recipe = recipe  # the hooks read this
        self._attributes: dict[tuple[str, function_attribute], int] = {}  # from `set_attribute`

    def get_function(self, name: str | bytes) -> Function:
        if not self._cu_module.has_kernel(name := os.fsdecode(name)):
            raise _errors.LogicError("cuModuleGetFunction failed: named symbol not found")
        return Function(self, name)

    def get_global(self, name: str | bytes) -> tuple[int, int]:
        block = self._cu_module.variable(os.fsdecode(name))
        return block.start, block.size

    # Since CUDA 12, a source cannot declare a texture or surface reference.

    def get_texref(self, name: str) -> NoReturn:
        raise _errors.LogicError("cuModuleGetTexRef failed: named symbol not found")

    def get_surfref(self, name: str) -> NoReturn:
        raise _errors.LogicError("cuModuleGetSurfRef failed: named symbol not found")


def ptx_in(buffer: Any, call: str) -> str:
    """Return the PTX of an image that was given to the driver's function `call`."""
    image = bytes(memoryview(buffer)).rstrip(b"\0")
    if image.startswith((b"\x7fELF", b"\x50\xed\x55\xba")):  # a cubin or a fatbin
        raise _errors.not_simulated("A module of machine code, as opposed to PTX,")
    if not re.search(rb"^\s*\.version\s", image, re.MULTILINE):
        raise _errors.LogicError(f"{call} failed: device kernel image is invalid")
    return image.decode(errors="replace")


def module_from_buffer(buffer: Any, options: object = (), message_handler: Any = None) -> Module:
    module = Module(ptx_in(buffer, "cuModuleLoadDataEx"))
    if message_handler:
        message_handler(True, "", "")
    return module


def module_from_file(filename: str) -> Module:
    try:
        return module_from_buffer(Path(filename).read_bytes())
    except OSError:
        raise _errors.RuntimeError("cuModuleLoad failed: file not found") from None


@_errors.unsimulated_methods("param_set_texref")
class Function:
    def __init__(self, module: Module, name: str) -> None:
        self._module, self._cu_module = module, module._cu_module
        self._name = name
        self._parameters = signatures.parameters(self._cu_module.code, name)
        # From the PTX, if there is any: the size of the packed arguments, and `__launch_bounds__`.
        ptx = self._cu_module.ptx
        layout = ptx_layout((ptx and parameters_in(ptx, name)) or ())
        self._parameters_size = layout[-1].stop if layout else 0
        bounds = ptx and re.search(r"\.(?:max|req)ntid([\d,\s]+)", ptx.functions[name].directives)
        self._max_threads = prod(map(int, re.findall(r"\d+", bounds[1]))) if bounds else MAX_THREADS

    def __call__(
        self,
        *args: Any,
        block: Sequence[int] | None = None,
        grid: Sequence[int] = (1, 1),
        stream: Stream | None = None,
        shared: int = 0,
        texrefs: Sequence[object] = (),
        time_kernel: bool = False,
    ) -> float | None:
        if texrefs:
            raise _errors.not_simulated("Giving a kernel texture references")
        if time_kernel and stream is not None:
            raise AssertionError("Can't time the kernel on an asynchronous invocation")
        if block is None:
            raise ValueError("must specify block size")
        if len(block) != 3:
            raise TypeError("a block has three dimensions")
        values = [_argument_value(index, arg) for index, arg in enumerate(args)]
        arguments = Arguments.of(pack(values, pycuda_layout(values)), values)
        for arg in args:
            if hasattr(arg, "pre_call"):
                arg.pre_call(stream)
        if time_kernel:
            Context.synchronize()
        started = time.perf_counter()
        self._launch_kernel(grid, block, arguments, shared, stream)
        outputs = [arg for arg in args if hasattr(arg, "post_call")]
        if (outputs or time_kernel) and stream is None:
            Context.synchronize()
        seconds = time.perf_counter() - started
        for output in outputs:
            output.post_call(stream)
        return seconds if time_kernel else None

    def prepare(
        self, arg_types: Sequence[Any], texrefs: Sequence[object] | None = None
    ) -> Function:
        self.texrefs = texrefs or []
        self.arg_format = "".join(map(_struct_format, arg_types))
        return self

    def prepared_call(self, grid: Any, block: Any, *args: Any, shared_size: int = 0) -> None:
        self.prepared_async_call(grid, block, None, *args, shared_size=shared_size)

    def prepared_async_call(
        self, grid: Any, block: Any, stream: Stream | None, *args: Any, shared_size: int = 0
    ) -> None:
        dtypes, layout = prepared_layout(self.arg_format)
        if len(dtypes) != len(args):
            raise TypeError(f"prepared for {len(dtypes)} arguments, and given {len(args)}")
        values = list(map(_prepared_value, dtypes, args))
        arguments = Arguments.of(pack(values, layout), values)
        self._launch_kernel(grid, block, arguments, shared_size, stream)

    def prepared_timed_call(
        self, grid: Any, block: Any, *args: Any, shared_size: int = 0
    ) -> Callable[[], float]:
        start = Event().record()
        self.prepared_call(grid, block, *args, shared_size=shared_size)
        end = Event().record()
        return lambda: end.synchronize().time_since(start) / 1000

    def __getattr__(self, name: str) -> int:
        if name.upper() not in function_attribute.__members__:
            raise _errors.no_attribute("Function", name)
        return self.get_attribute(function_attribute[name.upper()])

    def get_attribute(self, attribute: function_attribute) -> int:
        if (self._name, attribute) in self._module._attributes:
            return self._module._attributes[self._name, attribute]
        ptx = self._cu_module.ptx
        match function_attribute(attribute).name:
            case "MAX_THREADS_PER_BLOCK":
                return self._max_threads
            case "SHARED_SIZE_BYTES":
                return self._cu_module.kernel(self._name).shared_size
            case "LOCAL_SIZE_BYTES":
                return self._cu_module.kernel(self._name).declared_local_size
            case "CONST_SIZE_BYTES" if ptx:
                return sum(each.size for each in ptx.variables.values() if each.space == "const")
            case "MAX_DYNAMIC_SHARED_SIZE_BYTES":
                return DEFAULT_MAX_SHARED - self.shared_size_bytes
            case "PREFERRED_SHARED_MEMORY_CARVEOUT":
                return -1
            case "NUM_REGS":
                return NOMINAL_REGISTERS
            case "PTX_VERSION" | "BINARY_VERSION":
                major, minor = Context.get_device().compute_capability()
                return 10 * major + minor
            case "CACHE_MODE_CA":
                return 0
        raise _errors.invalid_argument("cuFuncGetAttribute")

    def set_attribute(self, attribute: function_attribute, value: int) -> None:
        is_size = attribute == function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
        allowed = range(MAX_SHARED - self.shared_size_bytes + 1) if is_size else range(-1, 101)
        if attribute not in _SETTABLE or value not in allowed:
            raise _errors.invalid_argument("cuFuncSetAttribute")
        self._module._attributes[self._name, attribute] = value

    def set_cache_config(self, preference: object) -> None:
        """Do nothing: the simulator has no cache."""

    def _launch_kernel(
        self, grid: Any, block: Any, arguments: Arguments, shared: int, stream: Stream | None
    ) -> None:
        cu_stream, name = resolve_stream(stream), self._name
        if cu_stream.cu_context is not self._cu_module.cu_context:
            raise _errors.invalid_handle("cuLaunchKernel")
        grid, block = _checked_size(grid, MAX_GRID), _checked_size(block, MAX_BLOCK)
        if prod(block) > self._max_threads:
            raise _errors.invalid_argument("cuLaunchKernel")
        compute = arguments.compute or _stand_ins.bind(name, self._parameters, arguments.values)
        if compute is None:
            try:
                cu_stream.enqueue(self._compiled_launch(grid, block, arguments, shared).start)
                return
            except _errors.NoCompilerError as error:
                _stand_ins.skip_or_raise(name, error)
        on_recorded = arguments.on_recorded
        cu_stream.enqueue(partial(_stand_ins.run, name, compute, cu_stream.cu_context, on_recorded))

    def _compiled_launch(
        self, grid: Size, block: Size, arguments: Arguments, shared: int
    ) -> QueuedLaunch:
        cu_module, name = self._cu_module, self._name
        kernel = cu_module.kernel(name)
        if _errors.unsigned(shared) > self.max_dynamic_shared_size_bytes:
            raise _errors.LogicError(
                f"cuLaunchKernel failed: invalid argument: the kernel `{name}` would have "
                f"{kernel.shared_size + shared:,} bytes of shared memory, which is over its limit"
            )
        # The driver accepts too few bytes too, and the kernel then reads garbage.
        if not kernel.parameters_read <= len(arguments) <= self._parameters_size:
            raise _errors.LaunchError(
                f"cuLaunchKernel failed: the parameters of the kernel `{name}` take "
                f"{self._parameters_size} bytes, and the arguments take {len(arguments)}"
            )
        try:
            kernel.compile()
        except BuildError as error:
            raise _errors.no_compiler(name, f"{error}; install gcc or clang") from error
        variables = [cu_module.variable(each).start for each in kernel.variables]
        return QueuedLaunch(
            cu_module,
            name,
            kernel,
            grid,
            block,
            shared,
            bytes(arguments),
            variables,
            arguments.on_recorded,
        )


def _checked_size(size: Sequence[int], limits: Size) -> Size:
    """Return a grid's or a block's size in three dimensions."""
    pairs = zip(size, limits, strict=False)
    if len(size) > 3 or not all(0 < _errors.unsigned(each) <= limit for each, limit in pairs):
        raise _errors.invalid_argument("cuLaunchKernel")
    x, y, z, *_ = *size, 1, 1, 1
    return x, y, z


def _argument_value(index: int, arg: Any) -> Any:
    """Convert an argument of `Function.__call__` to the NumPy value that the kernel receives."""
    if isinstance(arg, np.ndarray) and isinstance(arg.base, ManagedAllocation):
        return np.uintp(int(arg.base))
    if isinstance(arg, np.number | np.void | np.ndarray):
        return arg
    if isinstance(arg, Pointer):
        return np.uintp(int(arg))
    if hasattr(arg, "get_device_alloc"):
        return np.uintp(int(arg.get_device_alloc()))
    if hasattr(arg, "__cuda_array_interface__"):
        return np.uintp(arg.__cuda_array_interface__["data"][0])
    if hasattr(arg, "gpudata"):
        return np.uintp(int(arg.gpudata))
    raise TypeError(f"invalid type on parameter #{index} (0-based)")


def _struct_format(arg_type: Any) -> str:
    """Return the `struct` format of one of the types given to `Function.prepare`."""
    if isinstance(arg_type, str):
        return arg_type
    if isinstance(arg_type, type) and issubclass(arg_type, np.number):
        arg_type = np.dtype(arg_type)
    if not isinstance(arg_type, np.dtype):
        return "P"
    return f"{arg_type.itemsize}s" if arg_type.kind == "V" else str(arg_type.char)


def _prepared_value(dtype: np.dtype[Any], arg: Any) -> Any:
    """Convert an argument of a prepared call to the type that it was prepared with."""
    if dtype.kind == "V":  # a struct, which PyCUDA truncates or pads to the prepared size
        return np.void(bytes(memoryview(arg))[: dtype.itemsize].ljust(dtype.itemsize, b"\0"))
    return dtype.type(int(arg) if isinstance(arg, Pointer) else arg)
