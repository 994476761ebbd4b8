"""The entry points for NumPy's calls on tracked arrays: functions, ufuncs, methods, operators.

Each array is first given the quick test in `bounds_check`, for the strongest mode (read or write)
in which the call might use it. If every array passes, NumPy is called at once on plain views.
Otherwise the call goes to `full_check`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from .._tracking import Mode
from . import full_check, index_kinds, roles
from .bounds_check import is_safe
from .host_accesses import check
from .results import rewrap
from .warning_frames import call_as_caller

NEEDS_FULL_CHECK: Final = object()
# A list or tuple may hide a tracked array. One that is longer than this is not searched here, but
# left to the full check.
MAX_ITEMS: Final = 16

# mypyc accesses a `Final` name directly, but has to look up any other global at each use.
_READ: Final = Mode.READ
_WRITE: Final = Mode.WRITE
_NDARRAY: Final = np.ndarray
_CHECKED: Final = full_check.CheckedArray
_CONTAINERS: Final = full_check.CONTAINERS
_NUMBERS: Final = (int, float, np.number, complex)

# Values for `is_method` in `NumpyFunction.of`, whose cache would be slower with a keyword.
_AS_METHOD: Final = True
_AS_FUNCTION: Final = False


def _unwrap_if_safe(value: Any, mode: Mode) -> Any:
    """Return what to pass to NumPy for `value`, or `NEEDS_FULL_CHECK`.

    A tracked array that is safe to use in `mode` is replaced by a plain view. A value that cannot
    contain a tracked array is returned unchanged.
    """
    kind = type(value)
    if kind is int or kind is float or kind is _NDARRAY:
        return value
    if isinstance(value, _CHECKED):
        array: Any = value if isinstance(value, _NDARRAY) else value._tracked()
        return array.view(_NDARRAY) if is_safe(array, array._safecopy, mode) else NEEDS_FULL_CHECK
    if isinstance(value, _CONTAINERS) and not _are_numbers(value):
        return NEEDS_FULL_CHECK
    return value


def _are_numbers(values: Any) -> bool:
    """Is this a short sequence of plain numbers, and so certain to hide no tracked array?"""
    return len(values) <= MAX_ITEMS and all(isinstance(each, _NUMBERS) for each in values)


def unwrap_for_assignment(array: Any, key: Any, value: Any) -> Any:
    """Return `value` unwrapped if `array[key] = value` is safe, or else `NEEDS_FULL_CHECK`."""
    if index_kinds.is_basic(key) and is_safe(array, array._safecopy, _WRITE, key):
        return _unwrap_if_safe(value, _READ)
    return NEEDS_FULL_CHECK


def _run(function: Any, info: Any, args: Any, kwargs: dict[str, Any], dispatched_on: Any) -> Any:
    """Call a NumPy function or an ndarray method, described by the `NumpyFunction` `info`.

    `dispatched_on` is the array whose `__array_function__` NumPy called, or None for a method. If
    that array is not itself one of the arguments (it may be nested in one, or be `like=`), the call
    is left to the full check.
    """
    written = info.written
    plain: list[Any] = []
    keywords: dict[str, Any] = {}
    is_unwrapped = dispatched_on is None  # whether `dispatched_on` was found among the arguments
    for each in args:
        plain.append(view := _unwrap_if_safe(each, _WRITE if len(plain) in written else _READ))
        if view is NEEDS_FULL_CHECK:
            return full_check.run(function, info, args, kwargs, dispatched_on)
        is_unwrapped = is_unwrapped or each is dispatched_on
    if kwargs:
        for name, each in kwargs.items():
            keywords[name] = view = _unwrap_if_safe(each, _WRITE if name in written else _READ)
            if view is NEEDS_FULL_CHECK:
                return full_check.run(function, info, args, kwargs, dispatched_on)
            is_unwrapped = is_unwrapped or each is dispatched_on
    if not is_unwrapped or info.calls_back:
        return full_check.run(function, info, args, kwargs, dispatched_on)
    result = call_as_caller(function, plain, keywords)
    kind = type(result)
    # The result may be, or hold, a view of a tracked array's memory. Such a view must be tracked.
    if (kind is _NDARRAY and result.base is not None) or kind is tuple or kind is list:
        views, given = [*plain, *keywords.values()], [*args, *kwargs.values()]
        originals = [(view, given[at]) for at, view in enumerate(views) if view is not given[at]]
        return rewrap(result, originals)
    return result


def _run_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    out = out_view = None
    keywords: dict[str, Any] = {}
    if options:
        for name, each in options.items():
            if name == "out" and len(each) == 1:
                out = each[0]
                keywords[name] = view = out_view = _unwrap_if_safe(out, _WRITE)
            else:
                keywords[name] = view = _unwrap_if_safe(each, _READ)
            if view is NEEDS_FULL_CHECK:
                return full_check.run_ufunc(ufunc, method, inputs, options)
    plain: list[Any] = []
    mode = _WRITE if method == "at" else _READ  # `ufunc.at` updates its first input in place
    for each in inputs:
        plain.append(view := out_view if each is out else _unwrap_if_safe(each, mode))
        if view is NEEDS_FULL_CHECK:
            return full_check.run_ufunc(ufunc, method, inputs, options)
    result = call_as_caller(
        ufunc if method == "__call__" else getattr(ufunc, method), plain, keywords
    )
    return out if result is out_view else result


# The methods below are nested functions, because mypyc compiles a module-level function to a
# builtin, which would not bind to an instance.


def checked_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `np.ndarray` in a check."""
    info: Any = None  # looked up at the first call, since inspecting a signature is slow

    def checked(*args: Any, **kwargs: Any) -> Any:
        nonlocal info
        if info is None:
            info = roles.NumpyFunction.of(method, _AS_METHOD)
        return _run(method, info, args, kwargs, None)

    checked.__name__, checked.__doc__ = method.__name__, method.__doc__
    return checked


