"""Parses the declarations of variables in memory, and works out their initial bytes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from .literals import literal

NAME = r"[A-Za-z_$%][\w$]*"

# A declared name, and its array lengths.
_DECLARATOR = re.compile(rf"(?<![.\w$%])({NAME})\s*((?:\[\s*\d{{0,12}}\s*\]\s*){{0,8}})")
# An address in an initializer, such as `generic(table)+8`. With a mask around it, as in
# `0xFF00(table+8)`, the element is one byte of the address. The groups are mask, name and offset.
_ADDRESS = re.compile(rf"(?:(0[xX]\w+)\()?(?:generic\()?({NAME})\)?(?:\+(-?\d+))?\)?")


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable in one of the state spaces "global", "const", "shared", "local" and "param"."""

    space: str
    size: int  # in bytes; 0 for dynamic shared memory
    alignment: int
    element_size: int
    initializer: str  # the elements, separated by commas
    is_managed: bool

    def initial_bytes(self, address_of: Callable[[str], int]) -> bytes:
        """Return the bytes that the initializer gives. The rest of the variable is zero.

        `address_of` gives the address of a variable or a function that the initializer names.
        """
        data, bits = bytearray(), 8 * self.element_size
        for text in re.findall(r"[^\s,{}]+", self.initializer):
            if (value := literal(text, bits)) is None:
                if not (address := _ADDRESS.fullmatch(text)):
                    raise ValueError(f"cannot read the initializer `{text[:40]}`")
                value = address_of(address[2]) + int(address[3] or 0)
                if mask := int(address[1] or "0", 16):
                    value = (value & mask) // (mask & -mask)
            data += (value % (1 << bits)).to_bytes(self.element_size, "little")
        return bytes(data[: self.size])


def read_variables(space: str, declaration: str) -> dict[str, Variable]:
    """Parse a declaration such as `.global .align 4 .b8 table[16] = {1, 2}`."""
    head, _, initializer = declaration.partition("=")
    kind = re.search(r"\.[bsuf](8|16|32|64|128)\b", head)
    element_size = int(kind[1]) // 8 if kind else 8
    vector = re.search(r"\.v([248])\b", head)
    item_size = element_size * int(vector[1] if vector else 1)
    alignment = re.search(r"\.align\s+([1-9]\d{0,5})\b", head)
    # An array with no stated length is as long as its initializer.
    unstated = initializer.count(",") + 1 if initializer else 0
    return {
        name: Variable(
            space,
            item_size * prod(int(n or unstated) for n in re.findall(r"\[\s*(\d*)", lengths)),
            int(alignment[1]) if alignment else item_size,
            element_size,
            initializer,
            ".managed" in head,
        )
        for name, lengths in _DECLARATOR.findall(head)
    }
