"""Converts results to SARIF 2.1.0, the format that code scanning services and editors read."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from urllib.parse import quote

from .fingerprints import identity
from .model import Finding, ReportedAccess, Results, StatementId, grouped
from .text import caveats, describe, printable, why_incomplete

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {"definite": "error", "possible": "warning", "advisory": "note"}
_RULES = {
    "read-after-write": "Memory is read while a write of it may still be running.",
    "write-after-read": "Memory is written while a read of it may still be running.",
    "write-after-write": "Memory is written while another write of it may still be running.",
    "free-in-flight": "Memory is freed while work that uses it may still be running.",
    "use-after-free": "Memory is used after it was freed.",
    "out-of-bounds": "An access reaches outside its allocation.",
    "pageable-copy": "An async copy uses host memory that is not page-locked.",
    "needless-wait": "The host waits, though no access in the run needed that.",
    "replaceable-wait": "The host waits for more than the run needed.",
}


def to_sarif(results: Results) -> str:
    """The findings that a baseline accepts are left out, so that they raise no alert."""
    kinds = sorted({each.report.kind for each in results.findings})
    rules = [{"id": kind, "shortDescription": _message(_RULES.get(kind, kind))} for kind in kinds]
    driver = {"name": "safecopy", "rules": rules}
    with suppress(PackageNotFoundError):
        driver["version"] = version("safecopy-cuda")
    reasons = why_incomplete(results)
    notifications = [
        *({"level": "error", "message": _message(f"Incomplete: {each}.")} for each in reasons),
        *({"level": "note", "message": _message(each)} for each in caveats(results)),
    ]
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": not reasons, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(each) for each in grouped(results.findings)],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(group: Sequence[Finding]) -> dict[str, object]:
    """Return one result for a group of findings that one fix cures."""
    finding, report = group[0], group[0].report
    digest = hashlib.sha256(json.dumps(identity(finding.fingerprints[0])).encode()).hexdigest()
    statements = {
        access: statement
        for each in group
        for access, statement in (
            (each.report.second, each.fingerprints[0].second),
            (each.report.first, each.fingerprints[0].first),
        )
    }
    main, *related = (_location(*each) for each in statements.items())
    return {
        "ruleId": report.kind,
        "level": _LEVELS[report.certainty],
        "message": _message(*describe(group)),
        "locations": [main],
        "relatedLocations": [{"id": number, **each} for number, each in enumerate(related, 1)],
        "partialFingerprints": {"statements/v1": digest},
        "occurrenceCount": max(finding.count, 1),
        "properties": {
            "certainty": report.certainty,
            "tests": sorted({test for each in group for test in each.tests}),
            "processes": finding.processes,
        },
    }


def _location(access: ReportedAccess, statement: StatementId) -> dict[str, object]:
    path = quote(statement.file, errors="surrogatepass")
    artifact = {"uri": path, "uriBaseId": "%SRCROOT%"}
    if os.path.isabs(statement.file):
        artifact = {"uri": f"file:///{path.lstrip('/')}"}
    # Code scanning needs a line, and a line of a notebook's cell is not a line of its file.
    region = {"region": {"startLine": 1 if access.cell else access.line}} if access.line else {}
    message = {"message": _message(access.description)} if access.description else {}
    return {"physicalLocation": {"artifactLocation": artifact, **region}, **message}


def _message(*lines: str) -> dict[str, str]:
    """Return a message in which nothing is a placeholder, `{0}`, or a link, `[text](target)`.

    Brackets are escaped only if a link could be read, since some viewers show the backslashes.
    """
    text = re.sub(r"[{}]", r"\g<0>\g<0>", "\n".join(map(printable, lines)))
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if re.search(r"\][(:]", text) else text}
