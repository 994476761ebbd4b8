"""Runs a NumPy call that involves checked arrays: check, call on plain views, wrap the result."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.debug import watch
from ..tracking import Mode
from . import catalog, roles
from .relays import call_for_caller
from .rules import READ, UNTOUCHED, Role, Roles
from .touches import Touch, check, is_quiet

if TYPE_CHECKING:
    from .tracked import TrackedArray

MAX_NESTING = 64  # NumPy's own limit on dimensions

_WRAPPABLE = (np.ndarray, list, tuple)
_CONTAINERS = (list, tuple, deque)


class Checked:
    """Something that NumPy may be given, and whose memory is tracked."""

    __slots__ = ()

    def _tracked(self) -> TrackedArray:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        call = Call()
        if (plain := call.if_idle(inputs)) and "where" not in options:
            outputs = call.if_idle(options["out"]) if "out" in options else ()
            if outputs is not None:
                options = {**options, "out": tuple(outputs)} if outputs else options
                result = call_for_caller(getattr(ufunc, method), plain, options)
                return call.rewrap(result, views=False) if outputs else result
        call = Call()
        plain, options = call.unwrap_all(inputs, options)
        call.assign(roles.of_ufunc(ufunc, method, plain, options), READ)
        apply = partial(call_for_caller, getattr(ufunc, method), plain, options)
        return call.rewrap(_call_checked(apply, check(call.touches)), views=False)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        return run(function, args, kwargs, dispatched_on=self)


class Call:
    """The checked arrays among one call's arguments."""

    __slots__ = ("_originals", "touches")

    def __init__(self) -> None:
        self.touches: list[Touch] = []
        self._originals: list[tuple[Any, Checked]] = []

    def if_idle(self, values: Iterable[Any]) -> list[Any] | None:
        """The quick form of `unwrap`. None if any array is in use, or might be in a container."""
        plain = []
        for value in values:
            if isinstance(value, Checked):
                tracked = value._tracked()
                if not is_quiet(tracked._safecopy):
                    return None
                self._originals.append((view := tracked.view(np.ndarray), value))
                plain.append(view)
            elif isinstance(value, _CONTAINERS) and not _are_integers(value):
                return None
            else:
                plain.append(value)
        return plain

    def unwrap(self, value: Any, role: Role = READ, depth: int = 0) -> Any:
        """`value` with plain views in place of its checked arrays, which are noted as touched."""
        if isinstance(value, Checked):
            tracked = value._tracked()
            plain = tracked.view(np.ndarray)
            self._originals.append((plain, value))
            if role.mode:
                self.touches.append(Touch(plain, tracked._safecopy, role.mode, role.elements))
            return plain
        if isinstance(value, _CONTAINERS) and depth < MAX_NESTING and _may_hold_checked(value):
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
        for plain, original in self._originals:
            allocation = original._tracked()._safecopy
            for role in by_view.get(id(plain), (default,)):
                if role.mode:
                    self.touches.append(Touch(plain, allocation, role.mode, role.elements))

    def tracking(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """`callback`, to be given tracked views. NumPy copies a view that it returns."""

        def tracked(*args: Any, **kwargs: Any) -> Any:
            kwargs = {name: self.rewrap(each) for name, each in kwargs.items()}
            returned = Call()
            result = returned.unwrap(callback(*map(self.rewrap, args), **kwargs))
            check(returned.touches)
            return result

        return tracked

    def rewrap(self, result: Any, views: bool = True) -> Any:
        """Hand back what was passed in as itself, and with `views`, a view of it as tracked."""
        if type(result) in (tuple, list) and result and isinstance(result[0], np.ndarray):
            return type(result)(self.rewrap(each, views) for each in result)
        if type(result) is not np.ndarray or result.base is None:
            return result
        for plain, original in self._originals:
            if result is plain:
                return original
        for plain, original in self._originals if views else ():
            if np.may_share_memory(result, plain):
                return original._tracked()._track(result)
        return result


def _may_hold_checked(values: Collection[Any]) -> bool:
    kinds = set(map(type, values))
    if np.ndarray in kinds and any(map(isinstance, values, repeat(Checked))):
        return True  # a set keeps only one of `np.ndarray` and `TrackedArray`, which are equal
    return any(issubclass(kind, Checked | list | tuple) for kind in kinds)


def _are_integers(values: Collection[Any]) -> bool:
    """As in a shape, or a tuple of axes."""
    return len(values) <= MAX_NESTING and all(type(each) is int for each in values)


def run(
    function: Callable[..., Any], args: Any, kwargs: Any, dispatched_on: Checked | None = None
) -> Any:
    """Call a NumPy function; or with nothing that it was dispatched on, a method of ndarray."""
    call = Call()
    if (idle := call.if_idle(args)) and (dispatched_on is None or dispatched_on is args[0]):
        values = call.if_idle(kwargs.values()) if kwargs else ()
        if values is not None:
            kwargs = dict(zip(kwargs, values, strict=True)) if kwargs else kwargs
            result = call_for_caller(function, idle, kwargs)
            return call.rewrap(result) if type(result) in _WRAPPABLE else result
    call, known = Call(), roles.Function.of(function, dispatched_on is None)
    plain, keywords = call.unwrap_all(args, kwargs)
    if not call._originals and known.name not in catalog.TAKE_LIKE:
        # It is in a container that we cannot rebuild, so calling again would only come back here.
        call.unwrap(dispatched_on, UNTOUCHED)
        function = getattr(function, "_implementation", function)
    apply = partial(call_for_caller, function, plain, keywords)
    if all(is_quiet(original._tracked()._safecopy) for _, original in call._originals):
        return call.rewrap(apply())

    if known.name in catalog.CALL_BACK:
        where, slot = (plain, 0) if plain else (keywords, known.parameters[0])
        where[slot] = call.tracking(where[slot])  # type: ignore[index]
    call.assign(known.roles(plain, keywords), known.default)
    only_reads = all(touch.mode is Mode.READ for touch in call.touches)
    is_valid = not any(touch.allocation and touch.allocation.freed for touch in call.touches)
    if known.name in catalog.VIEW_OR_COPY and only_reads and is_valid:
        # Only the result shows which it was. A read changes nothing, so refusing it after is safe.
        result = watch.excused(apply)
        check((touch for touch in call.touches if _was_read(touch, result)), known.doubt)
    else:
        result = _call_checked(apply, check(call.touches, known.doubt))
    return call.rewrap(result)


def _was_read(touch: Touch, result: Any) -> bool:
    outputs = result if isinstance(result, list | tuple) else [result]
    is_viewed = any(np.may_share_memory(touch.array, output) for output in outputs)
    return not is_viewed and any(map(np.size, outputs))


def _call_checked(apply: Callable[[], Any], is_partial: bool) -> Any:
    """NumPy may load elements that it then discards, which a page guard must not report."""
    return watch.excused(apply) if is_partial else apply()
