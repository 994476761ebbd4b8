"""`Module`, CUDA C that is compiled once for several kernels, and its variables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..._cuda.backend import Backend
from ..._errors import ArgumentError, BackendError, DtypeError
from ..._kernels import modules
from ..._ptx.compiler.recipes import find_nvcc, with_globals
from ..._ptx.syntax import signatures
from ..._ptx.syntax.signatures import Parameter
from ..._session.state import session
from .. import contexts
from ..buffers import layouts
from ..buffers.base import S
from ..buffers.device import DeviceSlice
from ..buffers.storage import AdoptedStorage
from ..resources import DriverResource
from . import cpp_names
from .signatures import is_same_c_type


class Module:
    """CUDA C that is compiled and loaded once, so that several kernels share its variables.

    Pass the module to `Kernel` in place of source. The module belongs to the current context (see
    `Device`), and stays loaded for as long as it, or one of its kernels or variables, is in use.

    Args:
        source: CUDA C, or a PyCUDA module whose context is current, such as a `SourceModule`.
        names: The kernels that the compiler has to look up: each instance of a template, such as
            `"scale<float>"`, and each overload, such as `"scale(float *, int)"`. Any other kernel
            may be listed too. The types of a listed kernel's parameters are known even where a
            macro or a `typedef` hides them.
        options: Options for `nvcc`.

    Raises:
        ArgumentError: A listed name does not stand for exactly one kernel.
        DriverError: The source does not compile.
        BackendError: `nvcc` is needed, and cannot be run.

    Example:
        >>> module = sc.Module("__constant__ float weights[3];")
        >>> weights = module.variable("weights", np.float32)
        >>> weights.copy_from(np.array([1, 2, 1], np.float32))
        >>> weights.to_array().tolist()
        [1.0, 2.0, 1.0]
    """

    def __init__(
        self, source: Any, *, names: Sequence[str] = (), options: Sequence[str] = ()
    ) -> None:
        context = self._context = contexts.current()
        names, options = _strings("names", names), _strings("options", options)
        if isinstance(source, str):
            inner = context.call(_compile, context.backend, source, names, options)
        else:
            inner = getattr(source, "module", source)  # a `SourceModule` wraps the driver's module
            if not isinstance(inner, context.backend.driver.Module):
                kind = type(source).__name__
                raise ArgumentError(f"expected CUDA C or a PyCUDA module, not {kind}")
            if names or options:
                raise ArgumentError("a PyCUDA module is compiled already: omit names and options")
        self._resource = DriverResource(inner, context)
        self._info = modules.module_info_of(inner)
        self._source = self._info.recipe.source if self._info.recipe else ""
        # Reading the PTX before `get_function` keeps the hook on that method from starting the same
        # work a second time.
        ptx = self._ptx = self._info.outline()
        self._probed = {
            _without_spaces(name): cpp_names.probed(ptx, index, name)
            for index, name in enumerate(names if ptx.functions else ())
        }
        # Launches access only the variables that are listed here. The scan of the source misses
        # those that are in a namespace or a header, or that a macro declares.
        words = {
            word for each in ptx.functions.values() for word in re.findall(r"[\w$]+", each.text)
        }
        self._info.variables = self._info.variables | {
            symbol: variable.space == "const"
            for symbol, variable in ptx.variables.items()
            if variable.space != "shared" and symbol in words and "$" not in symbol
        }

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Module`. `Module(inner)` is the way back."""
        self._context.require_alive()
        return self._resource.inner

    def variable(self, name: str, dtype: type[S] | np.dtype[S]) -> DeviceSlice[S]:
        """Return a `__constant__`, `__device__` or `__managed__` variable's memory, with no copy.

        A copy or a fill of the variable is checked against the launches that use it, as for any
        buffer. The result has one dimension, and a variable that is no array has one element.

        Args:
            name: The variable's name, such as `"table"` or `"filters::table"`.
            dtype: The NumPy dtype of its elements.

        Raises:
            ArgumentError: The module has no such variable.
            DtypeError: The source gives the variable another type, or the variable's size is not a
                multiple of the dtype's.
            BackendError: The simulator needs `nvcc` for this variable, and has none.
        """
        if not isinstance(name, str):
            raise ArgumentError(f"give the variable's name, not a {type(name).__name__}")
        _, dtype = layouts.checked_shape_and_dtype((), dtype)
        symbol = {signatures.demangled(each): each for each in self._ptx.variables}.get(name, name)
        address, size = self._context.call(self._find_variable, name, symbol)
        in_source = signatures.variable_dtype(self._source, name.rpartition("::")[2])
        if in_source is not None and not is_same_c_type(dtype, in_source):
            raise DtypeError(f"the variable `{name}` is {in_source}, not {dtype}")
        if size % dtype.itemsize:
            raise DtypeError(
                f"the variable `{name}` has {size} bytes, which is no whole number of {dtype}"
            )
        allocation = session.tracker.find(address)
        assert allocation is not None
        resource = DriverResource(self._resource.inner, self._context, allocation)
        storage = AdoptedStorage(resource, self._context, allocation, allocation.region)
        return DeviceSlice._make(storage, allocation.region, (size // dtype.itemsize,), dtype)

    def _find_variable(self, name: str, symbol: str) -> tuple[int, int]:
        """Return a variable's address and size, and have the tracker know its memory."""
        backend = self._context.backend
        try:
            address, size = backend.unhooked["Module.get_global"](self._resource.inner, symbol)
        except backend.driver.LogicError as error:
            raise ArgumentError(f"the module has no variable called `{name}`") from error
        except NotImplementedError as error:
            raise BackendError(str(error)) from error
        self._info.track_global(self._resource.inner, symbol, int(address), size)
        return int(address), size

    def _function(self, name: str) -> Any:
        """Return the PyCUDA function of a kernel. The module's context must be current."""
        identifier, parameters = cpp_names.identifier(name), None
        if _without_spaces(name) in self._probed:
            symbol, parameters = self._probed[_without_spaces(name)]
        elif self._ptx.functions:
            symbol = cpp_names.kernel_symbol(self._ptx, name)
        else:  # with no PTX, as on the simulator with no compiler, no symbol can be looked up
            symbol = name = identifier
        try:
            function = self._resource.inner.get_function(symbol)
        except self._context.backend.driver.LogicError as error:
            raise ArgumentError(f'the module has no extern "C" kernel called `{name}`') from error
        modules.register_function(function, self._resource.inner, symbol)
        if symbol != name or parameters is not None:
            in_source = signatures.parameters(self._source, identifier)
            modules.kernel_info_of(function).describe(name, _named(parameters, in_source))
        return function

    def __repr__(self) -> str:
        return "<Module>"


def _named(probed: list[Parameter] | None, read: list[Parameter] | None) -> list[Parameter] | None:
    """Combine the types that a probe found with the names that were read from the source."""
    if probed is None or read is None or len(probed) != len(read):
        return read if probed is None else probed
    return [replace(each, name=other.name) for each, other in zip(probed, read, strict=True)]


def _without_spaces(name: str) -> str:
    return "".join(name.split())


def _strings(keyword: str, given: object) -> list[str]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) for each in listed):
        raise ArgumentError(f"{keyword} is a list of strings, not {given!r}")
    return list(map(str, listed))


