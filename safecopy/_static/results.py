"""What a static check found, as plain data from which every output is made."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._reports.sources import short_path
from .._reports.text import counted, some_of


@dataclass(frozen=True, order=True)
class Place:
    """A position in a file. In a notebook, `line` counts from the start of the cell."""

    file: str  # absolute
    cell: int | None = field(default=None, kw_only=True)
    line: int = 1
    column: int = 1
    source: str = ""  # the text of the line, without its indentation

    def __str__(self) -> str:
        return self.brief() if self.cell else f"{self.brief()}:{self.column}"

    def brief(self) -> str:
        """The place without its column."""
        return self.in_file(short_path(self.file))

    def in_file(self, name: str) -> str:
        """The line, in a file that is called `name`, or with no name in the reader's own file."""
        if self.cell:
            return f"{name}{': ' if name else ''}Cell {self.cell}, line {self.line}"
        return f"{name}:{self.line}" if name else f"line {self.line}"


@dataclass(frozen=True, order=True)
class Note:
    place: Place
    message: str


@dataclass(frozen=True)
class Finding:
    """One missing wait."""

    kind: str
    message: str
    fix: str
    first: Place
    second: Place  # where the finding is reported
    innermost: Place | None = None  # the second access itself, if `second` calls another file
    others: tuple[Finding, ...] = ()  # the other accesses that lack the same wait

    @property
    def notes(self) -> list[Note]:
        return [self.note_on(each) for each in self.others]

    def note_on(self, other: Finding) -> Note:
        place = self.second
        where = place.in_file("") if place.file == other.second.file else place.brief()
        return Note(other.second, f"the same wait is missing as at {where}: {other.message}")

    @property
    def text(self) -> str:
        return f"{self.kind}: {self.message} Fix: {self.fix}"


@dataclass(frozen=True)
class CheckResults:
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Note, ...] = ()  # why code was not checked, or was checked only in part
    notes: tuple[Note, ...] = ()  # mistakes in `safecopy: ignore` comments
    paths: tuple[str, ...] = ()  # the files that were checked in full
    checked_in_part: int = 0  # files
    refused: int = 0  # paths that were not checked at all
    excluded: int = 0  # paths that `--exclude` or a .gitignore left out
    async_copies: int = 0
    unfollowed_copies: tuple[Place, ...] = ()  # those of which a buffer is not known
    suppressed: int = 0  # hazards
    lacks_a_path: bool = False  # a path that the user named does not exist
    stopped_by: str | None = None
    races: tuple[Finding, ...] = ()  # all that are not suppressed, even several of one line
    has_accepted: bool = False  # a baseline has removed some findings
    remarks: tuple[str, ...] = ()  # further lines for the summary

    @property
    def files(self) -> int:
        return len(self.paths) + self.checked_in_part

    def gaps(self) -> list[str]:
        """Why the check is incomplete. Empty if it is complete."""
        gaps = []
        if self.checked_in_part:
            gaps.append(f"{counted(self.checked_in_part, 'file')} checked only in part")
        if self.refused:
            gaps.append(f"{counted(self.refused, 'path')} not checked")
        if self.stopped_by:
            gaps.append(f"it stopped early: {self.stopped_by}")
        return gaps or ([] if self.files else ["there is no Python file to check"])

    def summary(self) -> list[str]:
        """The closing lines: what was checked, what was not, and last the verdict."""
        lines = []
        if self.async_copies:
            followed = self.async_copies - len(self.unfollowed_copies)
            copies = "async copy" if self.async_copies == 1 else "async copies"
            lines.append(f"Checked: {followed:,} of {self.async_copies:,} {copies}.")
        if self.unfollowed_copies:
            places = some_of([each.brief() for each in self.unfollowed_copies])
            lines.append(f"Not checked, since a buffer could not be followed: {places}.")
        if self.excluded:
            lines.append(f"Left out by .gitignore or --exclude: {counted(self.excluded, 'path')}.")
        if self.suppressed:
            lines.append(f"Suppressed: {counted(self.suppressed, 'hazard')}.")
        none = "no new hazard found" if self.has_accepted else "no hazard found"
        found = counted(len(self.findings), "hazard") if self.findings else none
        verdict = f"{found} in {counted(self.files, 'file')}."
        if gaps := self.gaps():
            verdict += f" The check is incomplete: {'; '.join(gaps)}."
        return [*lines, *self.remarks, verdict]
