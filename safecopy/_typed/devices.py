"""Choosing a device, and asking about it."""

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
    """A device's memory, in bytes."""

    free: int
    total: int


class Device:
    """One GPU. Inside `with device:`, new buffers, streams, events and kernels are made on it.

    They stay usable afterwards, from any thread.
    """

    def __init__(self, ordinal: int = 0) -> None:
        driver = contexts.initialized_driver()
        self._ordinal = index(ordinal)
        if not 0 <= ordinal < driver.Device.count():
            raise UsageError(f"there is no device {ordinal}: found {driver.Device.count()}, from 0")
        self._inner = driver.Device(self._ordinal)

    @staticmethod
    def count() -> int:
        return int(contexts.initialized_driver().Device.count())

    @staticmethod
    def current() -> Device:
        return Device(contexts.ordinal_of(contexts.current()))

    @property
    def ordinal(self) -> int:
        return self._ordinal

    @property
    def name(self) -> str:
        return str(self._inner.name())

    @property
    def inner(self) -> Any:
        """The `pycuda.driver.Device`."""
        return self._inner

    def select(self) -> None:
        """Make this the device for the whole process, in place of 0. For the main thread."""
        contexts.select(self._ordinal)

    def memory_info(self) -> MemoryInfo:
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
    """Wait for every stream of the current context."""
    context = contexts.current()
    context.call(
        ordering.wait_for_context, context.state, context.backend.unhooked["Context.synchronize"]
    )
