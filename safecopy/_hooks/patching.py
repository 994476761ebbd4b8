"""Installs a hook on each PyCUDA call in the table `EFFECTS`, and removes the hooks again.

The hooks are set on PyCUDA's own modules and classes. There are no proxy objects, so every library
that uses PyCUDA is covered, and every object keeps its type.
"""

from __future__ import annotations

import atexit
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from .._cuda import backend
from .._effects import EFFECTS, Allocate, Effect, Transfer
from .._errors import BackendError
from .._ndarray import interception
from .._observers.cupti import listener
from .._session.control import summary
from .._session.state import get_backend, session
from .._system.imports import OnImport
from .._system.locks import ForkSafeLock
from . import Call, allocations, compilation, launches, packing, streams, transfers
from .rebinding import rebind
from .simulated_exit import finish_simulated_work

_HOOKS: dict[Effect, Callable[[Call], Call]] = {
    Effect.INITIALIZE: streams.initialize,
    Effect.NEW_STREAM: streams.new_stream,
    Effect.NEW_EVENT: streams.new_event,
    Effect.EXPOSE_STREAM: streams.expose_stream,
    Effect.RECORD: streams.record,
    Effect.STREAM_WAITS: streams.stream_waits,
    Effect.WAIT_FOR_STREAM: streams.wait_for_stream,
    Effect.WAIT_FOR_EVENT: streams.wait_for_event,
    Effect.WAIT_FOR_CONTEXT: streams.wait_for_context,
    Effect.WAIT_FOR_BOTH_EVENTS: streams.wait_for_both_events,
    Effect.DESTROY_CONTEXT: streams.destroy_context,
    Effect.PACK_ARGUMENTS: packing.pack_arguments,
    Effect.LAUNCH: launches.launch,
    Effect.ATTACH: streams.attach,
    Effect.ALLOCATE_PITCHED: allocations.allocate_pitched,
    Effect.EXPOSE_GLOBAL: compilation.get_global,
    Effect.FREE: allocations.free,
    Effect.RETURN_TO_POOL: allocations.return_to_pool,
    Effect.EMPTY_POOL: allocations.empty_pool,
    Effect.SET_SOURCE_BUFFER: partial(transfers.set_buffer, end="src"),
    Effect.SET_DESTINATION_BUFFER: partial(transfers.set_buffer, end="dst"),
    Effect.SET_SOURCE_ARRAY: partial(transfers.set_array, end="src"),
    Effect.SET_DESTINATION_ARRAY: partial(transfers.set_array, end="dst"),
    Effect.READ_BUFFER: transfers.read_buffer,
    Effect.DESCRIBED_COPY: transfers.described_copy,
}

_lock = ForkSafeLock()
_undo: ExitStack | None = None  # closing it removes the hooks. None while they are not installed.


def install() -> None:
    """Check every PyCUDA call from now on, and print a summary to stderr at exit.

    This puts hooks on PyCUDA's own functions and classes, so calls from libraries are checked too.
    The program behaves as before, except that a race raises a `HazardError`. On the simulator,
    this is also what makes `import pycuda` work.

    It does nothing if the hooks are already installed, as they are under `safecopy run` and
    `pytest --safecopy`. Call `summary` for the summary so far, and `uninstall` to remove the hooks.

    Installing late works. Existing streams, events and device allocations are tracked from their
    next use, and names that modules have already imported from `pycuda.driver` are updated. Three
    things are missed:

    - work that is already in flight;
    - calls through a PyCUDA method or function that was stored in an object earlier;
    - the host's accesses to page-locked or managed arrays that were made earlier. The first copy
      to or from such an array gives a warning.

    Raises:
        BackendError: PyCUDA cannot be loaded, or the driver is older than CUDA 12; or the back end
            is the simulator, but the real PyCUDA is already imported.

    Example:
        >>> device = sc.Device.current()  # makes a context current, like `pycuda.autoinit`
        >>> sc.install()
        >>> import pycuda.driver as cuda
        >>> image, d_image = cuda.pagelocked_zeros(4, np.float32), cuda.mem_alloc(16)
        >>> stream = cuda.Stream()
        >>> cuda.memcpy_htod_async(d_image, image, stream)
        >>> try:
        ...     image[0] = 1
        ... except sc.WriteAfterReadError:
        ...     print("the upload is still in flight")
        the upload is still in flight
        >>> _ = stream.synchronize()
        >>> image[0] = 1
        >>> sc.uninstall()
    """
    get_backend()  # under `safecopy run`, loading PyCUDA itself installs the hooks
    with _lock.held():
        if install_hooks():
            assert _undo is not None
            atexit.register(_print_summary)
            _undo.callback(atexit.unregister, _print_summary)


