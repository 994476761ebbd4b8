"""An ndarray subclass that checks each read and write before it happens.

Making a view is not an access, and the view is tracked too. A result that owns new memory is a
plain array. What NumPy does in C without calling a subclass, such as `plain[:] = tracked`, is left
to `interception`.
"""

from __future__ import annotations

import sys
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._observers import sampling
from .._session.operands import region_of
from .._session.sites import here
from .._session.state import session
from .._system.frames import is_own
from .._tracking import Allocation, Mode
from . import index_kinds, selections
from .bounds_check import is_safe
from .elements import COMPARISONS, TrackedFlatIter, tracked_record
from .fast_path import NEEDS_FULL_CHECK, checked_method, checked_operator, unwrap_for_assignment
from .full_check import CallArguments, CheckedArray
from .host_accesses import HostAccess, Share, check, is_allocation_safe
from .lookalikes import Lookalike
from .roles import CHECKED_METHODS
from .selections import Selection

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()

_READ, _NDARRAY = Mode.READ, np.ndarray  # aliases that save an attribute lookup at each access
_getitem = np.ndarray.__getitem__


def track(array: NDArray[Any], allocation: Allocation) -> TrackedArray:
    """Return a tracked view of the whole of `array`, with the same `base`."""
    # When NumPy makes a plain view of a subclass instance whose base is a plain array, it uses that
    # plain array as the view's base. Viewing twice puts a tracked array in between, so that
    # `np.asarray(tracked).base` is `tracked`.
    tracked = array.view(TrackedArray).view(TrackedArray)
    tracked._safecopy, tracked._base = allocation, array.base
    return tracked


class _PrivateDict:
    """A `__dict__` attribute that exists only for safecopy's own code.

    An ndarray has no `__dict__`, so the program must not find one. safecopy's search for variable
    names needs one to tell which allocation an array belongs to.
    """

    def __get__(self, array: TrackedArray, kind: type) -> dict[str, object]:
        if not is_own(sys._getframe(1).f_globals.get("__name__")):
            raise AttributeError("'numpy.ndarray' object has no attribute '__dict__'")
        return {"_safecopy": array._safecopy}


