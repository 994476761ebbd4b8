"""Declarations of how a kernel uses its parameters, which override what its PTX shows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import ArgumentError
from .._tracking import Mode

if TYPE_CHECKING:
    from .._ptx.syntax.signatures import Parameter

Keys = Iterable[str | int]  # parameters, by name or by position

# The keywords of a declaration, and the access mode that each one declares.
ROLES = {"reads": Mode.READ, "writes": Mode.WRITE, "atomics": Mode.ATOMIC, "untouched": None}


@dataclass(frozen=True)
class Declaration:
    """Pairs of a parameter's name or position and its access mode. None means untouched."""

    roles: tuple[tuple[str | int, Mode | None], ...] = ()

    @staticmethod
    def of(**lists: Keys) -> Declaration:
        """Build a declaration from lists of parameters, with the keys of `ROLES` as keywords."""
        roles = []
        for role, keys in lists.items():
            is_list = isinstance(keys, Iterable) and not isinstance(keys, str)
            listed = keys if is_list else [keys]  # one parameter may be given without a list
            for key in listed:
                if not isinstance(key, str | int) or isinstance(key, bool):
                    raise ArgumentError(f"{role} takes parameters' names or positions, not {key!r}")
                roles.append((key, ROLES[role]))
        return Declaration(tuple(roles))

    def by_position(self, noun: str, parameters: list[Parameter] | None) -> dict[int, Mode | None]:
        """Return the mode of each declared parameter by position, checked against a signature.

        `noun` names the kernel in errors, and `parameters` is None if its source cannot be read. A
        parameter that is declared with two different modes gets `Mode.UPDATE`.
        """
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


# What `declare_kernel` has declared, by kernel name.
by_name: dict[str, Declaration] = {}


def declare_kernel(
    name: str, *, reads: Keys = (), writes: Keys = (), atomics: Keys = (), untouched: Keys = ()
) -> None:
    """Declare how every kernel called `name` uses some of its pointer parameters.

    safecopy normally infers this from the kernel's PTX. Declare a kernel if there is no PTX, or if
    inference gives only a possible hazard. The declaration applies to typed `Kernel` objects and to
    plain PyCUDA launches, including those in code that you cannot edit.

    A declared access is taken to happen for certain, to the bytes that the PTX shows. If there is
    no PTX, or the PTX does not show the parameter's use, the access is to the whole of a typed
    buffer or slice, or from a plain pointer to the end of its allocation. Parameters that you do
    not list are still inferred.

    A declaration replaces any earlier one for `name`, and the kernel's entry in `pyproject.toml`.
    The lists given to `Kernel` override it.

    Args:
        name: The kernel's name.
        reads: The parameters that the kernel reads through. In every list, give a parameter by its
            position from 0, or by its name. Names need source in which no macro hides the
            parameters.
        writes: The parameters that it writes through. A parameter that is read and written goes in
            both lists.
        atomics: The parameters that it updates atomically.
        untouched: The parameters whose memory it does not access.

    Raises:
        ArgumentError: `name` is not a string, or a list holds something other than names and
            positions. Other mistakes raise when the kernel is launched: a parameter that does not
            exist, is not a pointer, or is listed as both used and untouched.

    Example:
        >>> sc.declare_kernel("gather_rows", reads=["table", "rows"], writes=[0])
    """
    if not isinstance(name, str):
        raise ArgumentError(f"give the kernel's name, not a {type(name).__name__}")
    by_name[name] = Declaration.of(reads=reads, writes=writes, atomics=atomics, untouched=untouched)


def label(position: int, noun: str, parameters: list[Parameter] | None) -> str:
    """Describe a parameter for an error message, by its name if that is known."""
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
