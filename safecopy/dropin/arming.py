"""Gets the hooks on before a program's first PyCUDA call, while importing as little as can be.

A program may set variables such as OMP_NUM_THREADS before it imports NumPy, so on a GPU we load
neither NumPy nor PyCUDA ahead of it.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from ..runtime import backend
from .imports import OnImport


def arm() -> Callable[[], None]:
    """Returns the undo."""
    watcher = None
    if backend.will_simulate() or not backend.has_pycuda():
        _hook()
    else:
        watcher = OnImport("pycuda.driver", _hook, hint=backend.USE_THE_SIMULATOR)

    def disarm() -> None:
        if watcher:
            watcher.cancel()
        import_module(".hooks", __package__).uninstall()

    return disarm


def _hook(*_: object) -> None:
    import_module(".hooks", __package__).hook()
