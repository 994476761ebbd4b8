"""Which bytes of a load the kernel uses.

To read three fields of four, the compiler loads them all, and the program reads only the three.
A `used_bytes_mask` pragma may say which. Many such loads have none, before sm_100 and with
`ld.nc`, so the loaded registers are also followed through the instructions that pick bits out.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, reduce
from operator import or_

from ..syntax.parser import Statement, elements, integer, types

ALL = -1  # as a mask of bits
MAX_DEPTH = 16  # instructions followed from a load

_REGISTER = re.compile(r"%?[\w$]+")
_FOLLOWED = frozenset("mov cvt and or xor add sub mul mad selp shl shr bfe bfi prmt".split())


class UsedBytes:
    def __init__(self, statements: list[Statement]) -> None:
        self._mentions: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            for name in set(_REGISTER.findall(" ".join(statement.operands))):
                self._mentions[name].append(statement)
        self._used_bits = cache(self._find_used_bits)

    def of(self, load: Statement) -> list[int]:
        """Offsets from the load's address. A load whose value is never used reads all of them."""
        targets, (letter, bits) = elements(load.operands[0]), types(load.modifiers)[-1]
        masks = [_before_extension(self._used_bits(t, 0), bits, letter == "s") for t in targets]
        mask, everything = _joined(masks, bits * len(masks)), range(bits // 8 * len(masks))
        used = [at for at in everything if load.used_bytes >> at & 1 and mask >> 8 * at & 0xFF]
        return used or list(everything)

    def _find_used_bits(self, register: str, depth: int) -> int:
        if register == "_":
            return 0
        if depth > MAX_DEPTH or not _REGISTER.fullmatch(register):
            return ALL
        used = 0
        for statement in self._mentions[register]:
            for position, operand in enumerate(statement.operands):
                is_result = position == 0 and statement.opcode in (*_FOLLOWED, "ld", "ldu")
                if not is_result and register in _REGISTER.findall(operand):
                    used |= self._used_by(statement, position, register, depth + 1)
        return used

    def _used_by(self, statement: Statement, position: int, register: str, depth: int) -> int:
        kinds = types(statement.modifiers)
        if statement.opcode == "st" and kinds and position == 1:
            return _low(kinds[-1][1])
        others = set(statement.modifiers[: -len(kinds)]) - {"lo"}  # as in `cvt.sat` or `prmt.f4e`
        if statement.opcode not in _FOLLOWED or not kinds or others:
            return ALL
        letter, bits = kinds[-1]
        target, *sources = statement.operands
        if statement.opcode == "mov" and register in elements(sources[0]):  # it may pack or unpack
            targets, parts = elements(target), elements(sources[0])
            whole = _joined([self._used_bits(each, depth) for each in targets], bits)
            shares = (at * bits // len(parts) for at, part in enumerate(parts) if part == register)
            return _union([whole >> at & _low(bits // len(parts)) for at in shares])
        if any("f" in kind for kind, _ in kinds):
            return ALL
        wanted, is_signed = self._used_bits(target, depth), letter == "s"
        match statement.opcode, [integer(each) for each in sources]:
            case "cvt", _:
                narrowed = _before_extension(wanted, kinds[0][1], kinds[0][0] == "s")
                return _before_extension(narrowed, bits, is_signed)
            case "and", [_, int(mask)]:
                return wanted & mask
            case "or", [_, int(mask)]:
                return wanted & ~mask
            case "and" | "or" | "xor", _:
                return wanted
            case "add" | "sub" | "mul" | "mad", _:
                return _low((wanted & _low(bits)).bit_length())
            case "selp", _ if position < 3:
                return wanted
            case "shl", [_, int(count)] if 0 <= count < bits:
                return (wanted & _low(bits)) >> count
            case "shr", [_, int(count)] if 0 <= count < bits:
                return _before_extension(wanted & _low(bits), bits - count, is_signed) << count
            case "bfe", [_, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
                return _before_extension(wanted & _low(bits), width, is_signed) << at
            case "bfi", [_, _, int(at), int(width)] if at >= 0 and 0 < width <= bits - at:
                return (
                    wanted >> at & _low(width) if position == 1 else wanted & ~(_low(width) << at)
                )
            case "prmt", [_, _, int(selector)]:
                chosen = [selector >> 4 * at & 7 for at in range(4) if wanted >> 8 * at & 0xFF]
                return _union([0xFF << 8 * each for each in chosen]) >> 32 * (position - 1)
        return ALL


def runs(offsets: list[int]) -> list[range]:
    """Rising offsets, with neighbours joined."""
    found: list[range] = []
    for at in offsets:
        start = found.pop().start if found and found[-1].stop == at else at
        found.append(range(start, at + 1))
    return found


def _before_extension(wanted: int, bits: int, is_signed: bool) -> int:
    """The bits of a narrow number that give the `wanted` bits of its extension."""
    sign = 1 << bits - 1 if is_signed and wanted >> bits else 0
    return wanted & _low(bits) | sign


def _joined(masks: list[int], bits: int) -> int:
    width = bits // len(masks)
    return _union([(mask & _low(width)) << at * width for at, mask in enumerate(masks)])


def _union(masks: list[int]) -> int:
    return reduce(or_, masks, 0)


def _low(bits: int) -> int:
    return (1 << bits) - 1
