"""An ndarray that checks each read and write before it happens.

Making a view is no access, and the view is tracked too. A result that owns new memory is a plain
array. What NumPy does in C without asking a subclass, such as `plain[:] = tracked`, is not seen.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tracking import Allocation, Mode
from .dispatch import Call, Checked, run
from .touches import Selection, Touch, check, is_quiet

# Every method that reads or writes elements; `roles` says which. The rest make views.
CHECKED_METHODS = """
    all any argmax argmin argpartition argsort astype byteswap choose clip compress conj conjugate
    copy cumprod cumsum dot dump dumps fill flatten max mean min nonzero partition prod ptp put
    ravel repeat reshape round searchsorted sort std sum take tobytes tofile tolist tostring trace
    var __bool__ __complex__ __contains__ __copy__ __deepcopy__ __float__ __index__ __int__
    __reduce__ __reduce_ex__
""".split()


def track(array: NDArray[Any], allocation: Allocation) -> TrackedArray:
    """A tracked view of the whole of `array`, with the same `base`."""
    tracked = array.view(TrackedArray)
    tracked._safecopy, tracked._base = allocation, array.base
    return tracked


class TrackedArray(Checked, np.ndarray[Any, np.dtype[Any]]):  # type: ignore[misc]
    _safecopy: Allocation | None = None
    _base: Any = None

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, TrackedArray) and np.may_share_memory(_plain(self), _plain(parent)):
            parent._adopt(self)

    def _adopt(self, view: TrackedArray) -> None:
        view._safecopy = self._safecopy
        view._base = self._base if isinstance(self._base, TrackedArray) else self

    def _track(self, plain: NDArray[Any]) -> TrackedArray:
        view = plain.view(TrackedArray)
        self._adopt(view)
        return view

    def _tracked(self) -> TrackedArray:
        return self

    def _touch(self, mode: Mode, key: Any = ..., selection: Selection | None = None) -> list[Touch]:
        if is_quiet(self._safecopy):
            return []
        if _is_basic(key):
            return [Touch(_view_at(_plain(self), key), self._safecopy, mode, selection)]
        return [Touch(_plain(self), self._safecopy, mode, lambda addresses: addresses[key])]

    @property
    def base(self) -> Any:
        """What it would be without tracking: PyCUDA finds an array's allocation through this."""
        return super().base if self._base is None else self._base

    def __getitem__(self, key: Any) -> Any:
        if not _is_basic(key):
            call = Call()
            key = call.unwrap(key)
            check(call.touches)
            check(self._touch(Mode.READ, key))
            return _plain(self)[key]
        if not is_quiet(self._safecopy) and _is_element(key, self.ndim):
            check(self._touch(Mode.READ, key))
        result = _plain(self)[key]
        if type(result) is np.ndarray:
            return self._track(result)
        if type(result) is np.void and self.dtype.names:
            return _record(self._track(_view_at(_plain(self), key)))
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        call = Call()
        key, value = call.unwrap(key), call.unwrap(value)
        check(call.touches + self._touch(Mode.WRITE, key))
        _plain(self)[key] = value

    def item(self, *index: Any) -> Any:
        if not is_quiet(self._safecopy):
            key = index[0] if len(index) == 1 else index
            is_flat = not isinstance(key, tuple)
            check(self._touch_flat(Mode.READ, key) if is_flat else self._touch(Mode.READ, key))
        return _plain(self).item(*index)

    def setfield(self, val: Any, dtype: Any, offset: Any = 0) -> None:
        self.getfield(dtype, offset)[...] = val

    def _touch_flat(self, mode: Mode, key: Any) -> list[Touch]:
        if _is_integer(key) and -self.size <= key < self.size:
            return self._touch(mode, np.unravel_index(key % self.size, self.shape))
        return self._touch(mode, selection=lambda addresses: addresses.flat[key])

    @property
    def flat(self) -> Any:
        return _Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        _Flat(self)[:] = value

    @property
    def real(self) -> Any:
        return super().real

    @real.setter
    def real(self, value: Any) -> None:
        super().real[...] = value

    @property
    def imag(self) -> Any:
        return super().imag if self.dtype.kind == "c" else _plain(self).imag

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        super().imag[...] = value

    def _for_printing(self) -> NDArray[Any]:
        options = np.get_printoptions()
        edge = options["edgeitems"]

        def shown(addresses: NDArray[np.int64]) -> Any:
            ends = (np.r_[:edge, n - edge : n] if n > 2 * edge else range(n) for n in self.shape)
            return addresses[np.ix_(*ends)]

        check(self._touch(Mode.READ, selection=shown if self.size > options["threshold"] else None))
        return _plain(self)

    def __repr__(self) -> str:
        return repr(self._for_printing())

    def __str__(self) -> str:
        return str(self._for_printing())

    def __format__(self, spec: str) -> str:
        return format(self._for_printing(), spec)


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        return run(method, args, kwargs)

    checked.__name__, checked.__doc__ = method.__name__, method.__doc__
    return checked


