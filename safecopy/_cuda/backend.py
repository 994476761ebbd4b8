"""Chooses and loads the back end: PyCUDA or the simulator. Loading creates no CUDA context."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol, cast

from .._effects import EFFECTS
from .._errors import BackendError, ConfigError
from . import bindings, libcuda

USE_THE_SIMULATOR = "To check the program without a GPU, use --backend sim or SAFECOPY_BACKEND=sim."


class DriverQueries(Protocol):
    """Read-only questions about the driver's state. `LibcudaQueries` documents them."""

    def context_id(self, handle: int | None = None) -> int | None: ...
    def primary_device(self, identity: int | None) -> int | None: ...
    def stream_id(self, handle: int) -> int | None: ...
    def stream_context(self, handle: int) -> int | None: ...
    def stream_is_blocking(self, handle: int) -> bool: ...
    def stream_is_capturing(self, handle: int) -> bool: ...
    def context_has_faulted(self) -> bool: ...
    def default_stream_is_done(self) -> bool: ...
    def parameter_layout(
        self, stream: int, launch: Callable[[memoryview], object]
    ) -> tuple[range, ...] | None: ...
    def memory_type(self, address: int) -> int | None: ...
    def memory_context(self, address: int) -> int | None: ...
    def memory_range(self, address: int) -> range: ...


class Backend:
    """A loaded back end, with the same interface for PyCUDA and the simulator."""

    def __init__(self, simulated: bool, driver: Any, queries: DriverQueries, package: str) -> None:
        self.simulated = simulated
        self.driver = driver  # `pycuda.driver`, or the simulator's version of it
        self.queries = queries
        # The original function for each name in `EFFECTS`. Calling one bypasses safecopy's hooks.
        self.unhooked = calls_in(driver, EFFECTS)
        self.stream_type: type = driver.Stream
        self._package = package  # the name of the package that defines the back end's classes

    def defines(self, kind: type) -> bool:
        """Is this one of PyCUDA's classes, or the simulator's version of one?"""
        return kind.__module__.startswith(self._package)

    @property
    def extras(self) -> bindings.ExtraCalls:
        """The driver calls that PyCUDA lacks. On a GPU, the first use imports `cuda-bindings`."""
        return _extras(self.simulated, self.driver)


# Not a `cached_property`: before Python 3.12 that takes a lock, which a fork can leave held.
@cache
def _extras(simulated: bool, driver: Any) -> bindings.ExtraCalls:
    if simulated:
        from ..sim import _extras as simulated_extras

        return cast(bindings.ExtraCalls, simulated_extras)
    return bindings.ExtraCalls(driver)


def will_simulate(choice: str) -> bool:
    """Does this value of the `backend` setting select the simulator?"""
    return choice == "sim" or (choice == "auto" and not has_pycuda())


def has_pycuda() -> bool:
    return bool(sys.modules.get("pycuda") or find_spec("pycuda"))


def gpu_problem() -> str | None:
    """Return the reason why no GPU can be used, or None if one can. This initializes the driver."""
    try:
        driver = _import_pycuda()
    except BackendError as error:
        return str(error).partition(USE_THE_SIMULATOR)[0].strip()
    try:
        driver.init()
        return None if driver.Device.count() else "There is no CUDA device."
    except driver.Error as error:
        return f"{error}."


def load(choice: str) -> Backend:
    """Load the back end that `choice`, a value of the `backend` setting, selects."""
    if will_simulate(choice):
        if choice == "auto":
            print(
                "safecopy: PyCUDA is not installed, so this runs on the simulator.", file=sys.stderr
            )
        from .. import sim
        from ..sim import _queries
        from ..sim._pycuda import driver

        if seed := os.environ.get("SAFECOPY_SIM_SEED"):
            if not seed.isdecimal():
                raise ConfigError(f"SAFECOPY_SIM_SEED has the bad value {seed!r}; use an integer")
            sim.set_schedule(int(seed))
        return Backend(simulated=True, driver=driver, queries=_queries, package=sim.__name__)
    real = _import_pycuda()
    if real.get_driver_version() < 12_000:
        raise BackendError(f"safecopy needs a driver for CUDA 12 or later. {USE_THE_SIMULATOR}")
    queries = libcuda.LibcudaQueries(real.Error)
    return Backend(simulated=False, driver=real, queries=queries, package="pycuda")


def _import_pycuda() -> Any:
    try:
        return import_module("pycuda.driver")
    except (ImportError, OSError) as error:
        raise BackendError(f"PyCUDA cannot be loaded: {error}. {USE_THE_SIMULATOR}") from error


def calls_in(driver: Any, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Look up names such as "mem_alloc" or "Stream.handle" in a driver module.

    A property gives its getter. Names that the module lacks, as the simulator's may, are left out.
    """
    calls: dict[str, Any] = {}
    for name in names:
        head, _, member = name.partition(".")
        if head in vars(driver):
            call = getattr(vars(driver)[head], member) if member else vars(driver)[head]
            calls[name] = call.fget if isinstance(call, property) else call
    return calls
