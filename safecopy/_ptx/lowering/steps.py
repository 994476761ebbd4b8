"""The few operations that all of PTX is reduced to.

A register holds an integer, of which only as many low bits count as its writer's type has. So
`add`, `sub`, `mul`, `and`, `or`, `xor`, `mov` and `select` need no type. Other operations
first wrap their operands to `bits` and `signed`. A predicate is 0 or 1, and a float is its bits.
The `SPECIALS` are registers that are set before the first step.

    label, jump, branch     `note` is the label; a branch is taken if its operand is not 0
    exit, trap              the thread ends; the whole launch fails
    symbol                  the address of the variable `note`
    float                   the floating-point instruction `note`
    argument                the kernel's packed arguments, at the offset that is its operand
    load, store             a value moves at (address, offset), in the state space `note`
    access                  global memory may be touched: `mode`, and `size` bytes (0 if unknown);
                            its `note` tells it from every other
    fence, barrier          the thread publishes its writes; it may wait for others of its block
    generic                 `cvta`, which shows that its operand is an address in the space `note`
    opaque                  a number that cannot be worked out, for the reason `note`
    blend                   the same, but it may point wherever its operands do
    wild                    `mode` may be done to any memory, for the reason `note`
"""

from __future__ import annotations

from enum import Flag, auto
from typing import NamedTuple

from ..._tracking import Mode

Root = int | str
Operand = str | int  # a register or a literal

DATA = "data"
TEXT = "what `printf` prints as a string"
SPECIALS = frozenset(
    f"%{name}.{letter}" for name in ("tid", "ntid", "ctaid", "nctaid") for letter in "xyz"
)


class Sync(Flag):
    """An access's part in signalling through memory."""

    NONE = 0
    VOLATILE = auto()
    ATOMIC = auto()  # also a relaxed, acquire or release load or store
    SPIN = auto()  # it is to a flag on which the kernel spins
    AFTER_SPIN = auto()  # it may have been held back by a spin, or placed by a flag's value
    AFTER_FENCE = auto()  # a volatile or atomic write that may publish earlier ones


class Step(NamedTuple):
    op: str
    dest: str = ""
    args: tuple[Operand, ...] = ()
    bits: int = 64
    signed: bool = False
    note: str = ""
    mode: Mode = Mode.READ
    size: int = 0
    sync: Sync = Sync.NONE
    operation: str = ""  # of an atomic access, such as "add" or "cas"


def wrapped(value: int, bits: int = 64, signed: bool = True) -> int:
    least = -(1 << bits - 1) if signed else 0
    return (value - least) % (1 << bits) + least
