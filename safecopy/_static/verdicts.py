"""What the analysis says of one file."""

from __future__ import annotations

from dataclasses import dataclass

from .races import Race
from .results import Note, Place


@dataclass(frozen=True)
class Verdict:
    races: tuple[Race, ...] = ()  # in the order in which they were found, suppressed or not
    refusals: tuple[Note, ...] = ()  # why the file was not checked at all
    limits: tuple[Note, ...] = ()  # why it was checked only in part
    notes: tuple[Note, ...] = ()  # mistakes in `safecopy: ignore` comments
    async_copies: frozenset[Place] = frozenset()  # the lines that have one, in this file
    followed_copies: frozenset[Place] = frozenset()  # in any file, those whose buffers were known

    @staticmethod
    def refused(place: Place, reason: str) -> Verdict:
        return Verdict(refusals=(Note(place, f"not checked: {reason}"),))

    @property
    def findings(self) -> list[Race]:
        """The first race of each line that is not suppressed, in the order of the lines."""
        lines: dict[tuple[int, int], Race] = {}
        for race in self.races:
            if not race.suppression:
                lines.setdefault((race.finding.second.cell or 0, race.line), race)
        return [lines[line] for line in sorted(lines)]
