"""Formats a report, or the summary of a run, as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .model import WAIT_KINDS, Coverage, Finding, Report, ReportedAccess, Results, grouped
from .sources import Location, short_path

MAX_SOURCE_WIDTH = 100
MAX_LABELS = 4  # listed by `some_of`


def render(report: Report) -> str:
    """Return the full text of a report, which is the message of its error or warning."""
    sides = list(dict.fromkeys((report.first, report.second)))
    locations = [str(Location(side.file, side.line)) for side in sides]
    sources = [_shorten(printable(side.source)) for side in sides]
    lines = [report.message, ""]
    for side, place, source in zip(sides, locations, sources, strict=True):
        left = f"{place:<{max(map(len, locations))}}  {source:<{max(map(len, sources))}}"
        lines.append(f"  {left}   {side.description}")
    lines += ["", *(f"  {note}" for note in report.notes)]
    lines += [f"  Fix: {report.fix}"] if report.fix else []
    for title, stack in (
        ("The first access", report.first.stack),
        ("The second access", report.second.stack),
        ("The allocation", report.allocation_stack),
    ):
        if len(stack) > 1:  # a single frame would only repeat the line shown above
            lines += ["", f"  {title}, innermost first:", *(f"    {frame}" for frame in stack)]
    return "\n".join(map(printable, lines))


def describe(group: Sequence[Finding]) -> list[str]:
    """Return the lines of an annotation or an alert, for a group of findings that one fix cures."""
    report = group[0].report
    sides = (
        f"{place_of(side)}: {_shorten(side.source)}"
        + (f" ({side.description})" if side.description else "")
        for side in dict.fromkeys((report.first, report.second))
    )
    lines = [report.message or report.kind, *sides, *report.notes]
    lines += [f"{counted(group[0].count, 'time')}, {each}." for each in host_time(group[0])]
    lines += [f"Fix: {report.fix}"] if report.fix else []
    lines += [f"That also cures the {e.report.kind} at {places(e.report)}." for e in group[1:]]
    tests = sorted({test for finding in group for test in finding.tests})
    return lines + ([f"In {some_of(tests)}."] if tests else [])


def summarize(results: Results, remarks: Sequence[str] = ()) -> str:
    """Return the verdict, a line for each finding, `remarks`, and what was not checked."""
    lines = [f"safecopy: {verdict(results)}"]
    for first, *others in grouped(results.findings):
        lines.append(f"  {_summary_line(first, results)}")
        if others:
            lines.append(f"    Its fix cures {len(others):,} more: {first.report.fix}")
            lines += [f"      {_summary_line(each, results)}" for each in others]
    lines += [f"  {caveat}" for caveat in (*remarks, *caveats(results))]
    if reasons := why_incomplete(results):
        lines.append(f"safecopy: the check is incomplete: {'. Also, '.join(reasons)}.")
    return "\n".join(map(printable, lines))


def _summary_line(finding: Finding, results: Results) -> str:
    report = finding.report
    facts = ", ".join((report.certainty, counted(finding.count, "time"), *host_time(finding)))
    if finding.tests:
        facts += f", in {some_of(finding.tests)}"
    elif len(results.processes) > 1 and finding.processes:
        facts += f", in {some_of(finding.processes)}"
    fix = f". Fix: {report.fix}" if report.kind in WAIT_KINDS else ""  # no warning has shown it
    return f"{report.kind} ({facts}) at {places(report)}: {report.message}{fix}"


def host_time(finding: Finding) -> list[str]:
    """Return a phrase for the time that the host spent in the call, if that was measured."""
    nanoseconds = finding.host_nanoseconds
    scale, unit = (1e9, "s") if nanoseconds >= 1e9 else (1e6, "ms")
    number = f"{nanoseconds / scale:,.{3 if nanoseconds < scale else 1}f}"
    return [f"{number} {unit} of host time"] if nanoseconds else []


def verdict(results: Results) -> str:
    """Return the summary's first line, as in "1 hazard; 2 operations checked."."""
    findings, processes = results.findings, results.processes
    scope = f" in {counted(len(processes), 'process')}" if len(processes) > 1 else ""
    if len(processes) == 1 and processes[0].rank is not None:
        scope = f" in {processes[0].label}"
    checked = f"{counted(results.coverage.operations, 'operation')} checked{scope}"
    is_incomplete = bool(why_incomplete(results))
    advice = sum(each.report.kind in WAIT_KINDS for each in findings)
    if findings and advice == len(findings) and not is_incomplete:
        return f"no hazard in the {checked}, and advice on {counted(advice, 'wait')}."
    if findings:
        definite = sum(finding.report.is_definite for finding in findings)
        counts = ((definite, "hazard"), (len(findings) - definite, "warning"))
        found = " and ".join(counted(number, noun) for number, noun in counts if number)
        if (fixes := len(grouped(findings))) < len(findings):
            found += f", which {counted(fixes, 'fix')} would cure"
        return f"{found}; {checked}." + (" The check is incomplete." if is_incomplete else "")
    if is_incomplete:
        return f"incomplete check, so no verdict; {checked}."
    if results.coverage.operations:
        return f"no {'new ' * bool(results.accepted)}hazard in the {checked}."
    return f"nothing was checked{scope}. No copy, memset or free of known memory was seen."


