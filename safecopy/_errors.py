"""The exceptions that safecopy raises, and the warning that it issues."""

from __future__ import annotations

from typing import Any

from ._reports.model import Report
from ._reports.text import render


class SafecopyError(Exception):
    """The base class of every error that safecopy raises.

    A call that safecopy refuses has queued nothing and changed nothing, so you can catch the error
    and carry on. The exception is `DriverError`, which reports a call that did reach the driver.

    `HazardWarning` is a warning, and does not derive from this class.
    """

    __module__ = "safecopy"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "safecopy"  # so that tracebacks show the public name


class HazardError(SafecopyError):
    """Raised for a race with work in flight, or for an access to memory that is not valid.

    Two accesses race if they share a byte, they are not both reads or both atomic, and neither is
    ordered before the other. You get this error whether or not the earlier work happened to finish:
    only waits give order. Wait for that work, and then repeat the call. The error is always one of
    the six subclasses.

    You get a `HazardWarning` instead if the hazard is only possible or advisory, or if the setting
    `on_hazard` is "warn". You get neither for an access inside `unchecked()`.

    Attributes:
        report: The `Report` of the hazard. It has `is_definite`, and the fields of a hazard in the
            JSON format from `kind` to `allocation_stack`, but not `count` or `processes`.

    Example:
        >>> device, host = sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])
        >>> pending = device.copy_to_async(host, sc.Stream())
        >>> try:
        ...     host[0]
        ... except sc.HazardError as error:
        ...     print(error.report.kind)
        read-after-write
        >>> print(pending.wait()[0])
        1
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return render(self.report)


class ReadAfterWriteError(HazardError):
    """Raised when memory is read, or read and written, while a write to it is in flight.

    The usual cause is reading the destination of a download before waiting for the download. You do
    not get it for a read that is ordered after the write, such as later work in the same stream.

    You also get it for reading the result of a download that was overwritten before the wait.
    """


class WriteAfterReadError(HazardError):
    """Raised when memory is written while a read of it is in flight.

    The usual cause is refilling the source of an upload before waiting for the upload. You do not
    get it for reading that source: two reads never conflict.
    """


class WriteAfterWriteError(HazardError):
    """Raised when memory is overwritten while another write to it is in flight.

    If the second access also reads the memory, as `+=` does, you get `ReadAfterWriteError` instead.
    You get neither if both accesses are atomic, or if they share no byte.
    """


class FreeInFlightError(HazardError):
    """Raised when memory is explicitly freed while asynchronous work on it is in flight.

    The end of a buffer's `with` block counts as an explicit free. You do not get this error for
    dropping the last reference to a buffer, for freeing a buffer from a `HostPool`, or if the only
    work in flight is plain default-stream calls, such as a launch with no stream.
    """


class UseAfterFreeError(HazardError):
    """Raised when memory is used after it was freed.

    Using a freed typed buffer, or replaying a graph that uses one, raises this error even if the
    setting `on_hazard` is "warn". A second `free()` of a typed buffer raises `DoubleFreeError`
    instead.
    """


class OutOfBoundsError(HazardError):
    """Raised when a copy or a memset starts inside an allocation and ends outside it.

    It is also raised for a launch that is certain to write outside the allocation of a pointer.
    A typed copy between buffers of different sizes raises `ShapeError` instead.
    """


HAZARD_ERRORS: dict[str, type[HazardError]] = {
    "read-after-write": ReadAfterWriteError,
    "write-after-read": WriteAfterReadError,
    "write-after-write": WriteAfterWriteError,
    "free-in-flight": FreeInFlightError,
    "use-after-free": UseAfterFreeError,
    "out-of-bounds": OutOfBoundsError,
}


class HazardWarning(UserWarning):
    """Issued for a hazard that is not raised as a `HazardError`.

    You get one for a hazard that is only possible or advisory, and for a definite hazard if the
    setting `on_hazard` is "warn". The call goes ahead.

    Attributes:
        report: The `Report` of the hazard, as for `HazardError`.
    """

    __module__ = "safecopy"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.kind} ({self.report.certainty}): {render(self.report)}"


class UsageError(SafecopyError):
    """Raised for a call that is invalid in itself, whatever work is in flight.

    You usually get a subclass. You get this class itself for a misuse that has none, such as
    freeing a slice or asking for a device that does not exist. A race is a `HazardError`, never a
    `UsageError`.
    """


class ArgumentError(UsageError, TypeError):
    """Raised when an argument has the wrong type, or a kernel gets the wrong number of arguments.

    Examples are a PyCUDA stream in place of a `Stream`, and a buffer for a kernel parameter that
    takes a value. A buffer with the wrong dtype or shape raises `DtypeError` or `ShapeError`
    instead.
    """


class DtypeError(UsageError, TypeError):
    """Raised when two dtypes that must be equal differ, or a dtype cannot be used on a GPU.

    A copy never converts, so its two ends need the same dtype. A buffer cannot have an object
    dtype. You also get this error if a value cannot be converted to the dtype, or if a kernel's
    argument does not match the type or size of its parameter.
    """


class ShapeError(UsageError, ValueError):
    """Raised when two shapes that must be equal differ, or a size is negative or too large.

    "Too large" means that the size overflows. A valid size for which there is not enough memory
    raises `OutOfMemoryError` instead. A shape with no elements is not an error.
    """


class LayoutError(UsageError, ValueError):
    """Raised when memory must be contiguous and is stepped, or must be writable and is read-only.

    You do not get it for an ordinary array that is the source of `copy_from`, which may have any
    layout, or for the padding between the rows of a `PitchedBuffer`.
    """


class OverlapError(UsageError, ValueError):
    """Raised when the source and the destination of one copy share bytes.

    You do not get it for a copy between two parts of one buffer that share no byte.
    """


class PageableMemoryError(UsageError, TypeError):
    """Raised when an ordinary array is given where page-locked memory is needed.

    You get it from an async copy, from `submit_download` for its `into`, and from the `adopt` of
    `HostBuffer` and `ManagedBuffer`. You do not get it from `copy_from`, `copy_to` or
    `submit_upload`, which accept ordinary arrays.
    """


class DoubleFreeError(UsageError):
    """Raised by the second `free()` of a buffer.

    You do not get it at the end of a `with` block whose buffer was freed inside the block.
    """


class ContextError(UsageError):
    """Raised when an object belongs to a different CUDA context than the call needs.

    An example is recording an event in a stream of another context. You do not get it merely for
    using an object while another context, or none, is current: safecopy makes the object's context
    current for the call. If the context no longer exists, you get the subclass `StaleHandleError`.
    """


class StaleHandleError(ContextError):
    """Raised when an object is used after its context was detached, destroyed or reset.

    The object cannot be used again, but objects made in a new context work. You do not get this
    error if the context was only popped.
    """


class CaptureError(UsageError):
    """Raised for a call that is illegal while a `Graph` is captured, or when a capture fails.

    An illegal call is refused before it reaches the driver. If you catch the error inside the
    `with` block, the capture goes on without that call. A race inside the graph raises a
    `HazardError` instead.
    """


class PoolExhaustedError(SafecopyError, MemoryError):
    """Raised when the program still has the buffers that fill a `HostPool` or a `DevicePool`.

    You do not get it if waiting for work in flight, or freeing idle blocks, makes room. If the host
    or the device itself has no memory left, you get `OutOfMemoryError` instead.
    """


class WaitTimeoutError(SafecopyError, TimeoutError):
    """Raised when the `timeout` of a `Polled` or `Notified` strategy runs out.

    The work is still in flight, and accesses that conflict with it still raise. You can wait again.
    The timeouts of `Request.result` and of asyncio raise the standard library's errors instead.
    """


class DriverError(SafecopyError):
    """Raised when a driver call fails. PyCUDA's exception is the `__cause__`.

    No access is recorded for the failed call. A kernel's fault is raised by a later call, such as
    the next wait. Calls that you make on PyCUDA's own objects raise PyCUDA's exceptions instead.
    """


class OutOfMemoryError(DriverError, MemoryError):
    """Raised when there is not enough device memory or page-locked memory for an allocation.

    A buffer that was dropped in flight keeps its memory until its work has been waited for, so a
    wait may make room. A `HostPool` at its own limit raises `PoolExhaustedError` instead.
    """


class TransferError(DriverError):
    """The exception of a `Request` whose copy failed in the driver, when queued or later.

    You do not get it for a hazard or a bad argument, which the call that submits the request raises
    at once.

    Attributes:
        buffer: The copy's end on the host. You may use it again, but its contents cannot be
            trusted.
    """

    def __init__(self, message: str, buffer: Any = None) -> None:
        super().__init__(message)
        self.buffer = buffer


class BackendError(SafecopyError):
    """Raised when the back end cannot be used, or cannot do what was asked.

    You get it if there is no usable GPU, if PyCUDA, `nvcc` or `cuda-bindings` is needed and
    missing, or if a kernel is launched on the simulator with no stand-in. A call that fails on a
    working back end raises `DriverError` instead.
    """


class ConfigError(SafecopyError, ValueError):
    """Raised when a setting has an unknown name or a bad value, or its file cannot be read.

    You also get it for choosing a different back end after one is in use. A valid choice of a back
    end that does not work raises `BackendError` instead.
    """
