"""Works out which bytes of an array an index or a mask picks, without reading the array's data.

Each selection yields runs of bytes, as arrays of start and end addresses. They come in batches of a
bounded size, so that the cost depends on the size of the index and not on that of the array.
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
# A function from an array to the bytes of it that a call touches. The runs may repeat, and come in
# any order.
Selection = Callable[[Array], Iterable[Runs]]

BATCH = 1 << 13  # how many indexes, or runs, are processed at a time


def regions(array: Array) -> list[Region]:
    """Return the regions of memory that hold the elements of `array`."""
    if array.flags.forc and array.dtype.fields is None:
        start = array.__array_interface__["data"][0]
        return [Region(start, start + array.nbytes)]
    return _regions(array, list(zip(array.strides, array.shape, strict=True)))


def whole(view: Array) -> Iterator[Runs]:
    """Select every element of `view`."""
    return _subarrays(view, range(view.ndim), [np.zeros(1, np.int64)])


def indexed(array: Array, key: Any) -> Iterator[Runs]:
    """Select `array[key]`, for any kind of index."""
    _without_data(array)[key]  # raises NumPy's own error if the index is not valid
    parts = [_as_index(each) for each in (key if isinstance(key, tuple) else (key,))]
    if len(parts) == 1 and _is_mask(parts[0]):
        return _at_positions(array, _true_positions(parts[0]), parts[0].ndim)
    if any(_is_mask(each) and not each.any() for each in parts):
        return iter(())
    # Rewrite the index so that it has exactly one slice or integer array for each axis.
    per_axis: list[Any] = []
    for each in parts:
        if _is_mask(each):
            per_axis += each.nonzero() if each.ndim else ()
        elif each is not None:
            per_axis.append(each)
    ellipsis_at = next((at for at, each in enumerate(per_axis) if each is ...), len(per_axis))
    before, after = per_axis[:ellipsis_at], per_axis[ellipsis_at + 1 :]
    per_axis = [*before, *[slice(None)] * (array.ndim - len(before) - len(after)), *after]

    # The integer arrays give byte offsets. At each offset, the sliced axes span one subarray.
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
    return _subarrays(view, sliced, offsets)


def flat(array: Array, key: Any) -> Iterator[Runs]:
    """Select `array.flat[key]`."""
    if isinstance(key, tuple):
        (key,) = key or (...,)
    key = _as_index(slice(None) if key is ... else key)
    if isinstance(key, slice):
        chosen = range(array.size)[key]
        batches = (chosen[at : at + BATCH] for at in range(0, len(chosen), BATCH))
        return _at_positions(
            array, (np.arange(each.start, each.stop, each.step) for each in batches)
        )
    return _at_positions(array, _true_positions(key)) if _is_mask(key) else taken(array, key)


def flat_size(array: Array, key: Any) -> int:
    """Return the number of elements in `array.flat[key]`."""
    return int(np.size(_without_data(array).flat[key]))


def taken(array: Array, indices: Any, axis: Any = None, mode: Any = None) -> Iterator[Runs]:
    """Select what `array.take(indices, axis, mode=mode)` reads, or with no axis `put` writes."""
    if axis is None or not array.ndim:
        return _at_positions(array, _in_bounds(indices, array.size, mode))
    view = np.moveaxis(array, axis, 0)
    return _at_positions(view, _in_bounds(indices, len(view), mode), axes=1)


def compressed(array: Array, condition: Any, axis: Any = None) -> Iterator[Runs]:
    """Select what `array.compress(condition, axis)` reads."""
    positions = _true_positions(np.asarray(condition))
    if axis is None or not array.ndim:
        return _at_positions(array, positions)
    return _at_positions(np.moveaxis(array, axis, 0), positions, axes=1)


def cycled(values: Array, mask: Any) -> Iterator[Runs]:
    """Select the values that `np.putmask` reads. It repeats them along the whole of the mask."""
    return _at_positions(values, (each % values.size for each in _true_positions(np.asarray(mask))))


def masked(array: Array, mask: Any) -> Iterator[Runs]:
    """Select the elements where a `where=` mask is true, after broadcasting the two together."""
    return compressed(*np.broadcast_arrays(array, mask))


def along_axis(array: Array, indices: Any, axis: Any) -> Iterator[Runs]:
    """Select what `np.take_along_axis(array, indices, axis)` reads."""
    if axis is None:
        return taken(array, indices)
    axis = range(array.ndim)[axis]
    key = list(np.indices((*array.shape[:axis], 1, *array.shape[axis + 1 :]), sparse=True))
    key[axis] = indices
    return indexed(array, tuple(key))


def printed(array: Array, threshold: Any = None, edgeitems: Any = None) -> Iterator[Runs]:
    """Select the elements that NumPy prints: of a long array, only the ends of each axis."""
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
    """Return an array of the same shape with zero-size elements, which takes no memory."""
    return np.empty(array.shape, np.dtype([]))


def _as_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    return np.asarray(index(part) if index_kinds.is_integer(part) else part)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool


def _batches(arrays: Sequence[Any], dtype: type) -> Iterator[tuple[Array, ...]]:
    """Yield the elements of the arrays in batches, broadcast together and in C order.

    The buffers are reused, so a batch is valid only until the next one is asked for.
    """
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
    """Yield, in batches, the flat positions at which `mask` is true."""
    start = 0
    for (batch,) in _batches([mask], bool):
        if len(found := batch.nonzero()[0]):
            yield found + start
        start += len(batch)


def _in_bounds(indices: Any, size: int, mode: Any) -> Iterator[Array]:
    """Yield, in batches, the positions that `take` or `put` uses along an axis of this size.

    Unless `mode` wraps or clips, NumPy uses the indices before the first one that is out of range,
    and then raises.
    """
    if not size:
        return
    for (batch,) in _batches([indices], np.int64):
        # NumPy also accepts the modes as the integers of its C API.
        if mode in ("clip", 0):
            yield batch.clip(0, size - 1)
        elif mode in ("wrap", 1) or not (is_bad := (batch < -size) | (batch >= size)).any():
            yield batch % size
        else:
            yield batch[: is_bad.argmax()] % size
            return


def _at_positions(
    array: Array, positions: Iterable[Array], axes: int | None = None
) -> Iterator[Runs]:
    """Select the elements at these positions, counted in C order.

    If `axes` is given, the positions count over that many leading axes only, and each selects the
    whole of the remaining axes.
    """
    axes = array.ndim if axes is None else axes
    shape, strides = array.shape[:axes] or (1,), array.strides[:axes] or (0,)
    offsets = (sum(map(np.multiply, np.unravel_index(each, shape), strides)) for each in positions)
    return _subarrays(array, range(axes, array.ndim), offsets)


def _subarrays(array: Array, axes: Iterable[int], offsets: Iterable[Any]) -> Iterator[Runs]:
    """Select the subarray that spans `axes` at each byte offset. The offsets come in batches."""
    if not array.size:
        return
    at_offset_zero = _regions(array, [(array.strides[axis], array.shape[axis]) for axis in axes])
    for batch in offsets:
        for region in at_offset_zero:
            # The starts of all the region's runs. The second argument would clip them.
            for starts, _ in byte_runs.chunks(region, region):
                at_once = max(1, BATCH // len(starts))
                for at in range(0, len(batch), at_once):
                    moved = np.add.outer(batch[at : at + at_once], starts).ravel()
                    yield moved, moved + region.width


def _regions(array: Array, axes: list[tuple[int, int]]) -> list[Region]:
    """Return the regions of the array's first element, repeated along each (stride, count)."""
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
