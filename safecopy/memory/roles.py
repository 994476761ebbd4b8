"""What each NumPy function and ndarray method does to its arguments.

The rule is that it reads every array it is given, and writes `out`. These are the exceptions.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.sites import call_for_caller
from ..tracking import Mode
from .touches import Selection

Slot = int | str  # an argument's position, or its keyword
Arguments = dict[Slot, Any]

# They look at the shape of their arrays, or make views of them.
_METADATA = """
    shape ndim size result_type can_cast common_type iscomplexobj isrealobj shares_memory
    may_share_memory empty_like zeros_like ones_like einsum_path tril_indices_from triu_indices_from
    diag_indices_from transpose matrix_transpose permute_dims swapaxes moveaxis rollaxis squeeze
    expand_dims atleast_1d atleast_2d atleast_3d broadcast_to broadcast_arrays split array_split
    hsplit vsplit dsplit unstack flip fliplr flipud rot90 real imag diagonal sliding_window_view
""".split()
# They make a view if they can, and otherwise a copy.
VIEW_OR_COPY = "reshape ravel astype conj conjugate diag einsum meshgrid".split()

# They write some of their first argument. Each has its keyword, then the slots of the values.
_SCATTERS: dict[str, tuple[Slot, ...]] = {
    "copyto": ("dst", 1, "src"),
    "put": ("a", 2, "v", "values"),
    "place": ("arr", 2, "vals"),
    "putmask": ("a", 2, "values"),
    "fill_diagonal": ("a", 1, "val"),
    "put_along_axis": ("arr", 2, "values"),
}
# They read some of one argument, and return just those elements.
_GATHERS: dict[str, tuple[Slot, ...]] = {
    "take": (0, "a"),
    "take_along_axis": (0, "arr"),
    "delete": (0, "arr"),
    "compress": (1, "a"),
    "extract": (1, "arr"),
}
_IN_PLACE_METHODS = {"fill": Mode.WRITE, "sort": Mode.UPDATE, "partition": Mode.UPDATE}
_IN_PLACE_SWITCHES = ("overwrite_input", "inplace")
# For the C functions that older NumPy gives no signature.
_PARAMETERS = {
    "dot": ("a", "b", "out"),
    "concatenate": ("arrays", "axis", "out"),
    "copyto": ("dst", "src", "casting", "where"),
    "byteswap": ("self", "inplace"),
}


@dataclass(frozen=True)
class Role:
    mode: Mode | None
    selection: Selection | None = None


def roles(function: Callable[..., Any], is_method: bool, given: Arguments) -> dict[Slot, Role]:
    """The role of each argument that is not simply read."""
    name = function.__name__
    if name in _METADATA:
        return dict.fromkeys(given, Role(None))
    parameters = _parameters(name, function, is_method)

    def slot(*choices: Slot) -> Slot | None:
        by_position = (parameters.index(each) for each in choices if each in parameters)
        return next((each for each in (*choices, *by_position) if each in given), None)

    def value(parameter: str, default: object = None) -> Any:
        found = slot(parameter)
        return default if found is None else given[found]

    found: dict[Slot | None, Role] = {}
    first, out = slot(0, *parameters[:1]), slot("out")
    if (mask := value("where", True)) is not True and np.ndim(mask):
        found[slot("src") if name == "copyto" else first] = Role(Mode.READ, masked(mask))
    if name in _SCATTERS:
        target, *values = _SCATTERS[name]
        written = slot(0, target)
        found[written] = Role(
            Mode.WRITE, partial(_scatter, function, given, written, slot(*values))
        )
    elif name in _GATHERS:
        source = 0 if is_method else slot(*_GATHERS[name])
        found[source] = Role(Mode.READ, partial(_gather, function, given, source, out))
    elif name == "trace":
        axes = value("offset", 0), value("axis1", 0), value("axis2", 1)
        found[first] = Role(Mode.READ, lambda addresses: addresses.diagonal(*axes))
    elif name == "full_like":
        found[first] = Role(None)
    elif is_method and name in _IN_PLACE_METHODS:
        found[first] = Role(_IN_PLACE_METHODS[name])
    elif any(map(value, _IN_PLACE_SWITCHES)) or (name == "nan_to_num" and not value("copy", True)):
        found[first] = Role(Mode.UPDATE)
    found[out] = Role(Mode.WRITE)
    return {key: role for key, role in found.items() if key is not None}


def masked(mask: Any) -> Selection:
    """The elements that a `where=` mask lets through."""

    def selection(addresses: NDArray[np.int64]) -> Any:
        spread, chosen = np.broadcast_arrays(addresses, np.asarray(mask, bool))
        return spread[chosen]

    return selection


def apply(function: Callable[..., Any], arguments: Arguments) -> Any:
    positional = [each for slot, each in arguments.items() if isinstance(slot, int)]
    keywords = {slot: each for slot, each in arguments.items() if isinstance(slot, str)}
    return call_for_caller(function, positional, keywords)


# To learn which elements a call touches, make the same call on a stand-in array.


def _gather(function: Any, given: Arguments, source: Any, out: Any, addresses: Any) -> Any:
    return apply(function, given | {source: addresses} | ({} if out is None else {out: None}))


def _scatter(function: Any, given: Arguments, target: Any, values: Any, addresses: Any) -> Any:
    marks = np.zeros(addresses.shape, bool)
    apply(function, given | {target: marks, values: np.ones(np.shape(given[values]), bool)})
    return addresses[marks]


@cache
def _parameters(name: str, function: Callable[..., Any], is_method: bool) -> tuple[str, ...]:
    """The positional parameters. A method has those of the function of the same name."""
    if name in _PARAMETERS:
        return _PARAMETERS[name]
    try:
        signature = inspect.signature(getattr(np, name) if is_method else function)
    except (AttributeError, TypeError, ValueError):
        return ()
    declared = signature.parameters.values()
    return tuple(each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD)
