"""What a launch does to the buffers that it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ..._session.declarations import ROLES
from ..._session.state import session
from ..._tracking import Mode
from ..accesses import checks
from ..project import kernel_roles, kernel_sources
from ..project.kernel_roles import Role
from ..state.machine import Machine
from ..state.resources import BEGINNING
from ..state.values import Choice, Handle, Value, has_resources, items_of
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


def declares(call: Call) -> None:
    """A call of `declare_kernel`."""
    call.m.declarations[getattr(call["name"], "value", None)] = [
        (getattr(key, "value", None), mode)
        for keyword, mode in ROLES.items()
        for key in items_of(call[keyword]) or [call[keyword]]
    ]


def _declared(m: Machine, kernel: Handle) -> dict[int, Mode | None]:
    """The modes from `declare_kernel` or the settings. None is for an untouched parameter."""
    name = getattr(kernel.payload, "value", "")
    configured = session.settings.kernels.get(name)
    names = [each.name for each in kernel.roles or ()]
    modes: dict[int, Mode | None] = {}
    for key, mode in m.declarations.get(name) or (configured.roles if configured else ()):
        position = key if isinstance(key, int) else names.index(key) if key in names else None
        if position is not None:
            modes[position] = mode if modes.get(position, mode) is mode else Mode.UPDATE
    return modes


def use(call: Call, position: int, buffer: Handle) -> checks.Use:
    """The use of one of a launch's arguments.

    With no source, a launch is taken to access some of each buffer, in an unknown mode.
    """
    role = Role()
    if isinstance(kernel := call["self"], Handle):
        if kernel.roles and len(kernel.roles) == len(call.rest):
            role = kernel.roles[position]
        if position in (modes := _declared(call.m, kernel)):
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
