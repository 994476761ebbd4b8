"""Gets the hooks on before a program's first PyCUDA call, while importing as little as can be.

A program may set variables such as OMP_NUM_THREADS before it imports NumPy, so on a GPU we load
neither NumPy nor PyCUDA ahead of it.
"""

from __future__ import annotations

import atexit
from collections.abc import Callable

from .._cuda import backend
from .._session.state import get_backend, session
from .imports import OnImport


def enable_checking(allow_uncomputed: bool = False) -> Callable[[], None]:
    """Returns the undo. With `allow_uncomputed`, a simulated kernel needs no stand-in."""
    watcher = None
    if backend.will_simulate(session.settings.backend) or not backend.has_pycuda():
        _hook()
    else:
        watcher = OnImport("pycuda.driver", _hook, hint=backend.USE_THE_SIMULATOR)
    if allow_uncomputed:
        from ..sim import _kernels

        session.coverage.uncomputed_kernels = _kernels.allow_uncomputed()

    def disable_checking() -> None:
        if watcher:
            watcher.cancel()
        if session.has_hooks:
            from . import patching

            patching.uninstall()

    return disable_checking


def _hook(*_: object) -> None:
    from . import aborts, patching

    patching.hook()
    if not get_backend().simulated:
        session.listeners.append(aborts.on_finding)
        atexit.register(aborts.at_exit)  # ahead of the program's PyCUDA handlers, so it runs after
