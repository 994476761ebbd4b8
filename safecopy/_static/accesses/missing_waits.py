"""Which wait a hazard lacks, so that the hazards that lack the same one can be reported as one."""

from __future__ import annotations

import ast

from ..results import Place
from ..state.frames import Frame, Site
from ..state.hazards import Hazard
from ..state.in_flight import Access
from ..state.machine import Machine
from ..state.values import Handle, known


def line_to_wait_for(first: Access, second: Site) -> Place:
    """The line that queued `first`, or that called a helper which leaves the wait to its caller."""
    running = set()
    caller: Site | None = second
    while caller:
        running.add(caller.frame)
        caller = caller.frame.caller
    site = first.site
    while site.frame not in running and site.frame.caller and _leaves_the_wait(site, first):
        site = site.frame.caller
    return site.frame.source.place(site.node.lineno)


def note_what_it_covers(m: Machine, first: Access, hazard: Hazard) -> None:
    """Mark the accesses that a wait for `first`'s stream, made now, would cover."""
    covered = (each for each in m.in_flight.live if first.stream in each.followers)
    for access in (first, *covered):
        if not access.hazard or access.hazard.is_withdrawn:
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
