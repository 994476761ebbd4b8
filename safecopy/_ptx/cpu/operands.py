"""Turns PTX names and operands into C expressions, and lays out the memory that they refer to.

Every register becomes a `u64`, of which an n-bit instruction uses the low n bits. The address of a
shared variable is its offset in the block's shared memory. Any other address is a real one.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..._system.properties import cached_property
from ..instructions import FLOAT_FORMULAS
from ..syntax.arguments import ptx_layout
from ..syntax.literals import literal
from ..syntax.parser import PtxModule, Scope, Statement, read_parameters
from ..syntax.variables import NAME, Variable
from .types import NotCoveredError

MAX_COPIED_PARAMETERS = 256  # bytes that are copied to `Constants` for each turn of a warp

RESERVED_SHARED_SIZE = 1024  # bytes, which cooperative groups use for tiles of several warps

_MOVED_NAME = re.compile(rf"\bmov\.\w+\s+{NAME}\s*,\s*({NAME})")
_SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"constants->{name}.{axis}"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for axis in "xyz"
    },
    "WARP_SZ": "WARP_SIZE",
    "%laneid": "LANE",
    "%lanemask_eq": "1u << LANE",
    "%lanemask_lt": "low_bits(LANE)",
    "%lanemask_le": "low_bits(LANE + 1)",
    "%lanemask_gt": "~low_bits(LANE + 1)",
    "%lanemask_ge": "~low_bits(LANE)",
    "%warpid": "t->warp - block->warps",
    "%nwarpid": "64",
    "%smid": "block->linear_index % MULTIPROCESSORS",
    "%nsmid": "MULTIPROCESSORS",
    "%dynamic_smem_size": "block->launch.dynamic_shared_size",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "block->nanoseconds()"),
    # Cooperative groups find their workspace here. Only a cooperative launch has one.
    **dict.fromkeys(("%envreg1", "%envreg2"), "0"),
}


@dataclass(frozen=True)
class Point:
    """An instruction at which a thread can stop or fault, with what a message says about it."""

    statement: Statement
    access: str = ""  # such as "writes 4 bytes"
    is_shared: bool = False
    system_call: str = ""
    mode: str = ""  # of the access: "read", "write" or "atomic"


class MemoryLayout:
    """Gives each variable an offset when it is first used."""

    def __init__(self) -> None:
        self.size = 0
        self._offsets: dict[Hashable, int] = {}

    def offset(self, key: Hashable, size: int, alignment: int) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.size + -self.size % alignment
            self.size = self._offsets[key] + size
        return self._offsets[key]


@dataclass
class KernelTranslation:
    """What the functions of one kernel share while they are translated."""

    module: PtxModule
    points: list[Point] = field(default_factory=list)
    variables: dict[str, int] = field(default_factory=dict)  # indexes into `Launch.variables`
    shared: MemoryLayout = field(default_factory=MemoryLayout)
    dynamic_shared_alignment: int = 1
    parameters_read: int = 0  # the kernel reads no byte of its parameters from this offset on
    cache_count: int = 0  # how many `AddressCache` objects have been given out
    # Whether the results may depend on the order of the blocks, as they do with atomics.
    needs_block_order: bool = False

    @cached_property
    def pointed_to_functions(self) -> list[str]:
        """The device functions whose addresses are in an initializer, or moved to a register."""
        functions, variables = self.module.functions, self.module.variables
        named = {name for each in functions.values() for name in _MOVED_NAME.findall(each.text)}
        named.update(name for x in variables.values() for name in re.findall(NAME, x.initializer))
        return [name for name, each in functions.items() if name in named and not each.is_kernel]


def function_address(module: PtxModule, name: str) -> int:
    """Return the number that stands for a function in a pointer, in all of a module's kernels."""
    return 16 * (1 + list(module.functions).index(name))


