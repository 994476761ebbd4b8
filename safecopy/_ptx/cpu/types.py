"""PTX's types, and instructions split into their types and their other modifiers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from ..syntax.parser import Statement

_TYPE = re.compile(r"(pred|[bsu](?:8|16|32|64)|f(?:16|32|64)|bf16|tf32|e4m3|e5m2)(x2)?")
_BITS = {"pred": 1, "e4m3": 8, "e5m2": 8}  # the names of other types end with their width


@dataclass(frozen=True)
class PtxType:
    """A type such as `s32`. A packed type such as `f16x2` has the `name` f16 and two `elements`."""

    name: str
    elements: int = 1

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _BITS.get(self.name) or int(self.name.lstrip("bsuft"))

    @property
    def size(self) -> int:
        return self.bits * self.elements // 8

    @property
    def is_float(self) -> bool:
        return "f" in self.name or self.name.startswith("e")

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("s")

    def extended(self, register: str) -> str:
        """Return C for a register's low bits, extended to 64 as this type's integers are."""
        if self.name == "pred":
            return f"({register} & 1)"
        return f"({'s' if self.is_signed else 'u'}{self.bits * self.elements})({register})"


U32 = PtxType("u32")
PREDICATE = PtxType("pred")


@dataclass(frozen=True)
class Instruction:
    """A statement such as `cvt.rn.f32.s32`, whose `words` are ("rn",) and whose `types` are two."""

    opcode: str
    words: tuple[str, ...]
    types: tuple[PtxType, ...]  # the result's comes first
    operands: tuple[str, ...]
    statement: Statement

    @staticmethod
    def of(statement: Statement) -> Instruction:
        words, types = _split(statement.modifiers)
        return Instruction(statement.opcode, words, types, statement.operands, statement)

    def key(self, without: frozenset[str] = frozenset()) -> str:
        """Return the opcode and the words, as they are written in `instructions.py`."""
        return ".".join([self.opcode, *(each for each in self.words if each not in without)])

    def allow_only(self, known: frozenset[str]) -> None:
        """Refuse the instruction if it has a modifier whose meaning would be ignored."""
        if not known.issuperset(self.words):
            raise NotCoveredError


class NotCoveredError(Exception):
    """The instruction that is being translated is one that the translator does not cover."""


@lru_cache(maxsize=1024)
def _split(modifiers: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[PtxType, ...]]:
    matches = [(each, _TYPE.fullmatch(each)) for each in modifiers]
    types = (PtxType(found[1], 2 if found[2] else 1) for _, found in matches if found)
    return tuple(each for each, found in matches if not found), tuple(types)
