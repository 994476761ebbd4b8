"""Works out which bytes of an array an index or a mask picks, with no look at the array's data.

The bytes come in batches of a bounded size, so the cost follows the index and not the array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._bytesets import byte_runs
from .._bytesets.byte_runs import Runs
from .._tracking import Region
from . import index_kinds

Array = NDArray[Any]
# Given an array, gives the bytes of it that a call touches. They may repeat, in any order.
Selection = Callable[[Array], Iterable[Runs]]

BATCH = 1 << 13


def regions(array: Array) -> list[Region]:
    if array.flags.forc and array.dtype.fields is None:
        start = array.__array_interface__["data"][0]
        return [Region(start, start + array.nbytes)]
    return _regions(array, list(zip(array.strides, array.shape, strict=True)))


def whole(view: Array) -> Iterator[Runs]:
    return _rows(view, range(view.ndim), [np.zeros(1, np.int64)])


def indexed(array: Array, key: Any) -> Iterator[Runs]:
    """`array[key]`, for any index."""
    _without_data(array)[key]  # which raises if the index is not valid
    parts = [_as_index(each) for each in (key if isinstance(key, tuple) else (key,))]
    if len(parts) == 1 and _is_mask(parts[0]):
        return _numbered(array, _true_positions(parts[0]), parts[0].ndim)
    if any(_is_mask(each) and not each.any() for each in parts):
        return iter(())
    per_axis: list[Any] = []
    for each in parts:
        if _is_mask(each):
            per_axis += each.nonzero() if each.ndim else ()
        elif each is not None:
            per_axis.append(each)
    gap = next((at for at, each in enumerate(per_axis) if each is ...), len(per_axis))
    before, after = per_axis[:gap], per_axis[gap + 1 :]
    per_axis = [*before, *[slice(None)] * (array.ndim - len(before) - len(after)), *after]

    sliced = [axis for axis, each in enumerate(per_axis) if isinstance(each, slice)]
    listed = [axis for axis in range(array.ndim) if axis not in sliced]
    view = index_kinds.view_at(
        array, tuple(each if isinstance(each, slice) else slice(None) for each in per_axis)
    )
    if not listed:
        return whole(view)
    offsets = (
        sum(
            coordinates % view.shape[axis] * view.strides[axis]
            for axis, coordinates in zip(listed, batch, strict=True)
        )
        for batch in _batches([per_axis[axis] for axis in listed], np.int64)
    )
    return _rows(view, sliced, offsets)


def flat(array: Array, key: Any) -> Iterator[Runs]:
    """`array.flat[key]`."""
    if isinstance(key, tuple):
        (key,) = key or (...,)
    key = _as_index(slice(None) if key is ... else key)
    if isinstance(key, slice):
        chosen = range(array.size)[key]
        batches = (chosen[at : at + BATCH] for at in range(0, len(chosen), BATCH))
        return _numbered(array, (np.arange(each.start, each.stop, each.step) for each in batches))
    return _numbered(array, _true_positions(key)) if _is_mask(key) else taken(array, key)


def flat_size(array: Array, key: Any) -> int:
    """The number of elements in `array.flat[key]`."""
    return int(np.size(_without_data(array).flat[key]))


def taken(array: Array, indices: Any, axis: Any = None, mode: Any = None) -> Iterator[Runs]:
    """`array.take(indices, axis, mode=mode)`. With no axis, also what `array.put` writes."""
    if axis is None or not array.ndim:
        return _numbered(array, _in_bounds(indices, array.size, mode))
    view = np.moveaxis(array, axis, 0)
    return _numbered(view, _in_bounds(indices, len(view), mode), 1)


def compressed(array: Array, condition: Any, axis: Any = None) -> Iterator[Runs]:
    """`array.compress(condition, axis)`."""
    positions = _true_positions(np.asarray(condition))
    if axis is None or not array.ndim:
        return _numbered(array, positions)
    return _numbered(np.moveaxis(array, axis, 0), positions, 1)


def cycled(values: Array, mask: Any) -> Iterator[Runs]:
    """The values that `np.putmask` uses: it repeats them along the whole of the mask."""
    return _numbered(values, (each % values.size for each in _true_positions(np.asarray(mask))))


def masked(array: Array, mask: Any) -> Iterator[Runs]:
    """The elements that a `where=` mask lets through. The two are broadcast together."""
    return compressed(*np.broadcast_arrays(array, mask))


def along_axis(array: Array, indices: Any, axis: Any) -> Iterator[Runs]:
    """`np.take_along_axis(array, indices, axis)`."""
    if axis is None:
        return taken(array, indices)
    axis = range(array.ndim)[axis]
    key = list(np.indices((*array.shape[:axis], 1, *array.shape[axis + 1 :]), sparse=True))
    key[axis] = indices
    return indexed(array, tuple(key))


def printed(array: Array, threshold: Any = None, edgeitems: Any = None) -> Iterator[Runs]:
    """The elements that NumPy prints: of a long array, only those at the ends of each axis."""
    options = np.get_printoptions()
    threshold = options["threshold"] if threshold is None else threshold
    edge = options["edgeitems"] if edgeitems is None else edgeitems
    shown = [
        (slice(edge), slice(n - max(edge, 1), n))
        if array.size > threshold and n > 2 * edge
        else (slice(None),)
        for n in array.shape
    ]
    for key in product(*shown):
        yield from whole(index_kinds.view_at(array, key))


def _without_data(array: Array) -> Array:
    """An array of the same shape whose elements have no bytes, so that it takes no memory."""
    return np.empty(array.shape, np.dtype([]))


def _as_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    return np.asarray(index(part) if index_kinds.is_integer(part) else part)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool


def _batches(arrays: Sequence[Any], dtype: type) -> Iterator[tuple[Array, ...]]:
    """The elements of some arrays, broadcast together, in C order. Each batch replaces the last."""
    for batch in np.nditer(
        arrays,
        ["buffered", "external_loop", "zerosize_ok", "refs_ok"],
        op_dtypes=[dtype] * len(arrays),
        order="C",
        casting="unsafe",
        buffersize=BATCH,
    ):
        yield batch if isinstance(batch, tuple) else (batch,)


def _true_positions(mask: Array) -> Iterator[Array]:
    start = 0
    for (batch,) in _batches([mask], bool):
        if len(found := batch.nonzero()[0]):
            yield found + start
        start += len(batch)


def _in_bounds(indices: Any, size: int, mode: Any) -> Iterator[Array]:
    """Unless `mode` wraps or clips, NumPy uses the indices up to the first that is out of range."""
    for (batch,) in _batches([indices], np.int64) if size else ():
        if mode in ("clip", 0):
            yield batch.clip(0, size - 1)
        elif mode in ("wrap", 1) or not (is_bad := (batch < -size) | (batch >= size)).any():
            yield batch % size
        else:
            yield batch[: is_bad.argmax()] % size
            return


def _numbered(array: Array, positions: Iterable[Array], axes: int | None = None) -> Iterator[Runs]:
    """The parts of an array with these numbers, counted in C order over its first axes, or all."""
    axes = array.ndim if axes is None else axes
    shape, strides = array.shape[:axes] or (1,), array.strides[:axes] or (0,)
    offsets = (sum(map(np.multiply, np.unravel_index(each, shape), strides)) for each in positions)
    return _rows(array, range(axes, array.ndim), offsets)


def _rows(array: Array, axes: Iterable[int], offsets: Iterable[Any]) -> Iterator[Runs]:
    """The whole of these axes of the array, moved by each of the byte offsets."""
    if not array.size:
        return
    slices = _regions(array, [(array.strides[axis], array.shape[axis]) for axis in axes])
    for batch in offsets:
        for region in slices:
            for starts, _ in byte_runs.chunks(region, region):
                step = max(1, BATCH // len(starts))
                for at in range(0, len(batch), step):
                    moved = np.add.outer(batch[at : at + step], starts).ravel()
                    yield moved, moved + region.width


def _regions(array: Array, axes: list[tuple[int, int]]) -> list[Region]:
    start = array.__array_interface__["data"][0]
    return [
        Region.strided(start + part.start, part.width, axes) for part in _element_bytes(array.dtype)
    ]


def _element_bytes(dtype: np.dtype[Any]) -> list[Region]:
    """Return the bytes within an element that hold data.

    A structured dtype can have gaps. In a view of some fields, the other fields lie in the gaps.
    """
    if dtype.fields is None:
        return [Region(0, dtype.itemsize)]
    fields = dtype.fields.values()
    return byte_runs.coalesce(Region(at, at + field.itemsize) for field, at, *_ in fields)
