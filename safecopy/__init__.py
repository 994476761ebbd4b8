"""A safety layer for PyCUDA: a race with an async copy becomes a precise error, every time."""

import typing as _typing

if _typing.TYPE_CHECKING:
    from .dropin.hooks import install, uninstall
    from .errors import (
        ArgumentError,
        BackendError,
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
        ReadAfterWriteError,
        SafecopyError,
        ShapeError,
        UsageError,
        UseAfterFreeError,
        WriteAfterReadError,
        WriteAfterWriteError,
    )
    from .launch.kernels import Kernel
    from .memory.buffers import Buffer
    from .memory.device import DeviceBox, DeviceBuffer, DeviceSlice
    from .memory.host import HostBuffer
    from .reports.model import Report
    from .runtime.foreign import declare_access, declare_wait
    from .runtime.operations import unchecked
    from .runtime.policy import summary
    from .runtime.settings import configure
    from .streams.devices import Device, MemoryInfo, synchronize
    from .streams.pending import Pending
    from .streams.streams import Event, Stream

__all__ = [
    "ArgumentError",
    "BackendError",
    "Buffer",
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
    "FreeInFlightError",
    "HazardError",
    "HazardWarning",
    "HostBuffer",
    "Kernel",
    "LayoutError",
    "MemoryInfo",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "OverlapError",
    "PageableMemoryError",
    "Pending",
    "ReadAfterWriteError",
    "Report",
    "SafecopyError",
    "ShapeError",
    "Stream",
    "UsageError",
    "UseAfterFreeError",
    "WriteAfterReadError",
    "WriteAfterWriteError",
    "configure",
    "declare_access",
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
        "runtime.settings",
        "runtime.policy",
        "runtime.operations",
        "runtime.foreign",
        "streams.devices",
        "streams.pending",
        "streams.streams",
        "memory.buffers",
        "memory.host",
        "memory.device",
        "launch.kernels",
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