for _name in CHECKED_METHODS:
    if callable(_method := getattr(np.ndarray, _name, None)):
        setattr(TrackedArray, _name, _checked(_method))


class _Flat(Checked):
    """Stands in for `numpy.flatiter`, which cannot be subclassed."""

    def __init__(self, array: TrackedArray) -> None:
        self.base = array
        self._iterator = _plain(array).flat

    def _tracked(self) -> TrackedArray:
        return self.base.reshape(-1).view(TrackedArray)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def copy(self) -> NDArray[Any]:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.copy(), dtype)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._iterator.index < self.base.size:
            check(self.base._touch_flat(Mode.READ, self._iterator.index))
        return next(self._iterator)

    def __getitem__(self, key: Any) -> Any:
        check(self.base._touch_flat(Mode.READ, key))
        return self._iterator[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        call = Call()
        value = call.unwrap(value)
        check(call.touches + self.base._touch_flat(Mode.WRITE, key))
        self._iterator[key] = value


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(_Flat, _name, getattr(np.lib.mixins.NDArrayOperatorsMixin, _name))


class _Record(np.void):  # type: ignore[misc]
    """An element of a structured array. Unlike other scalars it is a view, and can be written."""

    _element: TrackedArray | None = None

    def __getitem__(self, key: Any) -> Any:
        if self._element is None or isinstance(key, slice | tuple) or key is ...:
            return super().__getitem__(key)
        field = self._element[self._field(key)]
        return field if field.ndim else field[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._element is None:
            super().__setitem__(key, value)
        else:
            self._element[self._field(key)] = value

    def _field(self, key: Any) -> Any:
        return (self.dtype.names or ())[key] if _is_integer(key) else key

    def _as_void(self) -> Any:
        return np.asarray(self).view((np.void, self.dtype))[()]

    def __repr__(self) -> str:
        return repr(self._as_void())

    def __reduce__(self) -> Any:
        return self._as_void().__reduce__()


def _record(element: TrackedArray) -> Any:
    record: Any = _plain(element).view((_Record, element.dtype))[()]
    record._element = element
    return record


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(np.ndarray)


def _is_integer(key: Any) -> bool:
    return hasattr(key, "__index__") and not isinstance(key, bool | np.bool_ | np.ndarray)


def _is_basic(key: Any) -> bool:
    """Does this index make a view, or pick a single element?"""
    if type(key) in (int, slice, str) or key is ...:
        return True
    if isinstance(key, list):
        return bool(key) and isinstance(key[0], str)
    parts = key if isinstance(key, tuple) else (key,)
    return all(
        each is None or each is ... or isinstance(each, slice | str) or _is_integer(each)
        for each in parts
    )


def _is_element(key: Any, ndim: int) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return len(parts) == ndim and all(map(_is_integer, parts))


def _view_at(array: NDArray[Any], key: Any) -> NDArray[Any]:
    """`array[key]` for a basic index, but as a view even if it is a single element."""
    if _is_element(key, array.ndim):
        key = (*key, ...) if isinstance(key, tuple) else (key, ...)
    view: NDArray[Any] = array[key]
    return view
