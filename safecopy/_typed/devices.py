"""`Device`, and the wait for a whole context."""

from __future__ import annotations

from dataclasses import dataclass
from operator import index
from typing import Any

from typing_extensions import Self

from .._errors import UsageError
from .._session.state import get_backend
from .._submit import ordering
from . import contexts


@dataclass(frozen=True)
class MemoryInfo:
    """A device's memory, as returned by `Device.memory_info`.

    Attributes:
        free: The number of bytes that are free.
        total: The number of bytes that the device has.
    """

    free: int
    total: int


class Device:
    """One GPU.

    A buffer, stream, event, kernel or graph lives in the CUDA context that was current when it was
    made. If none was current, it lives in the primary context of the selected device, which is
    device 0 until you call `select`. That context then stays current in the main thread.

    Inside `with device:`, the device's primary context is current, so new objects are made on that
    device. They stay usable after the block. All objects may be used from any thread. Once an
    object's context is detached, destroyed or reset, any use of the object raises
    `StaleHandleError`.

    Args:
        ordinal: The device's number, from 0.

    Raises:
        UsageError: There is no such device.
        BackendError: There is no usable GPU.

    Example:
        >>> with sc.Device(0):
        ...     buffer = sc.DeviceBuffer.zeros(2, np.int32)
        >>> buffer.to_array().tolist()
        [0, 0]
    """

    def __init__(self, ordinal: int = 0) -> None:
        driver = contexts.initialized_driver()
        self._ordinal = index(ordinal)
        if not 0 <= ordinal < driver.Device.count():
            raise UsageError(f"there is no device {ordinal}: found {driver.Device.count()}, from 0")
        self._inner = driver.Device(self._ordinal)

    @staticmethod
    def count() -> int:
        """Return the number of devices.

        Raises:
            BackendError: There is no usable GPU.
        """
        return int(contexts.initialized_driver().Device.count())

    @staticmethod
    def current() -> Device:
        """Return the device of the current context, or the selected device if none is current."""
        return Device(contexts.ordinal_of(contexts.current()))

    @property
    def ordinal(self) -> int:
        """The device's number, from 0."""
        return self._ordinal

    @property
    def name(self) -> str:
        """The device's product name, as the driver reports it."""
        return str(self._inner.name())

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Device`."""
        return self._inner

    def select(self) -> None:
        """Make new objects on this device from now on, in all threads.

        Call this method in the main thread. It does not affect a thread that has made a context of
        its own current.

        Raises:
            ContextError: This is not the main thread, or a context other than the selected device's
                primary context is current.
        """
        contexts.select(self._ordinal)

    def memory_info(self) -> MemoryInfo:
        """Return the device's free and total memory, in bytes."""
        driver = contexts.initialized_driver()
        is_current = driver.Context.get_current() and driver.Context.get_device() == self._inner
        context = contexts.current() if is_current else contexts.primary(self._ordinal)
        return MemoryInfo(*context.call(driver.mem_get_info))

    def __enter__(self) -> Self:
        contexts.primary(self._ordinal).push()
        return self

    def __exit__(self, *exception: object) -> None:
        get_backend().driver.Context.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._ordinal == other._ordinal

    def __hash__(self) -> int:
        return self._ordinal

    def __repr__(self) -> str:
        return f"<Device {self._ordinal}: {self.name}>"


def synchronize() -> None:
    """Wait for the work queued so far in every stream of the current context.

    Raises:
        CaptureError: A stream of the context is being captured.
        DriverError: The work failed.
    """
    context = contexts.current()
    context.call(
        ordering.wait_for_context, context.state, context.backend.unhooked["Context.synchronize"]
    )
