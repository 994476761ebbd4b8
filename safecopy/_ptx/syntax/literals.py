"""Parses PTX's numeric literals."""

from __future__ import annotations

import re
import struct

_INTEGER = re.compile(r"-?(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19}|0)U?")
_FLOAT_BITS = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_DECIMAL = re.compile(r"-?\d+(\.\d*|(\.\d*)?[eE][-+]?\d+)")


def integer(text: str) -> int | None:
    """Return the value of an integer literal, or None for any other operand."""
    return int(text.rstrip("U"), 0) if _INTEGER.fullmatch(text) else None


def literal(text: str, bits: int = 64) -> int | None:
    """Return an integer literal's value or a float literal's bit pattern, or else None.

    `bits` matters only for a double-precision literal, which a 32-bit instruction narrows.
    """
    if number := _FLOAT_BITS.fullmatch(text):
        single, double = number.groups()
        if single or bits != 32:
            return int(single or double, 16)
        (value,) = struct.unpack(">d", bytes.fromhex(double))
    elif _DECIMAL.fullmatch(text):
        value = float(text)
    else:
        return integer(text)
    return int.from_bytes(struct.pack("<f" if bits == 32 else "<d", value), "little")
