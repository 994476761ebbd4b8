"""Shortens the symbol of a foreign kernel for a report."""

from __future__ import annotations

import re


def without_templates(symbol: str) -> str:
    """Shorten a mangled C++ name, as `_ZN2at6native6reduceILi512EEEvv` to `at::native::reduce`."""
    start = re.match("_ZZ?(N?)K?L?", symbol)
    if start is None:
        return symbol
    names: list[str] = []
    at = start.end()
    while (length := re.match(r"\d+", symbol[at:])) and (start[1] or not names):
        at += len(length[0]) + int(length[0])
        names.append(symbol[at - int(length[0]) : at])
    return "::".join(each for each in names if not each.startswith("_GLOBAL__N")) or symbol
