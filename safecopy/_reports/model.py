"""What a report says, as plain data that keeps none of the program's objects alive.

The names of these fields are also the keys of the JSON format (docs/reports.md), so they are fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

PAGEABLE_COPY = "pageable-copy"  # the kind of the advisory for an async copy of pageable memory
NEEDLESS_WAIT = "needless-wait"
REPLACEABLE_WAIT = "replaceable-wait"
WAIT_KINDS = (NEEDLESS_WAIT, REPLACEABLE_WAIT)  # the kinds of advice that `--advise` adds
ONE_LINE_KINDS = (PAGEABLE_COPY, *WAIT_KINDS)  # these concern one call, and so have no picture
CERTAINTIES = ("definite", "possible", "advisory")
HAZARD_STATUS = 66  # the exit status after a definite hazard
INCOMPLETE_STATUS = 67  # the exit status of a run that safecopy could not check in full


def is_at_least(certainty: str, threshold: str) -> bool:
    return CERTAINTIES.index(certainty) <= CERTAINTIES.index(threshold)


@dataclass(frozen=True)
class SourceLine:
    """A line of a source file, with the text of its statement."""

    file: str
    line: int
    source: str = ""


@dataclass(frozen=True)
class Edit:
    """Source text to insert before a line of a file. It is indented, and ends with a newline."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class ReportedAccess:
    """One of the two accesses in a `Report`.

    Attributes:
        file: The path of the source file that made the access, or "<unknown>".
        line: The line number in that file, or 0 if it is not known.
        source: The text of the statement, joined into one line. Empty if it cannot be read.
        access: What was done to which bytes of the allocation, as in "writes bytes 0-4000".
        where: Which stream made the access, as in "on the default stream", or "on the host".
        stack: In debug mode, a line of text for each frame, innermost first. Otherwise empty.
        helper: If the access was made by a library that this line called, the line in the library.
        cell: For a notebook that `safecopy check` has read, the cell that `line` counts within.
    """

    file: str
    line: int
    source: str
    access: str
    where: str
    stack: tuple[str, ...] = ()
    helper: SourceLine | None = None
    cell: int | None = None

    @property
    def description(self) -> str:
        """`access` and `where` as one phrase, as in "reads bytes 0-4, on the host"."""
        return ", ".join(filter(None, (self.access, self.where)))


@dataclass(frozen=True)
class Report:
    """The description of one hazard, which is the `report` of a `HazardError` or `HazardWarning`.

    A report is immutable, can be pickled, and keeps no buffer or stream alive. The wording of
    `message`, `notes` and `fix` may change between releases, so rely on `kind` and `certainty`.

    Attributes:
        kind: "read-after-write", "write-after-read", "write-after-write", "free-in-flight",
            "use-after-free", "out-of-bounds" or "pageable-copy". In a report file, it may also be
            "needless-wait" or "replaceable-wait".
        certainty: "definite" if the program is wrong, "possible" if safecopy cannot tell, or
            "advisory" if the code works with today's driver but CUDA does not promise that it will.
        message: One sentence that says what happened to which buffer.
        first: The earlier access. For "use-after-free" this is the free, for "out-of-bounds" the
            allocation, and for "pageable-copy" the same as `second`. An access has a `file`, a
            `line`, the `source` text of its statement, and a `stack` like `allocation_stack`. Its
            `access` is a phrase such as "reads bytes 0-4", its `where` is a phrase such as
            "on the host", and its `description` joins those two. If a library made the access,
            these describe the line that called it, and `helper` has the `file`, `line` and `source`
            of the line in the library. Otherwise `helper` is None.
        second: The later access, at which the hazard was found.
        notes: Sentences that give the details, such as the buffer's size, or why a wait that the
            program made does not order the two accesses.
        fix: A change to the program that removes the hazard.
        allocation_stack: In debug mode, the stack of the call that allocated the memory, as a line
            of text for each frame, innermost first. Otherwise empty.
        edits: The code of the fix, if inserting it is all that is needed. Each edit has a `text`
            to insert before a `line` of a `file`.

    Example:
        >>> device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])
        >>> pending = device.copy_to_async(host, sc.Stream())
        >>> try:
        ...     host[0]
        ... except sc.HazardError as error:
        ...     report = error.report
        >>> report.kind, report.certainty
        ('read-after-write', 'definite')
        >>> report.second.description
        'reads bytes 0-8, on the host'
        >>> _ = pending.wait()
    """

    kind: str
    certainty: str
    message: str
    first: ReportedAccess
    second: ReportedAccess
    notes: tuple[str, ...]
    fix: str
    allocation_stack: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()

    @property
    def id(self) -> str:
        """A digest of the kind, the certainty and the lines, which tell findings apart."""
        from hashlib import sha256  # slow to import, and needed only for a report

        sides = (self.first, self.first.helper, self.second, self.second.helper)
        key = self.kind, self.certainty, [each and (each.file, each.line) for each in sides]
        cells = self.first.cell, self.second.cell
        return sha256(ascii((key, cells)).encode()).hexdigest()[:12]

    @property
    def is_definite(self) -> bool:
        """Whether `certainty` is "definite"."""
        return self.certainty == "definite"


