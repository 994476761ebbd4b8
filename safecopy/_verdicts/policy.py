"""Applies the user's settings to a hazard: raises it, warns of it once, or suppresses it.

Hazards that are raised or warned of are logged in `session.findings`. Suppressed ones are counted.
Those that the baseline accepts are logged in `session.accepted`, and neither raise nor warn.
Hazards with the same kind, certainty and pair of lines are occurrences of one finding.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from .._cuda import libraries
from .._errors import HAZARD_ERRORS, HazardError, HazardWarning
from .._kernels.signalling import note_poll
from .._reports.explain import explain, explain_pageable_copy
from .._reports.model import PAGEABLE_COPY, Finding
from .._reports.notes import UnseenCalls
from .._reports.pictures import picture_of
from .._reports.sources import Location
from .._reports.warning import warn_at
from .._session import registry
from .._session.state import FindingKey, session
from .._session.suppression import is_suppressed
from .._tracking import Action, CallSite, Certainty, Hazard, HazardKind
from .._tracking.hazards import replaces
from . import foreign_doubts, groups, kernel_conflicts
from .accepted import fingerprint, is_accepted
from .kernel_notes import kernel_notes
from .temporaries import find_temporary_copy
from .variable_names import find_names, searching

MAX_PICTURES = 100  # only this many findings get a picture of their streams for the HTML page

# For each finding, the states of `warnings.filters` under which its warning has been issued. Each
# state maps to a token that identifies the call of `_count_and_warn` that issued the warning.
_filters_when_warned: dict[FindingKey, dict[object, object]] = {}


def judge(hazards: Sequence[Hazard], can_refuse: bool = True) -> None:
    """Report the hazards of one action. If this function returns, the action may go ahead.

    The most important hazard that is real, and neither suppressed nor accepted, decides the
    outcome. It raises if it is definite and `on_hazard` is "raise", and is otherwise a warning.
    `can_refuse` is false for an action that has already happened, which only gets a warning.
    """
    if _is_reporting_off(hazards):
        return
    remaining, polled = kernel_conflicts.resolve(hazards)
    # Polls are recorded only after the hazards are resolved. A poll may order later reads, but not
    # the data that the same action reads along with the flag.
    for action in polled:
        note_poll(action)
    if session.cupti or session.unknown_order:
        remaining = foreign_doubts.resolve(remaining)
    reportable = _without_suppressed(remaining)
    if remaining and not reportable:
        session.coverage.suppressed_hazards += 1
    new, accepted = _new_and_accepted(reportable)
    if accepted:
        build = partial(_build_finding, accepted, with_picture=False)
        _count_occurrence(_finding_for(_finding_keys(accepted), build))
    if new:
        groups.note_repeat(_finding_key(new[0]), new)
        is_definite = new[0].certainty is Certainty.DEFINITE
        if is_definite and can_refuse and session.settings.on_hazard == "raise":
            raise refusal(new)
        _count_and_warn(_finding_keys(new), partial(_build_finding, new))


def refuse_if_definite(hazards: Sequence[Hazard]) -> None:
    """Raise as `judge` would, but issue no warning, for an action that will be judged again."""
    if session.settings.on_hazard == "raise" and not _is_reporting_off(hazards):
        remaining, _ = kernel_conflicts.resolve(hazards)
        new, _ = _new_and_accepted(_without_suppressed(remaining))
        if new and new[0].certainty is Certainty.DEFINITE:
            judge(hazards)


def judge_observed(
    groups: Iterable[Sequence[Hazard]],
    scopes_at: Callable[[CallSite | None], list[dict[str, object]]],
    can_raise: bool,
) -> None:
    """Report the hazards of several actions that have happened. Raise the first error at the end.

    Each group has one action's hazards. `scopes_at` gives the variables in which to look for the
    names in a report, for the action's call site.
    """
    first = None
    for hazards in groups:
        try:
            with searching(scopes_at(hazards[0].second.action.site)):
                judge(hazards, can_refuse=can_raise)
        except HazardError as error:
            first = first or error
    if first:
        raise first


def is_sample_sufficient(sample: Sequence[Hazard]) -> bool:
    """Can the full search for an action's hazards be skipped, because it would report nothing new?

    `sample` is the result of a quick search, which finds a few hazards with each earlier line. The
    sample is enough if its hazards are all suppressed, or if the most important one repeats a
    definite hazard that has already been issued as a warning or accepted.
    """
    if _is_reporting_off(sample):
        return True
    remaining, _ = kernel_conflicts.resolve(sample)
    if not (reportable := _without_suppressed(remaining)):
        # Suppression goes by line, so it also covers the hazards outside the sample. Dismissal goes
        # by bytes, so a hazard that was dismissed, or that narrowing may dismiss, shows nothing.
        return len(remaining) == len(sample) and not any(
            each.first.can_be_narrowed for each in sample
        )
    new, accepted = _new_and_accepted(reportable)
    if not new:
        # A hazard that was dismissed may stand for a real one of its line, outside the sample.
        is_logged = _finding_key(accepted[0]) in session.accepted
        return is_logged and len(remaining) == len(sample)
    is_repeated = (
        new[0].certainty is Certainty.DEFINITE and _finding_key(new[0]) in session.findings
    )
    return is_repeated and session.settings.on_hazard == "warn"


def _is_reporting_off(hazards: Sequence[Hazard]) -> bool:
    """Is the action in an `unchecked` block, or is the interpreter shutting down?

    During shutdown the summary has been printed, and too little of Python works to build a report.
    """
    return sys.is_finalizing() or hazards[0].second.action.is_unchecked


def _without_suppressed(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Return the hazards that should be reported. `hazards` must be sorted by `precedence`.

    A hazard is left out if either access is unchecked, or if it is suppressed. Suppressing a hazard
    with a write also leaves out the hazards with older accesses whose bytes that write overwrites.
    """
    suppressed = cache(is_suppressed)  # a loop can leave many accesses in flight from one line
    reportable, suppressed_accesses = [], []
    for hazard in hazards:
        first, second = hazard.first, hazard.second
        # In a graph's replay, `action` is the replay and `origin` is the captured call.
        actions = dict.fromkeys((first.action, first.origin, second.action, second.origin))
        if any(action.is_unchecked for action in actions):
            continue
        if suppressed(hazard.kind.value, *(Location.of(each.site) for each in actions)):
            suppressed_accesses.append(first)
        elif not any(replaces(write, first) for write in suppressed_accesses):
            reportable.append(hazard)
    return reportable


