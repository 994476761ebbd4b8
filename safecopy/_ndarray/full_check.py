"""The full check of a NumPy call, for when the quick test cannot rule out a hazard.

It replaces the tracked arrays by plain views, checks the elements that the call uses of each, calls
NumPy, and makes any view in the result tracked again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import repeat
from typing import Any, ClassVar

import numpy as np

from .._observers import guard_control
from .._tracking import Mode
from . import numpy_functions, roles
from .host_accesses import HostAccess, check, is_allocation_safe
from .results import rewrap
from .rules import READ, UNTOUCHED, Role, Roles
from .warning_frames import call_as_caller

# The real class is in `tracked`, which imports this module.
TrackedArray = Any

MAX_NESTING = 64  # NumPy's own limit on dimensions

CONTAINERS: tuple[type[Collection[Any]], ...] = (list, tuple, deque)


class CheckedArray:
    """Base class of the tracked arrays, `flat` iterators and buffers that NumPy may be given."""

    __slots__ = ()
    # `fast_path` sets both methods. This class cannot be defined there, because a class that mypyc
    # compiles cannot be a base of an ndarray subclass.
    __array_ufunc__: ClassVar[Callable[..., Any]]
    __array_function__: ClassVar[Callable[..., Any]]

    def _tracked(self) -> TrackedArray:
        """Return this object's data as a tracked array."""
        raise NotImplementedError


class CallArguments:
    """Replaces the checked arrays in one call's arguments, and collects the accesses to them."""

    __slots__ = ("originals", "touches")

    def __init__(self) -> None:
        self.touches: list[HostAccess] = []  # the accesses that the call will make
        # Each plain view that was made, with the checked array that it replaces.
        self.originals: list[tuple[Any, CheckedArray]] = []

    def unwrap(self, value: Any, role: Role = READ, depth: int = 0) -> Any:
        """Return `value` with each checked array in it replaced by a plain view.

        An access in `role` is recorded for each array that is replaced.
        """
        if isinstance(value, CheckedArray):
            tracked = value._tracked()
            plain = tracked.view(np.ndarray)
            self.originals.append((plain, value))
            if role.mode:
                self.touches.append(HostAccess(plain, tracked._safecopy, role.mode, role.elements))
            return plain
        if isinstance(value, CONTAINERS) and depth < MAX_NESTING and _may_hold_checked(value):
            items = [self.unwrap(each, role, depth + 1) for each in value]
            return tuple(items) if isinstance(value, tuple) else items
        return value

    def unwrap_all(
        self, args: Iterable[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Unwrap a call's arguments, but record no access. `assign_roles` does that later."""
        return (
            [self.unwrap(each, UNTOUCHED) for each in args],
            {name: self.unwrap(each, UNTOUCHED) for name, each in kwargs.items()},
        )

    def assign_roles(self, assigned: Roles, default: Role) -> None:
        """Record an access to each unwrapped array for each of its roles, or else for `default`."""
        by_view: dict[int, list[Role]] = {}
        for value, role in assigned:
            by_view.setdefault(id(value), []).append(role)
        for plain, original in self.originals:
            allocation = original._tracked()._safecopy
            for role in by_view.get(id(plain), (default,)):
                if role.mode:
                    self.touches.append(HostAccess(plain, allocation, role.mode, role.elements))

    def wrap_callback(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a callback of the program's, so that it gets tracked arrays from NumPy.

        NumPy copies what the callback returns, so a tracked array that it returns is checked as a
        read.
        """

        def tracked(*args: Any, **kwargs: Any) -> Any:
            kwargs = {name: rewrap(each, self.originals) for name, each in kwargs.items()}
            args = tuple(rewrap(each, self.originals) for each in args)
            returned = CallArguments()
            result = returned.unwrap(callback(*args, **kwargs))
            check(returned.touches)
            return result

        return tracked


def _may_hold_checked(values: Collection[Any]) -> bool:
    """Could the items be or contain a `CheckedArray`? If not, `unwrap` need not visit each one."""
    kinds = set(map(type, values))
    # `TrackedArray` compares equal to `np.ndarray`, so the set has only whichever came first.
    if np.ndarray in kinds and any(map(isinstance, values, repeat(CheckedArray))):
        return True
    return any(issubclass(kind, CheckedArray | list | tuple) for kind in kinds)


def run_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    call = CallArguments()
    plain, options = call.unwrap_all(inputs, options)
    call.assign_roles(roles.of_ufunc(ufunc, method, plain, options), READ)
    apply = partial(call_as_caller, getattr(ufunc, method), plain, options)
    return rewrap(_call_checked(apply, check(call.touches)), call.originals, views=False)


def run(
    function: Any, info: roles.NumpyFunction, args: Any, kwargs: Any, dispatched_on: Any
) -> Any:
    """Check and call a NumPy function or an ndarray method.

    `dispatched_on` is the array whose `__array_function__` NumPy called, or None for a method.
    """
    call = CallArguments()
    plain, keywords = call.unwrap_all(args, kwargs)
    if not call.originals and info.name not in numpy_functions.TAKE_LIKE:
        # The tracked array is in a container that `unwrap` cannot rebuild. Calling `function` would
        # dispatch here again without end, so call its undispatched implementation.
        call.unwrap(dispatched_on, UNTOUCHED)
        function = getattr(function, "_implementation", function)
    apply = partial(call_as_caller, function, plain, keywords)
    if all(is_allocation_safe(original._tracked()._safecopy) for _, original in call.originals):
        return rewrap(apply(), call.originals)

    if info.calls_back:
        # The callback is the first argument, whether given by position or by keyword.
        arguments, key = (plain, 0) if plain else (keywords, info.parameters[0])
        arguments[key] = call.wrap_callback(arguments[key])  # type: ignore[index]
    call.assign_roles(info.roles(plain, keywords), info.default)
    only_reads = all(access.mode is Mode.READ for access in call.touches)
    none_freed = not any(access.allocation and access.allocation.freed for access in call.touches)
    if info.name in numpy_functions.VIEW_OR_COPY and only_reads and none_freed:
        # Only the result shows whether NumPy made a view or read the data. A read changes nothing,
        # so it is safe to call first and raise afterwards.
        result = guard_control.call_unguarded(apply)
        check((access for access in call.touches if _was_read(access, result)), info.doubt)
    else:
        result = _call_checked(apply, check(call.touches, info.doubt))
    return rewrap(result, call.originals)


def _was_read(access: HostAccess, result: Any) -> bool:
    """Return whether the result is a copy of the array's data: neither a view of it nor empty."""
    outputs = result if isinstance(result, list | tuple) else [result]
    is_viewed = any(np.may_share_memory(access.array, output) for output in outputs)
    return not is_viewed and any(map(np.size, outputs))


def _call_checked(apply: Callable[[], Any], is_partial: bool) -> Any:
    """Make a call that has passed its check. `is_partial` is what `check` returned.

    If the call uses only part of an array, NumPy may still load the other elements and discard
    them. The page guards must not report those loads.
    """
    return guard_control.call_unguarded(apply) if is_partial else apply()