def _allocation_method(name: str) -> property:
    """Return a property that forwards the method `name` to PyCUDA's allocation object.

    Without safecopy, `np.asarray(array).base` is that object. With safecopy it is the tracked
    array, which therefore needs the object's methods.
    """

    def method(array: TrackedArray) -> Any:
        if isinstance(array._base, np.ndarray) or not hasattr(array._base, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        return getattr(array._base, name)

    return property(method)


class TrackedArray(CheckedArray, np.ndarray, metaclass=Lookalike, of=np.ndarray):
    """An array in page-locked or managed memory, whose reads and writes are checked."""

    __slots__ = ("__dict__", "_base", "_safecopy")
    __dict__ = _PrivateDict()
    _safecopy: Allocation | None
    _safecopy_padding = 0  # the number of bytes of padding after the data
    _base: Any  # what `base` returns, or None to use NumPy's own base
    _numpy_base: Any = np.ndarray.base
    _baseclass = np.ndarray  # the class that `numpy.ma` prints and pickles as a masked array's data

    # `free` is not forwarded. A program that calls `free` on every object that has it would
    # otherwise free its page-locked arrays.
    attach = _allocation_method("attach")
    get_device_pointer = _allocation_method("get_device_pointer")
    get_flags = _allocation_method("get_flags")

    def __array_finalize__(self, parent: Any) -> None:
        """Track a new array if it is a view of `parent`. NumPy calls this for each new instance."""
        self._safecopy = self._base = None
        if type(parent) is not TrackedArray:
            return
        base = self._numpy_base
        if base is parent or (base is not None and base is parent._numpy_base):
            parent._adopt(self)
        elif self.flags.owndata:
            # NumPy is about to copy `parent` into this new array, as in `np.asanyarray(x, float)`.
            check(parent._touch(_READ))
        elif np.may_share_memory(_plain(self), _plain(parent)):
            parent._adopt(self)

    def _adopt(self, view: TrackedArray) -> TrackedArray:
        """Make `view`, a view of this array, belong to the same allocation."""
        view._safecopy = self._safecopy
        view._base = self._base if type(self._base) is TrackedArray else self
        return view

    def _track(self, plain: NDArray[Any]) -> TrackedArray:
        """Return a tracked version of `plain`, which is a view of this array."""
        return self._adopt(plain.view(TrackedArray))

    def _tracked(self) -> TrackedArray:
        return self

    def _touch(
        self, mode: Mode, key: Any = ..., elements: Selection | Share | None = None
    ) -> list[HostAccess]:
        """Return the accesses to check for `self[key]`: none if `is_safe` rules out a hazard.

        For a basic index, `elements` can restrict the access to some elements of `self[key]`.
        """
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
        """The base that an untracked array would have. PyCUDA finds the allocation through it."""
        return super().base if self._base is None else self._base

    @property
    def ctypes(self) -> Any:
        self._guard_for_unseen_use()
        return super().ctypes

    def _guard_for_unseen_use(self) -> None:
        """C code may be about to use this array's address, so guard the copies in flight on it."""
        if (allocation := self._safecopy) and not is_safe(self, allocation, Mode.WRITE):
            in_flight = session.tracker.in_flight(allocation, region_of(self))
            sampling.guard_for_unseen_use(here(), in_flight)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            if index_kinds.is_element(key, self.ndim):
                if not is_allocation_safe(allocation := self._safecopy):
                    if not is_safe(self, allocation, _READ, key):
                        check(self._touch(_READ, key))
                    if self.dtype.names:  # a structured element is a view, so it needs checks too
                        return tracked_record(self._track(index_kinds.view_at(_plain(self), key)))
                return _getitem(self, key)
            if not index_kinds.is_basic(key):
                call = CallArguments()
                key = call.unwrap(key)
                check(call.touches + self._touch(_READ, key))
                return _plain(self)[key]
        # Slice a plain view, so that `np.asarray(array[1:]).base` spans the whole array, as it does
        # without tracking.
        return self._adopt(self.view(_NDARRAY)[key].view(TrackedArray))

    def __setitem__(self, key: Any, value: Any) -> None:
        if (plain := unwrap_for_assignment(self, key, value)) is NEEDS_FULL_CHECK:
            call = CallArguments()
            key, plain = call.unwrap(key), call.unwrap(value)
            check(call.touches + self._touch(Mode.WRITE, key))
        self.view(_NDARRAY)[key] = plain

    def item(self, *index: Any) -> Any:
        if not is_allocation_safe(self._safecopy):
            key = index[0] if len(index) == 1 else index
            is_flat = not isinstance(key, tuple)
            check(self._flat_accesses(_READ, key) if is_flat else self._touch(_READ, key))
        return _plain(self).item(*index)

    if hasattr(np.zeros(1), "itemset"):  # NumPy 2 has no `itemset`

        def itemset(self, *arguments: Any) -> None:
            *index, value = arguments
            key = tuple(index) if len(index) > 1 else index[0] if index else 0
            (self if isinstance(key, tuple) else self.flat)[key] = value

    def setfield(self, val: Any, dtype: Any, offset: Any = 0) -> None:
        self.getfield(dtype, offset)[...] = val

    def _flat_accesses(self, mode: Mode, key: Any) -> list[HostAccess]:
        """Return the accesses to check for `self.flat[key]`."""
        if index_kinds.is_integer(key) and -self.size <= key < self.size:
            index = key if self.ndim == 1 else np.unravel_index(key % self.size, self.shape)
            return self._touch(mode, index)
        return self._touch(mode, elements=partial(selections.flat, key=key))

    @property
    def flat(self) -> Any:
        return TrackedFlatIter(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        TrackedFlatIter(self)[:] = value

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

    def _plain_for_printing(self) -> NDArray[Any]:
        check(self._touch(_READ, elements=selections.printed))
        return _plain(self)

    def __repr__(self) -> str:
        return repr(self._plain_for_printing())

    def __str__(self) -> str:
        return str(self._plain_for_printing())

    def __format__(self, spec: str) -> str:
        return format(self._plain_for_printing(), spec)


for _name, _prefix in [*product(_ARITHMETIC, ["", "r", "i"]), *product(COMPARISONS, [""])]:
    setattr(TrackedArray, f"__{_prefix}{_name}__", checked_operator(_name, _prefix))
for _name in CHECKED_METHODS:
    setattr(TrackedArray, _name, checked_method(getattr(np.ndarray, _name)))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(np.ndarray)
