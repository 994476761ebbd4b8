"""What a launch does to the buffers that it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ..._session.state import session
from ..._tracking import Mode
from ..accesses import checks
from ..project import kernel_roles, kernel_sources
from ..project.kernel_roles import Role
from ..state.machine import Machine
from ..state.resources import BEGINNING
from ..state.values import Choice, Handle, Value, has_resources
from .steps import Call


def roles(m: Machine, source: Value | None, name: Value) -> Sequence[Role] | None:
    """The roles of a kernel's parameters, as far as its source is in reach."""
    text, named = getattr(source, "value", None), getattr(name, "value", None)
    if not isinstance(named, str):
        return None
    key = text, named
    if key not in m.kernels:
        if isinstance(text, str) and len(found := set(kernel_roles.roles_in(text, named))) == 1:
            m.kernels[key] = found.pop()
        else:
            m.kernels[key] = kernel_sources.find(m.project, m.source.path, named)
    return m.kernels[key]


def declared(name: Value, found: Sequence[Role] | None) -> dict[int, Mode | None]:
    """The modes in the setting `kernels`, by position. None is for an untouched parameter."""
    declaration = session.settings.kernels.get(getattr(name, "value", ""))
    names = [each.name for each in found or ()]
    modes: dict[int, Mode | None] = {}
    for key, mode in declaration.roles if declaration else ():
        position = key if isinstance(key, int) else names.index(key) if key in names else None
        if position is not None:
            modes[position] = mode if modes.get(position, mode) is mode else Mode.UPDATE
    return modes


def use(kernel: Value, position: int, count: int, buffer: Handle) -> checks.Use:
    """The use of one of a launch's `count` arguments.

    With no source, a launch is taken to access some of each buffer, in an unknown mode.
    """
    known_roles = getattr(kernel, "roles", None) or ()
    role = known_roles[position] if len(known_roles) == count else Role()
    if position in (modes := getattr(kernel, "modes", None) or {}):
        role = replace(role, mode=modes[position], is_certain=modes[position] is not None)
    start = BEGINNING if role.is_from_start and role.is_certain else None
    return buffer.part(start, is_inside=role.is_certain), role.mode


def launch(
    call: Call, use_of: Callable[[int, Value], checks.Use | None], may_share: bool = False
) -> None:
    """Queue a launch. An argument that may be any of several buffers is queued by itself."""
    m, stream = call.m, call.waitable("stream")

    def queue(arguments: Iterable[tuple[int, Value]]) -> None:
        uses = [use for position, value in arguments if (use := use_of(position, value))]
        checks.queue(m, "kernel", stream, uses, call.node, may_share=may_share)

    queue((at, value) for at, value in enumerate(call.rest) if not isinstance(value, Choice))
    for at, value in enumerate(call.rest):
        if isinstance(value, Choice) and has_resources(value):
            m.each(value, partial(lambda position, each: queue([(position, each)]), at))