def _compile(backend: Backend, source: str, names: list[str], options: list[str]) -> Any:
    """Compile and load the source with a probe for each name, and return the PyCUDA module."""
    load = partial(_load, backend, cpp_names.with_probes(source, names), options=options)
    try:
        # By default PyCUDA wraps source in extern "C", which keeps its kernels' names as they are.
        # Templates, overloads and most headers are illegal there.
        if 'extern "C"' not in source and all(name.isidentifier() for name in names):
            try:
                return load(no_extern_c=False)
            except backend.driver.CompileError as error:
                if '"C" linkage' not in str(error):
                    raise
        return load(no_extern_c=True)
    except backend.driver.CompileError as error:
        if wrong_name := cpp_names.error_in_name(f"{error.stdout}\n{error.stderr}", names):
            raise wrong_name from None
        raise
    except OSError as error:
        raise BackendError(f"nvcc is needed to compile CUDA C: {error}") from error


def _load(backend: Backend, source: str, **options: Any) -> Any:
    """Compile and load the source, as `SourceModule` does, and return the module."""
    if backend.simulated:
        from ...sim._pycuda.compiler import SourceModule

        return SourceModule(source, **options).module
    compiler = import_module("pycuda.compiler")
    compile_plain = modules.recording_recipes(compiler.compile_plain)
    compile_source = with_globals(compiler.compile, compile_plain=compile_plain)
    image = compile_source(source, nvcc=find_nvcc() or "nvcc", **options)
    module = backend.driver.module_from_buffer(image)
    modules.module_info_of(module, partial(modules.module_info_from_image, image))
    return module
