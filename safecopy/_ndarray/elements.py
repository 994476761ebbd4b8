"""Checked versions of the two non-array objects that view an array: `flat`, and a record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from .._tracking import Mode
from . import index_kinds
from .full_check import CallArguments, CheckedArray
from .host_accesses import check
from .lookalikes import Lookalike
from .rules import READ, reads
from .selections import flat, flat_size

# The real class is in `tracked`, which imports this module.
TrackedArray = Any

COMPARISONS = "eq ne lt le gt ge".split()


class TrackedFlatIter(CheckedArray, metaclass=Lookalike, of=np.flatiter):
    """The `flat` of a tracked array. It wraps a `np.flatiter`, which cannot be subclassed."""

    def __init__(self, array: TrackedArray) -> None:
        self.base = array
        self._iterator = array.view(np.ndarray).flat

    def _tracked(self) -> TrackedArray:
        return self.base.reshape(-1).view(type(self.base))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def copy(self) -> NDArray[Any]:
        return cast("NDArray[Any]", self.base.flatten())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.copy(), dtype)

    def __len__(self) -> int:
        return len(self._iterator)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._iterator.index < self.base.size:
            check(self.base._flat_accesses(Mode.READ, self._iterator.index))
        return next(self._iterator)

    def __getitem__(self, key: Any) -> Any:
        call = CallArguments()
        key = call.unwrap(key)
        check(call.touches + self.base._flat_accesses(Mode.READ, key))
        return self._iterator[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        call = CallArguments()
        (key, value), _ = call.unwrap_all((key, value), {})
        value_role = reads(lambda array: flat(array, slice(flat_size(self.base, key))))
        call.assign_roles(iter([(value, value_role)]), READ)
        check(call.touches + self.base._flat_accesses(Mode.WRITE, key))
        self._iterator[key] = value


for _name in COMPARISONS:
    setattr(TrackedFlatIter, f"__{_name}__", getattr(NDArrayOperatorsMixin, f"__{_name}__"))


class _TrackedRecord(np.void, metaclass=Lookalike, of=np.void):  # type: ignore[misc]
    """An element of a tracked structured array.

    Unlike other NumPy scalars, such an element is a view of its array, and can be written.

    A dtype that NumPy derives from this scalar refers to this subclass, and a program could notice.
    So the class is used only while work is in flight on the array.
    """

    # The element as a 0-dimensional tracked array. None in a scalar that NumPy itself made.
    _element: TrackedArray | None = None

    def __getitem__(self, key: Any) -> Any:
        if self._element is None or isinstance(key, slice | tuple) or key is ...:
            return super().__getitem__(key)
        field = self._element[self._field_name(key)]
        return field if field.ndim else field[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._element is None:
            super().__setitem__(key, value)
        else:
            self._element[self._field_name(key)] = value

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, super().dtype)) if self._element is None else self._element.dtype

    def _field_name(self, key: Any) -> Any:
        return (self.dtype.names or ())[key] if index_kinds.is_integer(key) else key

    def _as_void(self) -> Any:
        return np.asarray(self).view(self.dtype)[()]

    def __repr__(self) -> str:
        return repr(self._as_void())

    def __deepcopy__(self, memo: Any) -> Any:
        return self._as_void().copy()

    def __reduce__(self) -> Any:
        return self._as_void().__reduce__()


def tracked_record(element: TrackedArray) -> Any:
    """Return the scalar for a 0-dimensional tracked array that has a structured dtype."""
    record: Any = element.view(np.ndarray).view((_TrackedRecord, element.dtype))[()]
    record._element = element
    return record