def _new_and_accepted(hazards: list[Hazard]) -> tuple[list[Hazard], list[Hazard]]:
    """Split the hazards by whether the baseline accepts them, keeping their order."""
    if session.settings.baseline is None:
        return hazards, []
    accepts = cache(is_accepted)
    new: list[Hazard] = []
    accepted: list[Hazard] = []
    for hazard in hazards:
        (accepted if accepts(_finding_key(hazard)) else new).append(hazard)
    return new, accepted


def refusal(hazards: Sequence[Hazard]) -> HazardError:
    """Log the hazards of an action that will not go ahead, and return the error to raise."""
    key = _finding_key(hazards[0])
    new = _build_finding(hazards, with_picture=key not in session.findings)
    _count_occurrence(_finding_for(_finding_keys(hazards), lambda: new))
    return HAZARD_ERRORS[new.report.kind](new.report)


def is_logged_as_definite(hazard: Hazard) -> bool:
    """Has a definite hazard of any kind been logged between the same two lines?"""
    _, _, first, second = _finding_key(hazard)
    keys = ((kind.value, Certainty.DEFINITE, first, second) for kind in HazardKind)
    return any(key in session.findings or key in session.accepted for key in keys)


def advise_on_pageable_copy(action: Action, size: int) -> None:
    """Warn, once for each line, that an async copy uses pageable memory."""
    if action.is_unchecked or sys.is_finalizing():
        return
    location = Location.of(action.site)
    key = (PAGEABLE_COPY, Certainty.ADVISORY, location, location)
    # A logged finding was not suppressed, so its repeats skip that slower test.
    if key in session.findings or not is_suppressed(PAGEABLE_COPY, location):
        _count_and_warn(
            [key], lambda: Finding(explain_pageable_copy(action, size, find_temporary_copy()))
        )


