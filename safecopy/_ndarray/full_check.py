"""Checks a NumPy call in full: check each array's role, call on plain views, wrap the result."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import repeat
from typing import Any, ClassVar

import numpy as np

from .._observers import debug_mode
from .._tracking import Mode
from . import numpy_functions, roles
from .host_accesses import HostAccess, check, is_allocation_safe
from .results import rewrap
from .rules import READ, UNTOUCHED, Role, Roles
from .warning_frames import call_for_caller

TrackedArray = Any  # the class in `tracked`, which is built on this module

MAX_NESTING = 64  # NumPy's own limit on dimensions

CONTAINERS = (list, tuple, deque)


class CheckedArray:
    """Something that NumPy may be given, and whose memory is tracked."""

    __slots__ = ()
    # Both are set by `direct`, which as compiled code cannot define a base class for an ndarray.
    __array_ufunc__: ClassVar[Callable[..., Any]]
    __array_function__: ClassVar[Callable[..., Any]]

    def _tracked(self) -> TrackedArray:
        raise NotImplementedError


class CallArguments:
    """The checked arrays among one call's arguments."""

    __slots__ = ("originals", "touches")

    def __init__(self) -> None:
        self.touches: list[HostAccess] = []
        self.originals: list[tuple[Any, CheckedArray]] = []

    def unwrap(self, value: Any, role: Role = READ, depth: int = 0) -> Any:
        """`value` with plain views in place of its checked arrays, which are noted as touched."""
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
        """A call's plain arguments. Nothing is noted as touched until `assign`."""
        return (
            [self.unwrap(each, UNTOUCHED) for each in args],
            {name: self.unwrap(each, UNTOUCHED) for name, each in kwargs.items()},
        )

    def assign(self, assigned: Roles, default: Role) -> None:
        """Note each plain view as touched in the roles that it is given, or else in `default`."""
        by_view: dict[int, list[Role]] = {}
        for value, role in assigned:
            by_view.setdefault(id(value), []).append(role)
        for plain, original in self.originals:
            allocation = original._tracked()._safecopy
            for role in by_view.get(id(plain), (default,)):
                if role.mode:
                    self.touches.append(HostAccess(plain, allocation, role.mode, role.elements))

    def tracking(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """`callback`, to be given tracked views. NumPy copies a view that it returns."""

        def tracked(*args: Any, **kwargs: Any) -> Any:
            kwargs = {name: rewrap(each, self.originals) for name, each in kwargs.items()}
            args = tuple(rewrap(each, self.originals) for each in args)
            returned = CallArguments()
            result = returned.unwrap(callback(*args, **kwargs))
            check(returned.touches)
            return result

        return tracked


def _may_hold_checked(values: Collection[Any]) -> bool:
    kinds = set(map(type, values))
    if np.ndarray in kinds and any(map(isinstance, values, repeat(CheckedArray))):
        return True  # a set keeps only one of `np.ndarray` and `TrackedArray`, which are equal
    return any(issubclass(kind, CheckedArray | list | tuple) for kind in kinds)


def run_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    call = CallArguments()
    plain, options = call.unwrap_all(inputs, options)
    call.assign(roles.of_ufunc(ufunc, method, plain, options), READ)
    apply = partial(call_for_caller, getattr(ufunc, method), plain, options)
    return rewrap(_call_checked(apply, check(call.touches)), call.originals, views=False)


def run(
    function: Any, known: roles.NumpyFunction, args: Any, kwargs: Any, dispatched_on: Any
) -> Any:
    """Call a NumPy function; or with nothing that it was dispatched on, a method of ndarray."""
    call = CallArguments()
    plain, keywords = call.unwrap_all(args, kwargs)
    if not call.originals and known.name not in numpy_functions.TAKE_LIKE:
        # It is in a container that we cannot rebuild, so calling again would only come back here.
        call.unwrap(dispatched_on, UNTOUCHED)
        function = getattr(function, "_implementation", function)
    apply = partial(call_for_caller, function, plain, keywords)
    if all(is_allocation_safe(original._tracked()._safecopy) for _, original in call.originals):
        return rewrap(apply(), call.originals)

    if known.calls_back:
        where, slot = (plain, 0) if plain else (keywords, known.parameters[0])
        where[slot] = call.tracking(where[slot])  # type: ignore[index]
    call.assign(known.roles(plain, keywords), known.default)
    only_reads = all(touch.mode is Mode.READ for touch in call.touches)
    is_valid = not any(touch.allocation and touch.allocation.freed for touch in call.touches)
    if known.name in numpy_functions.VIEW_OR_COPY and only_reads and is_valid:
        # Only the result shows which it was. A read changes nothing, so refusing it after is safe.
        result = debug_mode.call_unguarded(apply)
        check((touch for touch in call.touches if _was_read(touch, result)), known.doubt)
    else:
        result = _call_checked(apply, check(call.touches, known.doubt))
    return rewrap(result, call.originals)


def _was_read(touch: HostAccess, result: Any) -> bool:
    outputs = result if isinstance(result, list | tuple) else [result]
    is_viewed = any(np.may_share_memory(touch.array, output) for output in outputs)
    return not is_viewed and any(map(np.size, outputs))


def _call_checked(apply: Callable[[], Any], is_partial: bool) -> Any:
    """NumPy may load elements that it then discards, which a page guard must not report."""
    return debug_mode.call_unguarded(apply) if is_partial else apply()
