"""Findings as JSON. Later versions may add fields, and never change the meaning of one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .model import Coverage, Finding, Report, Side

VERSION = 1


def to_document(findings: Sequence[Finding], coverage: Coverage) -> dict[str, Any]:
    return {
        "version": VERSION,
        "hazards": [{**asdict(finding.report), "count": finding.count} for finding in findings],
        "coverage": {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in asdict(coverage).items()
        },
    }


def merge(documents: Sequence[dict[str, Any]]) -> tuple[list[Finding], Coverage]:
    """Add up what several processes of one run found."""
    findings: dict[tuple[object, ...], Finding] = {}
    coverage = Coverage()
    for document in documents:
        for hazard in document["hazards"]:
            sides = {side: Side(**_with_tuples(hazard[side])) for side in ("first", "second")}
            fields = {**_with_tuples(hazard), **sides}
            count = fields.pop("count")
            lines = ((side.file, side.line) for side in sides.values())
            key = (hazard["kind"], hazard["certainty"], *lines)
            findings.setdefault(key, Finding(Report(**fields))).count += count
        for name, value in document["coverage"].items():
            if isinstance(value, list):
                getattr(coverage, name).update(value)
            else:
                setattr(coverage, name, getattr(coverage, name) + value)
    return list(findings.values()), coverage


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
