"""Drops or weakens the hazards that something another library has done may explain."""

from __future__ import annotations

from dataclasses import replace

from .._session.state import get_backend, session
from .._tracking import Certainty, Doubt, DoubtKind, Hazard, HazardKind
from .._tracking.hazards import precedence


def resolve(hazards: list[Hazard]) -> list[Hazard]:
    """Return the hazards that remain, most important first."""
    return sorted((_weakened(each) for each in hazards if not _is_explained(each)), key=precedence)


def _is_explained(hazard: Hazard) -> bool:
    second = hazard.second
    if hazard.kind is HazardKind.OUT_OF_BOUNDS and second.allocation.is_foreign:
        # The memory may have been unmapped unseen, and its address given to a larger allocation.
        return second.region.end - 1 in get_backend().queries.memory_range(second.region.start)
    # A host function precedes its stream's later work, but the tracker takes it for the host.
    is_on_the_host = hazard.is_race() and second.action.stream is None
    return is_on_the_host and session.cupti is not None and session.cupti.is_in_host_function()


def _weakened(hazard: Hazard) -> Hazard:
    if not (session.unknown_order and hazard.is_race() and hazard.certainty is Certainty.DEFINITE):
        return hazard
    doubt = Doubt(
        None, f"another library has called {session.unknown_order}", DoubtKind.UNKNOWN_ORDER
    )
    return replace(hazard, certainty=Certainty.POSSIBLE, doubt=doubt)
