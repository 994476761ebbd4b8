"""A safety layer for PyCUDA: a race with an async copy becomes a precise error, every time."""

import typing as _typing

if _typing.TYPE_CHECKING:
    from ._errors import (
        ArgumentError,
        BackendError,
        CaptureError,
        ConfigError,
        ContextError,
        DoubleFreeError,
        DriverError,
        DtypeError,
        FreeInFlightError,
        HazardError,
        HazardWarning,
        LayoutError,
        OutOfBoundsError,
        OutOfMemoryError,
        OverlapError,
        PageableMemoryError,
        PoolExhaustedError,
        ReadAfterWriteError,
        SafecopyError,
        ShapeError,
        StaleHandleError,
        TransferError,
        UsageError,
        UseAfterFreeError,
        WaitTimeoutError,
        WriteAfterReadError,
        WriteAfterWriteError,
    )
    from ._hooks.patching import install, uninstall
    from ._reports.model import Report
    from ._session.declarations import declare_kernel
    from ._session.suppression import unchecked
    from ._submit.foreign import declare_access, declare_wait
    from ._typed.buffers.base import Buffer
    from ._typed.buffers.device import DeviceBox, DeviceBuffer, DeviceSlice
    from ._typed.buffers.host import HostBuffer
    from ._typed.buffers.managed import ManagedBuffer
    from ._typed.buffers.pitched import PitchedBuffer
    from ._typed.buffers.pools import HostPool, PoolStatistics
    from ._typed.buffers.requests import Request
    from ._typed.devices import Device, MemoryInfo, synchronize
    from ._typed.graphs import Graph
    from ._typed.launch.kernels import Kernel
    from ._typed.streams.events import Event
    from ._typed.streams.foreign import ForeignStream
    from ._typed.streams.pending import Pending
    from ._typed.streams.strategies import Blocking, Notified, Polled, Strategy, Work
    from ._typed.streams.streams import Stream
    from ._verdicts.policy import configure, summary

__all__ = [
    "ArgumentError",
    "BackendError",
    "Blocking",
    "Buffer",
    "CaptureError",
    "ConfigError",
    "ContextError",
    "Device",
    "DeviceBox",
    "DeviceBuffer",
    "DeviceSlice",
    "DoubleFreeError",
    "DriverError",
    "DtypeError",
    "Event",
    "ForeignStream",
    "FreeInFlightError",
    "Graph",
    "HazardError",
    "HazardWarning",
    "HostBuffer",
    "HostPool",
    "Kernel",
    "LayoutError",
    "ManagedBuffer",
    "MemoryInfo",
    "Notified",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "OverlapError",
    "PageableMemoryError",
    "Pending",
    "PitchedBuffer",
    "Polled",
    "PoolExhaustedError",
    "PoolStatistics",
    "ReadAfterWriteError",
    "Report",
    "Request",
    "SafecopyError",
    "ShapeError",
    "StaleHandleError",
    "Strategy",
    "Stream",
    "TransferError",
    "UsageError",
    "UseAfterFreeError",
    "WaitTimeoutError",
    "Work",
    "WriteAfterReadError",
    "WriteAfterWriteError",
    "configure",
    "declare_access",
    "declare_kernel",
    "declare_wait",
    "install",
    "summary",
    "synchronize",
    "unchecked",
    "uninstall",
]

if not _typing.TYPE_CHECKING:
    # Each name loads at its first use, so that the command and the pytest plugin do not import
    # NumPy ahead of the program that they check.
    _HOMES = (
        "_errors",
        "_reports.model",
        "_session.declarations",
        "_verdicts.policy",
        "_session.suppression",
        "_submit.foreign",
        "_typed.devices",
        "_typed.streams.strategies",
        "_typed.streams.pending",
        "_typed.streams.streams",
        "_typed.streams.events",
        "_typed.streams.foreign",
        "_typed.buffers.base",
        "_typed.buffers.host",
        "_typed.buffers.pools",
        "_typed.buffers.requests",
        "_typed.buffers.device",
        "_typed.buffers.pitched",
        "_typed.buffers.managed",
        "_typed.launch.kernels",
        "_typed.graphs",
        "_hooks.patching",
    )

    def __getattr__(name):
        from importlib import import_module

        for home in _HOMES if name in __all__ else ():
            value = getattr(import_module(f"{__name__}.{home}"), name, None)
            if getattr(value, "__module__", None) in (f"{__name__}.{home}", __name__):
                return globals().setdefault(name, value)
        raise AttributeError(f"module 'safecopy' has no attribute {name!r}")

    def __dir__():
        return __all__
