"""PyCUDA's exceptions, the errors for what is not simulated, and PyCUDA's checks of arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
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
    def __init__(
        self,
        msg: str,
        command_line: Sequence[str],
        stdout: str | None = None,
        stderr: str | None = None,
    ) -> None:
        self.msg, self.command_line, self.stdout, self.stderr = msg, command_line, stdout, stderr

    def __str__(self) -> str:
        parts = {
            "command: ": " ".join(self.command_line or ()),
            "stdout:\n": self.stdout,
            "stderr:\n": self.stderr,
        }
        return self.msg + "".join(f"\n[{label}{text}]" for label, text in parts.items() if text)


class NotSimulatedError(NotImplementedError):
    """The program used a feature of PyCUDA that the simulator lacks."""


def not_simulated(feature: str) -> NotSimulatedError:
    return NotSimulatedError(f"{feature} is not simulated: it needs a GPU and --backend cuda")


class NoCompilerError(NotSimulatedError):
    """A kernel cannot be computed, since nvcc or the C compiler is missing."""

    problem = ""  # what is missing, and what to install


def no_compiler(kernel: str, problem: str | None) -> NoCompilerError:
    error = NoCompilerError(
        f"the simulator cannot compute the kernel `{kernel}`, because {problem}. Install the "
        "compiler, or give the kernel a Python stand-in."
    )
    error.problem = problem or ""
    return error


class _MissingAttributeError(NotSimulatedError, AttributeError):
    pass


def no_attribute(owner: str, name: str) -> AttributeError:
    return _MissingAttributeError(f"{owner}.{name} does not exist, or is not simulated")


def unsimulated_methods(*names: str) -> Callable[[Class], Class]:
    """Return a class decorator that adds these methods. Each one raises `NotSimulatedError`."""

    def method_for(feature: str) -> Callable[..., None]:
        def raise_not_simulated(*_: object, **__: object) -> None:
            raise not_simulated(feature)

        return raise_not_simulated

    def decorate(cls: Class) -> Class:
        for name in names:
            setattr(cls, name, method_for(f"{cls.__name__}.{name}"))
        return cls

    return decorate


def invalid_argument(call: str) -> LogicError:
    return LogicError(f"{call} failed: invalid argument")


def invalid_handle(call: str) -> LogicError:
    return LogicError(f"{call} failed: invalid resource handle")


def checked(value: object, kind: type[T]) -> T:
    """Return `value` if it has this type. PyCUDA does not even take an int for an enumeration."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def unsigned(value: object, bits: int = 64) -> int:
    """Return `value` if PyCUDA would accept it for an unsigned C parameter, and raise if not.

    PyCUDA accepts only a Python int. It rejects even NumPy's integers.
    """
    if not isinstance(value, int):
        raise TypeError(f"expected a Python int, not {type(value).__name__}")
    if not 0 <= value < 1 << bits:
        raise OverflowError(f"{value} does not fit in {bits} unsigned bits")
    return value
