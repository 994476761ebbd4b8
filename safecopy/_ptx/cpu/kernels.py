"""Translates a kernel and the functions that it calls, and compiles them into a library."""

from __future__ import annotations

import ctypes
import platform
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ..._system import c_libraries
from ..syntax.parser import PtxModule, UnsupportedPtxError
from .functions import CFunction, UntranslatableError, translate_function
from .operands import MAX_COPIED_PARAMETERS, KernelTranslation, function_address

RUNTIME = Path(__file__).with_name("runtime")
RECURSION_STACK = 32 << 10  # the further bytes in each of a thread's stacks, if calls can recurse
MAX_LOCAL_SIZE = 512 << 10  # bytes for each thread, as on a GPU
FEW_ACCESSES = 32  # instructions, in a kernel whose code for recording them is inlined
MAX_STATEMENTS = 200_000  # in a kernel and its callees

# The C compiler must round each operation separately, and let signed integers wrap around.
_FLAGS = ("-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing", "-w", "-lm")


class CpuKernel:
    """A kernel as C. The constructor raises `UntranslatableError` if that is not possible.

    Attributes:
        points: The `Point` for each number by which the C code names an instruction.
        variables: The module variables whose addresses a launch must supply, in order.
        parameters_read: The offset from which the kernel reads no byte of its parameters.
        shared_size: The bytes of static shared memory. Dynamic shared memory follows them.
        local_size: The bytes in a thread's stack of local memory.
        declared_local_size: How many of those are local variables, and not parameters.
        register_count: The words in a thread's stack of registers.
        needs_block_order: Whether the results may depend on the order in which the blocks run.
    """

    def __init__(self, module: PtxModule, name: str) -> None:
        state = KernelTranslation(module)
        try:
            functions = _translate_with_callees(state, name)
        except UnsupportedPtxError:
            raise UntranslatableError("its PTX is malformed, or too long to be read") from None
        self.points, self.variables = state.points, list(state.variables)
        self.cache_count, self.needs_block_order = state.cache_count, state.needs_block_order
        self.shared_size = state.shared.size + -state.shared.size % state.dynamic_shared_alignment
        spare = RECURSION_STACK if _may_recurse(functions) else 0
        self.local_size = spare + sum(each.local_size for each in functions.values())
        self.register_count = spare // 8 + sum(each.register_count for each in functions.values())
        if functions[name].local_size > MAX_LOCAL_SIZE:
            raise UntranslatableError(
                f"a thread needs over {MAX_LOCAL_SIZE:,} bytes of local memory"
            )
        self.declared_local_size = sum(
            variable.size
            for each in functions
            for variable in module.body(each).variables.values()
            if variable.space == "local"
        )
        self.uses_heap = any(each.system_call in ("malloc", "free") for each in self.points)
        self._entry: int | None = None
        self.parameters_read = state.parameters_read
        copied = min(self.parameters_read, MAX_COPIED_PARAMETERS)
        number, can_stop = function_address(module, name), int(functions[name].register_count > 0)
        self.code = "\n".join(
            [
                f"#define COPIED_PARAMETER_WORDS {-(-copied // 8)}",
                f"#define HAS_FEW_ACCESSES {int(state.cache_count <= FEW_ACCESSES)}",
                '#include "kernel.h"',
                f"enum {{ DYNAMIC_SHARED = {self.shared_size} }};",
                *(each.declarations for each in functions.values()),
                *(each.definition for each in functions.values()),
                "void run_lanes(Block *block, Warp *warp, u32 lanes) {",
                f"run_each_lane(function_{number}, {can_stop}, block, warp, lanes); }}\n",
            ]
        )

    def compile(self) -> int:
        """Return the address of the compiled `run_lanes`. Raises `BuildError` on failure."""
        if not self._entry:
            runtime()
            flags = (*_FLAGS, *_processor_flags(), f"-I{RUNTIME}")
            library = c_libraries.build("kernel", sorted(RUNTIME.glob("*.h")), flags, self.code)
            self._entry = ctypes.cast(library.run_lanes, ctypes.c_void_p).value
        return self._entry or 0


@cache
def runtime() -> ctypes.PyDLL:
    """Load the scheduler. Raises `BuildError` if it is not prebuilt and cannot be compiled."""
    return c_libraries.load("scheduler", sorted(RUNTIME.glob("*.[ch]")))


def _processor_flags() -> tuple[str, ...]:
    """Return the flags for instructions that x86-64 has only as options, if this CPU has them."""
    return (
        ("-mfma", "-mbmi", "-mbmi2")
        if platform.machine() == "x86_64" and runtime().sc_has_fma_and_bmi()
        else ()
    )


def _translate_with_callees(state: KernelTranslation, name: str) -> dict[str, CFunction]:
    functions: dict[str, CFunction] = {}
    names, statement_count = [name], 0
    for each in names:  # `names` grows during the loop
        statement_count += len(state.module.body(each).statements)
        if statement_count > MAX_STATEMENTS:
            raise UntranslatableError(f"it has over {MAX_STATEMENTS:,} instructions")
        functions[each] = translate_function(state, each)
        names += sorted(functions[each].callees.difference(names))
    return functions


def _may_recurse(functions: dict[str, CFunction]) -> bool:
    try:
        TopologicalSorter({name: each.callees for name, each in functions.items()}).prepare()
    except CycleError:
        return True
    return False
