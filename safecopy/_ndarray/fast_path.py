"""Where NumPy's calls on checked arrays arrive. One that cannot be a hazard goes straight on.

That is so if each array's hull is clear for the strongest mode in which the call might use it.
`dispatch` checks every other call in full.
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
from .warning_frames import call_for_caller

UNCLEAR: Final = object()
MAX_ITEMS: Final = 16  # in a sequence that is searched for arrays here

# Compiled code has these at hand, and would have to look up any other name.
_READ: Final = Mode.READ
_WRITE: Final = Mode.WRITE
_NDARRAY: Final = np.ndarray
_CHECKED: Final = full_check.CheckedArray
_CONTAINERS: Final = full_check.CONTAINERS
_NUMBERS: Final = (int, float, np.number, complex)


def _plain(value: Any, mode: Mode) -> Any:
    """`value`, or a plain view of it, if NumPy may use it in `mode`. Otherwise `UNCLEAR`."""
    kind = type(value)
    if kind is int or kind is float or kind is _NDARRAY:
        return value
    if isinstance(value, _CHECKED):
        array: Any = value if isinstance(value, _NDARRAY) else value._tracked()
        return array.view(_NDARRAY) if is_safe(array, array._safecopy, mode) else UNCLEAR
    if isinstance(value, _CONTAINERS) and not _are_numbers(value):
        return UNCLEAR
    return value


def _are_numbers(values: Any) -> bool:
    return len(values) <= MAX_ITEMS and all(isinstance(each, _NUMBERS) for each in values)


def to_assign(array: Any, key: Any, value: Any) -> Any:
    """The plain `value`, if `array[key] = value` can be no hazard. Otherwise `UNCLEAR`."""
    if index_kinds.is_basic(key) and is_safe(array, array._safecopy, _WRITE, key):
        return _plain(value, _READ)
    return UNCLEAR


def _run(function: Any, known: Any, args: Any, kwargs: dict[str, Any], dispatched_on: Any) -> Any:
    written = known.written
    plain: list[Any] = []
    keywords: dict[str, Any] = {}
    is_unwrapped = dispatched_on is None
    for each in args:
        plain.append(view := _plain(each, _WRITE if len(plain) in written else _READ))
        if view is UNCLEAR:
            return full_check.run(function, known, args, kwargs, dispatched_on)
        is_unwrapped = is_unwrapped or each is dispatched_on
    if kwargs:
        for name, each in kwargs.items():
            keywords[name] = view = _plain(each, _WRITE if name in written else _READ)
            if view is UNCLEAR:
                return full_check.run(function, known, args, kwargs, dispatched_on)
            is_unwrapped = is_unwrapped or each is dispatched_on
    if not is_unwrapped or known.calls_back:
        return full_check.run(function, known, args, kwargs, dispatched_on)
    result = call_for_caller(function, plain, keywords)
    kind = type(result)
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
                keywords[name] = view = out_view = _plain(out, _WRITE)
            else:
                keywords[name] = view = _plain(each, _READ)
            if view is UNCLEAR:
                return full_check.run_ufunc(ufunc, method, inputs, options)
    plain: list[Any] = []
    mode = _WRITE if method == "at" else _READ
    for each in inputs:
        plain.append(view := out_view if each is out else _plain(each, mode))
        if view is UNCLEAR:
            return full_check.run_ufunc(ufunc, method, inputs, options)
    result = call_for_caller(
        ufunc if method == "__call__" else getattr(ufunc, method), plain, keywords
    )
    return out if result is out_view else result


# A compiled function binds as a method only if it is nested.


def method_for(method: Callable[..., Any]) -> Callable[..., Any]:
    known: Any = None  # until the first call, as it is slow to work out

    def checked(*args: Any, **kwargs: Any) -> Any:
        nonlocal known
        if known is None:
            known = roles.NumpyFunction.of(method, True)
        return _run(method, known, args, kwargs, None)

    checked.__name__, checked.__doc__ = method.__name__, method.__doc__
    return checked


def operator_for(name: str, form: str) -> Callable[..., Any]:
    """A binary operator, such as `add`. Its form is "", "r" for reflected, or "i" for in place."""
    numpys = getattr(np.ndarray, f"__{form}{name}__")
    pythons = getattr(operator, f"__{form.strip('r')}{name}__")
    mode, is_reflected = _WRITE if form == "i" else _READ, form == "r"

    def checked(array: Any, other: Any) -> Any:
        kind = type(other)
        if kind is _NDARRAY or kind is type(array) or isinstance(other, _NUMBERS):
            ours, theirs = _plain(array, mode), _plain(other, _READ)
            if ours is not UNCLEAR and theirs is not UNCLEAR:
                operands = [theirs, ours] if is_reflected else [ours, theirs]
                result = call_for_caller(pythons, operands, {})
                return array if result is ours else result
        elif not form and isinstance(other, _NDARRAY):
            # Python lets a subclass such as `np.matrix` go first only if the left side is its base.
            check(array._touch(_READ))
            return call_for_caller(pythons, [array.view(_NDARRAY), other], {})
        return numpys(array, other)

    return checked


def _add_numpys_hooks() -> None:
    def __array_ufunc__(_: Any, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        return _run_ufunc(ufunc, method, inputs, options)

    def __array_function__(array: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _run(function, roles.NumpyFunction.of(function, False), args, kwargs, array)

    _CHECKED.__array_ufunc__, _CHECKED.__array_function__ = __array_ufunc__, __array_function__


_add_numpys_hooks()
