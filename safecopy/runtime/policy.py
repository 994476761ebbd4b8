"""What becomes of a hazard: it is raised, warned of once, or suppressed. All of them are logged."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial

from ..errors import HAZARD_ERRORS, HazardError, HazardWarning
from ..reports.explain import explain, explain_pageable_copy
from ..reports.model import PAGEABLE_COPY, Coverage, Finding, Results
from ..reports.pictures import picture_of
from ..reports.sources import Location
from ..reports.text import summarize
from ..reports.warning import warn_at
from ..tracking import Action, Certainty, Hazard, Tracker
from . import bindings, settings
from .interrupts import is_interrupt
from .naming import find_names
from .suppression import is_suppressed

MAX_PICTURES = 100

Key = tuple[str, Certainty, Location, Location]  # of a finding: its kind, and its two lines

_CUDA_LIBRARIES = (
    *("torch", "cupy", "tensorrt", "jax", "tensorflow", "numba.cuda", "skcuda", "pyvkfft"),
    *("onnxruntime", "cuda.bindings", "cuda.core", "cuda.cuda", "cuda.cudart"),
)

tracker = Tracker(
    on_late=lambda hazards: judge(hazards, can_refuse=False), is_interrupt=is_interrupt
)
coverage = Coverage()
findings: dict[Key, Finding] = {}
listeners: list[Callable[[Finding], None]] = []  # told of every occurrence
_warned_under: dict[Key, dict[object, object]] = {}  # the warning filters of each time it was shown

if hasattr(os, "register_at_fork"):  # or a child could find it locked by a thread that it lacks
    os.register_at_fork(
        before=tracker.lock.acquire,
        after_in_parent=tracker.lock.release,
        after_in_child=tracker.after_fork,
    )


def summary() -> str:
    """What has been found so far, how much was checked, and what was not."""
    catch_up()
    return summarize(results())


def catch_up() -> None:
    """Log what the page guards have caught and not yet reported."""
    if watch := sys.modules.get(f"{__package__}.debug.watch") if settings.debug else None:
        watch.report(can_raise=False)


def results() -> Results:
    return Results(list(findings.values()), coverage)


def start_afresh() -> None:
    """In a forked child, since what has happened so far is the parent's to report."""
    findings.clear()
    for name, value in asdict(coverage).items():
        if isinstance(value, set):
            value.clear()  # in place, since the simulator shares one
        else:
            setattr(coverage, name, 0)


def has_definite_hazard() -> bool:
    return any(certainty is Certainty.DEFINITE for _, certainty, _, _ in list(findings))


def judge(hazards: Sequence[Hazard], can_refuse: bool = True) -> bool:
    """Deal with the hazards of one action. If this returns, the action may go ahead.

    False if its footprint shows that none of them is real.
    """
    if sys.is_finalizing():  # the summary is out, and too little of Python is left for a report
        return True
    from .verdicts import settle  # which imports NumPy

    if hazards[0].second.action.exempt:
        return True
    if not (hazards := settle(hazards)):
        return False
    suppressed = cache(is_suppressed)  # the many accesses that a loop leaves in flight share a line

    def is_heard(hazard: Hazard) -> bool:
        first, second = hazard.first, hazard.second
        actions = dict.fromkeys((first.action, first.origin, second.action, second.origin))
        if any(action.exempt for action in actions):
            return False
        return not suppressed(hazard.kind.value, *(Location.of(each.site) for each in actions))

    heard = list(filter(is_heard, hazards))
    if not heard:
        coverage.suppressed_hazards += 1
        return True
    definite = heard[0].certainty is Certainty.DEFINITE
    if definite and can_refuse and settings.current().on_hazard == "raise":
        raise refusal(heard)
    _warn_once(_key(heard[0]), partial(_explain, heard))
    return True


def refusal(hazards: Sequence[Hazard]) -> HazardError:
    """Log the hazards of an action that will not go ahead, and return the error to raise."""
    key = _key(hazards[0])
    new = _explain(hazards, illustrated=key not in findings)
    _count(findings.setdefault(key, new))
    return HAZARD_ERRORS[new.report.kind](new.report)


def advise_on_pageable_copy(action: Action, size: int) -> None:
    if action.exempt or sys.is_finalizing():
        return
    location = Location.of(action.site)
    key = (PAGEABLE_COPY, Certainty.ADVISORY, location, location)
    if key in findings or not is_suppressed(PAGEABLE_COPY, location):
        _warn_once(key, lambda: Finding(explain_pageable_copy(action.noun, action.site, size)))


def _warn_once(key: Key, make: Callable[[], Finding]) -> None:
    """A warning that the filters turn into an error is raised every time."""
    finding = findings.get(key) or findings.setdefault(key, make())
    if not finding.count:
        _warned_under.pop(key, None)
    _count(finding)
    filters = tuple(each for each in warnings.filters if issubclass(HazardWarning, each[2]))
    shown = _warned_under.setdefault(key, {})
    if shown.setdefault(filters, token := object()) is token:  # unless another thread was quicker
        try:
            warn_at(HazardWarning(finding.report), key[3].file, key[3].line)
        except HazardWarning:
            del shown[filters]
            raise


def _count(finding: Finding) -> None:
    finding.count += 1
    for listener in list(listeners):
        listener(finding)


def _key(hazard: Hazard) -> Key:
    first, second = (Location.of(access.origin.site) for access in (hazard.first, hazard.second))
    return hazard.kind.value, hazard.certainty, first, second


def _explain(hazards: Sequence[Hazard], illustrated: bool = True) -> Finding:
    libraries = [name for name in _CUDA_LIBRARIES if name in sys.modules]
    libraries = [name for name in libraries if name not in bindings.imported_by_us]
    names = find_names(hazards[0])
    finding = Finding(explain(hazards, names, tracker.recent_waits(), libraries))
    if illustrated and tracker.journal is not None and len(findings) < MAX_PICTURES:
        finding.picture = picture_of(hazards[0], names, tracker.recent_steps())
    return finding
