"""What kernels are declared to do to their parameters, which overrides what is inferred."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import ArgumentError
from .._tracking import Mode

if TYPE_CHECKING:
    from .._ptx.syntax.signatures import Parameter

Keys = Iterable[str | int]

ROLES = {"reads": Mode.READ, "writes": Mode.WRITE, "atomics": Mode.ATOMIC, "untouched": None}


@dataclass(frozen=True)
class Declaration:
    roles: tuple[tuple[str | int, Mode | None], ...] = ()

    @staticmethod
    def of(**lists: Keys) -> Declaration:
        roles = []
        for role, keys in lists.items():
            for key in keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]:
                if not isinstance(key, str | int) or isinstance(key, bool):
                    raise ArgumentError(f"{role} takes parameters' names or positions, not {key!r}")
                roles.append((key, ROLES[role]))
        return Declaration(tuple(roles))

    def by_position(self, noun: str, parameters: list[Parameter] | None) -> dict[int, Mode | None]:
        modes: dict[int, Mode | None] = {}
        for key, mode in self.roles:
            position = _position(key, noun, parameters)
            before = modes.get(position, mode)
            if (before is None) != (mode is None):
                raise ArgumentError(
                    f"{label(position, noun, parameters)} is both used and untouched"
                )
            modes[position] = mode if before is mode else Mode.UPDATE
        return modes


by_name: dict[str, Declaration] = {}


def declare_kernel(
    name: str, *, reads: Keys = (), writes: Keys = (), atomics: Keys = (), untouched: Keys = ()
) -> None:
    """Say what every kernel called `name` does to some of its parameters, by name or position.

    A declared access certainly happens, to the bytes that the kernel's PTX shows. With no PTX, it
    is to the whole of a typed buffer, or from a plain pointer to the end of its allocation. Other
    parameters are still inferred. A later call replaces this one.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"give the kernel's name, not a {type(name).__name__}")
    by_name[name] = Declaration.of(reads=reads, writes=writes, atomics=atomics, untouched=untouched)


def label(position: int, noun: str, parameters: list[Parameter] | None) -> str:
    name = parameters[position].name if parameters else None
    return f"parameter {f'`{name}`' if name else position} of {noun}"


def _position(key: str | int, noun: str, parameters: list[Parameter] | None) -> int:
    if parameters is None:
        if isinstance(key, int) and key >= 0:
            return key
        raise ArgumentError(
            f"the parameters of {noun} cannot be read from source, so declare {key!r} "
            "by its position, counting from 0"
        )
    names = [parameter.name for parameter in parameters]
    position = names.index(key) if isinstance(key, str) and key in names else key
    if not isinstance(position, int) or not 0 <= position < len(names):
        listed = ", ".join(name or "_" for name in names)
        raise ArgumentError(f"{noun} has no parameter {key!r}; it takes ({listed})")
    if parameters[position].is_pointer is False:
        raise ArgumentError(
            f"{label(position, noun, parameters)} is not a pointer, so it cannot be declared"
        )
    return position