@dataclass(frozen=True)
class PictureStep:
    """One row of a picture, which shows one call."""

    kind: str  # "work", "record", "wait", or "gap" for steps that are left out
    lane: int  # the step's column, as an index into `Picture.lanes`
    title: str
    detail: str = ""
    role: str = ""  # "first" or "second" for an access, "missing" or "near-miss" for a wait
    file: str = ""
    line: int = 0
    after: tuple[int, ...] = ()  # the indices of the earlier steps that this step waits for
    implied: tuple[int, ...] = ()  # the steps that it follows by the default stream's rules
    blocks: bool = False  # the call returned only when its work was done
    source: tuple[str, ...] = ()  # the lines around `line`
    source_start: int = 0  # the line number of `source[0]`
    stack: tuple[str, ...] = ()
    caller: int | None = None  # if the host has several columns, that of the calling thread


@dataclass(frozen=True)
class Picture:
    """A sequence diagram of calls, with a column for each host thread and for each stream."""

    lanes: tuple[str, ...]  # the headings of the columns, starting with the host's
    steps: tuple[PictureStep, ...]  # in the order in which the calls were made


@dataclass(frozen=True, order=True)
class StatementId:
    """Identifies a statement with no line number."""

    file: str  # relative to the project's root, if it is in the project
    function: str = ""  # with its class, as in "Model.run"; empty at the top level
    code: str = ""  # on one line, with no comment
    instance: int = 1  # 2 for the second statement with this code in the function, and so on
    helper: str = ""  # the function and code of the library's statement that made the access


@dataclass(frozen=True, order=True)
class Fingerprint:
    """Identifies a hazard across edits of the source, for a baseline."""

    kind: str
    certainty: str
    first: StatementId
    second: StatementId


@dataclass
class Finding:
    """One kind of hazard between one pair of lines, and how often it happened."""

    report: Report
    count: int = 0
    picture: Picture | None = None  # the steps that led to the first occurrence
    processes: tuple[str, ...] = ()  # the labels of the processes in which the hazard happened
    cured_by: str = ""  # the `Report.id` of an earlier finding whose fix cures this one too
    tests: tuple[str, ...] = ()  # the ids of the pytest tests in which the hazard happened
    # The hazard's own fingerprint, and then those of the other hazards of the same calls.
    fingerprints: tuple[Fingerprint, ...] = ()
    origin: str = ""  # a program, test or checked file in which it happened, as in "run train.py"
    is_accepted: bool = False  # by the baseline
    host_nanoseconds: int = 0  # with `--advise`, the time that the host spent in the wait or copy


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Return the findings in groups. The fix of a group's first finding cures the whole group."""
    by_id = [(finding.report.id, finding) for finding in findings]
    leaders = {identity for identity, finding in by_id if not finding.cured_by}
    groups: dict[str, list[Finding]] = {}
    for identity, finding in by_id:
        leader = finding.cured_by if finding.cured_by in leaders else identity
        groups.setdefault(leader, []).append(finding)
    return [sorted(group, key=lambda each: bool(each.cured_by)) for group in groups.values()]


