"""The handlers that numpy_hooks.c calls when a NumPy call has a checked or a watched array.

Each takes `found`, which says which of those two kinds the call has; the object that was called,
such as the array of a method; and the call's arguments. Each raises a hazard, or returns the call's
result, or returns `PROCEED` to let NumPy make the call.

A handler that makes the call itself passes plain views in place of checked arrays, and tracked
views in place of watched ones. So the hook may run again, but has less to find each time.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._errors import HazardError
from .._observers import guard_control
from .._session.state import session
from .._system.frames import is_own
from .._tracking import Mode
from . import fast_path, plain_views
from .bounds_check import is_safe
from .full_check import CallArguments
from .host_accesses import check
from .rules import READ, WRITE, Role
from .tracked import TrackedArray
from .warning_frames import call_as_caller

Args = tuple[Any, ...]
Keywords = dict[str, Any]

PROCEED = object()

# The bits of `found`, as in numpy_hooks.c: a checked argument, a watched one, and a watched `self`.
_FOUND_CHECKED, _FOUND_WATCHED, _FOUND_IN_SELF = 1, 2, 4
_WRITABLE_BYTES = 1  # PyBUF_WRITABLE alone, which is what `readinto` and `recv_into` ask for
_SOURCE_KEYWORDS = ("object", "a", "buffer")  # the names of a conversion's first parameter


def getitem(found: int, array: Any, args: Args, _: Keywords) -> Any:
    """Handle `array[key]`."""
    return _use_item(operator.getitem, Mode.READ, found, array, args)


def setitem(found: int, array: Any, args: Args, _: Keywords) -> Any:
    """Handle `array[key] = value`. If `array` holds objects, `args` has only the key."""
    return _use_item(operator.setitem, Mode.WRITE, found, array, args)


def _use_item(operation: Any, mode: Mode, found: int, array: Any, args: Args) -> Any:
    if not plain_views.is_idle(array, mode, args[0]):
        originals: dict[int, Any] = {}
        if (tracked := plain_views.as_tracked(array, originals, args[0])) is not array:
            return _call(operation, (tracked, *args), {}, originals, narrows=True)
    if found != _FOUND_IN_SELF:
        _check_use(found, args, READ)
    return PROCEED


def getbuffer(found: int, array: Any, args: Args, _: Keywords) -> Any:
    """Handle a request for an array's buffer. The result is the array to export in its place."""
    if session.tracker.advisor is not None:  # which takes each call of `is_safe` for an access
        own = array._safecopy if type(array) is TrackedArray else None
        # In the compiled build, PyCUDA's C code seems to be called by the program.
        is_for_a_copy = own is not None and session.tracker.may_be_in_a_driver_call(own)
        if is_for_a_copy or _is_called_by_safecopy_or_pycuda():
            return PROCEED
        if own is not None:
            plain_views.note_unseen_use(own)
    if args[0] is None:  # the caller only takes the address
        return PROCEED
    tracked = plain_views.as_tracked(array, {})
    allocation = tracked._safecopy if type(tracked) is TrackedArray else None
    if allocation is None or is_safe(tracked, allocation, Mode.WRITE):
        return PROCEED
    if _is_called_by_safecopy_or_pycuda():
        return PROCEED
    exporter = array.view()
    mode = Mode.WRITE if args[0] == _WRITABLE_BYTES else Mode.READ
    if mode is Mode.READ and plain_views.holds_other_data(allocation):
        check(tracked._touch(mode))
    plain_views.hand_out(exporter, exporter, allocation, mode)
    return exporter


def conversion(function: Any, found: int, _: object, args: Args, kwargs: Keywords) -> Any:
    """Handle `np.array` or a relative, which returns either a view of its source or a copy."""
    if kwargs.get("like") is not None or _is_called_by_safecopy_or_pycuda():
        return PROCEED  # with `like`, NumPy passes the call on to that argument
    keyword = None if args else next(filter(kwargs.__contains__, _SOURCE_KEYWORDS), None)
    source: Any = args[0] if args else kwargs.get(keyword or "")
    if function is np.frombuffer and not (
        isinstance(source, np.ndarray) or hasattr(source, "__buffer__")
    ):
        return PROCEED  # a list or a `flat` iterator has no buffer
    call = CallArguments()
    plain = call.unwrap(plain_views.as_tracked(source, {}) if found & _FOUND_WATCHED else source)
    if not any(access.array.size for access in call.touches):
        return PROCEED
    if any(access.allocation and access.allocation.freed for access in call.touches):
        check(call.touches)  # reading freed memory could crash

    def convert(value: Any) -> Any:
        given = ([], {**kwargs, keyword: value}) if keyword else ([value, *args[1:]], kwargs)
        return call_as_caller(function, *given)

    # Only the result shows whether NumPy read the source. A read changes nothing, so it is safe to
    # call first and raise afterwards.
    result = guard_control.call_unguarded(partial(convert, plain))
    is_one_array = isinstance(plain, np.ndarray)
    if not is_one_array and result.dtype.hasobject:
        return PROCEED  # the result may hold the arrays themselves, which must be the program's
    if not is_one_array or not np.may_share_memory(result, plain):
        check(call.touches if result.size else [])
        return result
    keeps_subclass = function is np.asanyarray or kwargs.get("subok")
    tracked = call.originals[0][1]._tracked()
    if type(source) is np.ndarray or (keeps_subclass and type(source) is TrackedArray):
        tracked._guard_for_unseen_use()  # a library may be about to pass it to C code
        return PROCEED  # NumPy's own result is watched or tracked, as its source is
    if tracked._safecopy:
        plain_views.note_unseen_use(tracked._safecopy)
    if tracked._safecopy is None or (made := plain_views.new_view(tracked)) is None:
        return PROCEED
    root, view = made
    result = convert(view)
    plain_views.hand_out(root, result, tracked._safecopy, Mode.READ)
    return result


