"""Works out how a call of a NumPy function, an ndarray method or a ufunc uses each argument.

It combines the tables in `numpy_functions` with the rules in `rules`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._bytesets.byte_runs import Runs
from .._tracking import Doubt, Mode
from . import numpy_functions, selections
from .rules import (
    MAY_READ,
    MAY_WRITE,
    READ,
    READ_SOME,
    RULES,
    UNTOUCHED,
    UPDATE,
    WRITE,
    WRITE_FIRST,
    NamedArguments,
    Role,
    Roles,
    reads,
    writes,
)

_PARAMETERS = dict(numpy_functions.PARAMETERS)
if np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0":  # these took a `dtype` before `out`
    _PARAMETERS |= dict.fromkeys(("ndarray.all", "ndarray.any"), "a axis dtype out")
# The functions and methods whose use of their arguments safecopy knows.
_KNOWN = frozenset(RULES).union(
    numpy_functions.READ_ALL,
    numpy_functions.VIEW_OR_COPY,
    numpy_functions.FIRST_UNTOUCHED,
    numpy_functions.ALL_UNTOUCHED,
    numpy_functions.READ_SOME,
    numpy_functions.CALL_BACK,
)
# The ndarray methods that read or write elements. A tracked array wraps each of them in a check.
# `ndarray.resize` changes an array's size in place, and is unrelated to `np.resize`.
CHECKED_METHODS = [
    name
    for name in dir(np.ndarray)
    if {f"ndarray.{name}", f"numpy.{name}"} & _KNOWN
    and f"numpy.{name}" not in numpy_functions.FIRST_UNTOUCHED
    and name != "resize"
    and callable(getattr(np.ndarray, name))
]
# If one of these arguments is true, a function overwrites its first argument.
_IN_PLACE = ("overwrite_input", "inplace")
# These ufuncs do not read an integer array, since their answer is the same for every integer.
_CLASSIFYING = (np.isnan, np.isinf, np.isfinite)


@dataclass(frozen=True)
class NumpyFunction:
    """What safecopy knows about a NumPy function or an ndarray method."""

    name: str
    parameters: tuple[str, ...]  # the names of its positional parameters
    default: Role  # the role of an array that `roles` does not yield
    doubt: Doubt  # the reason to report if a hazard is only possible
    written: frozenset[int | str]  # the positions and names of the arguments that it may write
    calls_back: bool  # whether its first argument is a callback that gets views of the arrays

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(function: Callable[..., Any], is_method: bool) -> NumpyFunction:
        # `own_name` is always "ndarray.x" for a method. `name` becomes "numpy.x" if the tables and
        # rules list only the function.
        name = own_name = (
            f"ndarray.{function.__name__}" if is_method else numpy_functions.name_of(function)
        )
        if is_method and name not in _KNOWN:
            name = f"numpy.{function.__name__}"
            function = getattr(np, function.__name__, function)
        listed = _PARAMETERS.get(own_name) or _PARAMETERS.get(name)
        parameters = tuple(listed.split()) if listed else _parameters(function)
        default, reason = READ, f"`{function.__name__}` may skip the elements that are in flight"
        if name not in _KNOWN:
            default = MAY_READ
            reason = f"safecopy does not know which elements `{function.__name__}` uses"
        elif name in numpy_functions.READ_SOME:
            default = READ_SOME
        elif name in numpy_functions.ALL_UNTOUCHED or name in numpy_functions.CALL_BACK:
            default = UNTOUCHED
        written: set[int | str] = {"out", "output"}
        if name in WRITE_FIRST or any(each in parameters for each in _IN_PLACE):
            written |= {0, *parameters[:1]}
        written |= {position for position, each in enumerate(parameters) if each in written}
        doubt, calls_back = Doubt(None, reason), name in numpy_functions.CALL_BACK
        return NumpyFunction(name, parameters, default, doubt, frozenset(written), calls_back)

    @property
    def is_known(self) -> bool:
        return self.name in _KNOWN

    def roles(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Roles:
        """Yield (argument, role) pairs for one call. An argument can have several roles."""
        given = NamedArguments({**dict(zip(self.parameters, args, strict=False)), **kwargs}, args)
        first = args[0] if args else kwargs.get(self.parameters[0]) if self.parameters else None
        outputs = given.out if isinstance(given.out, tuple) else (given.out,)
        if not self.is_known:
            yield from ((each, MAY_WRITE) for each in outputs)
            return
        is_masked = "where" in given.named and given.where is not True
        if is_masked and self.name == "numpy.clip":  # `clip` passes its arguments on to a ufunc
            bounds = given.a_min, given.a_max, given.min, given.max
            yield from _elementwise((first, *bounds), outputs, given.where)
            return
        yield from ((each, WRITE) for each in outputs)
        if self.name in RULES:
            yield from RULES[self.name](first, given)
        elif self.name in numpy_functions.FIRST_UNTOUCHED:
            yield first, UNTOUCHED
        elif any(map(given.named.get, _IN_PLACE)):
            yield first, UPDATE
        elif is_masked:
            yield first, reads(selections.masked, given.where)


def of_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Roles:
    """Yield (argument, role) pairs for a ufunc call. An array that is not yielded is read."""
    outputs, mask = options.get("out", ()), options.get("where", True)
    if method == "at":
        yield inputs[0], Role(Mode.UPDATE, partial(selections.indexed, key=inputs[1]))
    elif method in ("__call__", "outer"):
        if any(map(_is_empty, inputs)) or (ufunc in _CLASSIFYING and _is_integral(inputs[0])):
            yield from ((each, UNTOUCHED) for each in inputs)
            inputs = ()
        if method == "outer" and mask is not True and inputs:
            yield inputs[0], reads(_outer_rows, mask, inputs[1])
            inputs = inputs[1:]
        yield from _elementwise(inputs, outputs, mask)
    else:
        yield from ((each, WRITE) for each in outputs)
        if method == "reduceat":
            yield inputs[0], reads(_from_lowest, inputs[1], options.get("axis", 0))
        elif mask is not True:
            yield inputs[0], reads(selections.masked, mask)


def _elementwise(inputs: Sequence[Any], outputs: Sequence[Any], mask: Any) -> Roles:
    if mask is True:
        yield from ((each, WRITE) for each in outputs)
    else:
        yield from ((each, reads(selections.masked, mask)) for each in inputs)
        yield from ((each, writes(selections.masked, mask)) for each in outputs)


def _is_empty(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _is_integral(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biu"


def _outer_rows(array: selections.Array, mask: Any, other: Any) -> Iterator[Runs]:
    """Select the elements of `array` that `ufunc.outer(array, other, where=mask)` reads."""
    return selections.masked(array[(..., *[None] * np.ndim(other))], mask)


def _from_lowest(array: selections.Array, starts: Any, axis: Any) -> Iterator[Runs]:
    """Select what `ufunc.reduceat` reads: everything from the lowest start to the end of the axis.

    Its last range runs to the end, so the ranges together leave no gap.
    """
    view = np.moveaxis(array, axis, 0)
    return selections.whole(view[np.min(starts) if np.size(starts) else len(view) :])


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        declared = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD)
