"""Which wait a hazard lacks, so that the hazards that lack the same one can be reported as one."""

from __future__ import annotations

import ast

from ..races import Wait
from ..state.frames import Frame, Site
from ..state.hazards import Hazard
from ..state.in_flight import Access
from ..state.machine import Machine
from ..state.values import Handle, known


def wait_for(first: Access, second: Site, is_by_host: bool) -> Wait:
    """For the line that queued `first`, or that called a helper which leaves the wait to it."""
    running = set()
    caller: Site | None = second
    while caller:
        running.add(caller.frame)
        caller = caller.frame.caller
    site = first.site
    while site.frame not in running and site.frame.caller and _leaves_the_wait(site, first):
        site = site.frame.caller
    return Wait(site.frame.source.place(site.node.lineno), is_by_host)


def earlier_hazard(access: Access, wait: Wait) -> Hazard | None:
    """A hazard whose missing wait would make `wait` needless. A stream's does not help the host."""
    hazard = access.hazard
    if hazard and not hazard.is_withdrawn and (hazard.race.wait.is_by_host or not wait.is_by_host):
        return hazard
    return None


def note_what_it_covers(m: Machine, first: Access, hazard: Hazard) -> None:
    """Mark the accesses that a wait for `first`'s stream, made now, would cover."""
    covered = (each for each in m.in_flight.live if first.stream in each.followers)
    for access in (first, *covered):
        if not earlier_hazard(access, hazard.race.wait):
            access.hazard = hazard


def _leaves_the_wait(site: Site, access: Access) -> bool:
    """Does the function return the call itself, or take the buffer and not give it back?"""
    frame = site.frame
    if not frame.function or isinstance(frame.function.node, ast.Lambda):
        return bool(frame.function)
    returns = (each for each in ast.walk(frame.function.node) if isinstance(each, ast.Return))
    returned = [node for each in returns for node in ast.walk(each)]
    names = _parameters_with(frame, access)
    is_given_back = any(isinstance(node, ast.Name) and node.id in names for node in returned)
    return site.node in returned or (bool(names) and not is_given_back)


def _parameters_with(frame: Frame, access: Access) -> set[str]:
    assert frame.function
    names = (each.arg for each in ast.walk(frame.function.node.args) if isinstance(each, ast.arg))
    values = {
        name: known(frame.scope.attributes[name])
        for name in names
        if name in frame.scope.attributes
    }
    return {
        name
        for name, value in values.items()
        if isinstance(value, Handle) and value.memory is access.memory
    }