@dataclass(slots=True)
class Coverage:
    """What was checked, and what could not be."""

    operations: int = 0  # copies, memsets, launches and frees that were checked
    foreign_operations: int = 0  # other libraries' copies, memsets and launches that CUPTI showed
    unknown_addresses: int = 0  # accesses to memory that safecopy does not track
    escaped_streams: int = 0  # streams whose handle was given to other code, without CUPTI
    unchecked_launches: int = 0  # launches of a kernel that has no PTX
    unbounded_launches: int = 0  # launches that were not checked for overruns, to save time
    exempt_operations: int = 0  # operations inside `unchecked()`
    unchecked_children: int = 0  # child programs that safecopy could not follow
    suppressed_hazards: int = 0  # hazards ignored because of a comment or a setting
    expected_hazards: int = 0  # findings that occurred only in tests that expect a hazard
    host_transfers: int = 0  # outside debug mode, accesses to host memory by work in flight
    guarded_transfers: int = 0  # how many of those had page guards
    partly_guarded: int = 0  # guarded accesses that left part of a page unguarded
    unguarded: set[str] = field(default_factory=set)  # what debug mode could not guard, and why
    # Outside debug mode, the lines whose work could not be guarded, as "LINE, since REASON".
    unguarded_lines: set[str] = field(default_factory=set)
    unintercepted: set[str] = field(default_factory=set)  # NumPy calls not checked, and why
    unseen_calls: set[str] = field(default_factory=set)  # other libraries' calls not checked
    never_waited: set[str] = field(default_factory=set)  # in debug mode, work in flight at exit
    unchecked_kernels: set[str] = field(default_factory=set)  # kernels not checked in full
    uncomputed_kernels: set[str] = field(default_factory=set)  # kernels that the simulator skipped
    incomplete: set[str] = field(default_factory=set)  # the reasons why the check is incomplete
    # With `--advise`, the lines that wait and get no advice, as "FILE:LINE".
    needed_waits: set[str] = field(default_factory=set)
    unadvised: set[str] = field(default_factory=set)  # why some of those could get none
    completed: set[str] = field(default_factory=set)  # the origins that were checked to their end


@dataclass(frozen=True)
class Process:
    """A process that contributed to some `Results`."""

    label: str  # as in "rank 1"
    pid: int = 0
    rank: int | None = None  # under MPI
    command: tuple[str, ...] = ()
    ended: bool = True  # if false, it was killed or is still running, so its counts may be too low

    @property
    def is_child(self) -> bool:
        return self.label.startswith("child ")


@dataclass
class Results:
    """The findings and coverage of one process, or of several processes after a merge."""

    findings: list[Finding] = field(default_factory=list)  # without the accepted ones
    coverage: Coverage = field(default_factory=Coverage)
    processes: tuple[Process, ...] = ()
    picture: Picture | None = None  # the last steps of a run with no finding
    children: tuple[str, ...] = ()  # the names of the child processes' JSON files
    merged: bool = False  # these results are the output of `merge`
    accepted: list[Finding] = field(default_factory=list)  # the findings that the baseline accepts
    baseline_notes: tuple[str, ...] = ()  # the entries that no longer occur, or what was updated

    @property
    def all_findings(self) -> list[Finding]:
        return self.findings + self.accepted

    def with_findings(
        self,
        findings: Iterable[Finding],
        is_accepted: Callable[[Finding], bool] = lambda finding: finding.is_accepted,
    ) -> Results:
        """Return a copy that has these findings, each in `findings` or in `accepted`."""
        marked = [replace(each, is_accepted=is_accepted(each)) for each in findings]
        others = [each for each in marked if not each.is_accepted]
        return replace(self, findings=others, accepted=[e for e in marked if e.is_accepted])

    @property
    def has_definite_hazard(self) -> bool:
        return any(finding.report.is_definite for finding in self.findings)
