"""What the analysis finds."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..races import Race
from .resources import Memory


@dataclass(eq=False)
class Hazard:
    race: Race
    memory: Memory
    entry: int
    earlier: Hazard | None  # a hazard whose missing wait would have prevented this one too
    is_withdrawn: bool = False

    def settled(self) -> Race:
        """The race, once it is known whether the earlier hazard stands."""
        if not self.earlier or self.earlier.is_withdrawn:
            return self.race
        return replace(self.race, earlier_wait=self.earlier.race.wait)
