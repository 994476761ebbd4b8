"""A rule for each NumPy function that writes an argument other than `out`, or skips part of one.

A rule is given the call's first argument, and all its arguments by name. It yields (argument, role)
pairs; an array that it does not yield is read in full.

A rule must not read an array's data or raise an exception. Such work belongs in the role's
selection, which is run only if the array as a whole has a conflict.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from .._bytesets.byte_runs import Runs
from .._tracking import Mode
from .host_accesses import Share
from .numpy_functions import names
from .selections import (
    Array,
    Selection,
    along_axis,
    compressed,
    cycled,
    flat,
    indexed,
    masked,
    printed,
    taken,
    whole,
)


@dataclass(frozen=True)
class Role:
    """How a call uses one array: whether it reads or writes it, and which elements."""

    mode: Mode | None  # None if the call does not touch the data
    elements: Selection | Share | None = None  # None for all of them


@dataclass(frozen=True)
class NamedArguments:
    """A call's arguments, as attributes named after the parameters. A missing one is None."""

    named: dict[str, Any]
    positional: Sequence[Any]

    def __getattr__(self, name: str) -> Any:
        return self.named.get(name)


Roles = Iterator[tuple[Any, Role]]
Rule = Callable[[Any, NamedArguments], Roles]

READ, WRITE, UPDATE, UNTOUCHED = Role(Mode.READ), Role(Mode.WRITE), Role(Mode.UPDATE), Role(None)
READ_SOME, WRITE_SOME = Role(Mode.READ, Share.SOME), Role(Mode.WRITE, Share.SOME)
MAY_READ, MAY_WRITE = Role(Mode.READ, Share.ANY), Role(Mode.WRITE, Share.ANY)

RULES: dict[str, Rule] = {}
# The functions whose rule may write the first argument. The fast path needs to know this without
# running the rule.
WRITE_FIRST: set[str] = set()


def reads(select: Callable[..., Iterable[Runs]], *arguments: Any) -> Role:
    """Return the role of an array of which `select(array, *arguments)` is read."""
    return Role(Mode.READ, lambda array: select(array, *arguments))


def writes(select: Callable[..., Iterable[Runs]], *arguments: Any) -> Role:
    """Return the role of an array of which `select(array, *arguments)` is written."""
    return Role(Mode.WRITE, lambda array: select(array, *arguments))


