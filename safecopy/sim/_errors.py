"""PyCUDA's exceptions, and its strictness about integers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

Class = TypeVar("Class", bound=type)


class Error(Exception):
    pass


class LogicError(Error):
    pass


class LaunchError(Error):
    pass


class MemoryError(Error):
    pass


class RuntimeError(Error):
    pass


class CompileError(Error):
    pass


class NotSimulatedError(NotImplementedError):
    """Real PyCUDA can do this, and the simulator cannot."""


def not_simulated(feature: str) -> NotSimulatedError:
    return NotSimulatedError(f"{feature} is not simulated: it needs a GPU and --backend cuda")


class _MissingAttributeError(NotSimulatedError, AttributeError):
    pass


def no_attribute(owner: str, name: str) -> AttributeError:
    return _MissingAttributeError(f"{owner}.{name} does not exist, or is not simulated")


def unsimulated_methods(*names: str) -> Callable[[Class], Class]:
    """Give a class those of PyCUDA's methods that can only say that they are not simulated."""

    def raise_not_simulated(feature: str, *_: object, **__: object) -> None:
        raise not_simulated(feature)

    def decorate(cls: Class) -> Class:
        for name in names:
            setattr(cls, name, staticmethod(partial(raise_not_simulated, f"{cls.__name__}.{name}")))
        return cls

    return decorate


def invalid_argument(call: str) -> LogicError:
    return LogicError(f"{call} failed: invalid argument")


def invalid_handle(call: str) -> LogicError:
    return LogicError(f"{call} failed: invalid resource handle")


def unsigned(value: object, bits: int = 64) -> int:
    """PyCUDA takes a Python int where C has an unsigned one, and refuses even NumPy's."""
    if not isinstance(value, int):
        raise TypeError(f"expected a Python int, not {type(value).__name__}")
    if not 0 <= value < 1 << bits:
        raise OverflowError(f"{value} does not fit in {bits} unsigned bits")
    return value
