"""A safety layer for PyCUDA: a race with an async copy becomes a precise error, every time.

An async copy or a kernel launch returns while the GPU is still at work. If the program touches or
frees that memory before it has waited for the work, safecopy raises a `HazardError` that names both
lines. It does so even if the work happened to finish in time. Without PyCUDA, it uses a simulator.

There are three ways to use it:

1. Check an existing PyCUDA program as it runs, with `safecopy run train.py`, `pytest --safecopy`,
   or a call to `install`.
2. Check source code without running it, with `safecopy check src` or the mypy plugin
   `safecopy.mypy`.
3. Write new code with the typed API, which is always checked: `HostBuffer`, `DeviceBuffer`,
   `Stream` and `Kernel`.

Example:
    >>> import numpy as np
    >>> import safecopy as sc
    >>> device = sc.DeviceBuffer.from_array([1, 2, 3], np.int32)
    >>> host = sc.HostBuffer.empty(3, np.int32)
    >>> stream = sc.Stream()
    >>> pending = device.copy_to_async(host, stream)
    >>> try:
    ...     host[0]  # the download is still in flight
    ... except sc.HazardError as error:
    ...     print(error.report.kind)
    read-after-write
    >>> stream.synchronize()
    >>> print(host[0])
    1
"""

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
        DevicePool,
        DeviceSlice,
        Event,
        ForeignStream,
        Graph,
        HostBuffer,
        HostPool,
        In,
        InOut,
        Kernel,
        ManagedBuffer,
        MemoryInfo,
        Module,
        Notified,
        Out,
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
    "DevicePool",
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
    "In",
    "InOut",
    "Kernel",
    "LayoutError",
    "ManagedBuffer",
    "MemoryInfo",
    "Module",
    "Notified",
    "Out",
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

__version__ = "0.1.0"


def load_ipython_extension(shell: object) -> None:
    """Turn checking on in a notebook. IPython calls this for `%load_ext safecopy`."""
    from . import _notebook

    _notebook.load(shell)


def unload_ipython_extension(shell: object) -> None:
    """Turn checking off again. IPython calls this for `%unload_ext safecopy`."""
    from . import _notebook

    _notebook.unload()


if not _typing.TYPE_CHECKING:
    # Each public name is imported on first use, so that the command and the pytest plugin do not
    # import NumPy before the program that they check does.
    def _modules(name):
        """Import and yield the modules that may define a public name, the quickest first."""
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
