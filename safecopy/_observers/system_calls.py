"""Finds the hazard behind a system call that failed with EFAULT on a guarded page.

Only calls that libc_hooks.c does not intercept fail in this way. The error does not say which
buffer the call used, so the conflicting access has to be guessed.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import HazardError
from .._reports.sources import Location
from .._session import operands, registry, sites
from .._system.frames import is_own
from .._tracking import Access, Action, ActionKind, Hazard, HazardKind, Mode, Region
from .._verdicts import policy, variable_names
from . import pages


def is_efault(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EFAULT


def remember_ended_actions(
    error: BaseException, guarded: Iterable[Access], dropped: list[Access]
) -> None:
    """Record on `error` the guarded actions that end while it propagates.

    A `finally` block may wait for the work before `explain` sees the error. `explain` still has to
    know that the work was in flight when the call failed.
    """
    ended = {each.action for each in dropped}
    actions = (each.action for each in guarded if each.action in ended)
    vars(error).setdefault("_safecopy_ended", set()).update(actions)


def explain(error: OSError, guarded: Sequence[Access]) -> HazardError | None:
    """Return the hazard that most likely caused `error`, or None if no access is a likely cause.

    Among the `guarded` accesses, prefer one that was in flight, then one to a buffer that the
    failed line mentions, then the latest.
    """
    frames = list(sites.frames_of(error.__traceback__))
    scopes = [variable_names.variables(frame) for frame in frames]
    site = sites.of_traceback(error.__traceback__)
    action = Action("a system call", site, kind=ActionKind.SYSTEM_CALL)
    words = set(re.findall(r"\w+", "".join(Location.of(site).innermost.statement())))
    regions = [
        _region_of(each) for each in variable_names.mentioned(scopes[0] if scopes else {}, words)
    ]
    ended = vars(error).get("_safecopy_ended", ())

    def evidence(access: Access) -> tuple[bool, bool]:
        was_in_flight = access.action in ended or access.action.is_in_flight()
        return was_in_flight, any(access.region.overlaps(each) for each in regions if each)

    candidates = [each for each in reversed(guarded) if not pages.is_forgotten(each)]
    first = max(candidates, key=evidence, default=None)
    # Either piece of evidence is enough. The error may come from another thread, and the work may
    # have been waited for since.
    if first is None or not any(evidence(first)):
        return None
    uses, _ = pages.certain_uses(first)
    # Prefer bytes that the work writes, since their guard makes any system call fail.
    written = ((region, mode) for region, mode in uses if mode is not Mode.READ)
    region, mode = next(written, uses[0])
    first = first.with_region(region, mode)
    is_source = mode is Mode.READ
    second = Access(action, first.allocation, region, Mode.WRITE if is_source else Mode.READ)
    hazard = Hazard(
        HazardKind.WRITE_AFTER_READ if is_source else HazardKind.READ_AFTER_WRITE, first, second
    )
    # The variables of the line that the report shows come first.
    shown = next((at for at, frame in enumerate(frames) if sites.is_in_function(site, frame)), 0)
    with variable_names.searching(scopes[shown:]):
        found = policy.refusal([hazard])
    found.__cause__ = error
    return found


def _region_of(value: object) -> Region | None:
    """Return the memory of an array, a memoryview or a typed buffer, or None for anything else."""
    if isinstance(value, np.ndarray):
        return operands.region_of(value)
    if isinstance(value, memoryview):
        try:
            return operands.region_of(np.asarray(value))
        except (ValueError, BufferError):  # the memoryview has been released
            return None
    allocation = registry.allocation_of(value) if is_own(type(value).__module__) else None
    return allocation.region if allocation else None
