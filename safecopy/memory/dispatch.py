"""Runs a NumPy call that involves checked arrays: check, call on plain views, wrap the result."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.debug import watch
from ..runtime.sites import call_for_caller
from ..tracking import Mode
from . import roles
from .roles import Role
from .touches import Touch, check, is_quiet

if TYPE_CHECKING:
    from .tracked import TrackedArray

MAX_NESTING = 64  # NumPy's own limit on dimensions

READ = Role(Mode.READ)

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
        reading, writing = READ, Role(Mode.WRITE)
        if "where" in options:
            options["where"] = call.unwrap(options["where"])
            if method != "outer":
                reading = Role(Mode.READ, roles.masked(options["where"]))
            if method == "__call__":
                writing = Role(Mode.WRITE, reading.selection)
        if method == "at":
            key = call.unwrap(inputs[1])
            target = call.unwrap(inputs[0], Role(Mode.UPDATE, lambda addresses: addresses[key]))
            plain = [target, key, *map(call.unwrap, inputs[2:])]
        else:
            plain = [call.unwrap(each, reading) for each in inputs]
        if "out" in options:
            options["out"] = call.unwrap(options["out"], writing)
        check(call.touches)
        return call.rewrap(call_for_caller(getattr(ufunc, method), plain, options), views=False)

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
                self.touches.append(Touch(plain, tracked._safecopy, role.mode, role.selection))
            return plain
        if isinstance(value, _CONTAINERS) and depth < MAX_NESTING:
            kinds = set(map(type, value))
            if any(issubclass(kind, Checked | list | tuple) for kind in kinds):
                items = [self.unwrap(each, role, depth + 1) for each in value]
                return tuple(items) if isinstance(value, tuple) else items
        return value

    def has_seen(self, value: Checked) -> bool:
        return any(original is value for _, original in self._originals)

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


def _are_integers(values: Collection[Any]) -> bool:
    """As in a shape, or a tuple of axes."""
    return len(values) <= MAX_NESTING and all(type(each) is int for each in values)


def run(
    function: Callable[..., Any], args: Any, kwargs: Any, dispatched_on: Checked | None = None
) -> Any:
    """Call a NumPy function; or with nothing that it was dispatched on, a method of ndarray."""
    call = Call()
    if (idle := call.if_idle(args)) and (dispatched_on is None or dispatched_on is args[0]):
        keywords = call.if_idle(kwargs.values()) if kwargs else ()
        if keywords is not None:
            kwargs = dict(zip(kwargs, keywords, strict=True)) if kwargs else kwargs
            result = call_for_caller(function, idle, kwargs)
            return call.rewrap(result) if type(result) in _WRAPPABLE else result
    given: roles.Arguments = {**dict(enumerate(args)), **kwargs}
    plain = {slot: call.unwrap(value, Role(None)) for slot, value in given.items()}
    if dispatched_on is not None and not call.has_seen(dispatched_on):
        # It is in a container that we cannot rebuild, so calling again would only come back here.
        call.unwrap(dispatched_on)
        check(call.touches)
        return getattr(function, "_implementation", function)(*args, **kwargs)
    if all(is_quiet(original._tracked()._safecopy) for _, original in call._originals):
        return call.rewrap(roles.apply(function, plain))

    special = roles.roles(function, dispatched_on is None, plain)
    for slot, value in given.items():
        call.unwrap(value, special.get(slot, READ))
    only_reads = all(touch.mode is Mode.READ for touch in call.touches)
    is_valid = not any(touch.allocation and touch.allocation.freed for touch in call.touches)
    if function.__name__ in roles.VIEW_OR_COPY and only_reads and is_valid:
        # Only the result shows which it was. A read changes nothing, so refusing it after is safe.
        result = watch.excused(partial(roles.apply, function, plain))
        outputs = result if isinstance(result, list | tuple) else [result]
        check(
            touch
            for touch in call.touches
            if not any(np.may_share_memory(touch.array, output) for output in outputs)
        )
    else:
        check(call.touches)
        result = roles.apply(function, plain)
    return call.rewrap(result)
