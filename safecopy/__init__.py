"""A safety layer for PyCUDA: a race with an async copy becomes a precise error, every time."""

import typing as _typing

if _typing.TYPE_CHECKING:
    from .dropin.hooks import install, uninstall
    from .errors import (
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
    from .launch.graphs import Graph
    from .launch.kernels import Kernel
    from .memory.buffers import Buffer
    from .memory.device import DeviceBox, DeviceBuffer, DeviceSlice
    from .memory.host import HostBuffer
    from .memory.managed import ManagedBuffer
    from .memory.pitched import PitchedBuffer
    from .memory.pools import HostPool, PoolStatistics
    from .memory.requests import Request
    from .reports.model import Report
    from .runtime.declared import declare_kernel
    from .runtime.foreign import declare_access, declare_wait
    from .runtime.policy import configure, summary
    from .runtime.suppression import unchecked
    from .streams.completion import Blocking, Notified, Polled, Strategy, Work
    from .streams.devices import Device, MemoryInfo, synchronize
    from .streams.events import Event
    from .streams.foreign import ForeignStream
    from .streams.pending import Pending
    from .streams.streams import Stream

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
        "errors",
        "reports.model",
        "runtime.declared",
        "runtime.policy",
        "runtime.suppression",
        "runtime.foreign",
        "streams.devices",
        "streams.completion",
        "streams.pending",
        "streams.streams",
        "streams.events",
        "streams.foreign",
        "memory.buffers",
        "memory.host",
        "memory.pools",
        "memory.requests",
        "memory.device",
        "memory.pitched",
        "memory.managed",
        "launch.kernels",
        "launch.graphs",
        "dropin.hooks",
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
