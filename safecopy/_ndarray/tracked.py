"""An ndarray that checks each read and write before it happens.

Making a view is no access, and the view is tracked too. A result that owns new memory is a plain
array. What NumPy does in C without asking a subclass, such as `plain[:] = tracked`, is not seen.
"""

from __future__ import annotations

import sys
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._system.frames import is_own
from .._tracking import Allocation, Mode
from . import index_kinds, selections
from .bounds_check import is_safe
from .elements import COMPARISONS, Flat, record
from .fast_path import UNCLEAR, method_for, operator_for, to_assign
from .full_check import CallArguments, CheckedArray
from .host_accesses import HostAccess, Share, check, is_allocation_safe
from .lookalikes import Lookalike
from .roles import CHECKED_METHODS
from .selections import Selection

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()

_READ, _NDARRAY = Mode.READ, np.ndarray  # which are slow to look up at each access
_getitem = np.ndarray.__getitem__


def track(array: NDArray[Any], allocation: Allocation) -> TrackedArray:
    """A tracked view of the whole of `array`, with the same `base`."""
    # NumPy gives a plain view the plain array behind a subclass as its base, if there is one. With
    # two views there is none, so `np.asarray(tracked).base` is `tracked`.
    tracked = array.view(TrackedArray).view(TrackedArray)
    tracked._safecopy, tracked._base = allocation, array.base
    return tracked


class _PrivateDict:
    """A `__dict__` that only safecopy's search for names finds, since an ndarray has none."""

    def __get__(self, array: TrackedArray, kind: type) -> dict[str, object]:
        if not is_own(sys._getframe(1).f_globals.get("__name__")):
            raise AttributeError("'numpy.ndarray' object has no attribute '__dict__'")
        return {"_safecopy": array._safecopy}


def _of_the_allocation(name: str) -> property:
    """For `np.asarray(array).base`, which is the allocation in PyCUDA and `array` here."""

    def method(array: TrackedArray) -> Any:
        if isinstance(array._base, np.ndarray) or not hasattr(array._base, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        return getattr(array._base, name)

    return property(method)


class TrackedArray(CheckedArray, np.ndarray, metaclass=Lookalike, of=np.ndarray):
    __slots__ = ("__dict__", "_base", "_safecopy")
    __dict__ = _PrivateDict()
    _safecopy: Allocation | None
    _safecopy_padding = 0  # bytes of padding after it
    _base: Any
    _numpy_base: Any = np.ndarray.base
    _baseclass = np.ndarray  # the class that `numpy.ma` prints and pickles as a masked array's data

    # Not `free`: a program that frees whatever has such a method would lose its page-locked arrays.
    attach = _of_the_allocation("attach")
    get_device_pointer = _of_the_allocation("get_device_pointer")
    get_flags = _of_the_allocation("get_flags")

    def __array_finalize__(self, parent: Any) -> None:
        self._safecopy = self._base = None
        if type(parent) is not TrackedArray:
            return
        base = self._numpy_base
        if base is parent or (base is not None and base is parent._numpy_base):
            parent._adopt(self)
        elif self.flags.owndata:  # NumPy is about to copy into us, as for `np.asanyarray(x, float)`
            check(parent._touch(_READ))
        elif np.may_share_memory(_plain(self), _plain(parent)):
            parent._adopt(self)

    def _adopt(self, view: TrackedArray) -> TrackedArray:
        view._safecopy = self._safecopy
        view._base = self._base if type(self._base) is TrackedArray else self
        return view

    def _track(self, plain: NDArray[Any]) -> TrackedArray:
        return self._adopt(plain.view(TrackedArray))

    def _tracked(self) -> TrackedArray:
        return self

    def _touch(
        self, mode: Mode, key: Any = ..., elements: Selection | Share | None = None
    ) -> list[HostAccess]:
        if is_safe(self, self._safecopy, mode, key):
            return []
        if index_kinds.is_basic(key):
            return [
                HostAccess(index_kinds.view_at(_plain(self), key), self._safecopy, mode, elements)
            ]
        return [
            HostAccess(_plain(self), self._safecopy, mode, partial(selections.indexed, key=key))
        ]

    @property
    def base(self) -> Any:
        """What it would be without tracking: PyCUDA finds an array's allocation through this."""
        return super().base if self._base is None else self._base

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            if index_kinds.is_element(key, self.ndim):
                if not is_allocation_safe(allocation := self._safecopy):
                    if not is_safe(self, allocation, _READ, key):
                        check(self._touch(_READ, key))
                    if self.dtype.names:
                        return record(self._track(index_kinds.view_at(_plain(self), key)))
                return _getitem(self, key)
            if not index_kinds.is_basic(key):
                call = CallArguments()
                key = call.unwrap(key)
                check(call.touches + self._touch(_READ, key))
                return _plain(self)[key]
        # By way of a plain view, so that `np.asarray(array[1:]).base` spans the whole array.
        return self._adopt(self.view(_NDARRAY)[key].view(TrackedArray))

    def __setitem__(self, key: Any, value: Any) -> None:
        if (plain := to_assign(self, key, value)) is UNCLEAR:
            call = CallArguments()
            key, plain = call.unwrap(key), call.unwrap(value)
            check(call.touches + self._touch(Mode.WRITE, key))
        self.view(_NDARRAY)[key] = plain

    def item(self, *index: Any) -> Any:
        if not is_allocation_safe(self._safecopy):
            key = index[0] if len(index) == 1 else index
            is_flat = not isinstance(key, tuple)
            check(self._touch_flat(_READ, key) if is_flat else self._touch(_READ, key))
        return _plain(self).item(*index)

    if hasattr(np.zeros(1), "itemset"):  # until NumPy 2

        def itemset(self, *arguments: Any) -> None:
            *index, value = arguments
            key = tuple(index) if len(index) > 1 else index[0] if index else 0
            (self if isinstance(key, tuple) else self.flat)[key] = value

    def setfield(self, val: Any, dtype: Any, offset: Any = 0) -> None:
        self.getfield(dtype, offset)[...] = val

    def _touch_flat(self, mode: Mode, key: Any) -> list[HostAccess]:
        if index_kinds.is_integer(key) and -self.size <= key < self.size:
            index = key if self.ndim == 1 else np.unravel_index(key % self.size, self.shape)
            return self._touch(mode, index)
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
        check(self._touch(_READ, elements=selections.printed))
        return _plain(self)

    def __repr__(self) -> str:
        return repr(self._for_printing())

    def __str__(self) -> str:
        return str(self._for_printing())

    def __format__(self, spec: str) -> str:
        return format(self._for_printing(), spec)


for _name, _form in [*product(_ARITHMETIC, ["", "r", "i"]), *product(COMPARISONS, [""])]:
    setattr(TrackedArray, f"__{_form}{_name}__", operator_for(_name, _form))
for _name in CHECKED_METHODS:
    setattr(TrackedArray, _name, method_for(getattr(np.ndarray, _name)))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(np.ndarray)
