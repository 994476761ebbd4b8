"""PyCUDA's `Module` and `Function`. A launch queues a call of the kernel's Python stand-in."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from .._ptx.compiler.recipes import Recipe
from .._ptx.syntax import signatures
from .._ptx.syntax.arguments import pack, prepared_layout, pycuda_layout
from . import _arenas, _errors, _stand_ins
from ._constants import MAX_BLOCK, MAX_GRID, MAX_THREADS
from ._contexts import Context, current
from ._memory import DeviceAllocation, ManagedAllocation, Pointer, mem_alloc
from ._streams import Stream, resolve_stream


class Arguments(bytes):
    """A launch's packed arguments, together with the unpacked values that a stand-in needs."""

    values: list[Any]
    compute: Callable[[], object] | None = None  # a typed `Kernel`'s stand-in, with its arguments

    @staticmethod
    def of(packed: bytes, values: list[Any]) -> Arguments:
        arguments = Arguments(packed)
        arguments.values = [value.copy() for value in values]
        return arguments


@_errors.unsimulated_methods("get_texref", "get_surfref")
class Module:
    def __init__(self, recipe: Recipe) -> None:
        self._context = current()
        self._recipe = recipe
        self._code = signatures.code_only(recipe.source)
        self._globals: dict[str, tuple[DeviceAllocation, int]] = {}

    def get_function(self, name: str) -> Function:
        # A kernel's name may come from token pasting or from a header, which are not expanded here.
        may_be_generated = "##" in self._code or "#include" in self._code
        if not may_be_generated and not re.search(rf"\b{re.escape(name)}\b", self._code):
            raise _errors.LogicError("cuModuleGetFunction failed: named symbol not found")
        return Function(self, name)

    def get_global(self, name: str) -> tuple[int, int]:
        if name not in self._globals:
            variable = rf"__(?:constant|device)__([\w\s]+)\b{re.escape(name)}\s*((?:\[\d+\])*)\s*;"
            found = re.search(variable, self._code)
            dtype = signatures.dtype_of(found[1].replace("__constant__", "")) if found else None
            if found is None or dtype is None:
                what = f"The global `{name}`, unless plainly declared with no initializer,"
                raise _errors.not_simulated(what)
            size = dtype.itemsize * prod(map(int, re.findall(r"\d+", found[2])))
            self._globals[name] = mem_alloc(size), size
            _arenas.bytes_at(int(self._globals[name][0]), size).fill(0)
        allocation, size = self._globals[name]
        return int(allocation), size


@_errors.unsimulated_methods(
    "prepared_timed_call", "param_set_texref", "get_attribute", "set_attribute"
)
class Function:
    def __init__(self, module: Module, name: str) -> None:
        self._module = module
        self._name = name
        self._parameters = signatures.parameters(module._code, name)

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
        if time_kernel or texrefs:
            raise _errors.not_simulated("Timing a kernel, or giving it textures,")
        if block is None:
            raise ValueError("must specify block size")
        if len(block) != 3:
            raise TypeError("a block has three dimensions")
        values = [_argument_value(index, arg) for index, arg in enumerate(args)]
        arguments = Arguments.of(pack(values, pycuda_layout(values)), values)
        for arg in args:
            if hasattr(arg, "pre_call"):
                arg.pre_call(stream)
        self._launch_kernel(grid, block, arguments, shared, stream)
        outputs = [arg for arg in args if hasattr(arg, "post_call")]
        if outputs and stream is None:
            Context.synchronize()
        for output in outputs:
            output.post_call(stream)
        return None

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

    def __getattr__(self, name: str) -> Any:
        raise _errors.no_attribute("Function", name)

    def set_cache_config(self, preference: object) -> None:
        """Do nothing: the simulator has no cache."""

    def _launch_kernel(
        self, grid: Any, block: Any, arguments: Arguments, shared: int, stream: Stream | None
    ) -> None:
        cu_stream = resolve_stream(stream)
        if cu_stream.cu_context is not self._module._context._cu_context:
            raise _errors.invalid_handle("cuLaunchKernel")
        for sizes, limits in ((grid, MAX_GRID), (block, MAX_BLOCK)):
            pairs = zip(sizes, limits, strict=False)
            fits = (0 < _errors.unsigned(size) <= limit for size, limit in pairs)
            if len(sizes) > 3 or not all(fits) or prod(block) > MAX_THREADS:
                raise _errors.invalid_argument("cuLaunchKernel")
        name = self._name
        compute = arguments.compute or _stand_ins.bind(name, self._parameters, arguments.values)
        cu_stream.enqueue(compute and partial(_stand_ins.run, name, compute, cu_stream.cu_context))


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