class FunctionTranslation:
    """Translates the operands of one function, and notes what the current statement does.

    The function's *frame* is its part of the thread's local memory. A device function's frame
    begins with its results and its parameters.
    """

    def __init__(self, kernel: KernelTranslation, name: str) -> None:
        self.kernel, self.name = kernel, name
        self.body = kernel.module.body(name)
        self.number = function_address(kernel.module, name)  # for the names of its C definitions
        function = kernel.module.functions[name]
        self.is_kernel = function.is_kernel
        self.frame = MemoryLayout()
        self.registers: dict[Hashable, int] = {}  # the C variable `r3` has the number 3
        self.stop_count = 0
        # The registers of which some instruction may see the bits, and not just the number.
        self.read_as_bits = {
            name
            for each in self.body.statements
            if each.modifiers[-1:] != ("f32",) or each.opcode not in (*FLOAT_FORMULAS, "setp")
            for name in re.findall(NAME, " ".join(each.operands[1:]))
        }
        declared = read_parameters(function.results) + read_parameters(function.parameters)
        self.parameters = dict(zip((x.name for x in declared), ptx_layout(declared), strict=True))
        if declared and not self.is_kernel:
            self.frame.size = self.parameters[declared[-1].name].stop
        self.begin(Statement("", (), (), None, (0,)))

    def begin(self, statement: Statement) -> None:
        """Start on a statement. `reads` and `writes` have a bit for each register's number."""
        self.statement = statement
        self.reads = self.writes = 0
        self.jumps_to: list[str] = []  # C labels

    def point(
        self, access: str = "", is_shared: bool = False, system_call: str = "", mode: str = ""
    ) -> int:
        self.kernel.points.append(Point(self.statement, access, is_shared, system_call, mode))
        return len(self.kernel.points) - 1

    def resume_label(self) -> tuple[int, str]:
        """Return a new place at which the function can resume: its number, and its C label."""
        self.stop_count += 1
        return self.stop_count, f"resume{self.stop_count}"

    def stop(self, state: str, system_call: str = "") -> str:
        """Return C that hands the thread back to the scheduler, and later goes on from here."""
        number, label = self.resume_label()
        point = self.point(system_call=system_call)
        return f"t->point = {point}; registers[0] = {number}; return {state}; {label}:;"

    def register(self, key: Hashable, is_written: bool) -> str:
        number = self.registers.setdefault(key, len(self.registers))
        if is_written:
            self.writes |= 1 << number
        else:
            self.reads |= 1 << number
        return f"r{number}"

    def assign(self, text: str, value: str) -> str:
        """Return C that sets the register `text`. PTX's name for a discarded result is `_`."""
        if text == "_":
            return ""
        return f"{self.register(self.declaration(text, 'reg'), is_written=True)} = {value};"

    def declaration(self, text: str, space: str, scope: Scope = ()) -> tuple[int, str]:
        """Return the key of a name that the function declares in this state space."""
        found = self.body.find(text, scope or self.statement.scope)
        if not found or found[1] != space:
            raise NotCoveredError
        return found[0], text

    def value(self, text: str, bits: int = 64) -> str:
        """Return C for a source operand or an address. `bits` is for a floating-point literal."""
        text = text.strip("[]")
        if (number := literal(text, bits)) is not None:
            return f"{number % (1 << 64):#x}ull"
        if "+" in text:
            return f"({' + '.join(map(self.value, text.split('+')))})"
        if text.startswith("!"):
            return f"(u64)!{self.value(text[1:])}"
        found = self.body.find(text, self.statement.scope)
        if found and found[1] == "reg":
            return self.register((found[0], text), is_written=False)
        if place := self.place(text):
            return f"(u64)({place[0]})"
        if variable := self.variable(text):
            return self._address(variable, text, (self.name, found, text) if found else text)
        if text in self.kernel.module.functions:
            return f"{function_address(self.kernel.module, text)}ull"
        if text == "%reserved_smem_offset_1":
            return f"{self.kernel.shared.offset(text, RESERVED_SHARED_SIZE, 16)}ull"
        return f"(u64)({_SPECIAL_REGISTERS[text]})"

    def variable(self, text: str) -> Variable | None:
        """Return the variable that a name refers to, unless it is one of the parameters."""
        if found := self.body.find(text, self.statement.scope):
            return self.body.variables.get((found[0], text))
        return self.kernel.module.variables.get(text)

    def place(self, text: str, fixed_end: int = 0) -> tuple[str, int] | None:
        """Return a C pointer to a parameter or a local variable and its size, or else None.

        A `fixed_end` says that the pointer is only for one access, which ends at that offset.
        """
        variable = self.variable(text)
        if variable and variable.space in ("local", "param"):
            key = self.declaration(text, variable.space)
            offset = self.frame.offset(key, variable.size, variable.alignment)
            return f"local + {offset}", variable.size
        if text in self.parameters and not self.body.find(text, self.statement.scope):
            field, base = self.parameters[text], "local"
            if self.is_kernel:
                end = min(field.start + fixed_end, field.stop) if fixed_end > 0 else field.stop
                self.kernel.parameters_read = max(self.kernel.parameters_read, end)
                is_copied = fixed_end and end <= MAX_COPIED_PARAMETERS
                base = f"(char *){'constants->' if is_copied else 'block->launch.'}parameters"
            return f"{base} + {field.start}", len(field)
        return None

    def _address(self, variable: Variable, name: str, key: Hashable) -> str:
        kernel = self.kernel
        if variable.space != "shared":
            index = kernel.variables.setdefault(name, len(kernel.variables))
            return f"block->launch.variables[{index}]"
        if variable.size:
            return f"{kernel.shared.offset(key, variable.size, variable.alignment)}ull"
        kernel.dynamic_shared_alignment = max(kernel.dynamic_shared_alignment, variable.alignment)
        return "(u64)DYNAMIC_SHARED"