def _count_and_warn(keys: Sequence[FindingKey], build_finding: Callable[[], Finding]) -> None:
    """Count an occurrence of a finding, and warn of it once for each state of the warning filters.

    So a warning that one filter hid is still shown after the program changes the filters. If the
    filters turn the warning into an error, it is raised at every occurrence.
    """
    key, finding = keys[0], _finding_for(keys, build_finding)
    if not finding.count:
        # The finding is new. If `session.findings` was cleared, as after a fork, an earlier finding
        # may have had this key, and its warnings do not count.
        _filters_when_warned.pop(key, None)
    _count_occurrence(finding)
    if finding.is_accepted:
        return
    filters = tuple(
        (action, message, category, module, line)
        for action, message, category, module, line in warnings.filters
        if issubclass(HazardWarning, category)
    )
    warned_under, token = _filters_when_warned.setdefault(key, {}), object()
    # `setdefault` is atomic, so of several racing threads only one gets its own token back.
    is_first_under_these_filters = warned_under.setdefault(filters, token) is token
    if is_first_under_these_filters:
        _, _, _, second_access = key
        try:
            warn_at(HazardWarning(finding.report), second_access.file, second_access.line)
        except HazardWarning:  # a filter made it an error, which the next occurrence must raise too
            del warned_under[filters]
            raise


def _finding_for(keys: Sequence[FindingKey], build_finding: Callable[[], Finding]) -> Finding:
    """Return the logged finding of the first key. The others are those of the same action.

    `build_finding` is slow, and is called only if the finding has not been logged yet.
    """
    logged = session.accepted if is_accepted(keys[0]) else session.findings
    finding = logged.get(keys[0]) or logged.setdefault(keys[0], build_finding())
    finding.is_accepted = logged is session.accepted
    finding.fingerprints = tuple(dict.fromkeys((*finding.fingerprints, *map(fingerprint, keys))))
    return finding


def _count_occurrence(finding: Finding) -> None:
    finding.count += 1
    for listener in list(session.listeners):
        listener(finding)


def _finding_keys(hazards: Sequence[Hazard]) -> list[FindingKey]:
    return list(dict.fromkeys(map(_finding_key, hazards)))


def _finding_key(hazard: Hazard) -> FindingKey:
    first, second = (Location.of(access.origin.site) for access in (hazard.first, hazard.second))
    return hazard.kind.value, hazard.certainty, first, second


def _unseen() -> UnseenCalls | None:
    """Describe the calls of other code that safecopy may miss, or return None if it sees all."""
    if session.cupti is None or not session.cupti.is_alive():
        return UnseenCalls(libraries.imported_packages(), session.cupti_problem)
    return UnseenCalls([], None) if registry.exposed_beyond_cupti else None


def _build_finding(hazards: Sequence[Hazard], with_picture: bool = True) -> Finding:
    names = find_names(hazards)
    report, fix = explain(hazards, names, session.tracker.recent_waits(), _unseen())
    finding = Finding(replace(report, notes=(*report.notes, *kernel_notes(hazards[0]))))
    if (key := _finding_key(hazards[0])) not in session.findings:
        groups.add(key, finding, fix, hazards)
    if (
        with_picture
        and session.tracker.journal is not None
        and len(session.findings) < MAX_PICTURES
    ):
        finding.picture = picture_of(hazards[0], names, session.tracker.recent_steps())
    return finding
