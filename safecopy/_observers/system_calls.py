"""A system call that goes past libc_hooks.c fails on a guarded page. This finds the hazard."""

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


def could_be_ours(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EFAULT


def note_suspects(error: BaseException, guarded: Iterable[Access], dropped: list[Access]) -> None:
    """A `finally` block is lifting guards, on the error's way out."""
    ended = {each.action for each in dropped}
    actions = (each.action for each in guarded if each.action in ended)
    vars(error).setdefault("_safecopy_ended", set()).update(actions)


def explain(error: OSError, guarded: Sequence[Access]) -> HazardError | None:
    """Blame the latest of the guarded accesses, or better, of those that the failed line names."""
    scopes = [variable_names.variables(frame) for frame in sites.frames_of(error.__traceback__)]
    site = sites.of_traceback(error.__traceback__)
    action = Action("a system call", site, kind=ActionKind.SYSTEM_CALL)
    words = set(re.findall(r"\w+", "".join(Location.of(action.site).statement())))
    regions = [
        _region_of(each) for each in variable_names.mentioned(scopes[0] if scopes else {}, words)
    ]
    ended = vars(error).get("_safecopy_ended", ())

    def suspicion(access: Access) -> tuple[bool, bool]:
        was_in_flight = access.action in ended or access.action.is_in_flight()
        return was_in_flight, any(access.region.overlaps(each) for each in regions if each)

    suspects = [each for each in reversed(guarded) if not pages.is_forgotten(each)]
    first = max(suspects, key=suspicion, default=None)
    # One sign is enough, since another thread may have passed the error on after a wait.
    if first is None or not any(suspicion(first)):
        return None
    uses, _ = pages.certain(first)
    region, mode = next((use for use in uses if use[1] is not Mode.READ), uses[0])
    first = first.with_region(region, mode)
    is_source = mode is Mode.READ
    second = Access(action, first.allocation, region, Mode.WRITE if is_source else Mode.READ)
    hazard = Hazard(
        HazardKind.WRITE_AFTER_READ if is_source else HazardKind.READ_AFTER_WRITE, first, second
    )
    with variable_names.searching(scopes):
        found = policy.refusal([hazard])
    found.__cause__ = error
    return found


def _region_of(thing: object) -> Region | None:
    if isinstance(thing, np.ndarray):
        return operands.region_of(thing)
    if isinstance(thing, memoryview):
        try:
            return operands.region_of(np.asarray(thing))
        except (ValueError, BufferError):  # it has been released
            return None
    allocation = registry.allocation_of(thing) if is_own(type(thing).__module__) else None
    return allocation.region if allocation else None
