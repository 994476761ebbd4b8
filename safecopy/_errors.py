"""The exception tree. After any of these but a `DriverError`, nothing was queued or changed."""

from __future__ import annotations

from typing import Any

from ._reports.model import Report
from ._reports.text import render


class SafecopyError(Exception):
    """The base of every error that safecopy raises."""

    __module__ = "safecopy"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "safecopy"  # for tracebacks, which should show the public name


class HazardError(SafecopyError):
    """An access is not ordered after one that conflicts with it, or its memory is not valid.

    You get one whether or not the earlier work happened to finish. Wait for that work and go on.
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return render(self.report)


class ReadAfterWriteError(HazardError):
    """Memory was read, or read and written, while a write to it was in flight."""


class WriteAfterReadError(HazardError):
    """Memory was written while a read of it was in flight. Reading it too would be fine."""


class WriteAfterWriteError(HazardError):
    """Memory was overwritten while another write to it was in flight."""


class FreeInFlightError(HazardError):
    """Memory was explicitly freed under asynchronous work. Dropping a buffer never raises this."""


class UseAfterFreeError(HazardError):
    """Memory was used after it was freed."""


class OutOfBoundsError(HazardError):
    """A copy or a memset starts in an allocation and ends outside it."""


HAZARD_ERRORS: dict[str, type[HazardError]] = {
    "read-after-write": ReadAfterWriteError,
    "write-after-read": WriteAfterReadError,
    "write-after-write": WriteAfterWriteError,
    "free-in-flight": FreeInFlightError,
    "use-after-free": UseAfterFreeError,
    "out-of-bounds": OutOfBoundsError,
}


class HazardWarning(UserWarning):
    """A hazard that is not raised: it is only possible or advisory, or the policy is "warn"."""

    __module__ = "safecopy"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.kind} ({self.report.certainty}): {render(self.report)}"


class UsageError(SafecopyError):
    """A call to the typed API makes no sense, whatever is in flight."""


class ArgumentError(UsageError, TypeError):
    """An argument is the wrong sort of thing, or a kernel's arguments do not fit its parameters."""


class DtypeError(UsageError, TypeError):
    """Two dtypes differ that must be equal, or a dtype cannot live on a GPU."""


class ShapeError(UsageError, ValueError):
    """Two shapes differ that must be equal, or a size is negative or too large to address."""


class LayoutError(UsageError, ValueError):
    """Memory is strided or read-only, where it has to be contiguous or writable."""


class OverlapError(UsageError, ValueError):
    """The two ends of one copy share bytes."""


class PageableMemoryError(UsageError, TypeError):
    """A plain array was given where only checked, page-locked memory is safe."""


class DoubleFreeError(UsageError):
    """A buffer was freed twice. Freeing it inside its own `with` block does not count."""


class ContextError(UsageError):
    """An object's context is gone, or is not the one that the call needs."""


class StaleHandleError(ContextError):
    """An object was used after its context was detached, destroyed or reset."""


class CaptureError(UsageError):
    """A call is illegal while a graph is captured, or the capture did not end in a graph.

    If you catch it inside the `with` block, the capture goes on without that call.
    """


class PoolExhaustedError(SafecopyError, MemoryError):
    """A `HostPool` is at one of its limits, and has no idle block to reuse or give up."""


class WaitTimeoutError(SafecopyError, TimeoutError):
    """A strategy's time ran out. The work is still in flight, and still guarded."""


class DriverError(SafecopyError):
    """A driver call failed, and recorded no access. PyCUDA's exception is the `__cause__`."""


class OutOfMemoryError(DriverError, MemoryError):
    """The device, or the host's supply of page-locked memory, cannot hold the allocation."""


class TransferError(DriverError):
    """A `Request` failed. `buffer` is its end on the host, whose contents cannot be trusted."""

    def __init__(self, message: str, buffer: Any = None) -> None:
        super().__init__(message)
        self.buffer = buffer


class BackendError(SafecopyError):
    """The chosen back end is not usable, or the simulator cannot do what was asked."""


class ConfigError(SafecopyError, ValueError):
    """A setting has an unknown name or a bad value."""
