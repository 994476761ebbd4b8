"""Reports and the closing summary, as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .model import Coverage, Finding, Report
from .sources import Location

MAX_SOURCE_WIDTH = 100


def render(report: Report) -> str:
    sides = list(dict.fromkeys((report.first, report.second)))
    places = [str(Location(side.file, side.line)) for side in sides]
    sources = [_shorten(printable(side.source)) for side in sides]
    lines = [report.message, ""]
    for side, place, source in zip(sides, places, sources, strict=True):
        left = f"{place:<{max(map(len, places))}}  {source:<{max(map(len, sources))}}"
        lines.append(f"  {left}   {', '.join(filter(None, (side.access, side.where)))}")
    lines += ["", *(f"  {note}" for note in report.notes), f"  Fix: {report.fix}"]
    for title, stack in (
        ("The first access", report.first.stack),
        ("The second access", report.second.stack),
        ("The allocation", report.allocation_stack),
    ):
        if len(stack) > 1:  # or it says nothing new
            lines += ["", f"  {title}, innermost first:", *(f"    {frame}" for frame in stack)]
    return "\n".join(map(printable, lines))


def summarize(findings: Sequence[Finding], coverage: Coverage) -> str:
    checked = f"{_count(coverage.operations, 'operation')} checked"
    if findings:
        definite = sum(finding.report.certainty == "definite" for finding in findings)
        counts = ((definite, "hazard"), (len(findings) - definite, "warning"))
        verdict = " and ".join(_count(number, noun) for number, noun in counts if number)
        lines = [f"safecopy: {verdict}; {checked}."]
    elif coverage.operations:
        lines = [f"safecopy: no hazard in the {checked}."]
    else:
        lines = ["safecopy: nothing was checked. No copy, memset or free of known memory was seen."]

    for finding in findings:
        report = finding.report
        places = dict.fromkeys(
            Location(each.file, each.line) for each in (report.first, report.second)
        )
        lines.append(
            f"  {report.kind} ({report.certainty}, {_count(finding.count, 'time')}) at "
            f"{' and '.join(map(str, places))}: {report.message}"
        )

    gaps = (
        (coverage.unknown_addresses, "access", "to memory that safecopy does not know"),
        (coverage.unchecked_launches, "launch", "of a kernel that has no PTX"),
        (
            coverage.escaped_streams,
            "stream",
            "whose handle went to other code, for that code's work",
        ),
        (coverage.exempt_operations, "operation", "inside safecopy.unchecked()"),
    )
    lines += [f"  Not checked: {_count(n, noun)} {rest}." for n, noun, rest in gaps if n]
    if coverage.unchecked_kernels:
        kernels = _listed(coverage.unchecked_kernels)
        lines.append(f"  Not checked in full, so their races are at most warnings: {kernels}.")
    if coverage.host_transfers:
        lines.append(
            "  Not checked: host accesses from C code, or through a plain ndarray view. "
            "Debug mode (--debug) sees them."
        )
    if coverage.partly_guarded:
        lines.append(
            f"  Not guarded: part of a page, in {_count(coverage.partly_guarded, 'access')}. "
            "There, a checksum catches only a changed source."
        )
    lines += [f"  Checksums only: {reason}." for reason in sorted(coverage.unguarded)]
    lines += [f"  Never waited for: {work}." for work in sorted(coverage.never_waited)]
    if coverage.suppressed_hazards:
        lines.append(f"  Suppressed: {_count(coverage.suppressed_hazards, 'hazard')}.")
    if coverage.uncomputed_kernels:
        kernels = _listed(coverage.uncomputed_kernels)
        lines.append(f"  Not computed by the simulator, so their results are wrong: {kernels}.")
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Spell out control characters, so that the program's text cannot steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _shorten(source: str) -> str:
    return source if len(source) <= MAX_SOURCE_WIDTH else source[: MAX_SOURCE_WIDTH - 3] + "..."


def _count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{plural}"
