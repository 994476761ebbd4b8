"""Finds which bytes of a load the kernel uses, by a demanded-bits analysis.

To read three fields of a four-field struct, the compiler may load all four, although the source
reads only three. A `used_bytes_mask` pragma may say which bytes are used. Many such loads have no
pragma, before sm_100 and with `ld.nc`, so the loaded registers are also followed through the
instructions that extract bits from them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, reduce
from operator import or_

from ..syntax.literals import integer
from ..syntax.parser import Statement, elements, operand_types

ALL_BITS = -1
MAX_DEPTH = 16  # the longest chain of instructions that is followed from a load

_REGISTER = re.compile(r"%?[\w$]+")
# The opcodes for which `_used_by` can tell which bits of an operand affect the result.
_TRACKED_OPCODES = frozenset("mov cvt and or xor add sub mul mad selp shl shr bfe bfi prmt".split())


class UsedBytes:
    """The demanded-bits analysis of one function."""

    def __init__(self, statements: list[Statement]) -> None:
        # The statements that have each register among their operands, as a source or a result.
        self._mentions: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            for name in set(_REGISTER.findall(" ".join(statement.operands))):
                self._mentions[name].append(statement)
        self._used_bits = cache(self._find_used_bits)

    def of(self, load: Statement) -> list[int]:
        """Return the offsets, from the load's address, of the bytes that the kernel uses.

        If the kernel uses none of them, return the offsets of all the loaded bytes.
        """
        targets, (letter, bits) = elements(load.operands[0]), operand_types(load.modifiers)[-1]
        masks = [_before_extension(self._used_bits(t, 0), bits, letter == "s") for t in targets]
        mask, everything = _concatenated(masks, bits * len(masks)), range(bits // 8 * len(masks))
        used = [at for at in everything if load.used_bytes >> at & 1 and mask >> 8 * at & 0xFF]
        return used or list(everything)

    def _find_used_bits(self, register: str, depth: int) -> int:
        """Return a mask of the register's bits that some instruction depends on.

        `depth` is the number of instructions that have been followed from the load.
        """
        if register == "_":  # PTX's name for a discarded result
            return 0
        if depth > MAX_DEPTH or not _REGISTER.fullmatch(register):
            return ALL_BITS
        used = 0
        for statement in self._mentions[register]:
            for position, operand in enumerate(statement.operands):
                is_result = position == 0 and statement.opcode in (*_TRACKED_OPCODES, "ld", "ldu")
                if not is_result and register in _REGISTER.findall(operand):
                    used |= self._used_by(statement, position, register, depth + 1)
        return used

    def _used_by(self, statement: Statement, position: int, register: str, depth: int) -> int:
        """Return a mask of the bits that the statement needs from its operand at `position`."""
        types = operand_types(statement.modifiers)
        if statement.opcode == "st" and types and position == 1:
            _, stored_bits = types[-1]
            return _low_mask(stored_bits)
        # Any other modifier, as in `cvt.sat` or `prmt.f4e`, changes which bits matter.
        others = set(statement.modifiers[: -len(types)]) - {"lo"}
        if statement.opcode not in _TRACKED_OPCODES or not types or others:
            return ALL_BITS
        letter, bits = types[-1]
        target, *sources = statement.operands
        if statement.opcode == "mov" and register in elements(sources[0]):  # it may pack or unpack
            targets, parts = elements(target), elements(sources[0])
            whole = _concatenated([self._used_bits(each, depth) for each in targets], bits)
            shifts = (at * bits // len(parts) for at, part in enumerate(parts) if part == register)
            return _union([whole >> at & _low_mask(bits // len(parts)) for at in shifts])
        if any("f" in kind for kind, _ in types):
            return ALL_BITS
        # `wanted` is the bits of this statement's result that later instructions use.
        wanted, is_signed = self._used_bits(target, depth), letter == "s"
        match statement.opcode, [integer(each) for each in sources]:
            case "cvt", _:
                to_letter, to_bits = types[0]
                narrowed = _before_extension(wanted, to_bits, to_letter == "s")
                return _before_extension(narrowed, bits, is_signed)
            case "and", [_, int(mask)]:
                return wanted & mask
            case "or", [_, int(mask)]:
                return wanted & ~mask
            case "and" | "or" | "xor", _:
                return wanted
            case "add" | "sub" | "mul" | "mad", _:  # a bit also depends on all lower bits, by carry
                return _low_mask((wanted & _low_mask(bits)).bit_length())
            case "selp", _ if position < 3:  # either value, but not the predicate
                return wanted
            case "shl", [_, int(count)] if 0 <= count < bits:
                return (wanted & _low_mask(bits)) >> count
            case "shr", [_, int(count)] if 0 <= count < bits:
                return _before_extension(wanted & _low_mask(bits), bits - count, is_signed) << count
            case "bfe", [_, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
                return _before_extension(wanted & _low_mask(bits), width, is_signed) << at
            case "bfi", [_, _, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
                return (
                    wanted >> at & _low_mask(width)
                    if position == 1
                    else wanted & ~(_low_mask(width) << at)
                )
            case "prmt", [_, _, int(selector)]:
                # Each hexadecimal digit of the selector picks one of the two sources' eight bytes.
                chosen = [selector >> 4 * at & 7 for at in range(4) if wanted >> 8 * at & 0xFF]
                return _union([0xFF << 8 * each for each in chosen]) >> 32 * (position - 1)
        return ALL_BITS


def _before_extension(wanted: int, bits: int, is_signed: bool) -> int:
    """Return the bits of a narrow integer that determine the `wanted` bits of its extension."""
    sign = 1 << bits - 1 if is_signed and wanted >> bits else 0
    return wanted & _low_mask(bits) | sign


def _concatenated(masks: list[int], bits: int) -> int:
    """Concatenate masks of equal width into one of `bits` bits, with the first lowest."""
    width = bits // len(masks)
    return _union([(mask & _low_mask(width)) << at * width for at, mask in enumerate(masks)])


def _union(masks: list[int]) -> int:
    return reduce(or_, masks, 0)


def _low_mask(bits: int) -> int:
    return (1 << bits) - 1
