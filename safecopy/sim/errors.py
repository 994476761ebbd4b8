"""PyCUDA's exceptions, and its strictness about integers."""

from __future__ import annotations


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


def not_simulated(what: str) -> NotSimulatedError:
    return NotSimulatedError(f"{what} is not simulated: it needs a GPU and --backend cuda")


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
