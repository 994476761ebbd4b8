"""An ndarray that checks each read and write before it happens.

Making a view is no access, and the view is tracked too. A result that owns new memory is a plain
array. What NumPy does in C without asking a subclass, such as `plain[:] = tracked`, is not seen.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from ctypes import addressof, c_char
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tracking import Allocation, Mode
from . import keys, selections
from .dispatch import Call, Checked, run
from .elements import Flat, record
from .lookalikes import Lookalike
from .relays import call_for_caller
from .selections import Selection
from .touches import Share, Touch, check, is_quiet

# Every method that reads or writes elements; `roles` says which. The rest make views.
CHECKED_METHODS = """
    all any argmax argmin argpartition argsort astype byteswap choose clip compress conj conjugate
    copy cumprod cumsum dot dump dumps fill flatten max mean min nonzero partition prod ptp put
    ravel repeat reshape round searchsorted sort std sum take tobytes tofile tolist tostring trace
    var __bool__ __complex__ __contains__ __copy__ __deepcopy__ __float__ __index__ __int__
    __reduce__ __reduce_ex__
""".split()
_OPERATORS = """
    add sub mul matmul truediv floordiv mod pow and or xor lshift rshift eq ne lt le gt ge
""".split()

_SIMPLE_KEYS = frozenset((int, slice, type(...)))
# Types that hold no tracked memory. By id, because `TrackedArray == np.ndarray`.
_PLAIN = {
    id(kind)
    for kind in (bool, int, float, complex, np.ndarray, *np.sctypeDict.values())
    if kind is not np.void
}


def track(array: NDArray[Any], allocation: Allocation) -> TrackedArray:
    """A tracked view of the whole of `array`, with the same `base`."""
    # NumPy gives a plain view the plain array behind a subclass as its base, if there is one. With
    # two views there is none, so `np.asarray(tracked).base` is `tracked`.
    tracked = array.view(TrackedArray).view(TrackedArray)
    tracked._safecopy, tracked._base = allocation, array.base
    return tracked


class _PrivateDict:
    """A `__dict__` that only safecopy finds, since an ndarray has none.

    `numpy.ma` would copy it into each masked array and every result, whatever memory those are in.
    """

    def __get__(self, array: TrackedArray, kind: type) -> dict[str, object]:
        if not str(sys._getframe(1).f_globals.get("__name__")).startswith("safecopy."):
            raise AttributeError("'numpy.ndarray' object has no attribute '__dict__'")
        return {"_safecopy": array._safecopy}


def _of_the_allocation(name: str) -> property:
    """For `np.asarray(array).base`, which is the allocation in PyCUDA and `array` here."""

    def method(array: TrackedArray) -> Any:
        if isinstance(array._base, np.ndarray) or not hasattr(array._base, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        return getattr(array._base, name)

    return property(method)


class TrackedArray(Checked, np.ndarray, metaclass=Lookalike, of=np.ndarray):  # type: ignore[misc]
    _safecopy: Allocation | None = None
    _safecopy_slack = 0  # bytes of padding after it
    _base: Any = None
    _known_extent: tuple[Allocation, int, int] | None = None
    _baseclass = np.ndarray  # the class that `numpy.ma` prints and pickles as a masked array's data
    __dict__ = _PrivateDict()

    # Not `free`: a program that frees whatever has such a method would lose its page-locked arrays.
    attach = _of_the_allocation("attach")
    get_device_pointer = _of_the_allocation("get_device_pointer")
    get_flags = _of_the_allocation("get_flags")

    def __array_finalize__(self, parent: Any) -> None:
        if type(parent) is not TrackedArray:
            return
        if self.flags.owndata:  # NumPy is about to copy into us, as for `np.asanyarray(x, float)`
            check(parent._touch(Mode.READ))
        elif np.may_share_memory(_plain(self), _plain(parent)):
            parent._adopt(self)

    def _adopt(self, view: TrackedArray) -> None:
        view._safecopy = self._safecopy
        view._base = self._base if type(self._base) is TrackedArray else self

    def _track(self, plain: NDArray[Any]) -> TrackedArray:
        view = plain.view(TrackedArray)
        self._adopt(view)
        return view

    @property
    def _extent(self) -> tuple[Allocation, int, int]:
        """What a copy to or from this array touches. It has to be writable, and in C order."""
        if self._known_extent is None:
            if self._safecopy is None:
                raise ValueError("this array is not tracked")
            start = addressof(c_char.from_buffer(self.data))
            self._known_extent = self._safecopy, start, self.nbytes
        return self._known_extent

    def _tracked(self) -> TrackedArray:
        return self

    def _touch(
        self, mode: Mode, key: Any = ..., elements: Selection | Share | None = None
    ) -> list[Touch]:
        if is_quiet(self._safecopy):
            return []
        if keys.is_basic(key):
            return [Touch(keys.view_at(_plain(self), key), self._safecopy, mode, elements)]
        return [Touch(_plain(self), self._safecopy, mode, partial(selections.indexed, key=key))]

    @property
    def base(self) -> Any:
        """What it would be without tracking: PyCUDA finds an array's allocation through this."""
        return super().base if self._base is None else self._base

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice or (type(key) is int and is_quiet(self._safecopy)):
            result = self.view(np.ndarray)[key]
            return self._track(result) if type(result) is np.ndarray else result
        if not keys.is_basic(key):
            call = Call()
            key = call.unwrap(key)
            check(call.touches + self._touch(Mode.READ, key))
            return _plain(self)[key]
        is_watched = not is_quiet(self._safecopy) and keys.is_element(key, self.ndim)
        if is_watched:
            check(self._touch(Mode.READ, key))
        result = _plain(self)[key]
        if type(result) is np.ndarray:
            return self._track(result)
        if is_watched and type(result) is np.void and self.dtype.names:
            return record(self._track(keys.view_at(_plain(self), key)))
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) in _SIMPLE_KEYS and id(type(value)) in _PLAIN and is_quiet(self._safecopy):
            self.view(np.ndarray)[key] = value
            return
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

    if hasattr(np.zeros(1), "itemset"):  # until NumPy 2

        def itemset(self, *arguments: Any) -> None:
            *index, value = arguments
            key = tuple(index) if len(index) > 1 else index[0] if index else 0
            (self if isinstance(key, tuple) else self.flat)[key] = value

    def setfield(self, val: Any, dtype: Any, offset: Any = 0) -> None:
        self.getfield(dtype, offset)[...] = val

    def _touch_flat(self, mode: Mode, key: Any) -> list[Touch]:
        if keys.is_integer(key) and -self.size <= key < self.size:
            return self._touch(mode, np.unravel_index(key % self.size, self.shape))
        return self._touch(mode, elements=partial(selections.flat, key=key))

    @property
    def flat(self) -> Any:
        return Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        Flat(self)[:] = value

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
        check(self._touch(Mode.READ, elements=selections.printed))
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


def _deferring(name: str) -> Callable[..., Any]:
    """Python lets a subclass such as `np.matrix` go first only if the left side is its base."""
    ours, pythons = getattr(np.ndarray, name), getattr(operator, name)

    def method(self: TrackedArray, other: Any) -> Any:
        if id(type(other)) in _PLAIN and is_quiet(self._safecopy):
            return call_for_caller(ours, (self.view(np.ndarray), other), {})
        is_foreign = isinstance(other, np.ndarray) and other.__class__ is not np.ndarray
        if not is_foreign:
            return ours(self, other)
        check(self._touch(Mode.READ))
        return call_for_caller(pythons, (_plain(self), other), {})

    return method


for _name in _OPERATORS:
    setattr(TrackedArray, f"__{_name}__", _deferring(f"__{_name}__"))
for _name in CHECKED_METHODS:
    if callable(_method := getattr(np.ndarray, _name, None)):
        setattr(TrackedArray, _name, _checked(_method))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(np.ndarray)
