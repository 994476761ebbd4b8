"""Strings that are built from constants, such as the key `f"buffer{i % 2}"`."""

from __future__ import annotations

import re

from ..state.machine import Machine
from ..state.values import Choice, Const, Tuple, Value

MAX_LENGTH = 1 << 16

_PLAIN_TEMPLATE = re.compile(r"(?:[^%]|%[sdi%])*")


def interpolate(m: Machine, template: str, given: Value) -> Value | None:
    """`template % given`, if it is known."""
    parts = list(given.items) if isinstance(given, Tuple) else [given]
    if len(parts) == 1 and isinstance(choice := parts[0], Choice):
        return m.each(choice, lambda each: interpolate(m, template, each) or m.facts.symbol())
    constants = [each for each in parts if type(each) is Const]
    if len(constants) < len(parts) or not _PLAIN_TEMPLATE.fullmatch(template):
        return None
    try:
        text = template % tuple(each.value for each in constants)
    except (TypeError, ValueError, OverflowError):
        return None
    remainders = (each.remainder_of for each in constants if each.remainder_of is not None)
    made = Const(text, any(each.counts for each in constants), next(remainders, None))
    return made if len(text) < MAX_LENGTH else None
