"""Calls back for each finished future that `concurrent.futures.wait` or `as_completed` returns.

Those two functions call no public method of a future, so they have to be wrapped. Each function
object is changed in place, so that the change also applies where the program has already imported
the function. Their arguments and results stay the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from inspect import unwrap
from types import FunctionType
from typing import Any


def observe(callback: Callable[[futures.Future[Any]], None]) -> None:
    """From now on, call `callback` with each finished future before the program receives it."""
    _wrap_in_place(futures.wait, _wait, callback)
    _wrap_in_place(futures.as_completed, _as_completed, partial(_pass_on, callback))


def _wrap_in_place(function: Any, wrapper: Callable[..., Any], callback: object) -> None:
    function = unwrap(function)  # another library may have decorated it
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    function.__kwdefaults__ = {"_original": original, "_callback": callback}
    function.__code__ = wrapper.__code__
    function.__wrapped__ = original  # so that `help` shows the original signature


def _pass_on(callback: Callable[[Any], None], future: Any) -> Any:
    callback(future)
    return future


# The two wrappers run with the globals and defaults of the functions whose code they replace.


def _wait(fs: Any, timeout: Any, return_when: Any, *, _original: Any, _callback: Any) -> Any:
    result = _original(fs, timeout, return_when)
    for future in result.done:
        _callback(future)
    return result


def _as_completed(fs: Any, timeout: Any, *, _original: Any, _callback: Any) -> Iterator[Any]:
    finished = map(_callback, _original(fs, timeout))
    del fs  # like the original, keep no reference to a future that has been yielded
    yield from finished