def checked_operator(name: str, prefix: str) -> Callable[..., Any]:
    """Return a checked version of the binary operator method `__{prefix}{name}__`.

    The prefix is Python's own: none as in `__add__`, "r" as in `__radd__` (reflected), or "i" as in
    `__iadd__` (in place).
    """
    ndarray_method = getattr(np.ndarray, f"__{prefix}{name}__")
    python_operator = getattr(operator, f"__{prefix.strip('r')}{name}__")
    mode, is_reflected = _WRITE if prefix == "i" else _READ, prefix == "r"

    def checked(array: Any, other: Any) -> Any:
        kind = type(other)
        if kind is _NDARRAY or kind is type(array) or isinstance(other, _NUMBERS):
            view, other_view = _unwrap_if_safe(array, mode), _unwrap_if_safe(other, _READ)
            if view is not NEEDS_FULL_CHECK and other_view is not NEEDS_FULL_CHECK:
                operands = [other_view, view] if is_reflected else [view, other_view]
                result = call_as_caller(python_operator, operands, {})
                return array if result is view else result
        elif not prefix and isinstance(other, _NDARRAY):
            # Python tries the right operand's reflected method first if its class, such as
            # `np.matrix`, is a subclass of the left operand's. That holds only if the left operand
            # is a plain array.
            check(array._touch(_READ))
            return call_as_caller(python_operator, [array.view(_NDARRAY), other], {})
        return ndarray_method(array, other)

    return checked


def _define_numpy_protocols() -> None:
    """Give `CheckedArray` the two methods through which NumPy hands over its calls."""

    def __array_ufunc__(_: Any, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        return _run_ufunc(ufunc, method, inputs, options)

    def __array_function__(array: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _run(function, roles.NumpyFunction.of(function, _AS_FUNCTION), args, kwargs, array)

    _CHECKED.__array_ufunc__, _CHECKED.__array_function__ = __array_ufunc__, __array_function__


_define_numpy_protocols()