def why_incomplete(results: Results) -> list[str]:
    """Return the reasons why these results cannot show that a program is free of hazards."""
    reasons = sorted(results.coverage.incomplete)
    # Children do not count: a process pool routinely kills workers that have saved their results.
    unfinished = [each.label for each in results.processes if not (each.ended or each.is_child)]
    if unfinished:
        reasons.append(f"{some_of(unfinished)} had not ended, so let the program run to its end")
    return reasons


def caveats(results: Results) -> Iterator[str]:
    """Yield a line for each thing that the verdict does not cover."""
    if any(each.report.kind in WAIT_KINDS for each in results.findings):
        yield "The advice holds for this run only. All of it can be followed together."
    if needed := len(results.coverage.needed_waits):
        why = " and ".join(sorted(results.coverage.unadvised))
        yield f"No advice on {counted(needed, 'wait')}" + (
            f", since {why}." if why else ", which the run may need."
        )
    yield from _coverage_gaps(results.coverage)
    if stopped := [each.label for each in results.processes if each.is_child and not each.ended]:
        yield f"Stopped or still running, so the counts may be too low: {some_of(stopped)}."
    yield from baseline_remarks(results)


def baseline_remarks(results: Results) -> Iterator[str]:
    if results.accepted:
        yield f"Accepted by the baseline: {counted(len(results.accepted), 'finding')}."
    yield from results.baseline_notes


def place_of(side: ReportedAccess) -> str:
    if side.cell:
        return f"{short_path(side.file)}: Cell {side.cell}, line {side.line}"
    return str(Location(side.file, side.line))


def places(report: Report) -> str:
    """Return where the two accesses are, as in "main.py:6 and main.py:8"."""
    sides = (report.first, report.second)
    lines = dict.fromkeys(map(place_of, sides))
    helpers = (str(Location(side.helper.file, side.helper.line)) for side in sides if side.helper)
    # If one line made both accesses through a library, only the library's lines tell bugs apart.
    within = " and ".join(dict.fromkeys(helpers)) if len(lines) == 1 else ""
    return " and ".join(lines) + (within and f" (in {within})")


def some_of(labels: Sequence[str]) -> str:
    """List the first few labels, and say how many more there are."""
    rest = len(labels) - MAX_LABELS
    return ", ".join(labels[:MAX_LABELS]) + (f" and {rest:,} more" if rest > 0 else "")


def _coverage_gaps(coverage: Coverage) -> list[str]:
    unchecked = (
        (coverage.unknown_addresses, "access", "{} to memory that safecopy does not know"),
        (coverage.unchecked_launches, "launch", "{} of a kernel that has no PTX"),
        (coverage.unbounded_launches, "launch", "overruns in {} that the formulas cannot bound"),
        (coverage.escaped_streams, "stream", "other code's work in {} whose handle it was given"),
        (coverage.exempt_operations, "operation", "{} inside safecopy.unchecked()"),
        (coverage.unchecked_children, "child program", "{} that safecopy could not follow"),
    )
    lines = [f"Not checked: {text.format(counted(n, noun))}." for n, noun, text in unchecked if n]
    if coverage.unchecked_kernels:
        kernels = _listed(coverage.unchecked_kernels)
        lines.append(
            f"Kernels not checked in full, so their races are at most warnings: {kernels}."
        )
    lines += [
        f"Not checked: {calls}." for calls in sorted(coverage.unintercepted | coverage.unseen_calls)
    ]
    if coverage.foreign_operations:
        operations = counted(coverage.foreign_operations, "operation")
        lines.append(f"Seen through CUPTI: {operations} of other libraries.")
    lines += _sampled_guards(coverage)
    if coverage.partly_guarded:
        lines.append(
            f"Not guarded: part of a page, in {counted(coverage.partly_guarded, 'access')}. "
            "There, C code is caught only if it changes a copy's source."
        )
    lines += [f"Not guarded: {reason}." for reason in sorted(coverage.unguarded)]
    lines += [f"Never waited for: {work}." for work in sorted(coverage.never_waited)]
    if coverage.suppressed_hazards:
        lines.append(f"Suppressed: {counted(coverage.suppressed_hazards, 'hazard')}.")
    if coverage.expected_hazards:
        lines.append(f"Expected by their tests: {counted(coverage.expected_hazards, 'hazard')}.")
    if coverage.uncomputed_kernels:
        kernels = _listed(coverage.uncomputed_kernels)
        lines.append(f"Not computed by the simulator, so their results are wrong: {kernels}.")
    return lines


def _sampled_guards(coverage: Coverage) -> Iterator[str]:
    """Yield how many transfers had page guards outside debug mode, and the lines that could not."""
    guarded, total = coverage.guarded_transfers, coverage.host_transfers
    if total:
        transfers = counted(total, "transfer")
        share = f"Guarded against C code and raw pointers: {guarded:,} of {transfers}."
        yield f"{share} Debug mode (--debug) guards more." if guarded < total else share
    by_reason: dict[str, list[str]] = {}
    for each in sorted(coverage.unguarded_lines):
        line, _, reason = each.partition(", since ")
        by_reason.setdefault(reason, []).append(line)
    for reason, lines in by_reason.items():
        yield f"Not guarded, since {reason}: {some_of(lines)}."


def printable(text: str) -> str:
    """Escape unprintable characters, so that the program's text cannot send terminal commands."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def _shorten(source: str) -> str:
    return source if len(source) <= MAX_SOURCE_WIDTH else source[: MAX_SOURCE_WIDTH - 3] + "..."


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 launch" or "2,000 launches"."""
    plural = "" if number == 1 else "es" if noun.endswith(("s", "ch", "x")) else "s"
    return f"{number:,} {noun}{plural}"
