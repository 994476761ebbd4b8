"""What the analysis finds."""

from __future__ import annotations

from dataclasses import dataclass

from ..project.sources import Source
from .resources import Memory


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    column: int
    message: str
    is_type_ignored: bool = False  # mypy is still told, so that it sees the comment as used


@dataclass(eq=False)
class Hazard:
    finding: Finding  # at the innermost line of the file that is being checked
    source: Source  # with `line`, where the second access itself is
    line: int
    memory: Memory
    entry: int
    is_withdrawn: bool = False
