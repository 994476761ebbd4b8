"""The intermediate representation: the few operations to which all of PTX is lowered.

A register holds an integer. If an n-bit instruction wrote it, only its low n bits are significant.
So `add`, `sub`, `mul`, `and`, `or`, `xor`, `mov` and `select` need no type. The other arithmetic
operations first wrap their operands to the type that `bits` and `signed` give, and `wrap` does
nothing else. A predicate is 0 or 1, and a float is held as its bit pattern. The operations that are
not integer arithmetic are these:

    label, jump, branch   `note` is the label; a branch is taken if its operand is not 0
    exit                  the thread ends
    trap                  the whole launch fails
    symbol                the address of the variable named `note`
    float                 the floating-point instruction `note`
    argument              a value from the packed arguments; the operand is its offset
    load, store           data flow through memory, in the state space `note`; the operands are
                          (address, offset), and for a store also the value
    access                the operand's address may be accessed in global memory, in `mode`, for
                          `size` bytes (0 if unknown); `note` is a unique identifier
    access_anywhere       any memory may be accessed in `mode`, for the reason `note`
    fence                 the thread makes its earlier writes visible outside its block
    barrier               the thread may wait for other threads of its block
    generic               PTX's `cvta`, which shows that its operand is an address in space `note`
    opaque                a number that cannot be computed; `note` says what it depends on
    opaque_pointer        like `opaque`, but it may point wherever its operand does
    printf_argument       an `opaque_pointer` for a value that `printf` may print as a string; if
                          the operand is a plain integer, the result points nowhere

A PTX load or store thus becomes an `access`, from which footprints are computed, and `load` or
`store` steps, which the points-to analysis follows.
"""

from __future__ import annotations

from enum import Flag, auto
from typing import NamedTuple

from ..._tracking import Mode

Root = int | str  # a pointer argument's offset, or a module variable's name
Operand = str | int  # a register or a literal

# Notes for opaque values. A report prints them after "depends on".
FROM_DATA = "data"
FROM_PRINTF = "what `printf` prints as a string"
# The thread and block indices and sizes. They have their values before the kernel's first step.
SPECIAL_REGISTERS = frozenset(
    f"%{name}.{letter}" for name in ("tid", "ntid", "ctaid", "nctaid") for letter in "xyz"
)

BITWISE_OPS = ("and", "or", "xor")
COMPARISON_OPS = ("lt", "eq")
COPY_OPS = ("mov", "wrap")
OPAQUE_OPS = ("opaque", "opaque_pointer", "printf_argument")


class Sync(Flag):
    """The part that an access plays in signalling through flags in memory."""

    NONE = 0
    VOLATILE = auto()
    ATOMIC = auto()  # also a relaxed, acquire or release load or store
    SPIN = auto()  # it accesses a flag on which the kernel spins
    AFTER_SPIN = auto()  # it may follow a spin loop, or its address depends on a flag's value
    AFTER_FENCE = auto()  # a volatile or atomic write after a fence; it may publish earlier writes


class Step(NamedTuple):
    """One operation of the intermediate representation. The module's docstring lists them."""

    op: str
    dest: str = ""  # the register that receives the result, if there is one
    args: tuple[Operand, ...] = ()  # the operands
    bits: int = 64  # with `signed`, the integer type of the operands
    signed: bool = False
    note: str = ""  # its meaning depends on `op`
    mode: Mode = Mode.READ  # only for `access` and `access_anywhere`
    size: int = 0  # for an `access`, its length in bytes
    sync: Sync = Sync.NONE  # only for an `access`
    operation: str = ""  # for an atomic access, its operation, such as "add" or "cas"

    @property
    def is_identity(self) -> bool:
        """Whether the result equals the operand in all 64 bits."""
        return self.op == "mov" or (self.op == "wrap" and self.bits >= 64)


def type_limits(bits: int, signed: bool) -> tuple[int, int]:
    """Return the least and the greatest value of an integer type."""
    least = -(1 << bits - 1) if signed else 0
    return least, least + (1 << bits) - 1


def wrapped(value: int, bits: int = 64, signed: bool = True) -> int:
    """Return `value` wrapped around to the range of an integer type."""
    least = -(1 << bits - 1) if signed else 0
    return (value - least) % (1 << bits) + least
