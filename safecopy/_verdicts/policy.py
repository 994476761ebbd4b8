"""What becomes of a hazard: it is raised, warned of once, or suppressed. All of them are logged."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial

from .._cuda import bindings
from .._errors import HAZARD_ERRORS, HazardError, HazardWarning
from .._kernels.signalling import note_poll
from .._reports.explain import explain, explain_pageable_copy
from .._reports.model import PAGEABLE_COPY, Finding
from .._reports.pictures import picture_of
from .._reports.sources import Location
from .._reports.warning import warn_at
from .._session.state import Key, session
from .._session.suppression import is_suppressed
from .._tracking import Action, Certainty, Hazard
from .._tracking.hazards import replaces
from . import kernel_conflicts
from .variable_names import find_names

MAX_PICTURES = 100

_CUDA_LIBRARIES = (
    *("torch", "cupy", "tensorrt", "jax", "tensorflow", "numba.cuda", "skcuda", "pyvkfft"),
    *("onnxruntime", "cuda.bindings", "cuda.core", "cuda.cuda", "cuda.cudart"),
)

_warned_under: dict[Key, dict[object, object]] = {}  # the warning filters of each time it was shown


def judge(hazards: Sequence[Hazard], can_refuse: bool = True) -> None:
    """Deal with the hazards of one action. If this returns, the action may go ahead."""
    if _is_unheard(hazards):
        return
    standing, polled = kernel_conflicts.settle(hazards)
    for action in polled:  # only now, since a poll does not excuse what is read along with it
        note_poll(action)
    if heard := _heard(standing):
        is_definite = heard[0].certainty is Certainty.DEFINITE
        if is_definite and can_refuse and session.settings.on_hazard == "raise":
            raise refusal(heard)
        _warn_once(_key(heard[0]), partial(_explain, heard))
    elif standing:
        session.coverage.suppressed_hazards += 1


def is_enough(sample: Sequence[Hazard]) -> bool:
    """Can an action be judged by these few of its hazards with each earlier line?

    It can if they are all suppressed, or if they only repeat a definite hazard that was warned of.
    """
    if _is_unheard(sample):
        return True
    standing, _ = kernel_conflicts.settle(sample)
    if not (heard := _heard(standing)):
        return len(standing) == len(sample) and not any(
            each.first.can_be_narrowed for each in sample
        )
    is_repeated = heard[0].certainty is Certainty.DEFINITE and _key(heard[0]) in session.findings
    return is_repeated and session.settings.on_hazard == "warn"


def _is_unheard(hazards: Sequence[Hazard]) -> bool:
    """Once Python is finalizing, the summary is out, and too little is left for a report."""
    return sys.is_finalizing() or hazards[0].second.action.is_unchecked


def _heard(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Those that are not suppressed, or overwritten by an access that is."""
    suppressed = cache(is_suppressed)  # the many accesses that a loop leaves in flight share a line
    heard, silent = [], []
    for hazard in hazards:
        first, second = hazard.first, hazard.second
        actions = dict.fromkeys((first.action, first.origin, second.action, second.origin))
        if any(action.is_unchecked for action in actions):
            continue
        if suppressed(hazard.kind.value, *(Location.of(each.site) for each in actions)):
            silent.append(first)
        elif not any(replaces(write, first) for write in silent):
            heard.append(hazard)
    return heard


def refusal(hazards: Sequence[Hazard]) -> HazardError:
    """Log the hazards of an action that will not go ahead, and return the error to raise."""
    key = _key(hazards[0])
    new = _explain(hazards, illustrated=key not in session.findings)
    _count(session.findings.setdefault(key, new))
    return HAZARD_ERRORS[new.report.kind](new.report)


def advise_on_pageable_copy(action: Action, size: int) -> None:
    if action.is_unchecked or sys.is_finalizing():
        return
    location = Location.of(action.site)
    key = (PAGEABLE_COPY, Certainty.ADVISORY, location, location)
    if key in session.findings or not is_suppressed(PAGEABLE_COPY, location):
        _warn_once(key, lambda: Finding(explain_pageable_copy(action.noun, action.site, size)))


def _warn_once(key: Key, make: Callable[[], Finding]) -> None:
    """A warning that the filters turn into an error is raised every time."""
    finding = session.findings.get(key) or session.findings.setdefault(key, make())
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
    for listener in list(session.listeners):
        listener(finding)


def _key(hazard: Hazard) -> Key:
    first, second = (Location.of(access.origin.site) for access in (hazard.first, hazard.second))
    return hazard.kind.value, hazard.certainty, first, second


def _explain(hazards: Sequence[Hazard], illustrated: bool = True) -> Finding:
    libraries = [name for name in _CUDA_LIBRARIES if name in sys.modules]
    libraries = [name for name in libraries if name not in bindings.imported_by_us]
    names = find_names(hazards[0])
    finding = Finding(explain(hazards, names, session.tracker.recent_waits(), libraries))
    if illustrated and session.tracker.journal is not None and len(session.findings) < MAX_PICTURES:
        finding.picture = picture_of(hazards[0], names, session.tracker.recent_steps())
    return finding