def _rule(*, writes_first: bool = False, **modules: str) -> Callable[[Rule], Rule]:
    """Return a decorator that registers a rule. `modules` lists the functions, as for `names`."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names(**modules), rule))
        if writes_first:
            WRITE_FIRST.update(names(**modules))
        return rule

    return register


def _first_argument_rule(role_for: Callable[[NamedArguments], Role], **modules: str) -> None:
    """Register a rule that gives the first argument the role that `role_for` returns."""
    _rule(writes_first=False, **modules)(lambda first, given: iter([(first, role_for(given))]))


# Writing


@_rule(ndarray="fill", writes_first=True)
def _fill(target: Any, _: NamedArguments) -> Roles:
    yield target, WRITE


@_rule(ndarray="sort partition", writes_first=True)
def _sort_in_place(target: Any, _: NamedArguments) -> Roles:
    yield target, UPDATE


@_rule(numpy="copyto", writes_first=True)
def _copyto(target: Any, given: NamedArguments) -> Roles:
    if given.named.get("where", True) is True:
        yield target, WRITE
    else:
        yield target, writes(masked, given.where)
        yield given.src, reads(masked, given.where)


def _scatter(target: Any, written: Role) -> Roles:
    """Yield the roles of the target of `put`, `putmask` or `place`, which write some elements."""
    yield target, written
    # If the target is not contiguous and aligned, NumPy works on a copy and writes all of it back.
    # That would undo a download into any element, so it counts as a read of the whole target.
    if isinstance(target, np.ndarray) and not (target.flags.c_contiguous and target.flags.aligned):
        yield target, READ


@_rule(numpy="put", writes_first=True)
def _put(target: Any, given: NamedArguments) -> Roles:
    indices, values = given.named.get("ind", given.indices), given.named.get("v", given.values)
    yield from _scatter(target, writes(taken, indices, None, given.mode))
    yield values, reads(lambda array: flat(array, slice(np.size(indices))))


@_rule(numpy="putmask", writes_first=True)
def _putmask(target: Any, given: NamedArguments) -> Roles:
    yield from _scatter(target, writes(compressed, given.mask))
    yield given.values, reads(cycled, given.mask)


@_rule(numpy="place", writes_first=True)
def _place(target: Any, given: NamedArguments) -> Roles:
    yield from _scatter(target, writes(compressed, given.mask))
    yield given.vals, reads(lambda array: flat(array, slice(np.count_nonzero(given.mask))))


@_rule(numpy="put_along_axis", writes_first=True)
def _put_along_axis(target: Any, given: NamedArguments) -> Roles:
    yield target, writes(along_axis, given.indices, given.axis)


@_rule(numpy="fill_diagonal", writes_first=True)
def _fill_diagonal(target: Any, given: NamedArguments) -> Roles:
    def diagonal() -> slice:
        shape = np.shape(target)
        step = sum(shape[-1] ** power for power in range(len(shape)))
        return slice(0, shape[1] ** 2 if len(shape) == 2 and not given.wrap else None, step)

    yield target, writes(lambda array: flat(array, diagonal()))
    yield given.val, reads(lambda array: flat(array, slice(len(range(target.size)[diagonal()]))))


@_rule(numpy="nan_to_num", writes_first=True)
def _nan_to_num(array: Any, given: NamedArguments) -> Roles:
    if not given.named.get("copy", True) and isinstance(array, np.ndarray):
        yield array, READ if array.dtype.kind in "fc" else UNTOUCHED
        yield array, writes(lambda array: masked(array, ~np.isfinite(array)))


@_rule(recfunctions="assign_fields_by_name", writes_first=True)
def _assign_fields(target: Any, given: NamedArguments) -> Roles:
    yield target, WRITE if given.named.get("zero_unassigned", True) else WRITE_SOME
    yield given.src, READ_SOME


@_rule(recfunctions="recursive_fill_fields")
def _fill_fields(source: Any, given: NamedArguments) -> Roles:
    yield source, READ_SOME
    yield given.output, WRITE_SOME


# Reading by an index or a mask


_first_argument_rule(
    lambda given: reads(taken, given.indices, given.axis, given.mode), numpy="take"
)
_first_argument_rule(
    lambda given: reads(along_axis, given.indices, given.named.get("axis", -1)),
    numpy="take_along_axis",
)


@_rule(numpy="compress extract")
def _compress(_: Any, given: NamedArguments) -> Roles:
    yield given.named.get("a", given.arr), reads(compressed, given.condition, given.axis)


@_rule(numpy="delete")
def _delete(array: Any, given: NamedArguments) -> Roles:
    def kept(array: Array) -> Iterator[Runs]:
        is_kept = np.ones(np.size(array, given.axis), bool)
        if isinstance(given.obj, slice) or np.size(given.obj):
            is_kept[given.obj if isinstance(given.obj, slice) else np.asarray(given.obj)] = False
        return compressed(array, is_kept, given.axis)

    yield array, reads(kept)


@_rule(numpy="repeat")
def _repeat(array: Any, given: NamedArguments) -> Roles:
    def repeated(array: Array) -> Iterator[Runs]:
        if np.all(given.repeats):
            return whole(array)
        return compressed(array, given.repeats, given.axis)

    yield array, reads(repeated)


@_rule(numpy="where")
def _where(condition: Any, given: NamedArguments) -> Roles:
    yield given.x, reads(masked, condition)
    yield given.y, reads(lambda array: masked(array, np.logical_not(condition)))


@_rule(numpy="select")
def _select(conditions: Any, given: NamedArguments) -> Roles:
    def chosen(array: Array, number: int | None) -> Iterator[Runs]:
        """Select where condition `number` is the first true one, or for None, where none is."""
        is_undecided = ~reduce(np.logical_or, conditions[:number], np.False_)
        return masked(array, is_undecided if number is None else is_undecided & conditions[number])

    yield from _choices(given.choicelist, chosen)
    yield given.default, reads(chosen, None)


@_rule(numpy="choose")
def _choose(indices: Any, given: NamedArguments) -> Roles:
    choices = given.choices
    if choices is None:  # the method takes the choices as one argument or as several
        choices = given.positional[1] if len(given.positional) == 2 else given.positional[1:]

    def chosen(array: Array, number: int) -> Iterator[Runs]:
        numbers = np.arange(len(choices)).take(indices, mode=given.mode or "raise")
        return masked(array, numbers == number)

    yield from _choices(choices, chosen)


def _choices(choices: Any, chosen: Callable[[Array, int], Iterator[Runs]]) -> Roles:
    """Yield the roles of the choices, which are the items of a sequence or the rows of an array."""
    if isinstance(choices, list | tuple):
        yield from ((each, reads(chosen, number)) for number, each in enumerate(choices))
    else:
        yield (
            choices,
            reads(lambda rows: (run for n in range(len(rows)) for run in chosen(rows[n, ...], n))),
        )


@_rule(numpy="piecewise")
def _piecewise(array: Any, given: NamedArguments) -> Roles:
    def passed_on(array: Array) -> Iterator[Runs]:
        """Select the pieces that go to a function. A piece that gets a constant is not read."""
        pieces = np.array(given.condlist, bool, ndmin=min(array.ndim + 1, 2))
        for piece, function in zip([*pieces, ~pieces.any(0)], given.funclist, strict=False):
            yield from indexed(array, piece) if callable(function) else ()

    yield array, reads(passed_on)
    # The arguments after `funclist` are passed on to the functions.
    yield from ((each, MAY_READ) for each in given.positional[3:])


# Reading a regular part


def _lower(array: Array, k: Any = 0) -> Iterator[Runs]:
    return masked(array, np.tri(*array.shape[-2:], k=k, dtype=bool))  # type: ignore[call-overload]


def _upper(array: Array, k: Any = 0) -> Iterator[Runs]:
    return masked(array, ~np.tri(*array.shape[-2:], k=k - 1, dtype=bool))  # type: ignore[call-overload]


def _diagonal(array: Array, *offset_and_axes: Any) -> Iterator[Runs]:
    return whole(array.diagonal(*offset_and_axes))


def _imaginary(array: Array) -> Iterable[Runs]:
    return whole(array.imag) if array.dtype.kind == "c" else ()


def _triangle(given: NamedArguments) -> Role:
    """Return the role of a symmetric matrix, of which only one triangle is read."""
    return reads(_upper if given.upper or given.UPLO in ("U", "u") else _lower)


_first_argument_rule(lambda given: reads(_lower, given.k or 0), numpy="tril")
_first_argument_rule(lambda given: reads(_upper, given.k or 0), numpy="triu")
_first_argument_rule(_triangle, linalg="cholesky eigh eigvalsh")
_first_argument_rule(
    lambda given: reads(_lower) if given.hermitian else READ, linalg="matrix_rank pinv svd"
)
_first_argument_rule(
    lambda given: reads(
        _diagonal, given.offset or 0, given.axis1 or 0, given.named.get("axis2", 1)
    ),
    numpy="trace",
)
_first_argument_rule(lambda given: reads(_diagonal, given.offset or 0, -2, -1), linalg="trace")
_first_argument_rule(lambda _: reads(_imaginary), numpy="iscomplex isreal real_if_close")
_first_argument_rule(
    lambda _: reads(lambda array: () if array.ndim else whole(array)), numpy="min_scalar_type"
)
_first_argument_rule(
    lambda given: reads(printed, given.threshold, given.edgeitems),
    numpy="array2string array_repr array_str",
)
_first_argument_rule(
    lambda given: reads(lambda array: flat(array, slice(int(np.prod(given.new_shape))))),
    numpy="resize",
)
_first_argument_rule(
    lambda given: reads(lambda array: whole(array[: -given.named.get("m", 1) or None])),
    numpy="polyder",
)
_first_argument_rule(
    lambda given: reads(lambda array: () if given.N in (0, 1) else whole(array)),
    numpy="vander",
)
_first_argument_rule(
    lambda given: reads(lambda array: whole(array) if given.n else ()), linalg="matrix_power"
)


def _cropped(
    given: NamedArguments, axes: Sequence[int] | None = None, is_half: bool = False
) -> Role:
    """Return the role of a Fourier transform's input, which is cropped to the size `n` or `s`.

    `is_half` is for the transforms with real output, which use only half of the last axis.
    """

    def cropped(array: Array) -> Iterator[Runs]:
        sizes = [given.n] if given.s is None else list(given.s)
        along = [given.named.get("axis", -1)] if given.s is None else given.named.get("axes", axes)
        along = range(-len(sizes), 0) if along is None else along
        key = [slice(None)] * array.ndim
        for number, (size, axis) in enumerate(zip(sizes, along, strict=True), 1):
            if size is not None and size > 0:
                key[axis] = slice(size // 2 + 1 if is_half and number == len(sizes) else size)
        return whole(array[tuple(key)])

    return reads(cropped)


_first_argument_rule(_cropped, fft="fft ifft rfft ihfft fftn ifftn rfftn")
_first_argument_rule(partial(_cropped, axes=(-2, -1)), fft="fft2 ifft2 rfft2")
_first_argument_rule(partial(_cropped, is_half=True), fft="irfft hfft irfftn")
_first_argument_rule(partial(_cropped, axes=(-2, -1), is_half=True), fft="irfft2")


@_rule(numpy="array_equal")
def _array_equal(first: Any, given: NamedArguments) -> Roles:
    role = reads(lambda array: whole(array) if np.shape(first) == np.shape(given.a2) else ())
    yield from ((first, role), (given.a2, role))


@_rule(numpy="array_equiv")
def _array_equiv(first: Any, given: NamedArguments) -> Roles:
    def compared(array: Array) -> Iterable[Runs]:
        sizes = zip(np.shape(first)[::-1], np.shape(given.a2)[::-1], strict=False)
        return whole(array) if all(1 in pair or pair[0] == pair[1] for pair in sizes) else ()

    yield from ((first, reads(compared)), (given.a2, reads(compared)))


# Reading a part that depends on the data, or is not worth working out


_first_argument_rule(lambda _: READ_SOME, numpy="trim_zeros")
_first_argument_rule(lambda given: READ if given.count is None else READ_SOME, numpy="unpackbits")


def _lookup_table_role(keys: Any) -> Role:
    """Return the role of a table in which `keys` are looked up."""
    is_empty = not keys.size if isinstance(keys, np.ndarray) else keys in ([], ())
    return UNTOUCHED if is_empty else READ_SOME


@_rule(numpy="searchsorted")
def _searchsorted(table: Any, given: NamedArguments) -> Roles:
    yield from ((each, _lookup_table_role(given.v)) for each in (table, given.sorter))


@_rule(numpy="interp")
def _interp(points: Any, given: NamedArguments) -> Roles:
    has_defaults = given.left is not None or given.right is not None
    yield given.xp, _lookup_table_role(points)
    yield given.fp, MAY_READ if has_defaults else _lookup_table_role(points)


@_rule(numpy="histogram histogram2d histogramdd")
def _histogram(_: Any, given: NamedArguments) -> Roles:
    if given.range is not None or not isinstance(given.bins, int | str | None):
        yield given.weights, READ_SOME  # the weights of samples outside the bins are not read


@_rule(numpy="histogram_bin_edges")
def _bin_edges(samples: Any, given: NamedArguments) -> Roles:
    yield given.weights, UNTOUCHED
    is_counted = isinstance(given.bins, int | np.integer | None)
    # The samples are read only to estimate the number of bins, or to find a range not given.
    if not isinstance(given.bins, str) and not (is_counted and given.range is None):
        yield samples, UNTOUCHED


@_rule(numpy="einsum")
def _einsum(subscripts: Any, given: NamedArguments) -> Roles:
    """An operand with a repeated label is read only along a diagonal."""
    arguments = given.positional
    if isinstance(subscripts, str):
        terms = subscripts.partition("->")[0].split(",")
        operands, labels = arguments[1:], [re.findall("[A-Za-z]", term) for term in terms]
    else:
        operands, labels = arguments[::2], list(arguments[1::2])
    for operand, own_labels in zip(operands, labels, strict=False):
        if isinstance(own_labels, list | tuple) and len(set(map(str, own_labels))) < len(
            own_labels
        ):
            yield operand, READ_SOME
