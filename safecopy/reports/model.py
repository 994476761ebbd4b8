"""What a report says. It is plain data, and holds on to nothing of the program's."""

from __future__ import annotations

from dataclasses import dataclass, field

PAGEABLE_COPY = "pageable-copy"  # the one kind that is no race, and only ever an advisory


@dataclass(frozen=True)
class Side:
    """One of a hazard's two accesses."""

    file: str
    line: int
    source: str
    access: str  # as in "writes bytes 0-4000"
    where: str  # as in "on `stream`"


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


@dataclass
class Finding:
    """One kind of hazard between one pair of lines, and how often it happened."""

    report: Report
    count: int = 0


@dataclass
class Coverage:
    """What was checked, and what could not be."""

    operations: int = 0
    unknown_addresses: int = 0
    escaped_streams: int = 0
    unchecked_launches: int = 0
    exempt_operations: int = 0
    suppressed_hazards: int = 0
    uncomputed_kernels: set[str] = field(default_factory=set)
