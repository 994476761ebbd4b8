"""What a report says. It is plain data, and holds on to nothing of the program's."""

from __future__ import annotations

from dataclasses import dataclass, field

PAGEABLE_COPY = "pageable-copy"  # the one kind that is no race, and only ever an advisory
HAZARD_STATUS = 66  # the exit status after a definite hazard
INCOMPLETE_STATUS = 67  # the exit status of a run that safecopy could not check in full


@dataclass(frozen=True)
class ReportedAccess:
    """One of a hazard's two accesses."""

    file: str
    line: int
    source: str
    access: str  # as in "writes bytes 0-4000"
    where: str  # as in "on `stream`"
    stack: tuple[str, ...] = ()  # in debug mode, its frames, innermost first

    @property
    def description(self) -> str:
        return ", ".join(filter(None, (self.access, self.where)))


@dataclass(frozen=True)
class Report:
    """What a `HazardError` or a `HazardWarning` says, field by field."""

    kind: str
    certainty: str
    message: str
    first: ReportedAccess
    second: ReportedAccess
    notes: tuple[str, ...]
    fix: str
    allocation_stack: tuple[str, ...] = ()

    @property
    def is_definite(self) -> bool:
        return self.certainty == "definite"


@dataclass(frozen=True)
class PictureStep:
    """One row of a picture."""

    kind: str  # "work", "record", "wait", or "gap" for steps that are left out
    lane: int
    title: str
    detail: str = ""
    role: str = ""  # "first", "second", "missing" or "near-miss"
    file: str = ""
    line: int = 0
    after: tuple[int, ...] = ()  # the earlier steps that it waits for
    implied: tuple[int, ...] = ()  # those that it follows by the default stream's rules
    blocks: bool = False  # the host waits for it
    source: tuple[str, ...] = ()  # the lines around `line`
    source_start: int = 0
    stack: tuple[str, ...] = ()


@dataclass(frozen=True)
class Picture:
    """Steps in the order of their calls. Lane 0 is the host."""

    lanes: tuple[str, ...]
    steps: tuple[PictureStep, ...]


@dataclass
class Finding:
    """One kind of hazard between one pair of lines, and how often it happened."""

    report: Report
    count: int = 0
    picture: Picture | None = None  # what led up to its first occurrence
    processes: tuple[str, ...] = ()  # the labels of those that it happened in


@dataclass(slots=True)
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
    incomplete: set[str] = field(default_factory=set)  # why safecopy could not do its job


@dataclass(frozen=True)
class Process:
    label: str  # as in "rank 1"
    pid: int = 0
    rank: int | None = None
    command: tuple[str, ...] = ()
    ended: bool = True  # or it was stopped, or is still running, and its counts may be behind

    @property
    def is_child(self) -> bool:
        return self.label.startswith("child ")


@dataclass
class Results:
    """All that one process found, or that several did."""

    findings: list[Finding] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    processes: tuple[Process, ...] = ()
    picture: Picture | None = None  # the last steps of a run with no finding
    children: tuple[str, ...] = ()  # the names of its children's JSON files
    merged: bool = False

    @property
    def has_definite_hazard(self) -> bool:
        return any(finding.report.is_definite for finding in self.findings)
