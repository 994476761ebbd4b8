"""A loaded module's code and variables. PyCUDA's `Module` wraps this."""

from __future__ import annotations

import re
from math import prod

from .._ptx.compiler.recipes import Recipe
from .._ptx.cpu.functions import UntranslatableError
from .._ptx.cpu.kernels import CpuKernel
from .._ptx.cpu.operands import function_address
from .._ptx.syntax import signatures
from .._ptx.syntax.c_text import code_only
from .._ptx.syntax.parser import PtxModule, Statement
from .._ptx.syntax.variables import Variable
from .._system.finalizers import when_dropped
from . import _arenas, _errors, _memory, _queues
from ._contexts import current

_EXTERN_C = 'extern "C" {\n'  # the line that `SourceModule` puts before the program's source


class CuModule:
    """The driver's state for one module.

    With no compiler there is no PTX. Names are then looked up in the source text, so that kernels
    with stand-ins can still be used.
    """

    def __init__(self, ptx: str | None, recipe: Recipe | None) -> None:
        self.cu_context = current()._cu_context
        self.recipe = recipe
        self.ptx = None if ptx is None else PtxModule(ptx)
        self.code = code_only(recipe.source) if recipe else ""
        self._kernels: dict[str, CpuKernel] = {}
        self._variables: dict[str, _arenas.Block] = {}  # each is allocated when it is first needed
        self._token = when_dropped(_free_variables, self._variables)

    def has_kernel(self, name: str) -> bool:
        if self.ptx:
            return name in self.ptx.functions and self.ptx.functions[name].is_kernel
        # The name may be mangled, or come from token pasting or from a header.
        may_be_generated = name.startswith("_Z") or "##" in self.code or "#include" in self.code
        return may_be_generated or bool(re.search(rf"\b{re.escape(name)}\b", self.code))

    def kernel(self, name: str) -> CpuKernel:
        """Return a kernel's translation. Raises `NotSimulatedError` if there can be none."""
        if self.ptx is None:
            raise _errors.no_compiler(name, self.recipe.problem if self.recipe else None)
        try:
            return self._kernels.get(name) or self._kernels.setdefault(
                name, CpuKernel(self.ptx, name)
            )
        except UntranslatableError as error:
            raise _errors.NotSimulatedError(
                f"the simulator cannot compute the kernel `{name}`: {error}"
                f"{self.source_of(error.statement)}. Give it a Python stand-in, or use a GPU."
            ) from None

    def source_of(self, statement: Statement | None) -> str:
        """Return a clause that names a statement's line of source, or "" if that is not known."""
        if not (self.ptx and statement and statement.source_line):
            return ""
        file, line = statement.source_line
        path = self.ptx.files.get(file, "its source")
        if not (self.recipe and path.endswith("kernel.cu")):
            return f", at line {line} of {path}"
        text = "".join(self.recipe.source.split("\n")[line - 1 : line]).strip()
        line -= self.recipe.source.startswith(_EXTERN_C)
        return f", at line {line} of its source: `{text[:200]}`"

    def variable(self, name: str) -> _arenas.Block:
        """Return the memory of a `__device__`, `__constant__` or `__managed__` variable."""
        with _queues.atomically():
            if name not in self._variables:
                variable = self._declaration(name)
                kind: _arenas.Kind = "managed" if variable.is_managed else "device"
                # It is stored first, since its initializer may lead back to its own address.
                block = self._variables[name] = _arenas.allocate(
                    variable.size, kind, self.cu_context
                )
                data = variable.initial_bytes(self._address_of).ljust(block.size, b"\0")
                _arenas.bytes_at(block.start, block.size).data[:] = data
            return self._variables[name]

    def _address_of(self, name: str) -> int:
        if self.ptx and name not in self.ptx.variables:
            # A table of virtual functions may name one that is only declared. Calling 0 is a fault.
            return function_address(self.ptx, name) if name in self.ptx.functions else 0
        return self.variable(name).start

    def _declaration(self, name: str) -> Variable:
        if self.ptx:
            variable = self.ptx.variables.get(name)
            if not (variable and variable.size) or variable.space == "shared":
                raise _errors.LogicError("cuModuleGetGlobal failed: named symbol not found")
            return variable
        pattern = rf"__(?:constant|device)__([\w\s]+)\b{re.escape(name)}\s*((?:\[\d+\])*)\s*;"
        found = re.search(pattern, self.code)
        dtype = signatures.dtype_of(found[1].replace("__constant__", "")) if found else None
        if found is None or dtype is None:
            raise _errors.NotSimulatedError(
                f"the global `{name}` has no plain type and size, or has an initializer, so it is "
                f"simulated only with a compiler: {self.recipe and self.recipe.problem}"
            )
        size = dtype.itemsize * prod(map(int, re.findall(r"\d+", found[2])))
        return Variable("global", size, dtype.alignment, dtype.itemsize, "", is_managed=False)


def _free_variables(variables: dict[str, _arenas.Block]) -> None:
    for block in variables.values():
        _memory.release(block)
