"""Converts results to JSON and back.

A later release may add fields to the format, but never changes the meaning of a field.
"""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from .json_validation import InvalidReportError, build, depth_of
from .model import CERTAINTIES, Coverage, Finding, Fingerprint, Picture, Process, Report, Results

VERSION = 1
MAX_FILE_SIZE = 64 << 20
MAX_DEPTH = 64

# Defaults for the fields that the dataclasses require, but that a JSON file may leave out.
_REPORT_DEFAULTS = {"message": "", "notes": [], "fix": ""}
_ACCESS_DEFAULTS = {"source": "", "access": "", "where": ""}


def to_json(results: Results, indent: int | None = 2) -> str:
    hazards, accepted = (list(map(_hazard, each)) for each in (results.findings, results.accepted))
    others = {name: value for name, value in vars(results).items() if name != "findings"}
    document = {"version": VERSION, "hazards": hazards, **others, "accepted": accepted}
    return json.dumps(document, indent=indent, default=_to_serializable) + "\n"


def _hazard(finding: Finding) -> dict[str, object]:
    others = {name: value for name, value in vars(finding).items() if name != "report"}
    del others["is_accepted"]  # the list that it is in says that
    return {**dataclasses.asdict(finding.report), "id": finding.report.id, **others}


def _to_serializable(value: Any) -> object:
    if isinstance(value, set):
        return sorted(value)
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}


def read(file: Path) -> Results:
    return from_json(contents_of(file))


def contents_of(file: Path) -> bytes:
    """Return a file's bytes. Raises `InvalidReportError` if it is unreadable or too large."""
    data = bytearray()
    try:
        with file.open("rb") as stream:
            # Read in pieces, since `read(n)` allocates n bytes however short the file is.
            while len(data) <= MAX_FILE_SIZE and (piece := stream.read(1 << 16)):
                data += piece
    except OSError as error:
        raise InvalidReportError(f"it cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_SIZE:
        raise InvalidReportError(f"it is larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
    return bytes(data)


def is_saved_report(data: bytes) -> bool:
    """Is `data` a complete JSON document with the fields that every release of safecopy writes?"""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return False
    match document:
        case {"version": int(), "hazards": list(), "coverage": {"operations": int()}}:
            return True
    return False


def from_json(data: str | bytes) -> Results:
    """Parse and validate a saved report. Raises `InvalidReportError` if it is not valid."""
    document = parse(data)
    if not isinstance(document, dict) or type(document.get("version")) is not int:
        raise InvalidReportError(
            "it is not a safecopy report: its version is missing, or is not a whole number"
        )
    if document["version"] > VERSION:
        raise InvalidReportError(
            f"it has format version {document['version']}, newer than the version {VERSION} that "
            "this safecopy reads; upgrade safecopy"
        )
    if document["version"] < VERSION or not isinstance(document.get("hazards"), list):
        raise InvalidReportError(f"it is damaged: it needs version {VERSION} and a list of hazards")
    if not isinstance(accepted := document.get("accepted", []), list):
        raise InvalidReportError("it is damaged: accepted should be a list")
    results = Results(
        [
            _build_finding(each, f"hazards[{index}]")
            for index, each in enumerate(document["hazards"])
        ],
        build(Coverage, document.get("coverage", {}), "coverage"),
        build(tuple[Process, ...], document.get("processes", []), "processes"),
        _build_picture(document.get("picture"), "picture"),
        build(tuple[str, ...], document.get("children", []), "children"),
        build(bool, document.get("merged", False), "merged"),
        [
            _build_finding(each, f"accepted[{index}]", is_accepted=True)
            for index, each in enumerate(accepted)
        ],
    )
    if "incomplete" not in document.get("coverage", {}) and _lacked_ptx(results):
        results.coverage.incomplete.add(
            "kernels had no PTX, so run the program again with nvcc on the PATH"
        )
    return results


def _lacked_ptx(results: Results) -> bool:
    """Did any kernel have no PTX, in a report that has no `incomplete` field to say so?

    Release 0.1.0 writes such reports. If nvcc failed, a hazard's note may be the only sign of that.
    """
    notes = (note for finding in results.findings for note in finding.report.notes)
    is_noted = any("there is no PTX for it" in note for note in notes)
    return is_noted or results.coverage.unchecked_launches > 0


def parse(data: str | bytes) -> object:
    """Parse JSON, or raise `InvalidReportError`."""
    too_deep = InvalidReportError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if not data.strip():
        raise InvalidReportError("it is empty")
    try:
        document = json.loads(data)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InvalidReportError(f"it is damaged, or is not JSON: {error}") from error
    if depth_of(document) > MAX_DEPTH:
        raise too_deep
    return document


def _build_finding(hazard: Any, path: str, is_accepted: bool = False) -> Finding:
    fields = _with_defaults(hazard, _REPORT_DEFAULTS)
    for side in ("first", "second"):
        if isinstance(fields, dict) and side in fields:
            fields[side] = _with_defaults(fields[side], _ACCESS_DEFAULTS)
    report = build(Report, fields, path)
    fingerprints = build(
        tuple[Fingerprint, ...], hazard.get("fingerprints", []), f"{path}.fingerprints"
    )
    if {report.certainty, *(each.certainty for each in fingerprints)}.difference(CERTAINTIES):
        choices = ", ".join(CERTAINTIES)
        raise InvalidReportError(f"it is damaged: {path}.certainty should be one of {choices}")
    return Finding(
        report,
        build(int, hazard.get("count", 1), f"{path}.count"),
        _build_picture(hazard.get("picture"), f"{path}.picture"),
        build(tuple[str, ...], hazard.get("processes", []), f"{path}.processes"),
        cured_by=build(str, hazard.get("cured_by", ""), f"{path}.cured_by"),
        tests=build(tuple[str, ...], hazard.get("tests", []), f"{path}.tests"),
        fingerprints=fingerprints,
        origin=build(str, hazard.get("origin", ""), f"{path}.origin"),
        is_accepted=is_accepted,
        host_nanoseconds=build(int, hazard.get("host_nanoseconds", 0), f"{path}.host_nanoseconds"),
    )


def _with_defaults(value: object, defaults: dict[str, Any]) -> Any:
    return defaults | value if isinstance(value, dict) else value


def _build_picture(value: object, path: str) -> Picture | None:
    if value is None:
        return None
    picture = build(Picture, value, path)
    for index, step in enumerate(picture.steps):
        refers_forward = any(earlier >= index for earlier in (*step.after, *step.implied))
        if max(step.lane, step.caller or 0) >= len(picture.lanes) or refers_forward:
            raise InvalidReportError(
                f"it is damaged: {path}.steps[{index}] has a `lane` that is out of range, "
                "or waits for a step that does not come before it"
            )
    return picture
