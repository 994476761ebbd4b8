"""Installs, tests and removes the hooks of numpy_hooks.c, which intercept NumPy's entry points.

NumPy tells an ndarray subclass of most calls, but not of `plain[:] = tracked`, `np.array(tracked)`
or `file.write(tracked)`. The hooks pass those calls to the handlers in `intercepted_calls`.
"""

from __future__ import annotations

import ctypes
import operator
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from .._session.state import session
from .._system import c_libraries
from .._system.imports import OnImport
from .._system.locks import ForkSafeLock
from . import intercepted_calls as handlers
from . import plain_views
from .full_check import CheckedArray
from .roles import CHECKED_METHODS
from .tracked import TrackedArray

_CONVERSIONS = "array asanyarray asarray ascontiguousarray asfortranarray frombuffer".split()
_UFUNC_METHODS = "accumulate at outer reduce reduceat".split()
# The methods of `np.random.Generator` that fill an array in C, with the position of their `out`.
_RANDOM_METHODS = {
    "random": 2,
    "standard_normal": 2,
    "standard_exponential": 3,
    "standard_gamma": 3,
}

_lock = ForkSafeLock()
_undo = ExitStack()


class HookError(Exception):
    """The hooks do not work with this NumPy or this Python. The error's text is the reason."""


def start() -> None:
    """Install the hooks. If they cannot be installed, leave NumPy as it is, and tell the summary.

    Call this before the program gets a tracked array, so that its plain views are all seen.
    """
    if session.has_tried_interception or sys.is_finalizing():
        return
    with _lock.held(), ExitStack() as undo:
        if session.has_tried_interception:
            return
        try:
            library = load()
            _hook_all(library, undo)
            _self_test(library)
            # NumPy imports these two only when the program first uses them.
            undo.callback(OnImport("numpy.random", partial(_hook_random, library)).cancel)
            undo.callback(OnImport("numpy.fft", partial(_hook_callables, library, _undo)).cancel)
            _undo.push(undo.pop_all())
        except (c_libraries.BuildError, HookError) as error:
            _note_failure(error)
        session.has_tried_interception = True


def stop() -> None:
    """Restore every function pointer that `start` replaced."""
    with _lock.held():
        _undo.close()
        session.has_tried_interception = False


def report_addresses(is_on: bool) -> None:
    """Say whether the handler also gets the requests for a buffer that only take its address."""
    with suppress(c_libraries.BuildError, HookError):  # `start` tells the summary of these
        ctypes.c_int.in_dll(load(), "sc_reports_addresses").value = is_on


def _note_failure(error: Exception) -> None:
    calls = "calls such as `np.array(pinned)` and `plain[:] = pinned`"
    session.coverage.unintercepted.add(f"{calls}, since {error}")


@cache
def load() -> ctypes.PyDLL:
    if sys.platform != "linux":
        raise HookError("intercepting them needs Linux")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise HookError("this Python is free-threaded")
    source = Path(__file__).with_name("numpy_hooks.c")
    library = c_libraries.load("numpy_hooks", [source], needs_python_headers=True)
    arguments = (
        *(np.ndarray, CheckedArray, plain_views.watched, handlers.PROCEED),
        *(handlers.getitem, handlers.setitem, handlers.getbuffer, handlers.ufunc_or_dispatcher),
    )
    library.sc_initialize(*map(ctypes.py_object, arguments))
    return library


def _hook_all(library: ctypes.PyDLL, undo: ExitStack) -> None:
    undo.callback(_switch_slots, library, False)
    _switch_slots(library, True)
    _hook_callables(library, undo, np)
    _hook_callables(library, undo, np.linalg)
    for name in _CONVERSIONS:
        function = getattr(np, name)
        _hook(library, undo, function, partial(handlers.conversion, function))
    for name in (*CHECKED_METHODS, "item"):
        if isinstance(method := getattr(np.ndarray, name), MethodDescriptorType):
            _hook(library, undo, method, handlers.for_method(method))
    for name in _UFUNC_METHODS:
        # A ufunc's method is told of a checked array, unless that array is in a list.
        handler = partial(handlers.ufunc_method, name)
        _hook(library, undo, getattr(np.ufunc, name), handler, min_depth=1)


def _hook(
    library: ctypes.PyDLL, undo: ExitStack, function: Any, handler: object, min_depth: int = 0
) -> None:
    switch = partial(library.sc_switch_function, ctypes.py_object(function))
    undo.callback(switch, ctypes.py_object(None), min_depth)
    if not switch(ctypes.py_object(handler), min_depth):
        raise HookError(f"`{function.__name__}` cannot be hooked in NumPy {np.__version__}")


def _hook_random(library: ctypes.PyDLL, random: Any) -> None:
    try:
        for name, position in _RANDOM_METHODS.items():
            handler = partial(handlers.random_method, position)
            _hook(library, _undo, getattr(random.Generator, name), handler)
    except HookError as error:
        _note_failure(error)


def _switch_slots(library: ctypes.PyDLL, is_on: bool) -> None:
    for kind in _with_subclasses(np.ndarray):
        library.sc_switch_slots(ctypes.py_object(kind), is_on)
    for each in vars(np.ndarray).values():
        if isinstance(each, WrapperDescriptorType):
            library.sc_switch_slot_wrapper(ctypes.py_object(each), is_on)


def _hook_callables(library: ctypes.PyDLL, undo: ExitStack, module: Any) -> None:
    """Hook a module's ufuncs, and its dispatchers: the functions that use `__array_function__`."""
    kinds = np.ufunc, type(np.concatenate)
    callables = [each for each in list(vars(module).values()) if type(each) in kinds]

    def switch(is_on: bool) -> None:
        for each in callables:
            library.sc_switch_callable(ctypes.py_object(each), type(each) is np.ufunc, is_on)

    undo.callback(switch, False)
    switch(True)


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclass: type
    for subclass in type.__subclasses__(kind):
        yield from _with_subclasses(subclass)


def _self_test(library: ctypes.PyDLL) -> None:
    """Check that a call through each kind of hook reaches its handler, and has the right result."""
    values = [2, 0, 1]
    plain, checked, view = np.arange(3), np.array(values).view(TrackedArray), np.array(values)
    plain_views.watch(view)

    def assigned() -> object:
        result = np.zeros(3, int)
        result[:] = checked
        return result

    calls: dict[str, Callable[[], Any]] = {
        "assignment": assigned,
        "indexing": partial(operator.getitem, plain, checked),
        "iteration": partial(list, view),
        "the buffer protocol": lambda: checked.data,
        "functions": partial(np.array, checked),
        "methods": partial(plain.take, indices=checked),
        "ufuncs": partial(np.add, view, 0),
        "dispatchers": partial(np.concatenate, [view]),
    }
    handler_calls = ctypes.c_ulong.in_dll(library, "sc_handler_calls")
    for name, call in calls.items():
        before, result = handler_calls.value, call()
        if handler_calls.value == before or list(result) != values:
            raise HookError(f"the hook on {name} failed its test with NumPy {np.__version__}")