def uninstall() -> None:
    """Remove the hooks from PyCUDA and NumPy, and cancel the summary at exit.

    It does nothing if the hooks are not installed. The typed API hooks NumPy again when it next
    allocates host memory or makes a copy.

    Work that is in flight at this point causes no more hazards, because safecopy may not see the
    waits for it. The memory of a typed buffer that such work uses is still freed or reused only
    after a wait that safecopy does see.
    """
    global _undo
    with _lock.held():
        if _undo:
            undo, _undo = _undo, None
            undo.close()
            session.tracker.forget_work_in_flight()
            interception.stop()


def on_uninstall(callback: Callable[[], object]) -> None:
    """Arrange for `callback` to be called when the current hooks are removed."""
    assert _undo is not None
    _undo.callback(callback)


def install_hooks() -> bool:
    """Install the hooks, with no summary at exit. Return False if they were already installed."""
    global _undo
    loaded = get_backend()
    with _lock.held():
        if _undo:
            return False
        if loaded.simulated:
            _impersonate_pycuda(loaded.driver)
        if session.observer:  # in debug mode, start now, before the program's threads block signals
            session.observer.report()
        _undo = undo = ExitStack()
        session.has_hooks = session.has_had_hooks = True
        undo.callback(setattr, session, "has_hooks", False)
        hooks = {}  # of module-level functions, which other modules may have imported by name
        originals = loaded.unhooked | backend.calls_in(loaded.driver, compilation.HOOKS)
        for name, original in originals.items():
            owner, _, member = name.rpartition(".")
            replacement = _hook_for(name, original)
            replacement.__name__ = replacement.__qualname__ = original.__name__
            replacement.__doc__, replacement.__module__ = original.__doc__, "pycuda.driver"
            if owner:
                _patch(undo, getattr(loaded.driver, owner), member, replacement)
            else:
                _patch(undo, loaded.driver, member, replacement)
                hooks[original] = replacement
        rebind({id(original): replacement for original, replacement in hooks.items()})
        undo.callback(
            rebind, {id(replacement): original for original, replacement in hooks.items()}
        )
        undo.callback(OnImport("pycuda.gpuarray", partial(_hook_gpuarray, undo)).cancel)
        if not loaded.simulated:
            undo.callback(OnImport("pycuda.compiler", partial(_hook_compiler, undo)).cancel)
        if session.settings.advise:
            from . import advising

            advising.start(undo, _patch)
        listener.start_when_needed()
        return True


def _impersonate_pycuda(driver: object) -> None:
    from ..sim._pycuda import impersonate

    if sys.modules.get("pycuda.driver", driver) is not driver:
        raise BackendError("the simulator cannot stand in for PyCUDA, which is already imported")
    impersonate()


def _hook_gpuarray(undo: ExitStack, gpuarray: Any) -> None:
    _patch(undo, gpuarray, "_as_strided", allocations.keep_tracking(gpuarray._as_strided))


def _hook_compiler(undo: ExitStack, compiler: Any) -> None:
    _patch(undo, compiler, "compile_plain", compilation.compile_plain(compiler.compile_plain))


def _hook_for(name: str, original: Call) -> Call:
    effect = EFFECTS.get(name)
    if effect is None:
        return compilation.HOOKS[name](original)
    if isinstance(effect, Transfer):
        return transfers.transfer(original, effect)
    if isinstance(effect, Allocate):
        return allocations.allocate(original, effect)
    return _HOOKS[effect](original)


def _patch(undo: ExitStack, target: object, name: str, function: Call) -> None:
    """Set `target.name` to `function`, and make `undo` restore the old value."""
    before = inspect.getattr_static(target, name)
    if name in vars(target):
        undo.callback(setattr, target, name, before)
    else:
        undo.callback(delattr, target, name)
    is_wrapped = isinstance(before, property | staticmethod) and callable(function)
    setattr(target, name, type(before)(function) if is_wrapped else function)


def _print_summary() -> None:
    finish_simulated_work()
    print(summary(), file=sys.stderr)
