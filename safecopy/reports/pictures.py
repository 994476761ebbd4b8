"""The steps that led up to a hazard, as data to draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..tracking import Done, Hazard, Recorded, Wait
from .names import Names


def picture_of(
    hazard: Hazard, names: Names, steps: Sequence[Done | Recorded | Wait]
) -> dict[str, Any]:
    return {"steps": len(steps)}
