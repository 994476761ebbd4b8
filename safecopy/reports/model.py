"""What a report says. It is plain data, and holds on to nothing of the program's."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

PAGEABLE_COPY = "pageable-copy"  # the one kind that is no race, and only ever an advisory


@dataclass(frozen=True)
class Side:
    """One of a hazard's two accesses."""

    file: str
    line: int
    source: str
    access: str  # as in "writes bytes 0-4000"
    where: str  # as in "on `stream`"
    stack: tuple[str, ...] = ()  # in debug mode, its frames, innermost first


@dataclass(frozen=True)
class Report:
    """What a `HazardError` or a `HazardWarning` says, field by field."""

    kind: str
    certainty: str
    message: str
    first: Side
    second: Side
    notes: tuple[str, ...]
    fix: str
    allocation_stack: tuple[str, ...] = ()


@dataclass
class Finding:
    """One kind of hazard between one pair of lines, and how often it happened."""

    report: Report
    count: int = 0
    picture: dict[str, Any] | None = None  # what led up to its first occurrence, as JSON


@dataclass
class Coverage:
    """What was checked, and what could not be."""

    operations: int = 0
    unknown_addresses: int = 0
    escaped_streams: int = 0
    unchecked_launches: int = 0
    exempt_operations: int = 0
    suppressed_hazards: int = 0
    host_transfers: int = 0  # that put host memory in flight outside debug mode
    partly_guarded: int = 0
    unguarded: set[str] = field(default_factory=set)  # the reasons
    never_waited: set[str] = field(default_factory=set)
    unchecked_kernels: set[str] = field(default_factory=set)
    uncomputed_kernels: set[str] = field(default_factory=set)