def for_method(method: Any) -> Callable[[int, Any, Args, Keywords], Any]:
    """Return the handler for a method of `np.ndarray`."""
    checked = fast_path.checked_method(method)

    def call_by_name(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Use a tracked array's own version of the method, which checks that array."""
        if type(array) is TrackedArray:
            return getattr(array, method.__name__)(*args, **kwargs)
        return checked(array, *args, **kwargs)

    def handler(found: int, array: Any, args: Args, kwargs: Keywords) -> Any:
        if array.dtype.hasobject:  # the array may store an argument, and not read it
            return PROCEED
        if found & _FOUND_WATCHED or not plain_views.is_idle(array, Mode.WRITE):
            result = _call_on_tracked_views(call_by_name, (array, *args), kwargs, narrows=True)
            if result is not PROCEED:
                return result
        return checked(array, *args, **kwargs) if found & _FOUND_CHECKED else PROCEED

    return handler


def ufunc_or_dispatcher(found: int, function: Any, args: Args, kwargs: Keywords) -> Any:
    """Handle a call that NumPy passes on to a tracked array, but not to a plain one."""
    if found & _FOUND_CHECKED:  # only for a ufunc, which copies any list into a new array
        _check_use(found, [each for each in args if type(each) in (list, tuple)], READ)
    return _call_on_tracked_views(function, args, kwargs) if found & _FOUND_WATCHED else PROCEED


def ufunc_method(name: str, found: int, ufunc: np.ufunc, args: Args, kwargs: Keywords) -> Any:
    return ufunc_or_dispatcher(found, getattr(ufunc, name), args, kwargs)


def random_method(out_position: int, found: int, _: object, args: Args, kwargs: Keywords) -> Any:
    """Handle a method of a random generator, which writes `out` and reads its other arguments."""
    out = args[out_position] if len(args) > out_position else kwargs.get("out")
    _check_use(found, out, WRITE)
    _check_use(found, [each for each in (*args, *kwargs.values()) if each is not out], READ)
    return PROCEED


def _check_use(found: int, value: Any, role: Role) -> None:
    """Check a use of all the elements of each checked or watched array in `value`."""
    call = CallArguments()
    call.unwrap(plain_views.as_tracked(value, {}) if found & _FOUND_WATCHED else value, role)
    check(call.touches)


def _call_on_tracked_views(
    function: Callable[..., Any], args: Args, kwargs: Keywords, narrows: bool = False
) -> Any:
    """Make the call with tracked views in place of the watched arrays that have work in flight.

    Return `PROCEED` if there are none.
    """
    originals: dict[int, Any] = {}
    args, values = plain_views.as_tracked((args, list(kwargs.values())), originals)
    if not any(type(each) is np.ndarray for each in originals.values()):
        return PROCEED
    return _call(function, args, dict(zip(kwargs, values, strict=True)), originals, narrows)


def _call(
    function: Any, args: Args, kwargs: Keywords, originals: dict[int, Any], narrows: bool
) -> Any:
    """Make a call whose arguments come from `as_tracked`, and put the originals in its result.

    Return `PROCEED` if the call only made a view, so that the program gets NumPy's own plain view.
    `narrows` says that the call is an index or a method of its first argument.
    """
    try:
        result = function(*args, **kwargs)
    except HazardError:
        for each in originals.values():
            plain_views.report_suspects(each)
        raise
    parts = result if type(result) in (list, tuple) else [result]
    views = [each for each in parts if type(each) is TrackedArray and id(each) not in originals]
    if narrows and type(first := originals.get(id(args[0]))) is np.ndarray:
        plain_views.narrow_suspects(first, views)
    if views:
        return PROCEED
    if type(result) is tuple:  # as from a ufunc with two outputs
        return tuple(originals.get(id(each), each) for each in result)
    return originals.get(id(result), result)


def _is_called_by_safecopy_or_pycuda() -> bool:
    """Say whose code made the intercepted call. These two take views only to describe a copy."""
    caller = sys._getframe(1).f_back
    module = str(caller and caller.f_globals.get("__name__"))
    return is_own(module) or module.startswith("pycuda.")
