"""Installs the hooks before a program's first PyCUDA call, while importing as little as possible.

A program may set variables such as OMP_NUM_THREADS before it imports NumPy. So on a GPU, neither
NumPy nor PyCUDA is loaded until the program imports it.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable
from contextlib import ExitStack

from .._cuda import backend
from .._session.state import get_backend, session
from .._system.imports import OnImport
from .simulated_exit import finish_simulated_work


def enable_checking(allow_uncomputed: bool = False) -> Callable[[], None]:
    """Install the hooks, now or when PyCUDA is imported. Return a function that undoes this.

    With `allow_uncomputed`, the simulator skips a kernel for which it has no compiler and no
    stand-in, and the check is then incomplete.
    """
    undo = ExitStack()
    if session.settings.advise:
        from .timers import hook_timers

        hook_timers(undo)
    if backend.will_simulate(session.settings.backend) or not backend.has_pycuda():
        _install_hooks()
    else:
        watcher = OnImport("pycuda.driver", _install_hooks, hint=backend.USE_THE_SIMULATOR)
        undo.callback(watcher.cancel)
    if allow_uncomputed:
        from ..sim import _stand_ins

        _stand_ins.allow_uncomputed(_note_uncomputed)

    def disable_checking() -> None:
        undo.close()
        if session.has_hooks:
            from . import patching

            patching.uninstall()

    return disable_checking


def _note_uncomputed(kernel: str, problem: str) -> None:
    if kernel not in session.coverage.uncomputed_kernels:
        session.coverage.uncomputed_kernels.add(kernel)
        session.coverage.incomplete.add(f"kernels were not computed, because {problem}")
        print(
            f"safecopy: the kernel `{kernel}` was not computed, because {problem}. "
            "Results that depend on it are wrong.",
            file=sys.stderr,
        )


def _install_hooks(*_: object) -> None:
    from . import aborts, patching

    patching.install_hooks()
    if get_backend().simulated:
        atexit.register(finish_simulated_work)
    else:
        session.listeners.append(aborts.on_finding)
        # Exit handlers run in reverse order, so this runs after the program's PyCUDA handlers.
        atexit.register(aborts.at_exit)
