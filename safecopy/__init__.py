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
    from ._session.control import configure, summary
    from ._session.declarations import declare_kernel
    from ._session.suppression import unchecked
    from ._submit.foreign import declare_access, declare_wait
    from ._typed import (
        Blocking,
        Buffer,
        Device,
        DeviceBox,
        DeviceBuffer,
        DeviceSlice,
        Event,
        ForeignStream,
        Graph,
        HostBuffer,
        HostPool,
        Kernel,
        ManagedBuffer,
        MemoryInfo,
        Notified,
        Pending,
        PitchedBuffer,
        Polled,
        PoolStatistics,
        Request,
        Strategy,
        Stream,
        Work,
        synchronize,
    )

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
    def _modules(name):
        """The modules that may define a public name, the quickest to import first."""
        from . import _errors
        from ._reports import model

        yield from (_errors, model)
        from ._session import control, declarations, suppression

        yield from (control, declarations, suppression)
        from ._submit import foreign

        yield foreign
        if name in ("install", "uninstall"):
            from ._hooks import patching

            yield patching
        from . import _typed

        yield _typed

    def __getattr__(name):
        for module in _modules(name) if name in __all__ else ():
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
