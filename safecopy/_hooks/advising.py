"""Starts the advisor, and tells it when the program gets a way to use memory unseen.

The hooks here are installed only with the setting `advise`.
"""

from __future__ import annotations

import dis
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache, wraps
from types import CodeType
from typing import Any

from .._advice.advisor import Advisor
from .._ndarray import interception, plain_views
from .._ndarray.tracked import TrackedArray
from .._reports.model import Finding
from .._session import registry
from .._session.state import get_backend, session
from .._system.frames import is_own
from .rebinding import rebind

# The attributes of a tracked array that can give a plain view of it, or its address.
_UNCHECKED = "view ctypes __array__ __array_interface__ __array_struct__ __dlpack__".split()
# PyCUDA's calls by which another process, or the host with no check, can use what is on the GPU.
_SHARING = """
    mem_get_ipc_handle Event.ipc_handle Event.from_ipc_handle DeviceAllocation.as_buffer
""".split()

Patch = Callable[[ExitStack, object, str, Any], None]


def start(undo: ExitStack, patch: Patch) -> None:
    """Advise until `undo` is closed. `patch` sets an attribute, and makes `undo` restore it."""
    session.tracker.advisor = session.tracker.advisor or Advisor()
    undo.callback(_doubt, "safecopy's hooks were removed", lasts=True)
    if _on_finding not in session.listeners:
        session.listeners.append(_on_finding)
    for name in _UNCHECKED:
        patch(undo, TrackedArray, name, _UncheckedAttribute(name))
    interception.report_addresses(True)
    undo.callback(interception.report_addresses, False)
    driver = get_backend().driver
    pinned = driver.PagelockedHostAllocation
    patch(undo, pinned, "get_device_pointer", _giving_address(pinned.get_device_pointer))
    for owner, _, name in (each.rpartition(".") for each in _SHARING):
        with suppress(AttributeError):  # not every PyCUDA has them all
            target = getattr(driver, owner) if owner else driver
            original = getattr(target, name)
            patch(undo, target, name, hook := _sharing(original))
            rebind({} if owner else {id(original): hook})


def _doubt(reason: str, lasts: bool = False) -> None:
    if advisor := session.tracker.advisor:
        advisor.doubt(reason, lasts)


def _on_finding(finding: Finding) -> None:
    if finding.report.certainty != "advisory":
        _doubt("there is a hazard to fix first")


def _sharing(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def hook(*args: Any, **kwargs: Any) -> Any:
        _doubt("memory or an event was shared with other code", lasts=True)
        return original(*args, **kwargs)

    return hook


def _giving_address(original: Callable[[object], int]) -> Callable[[object], int]:
    def hook(owner: object) -> int:
        _note_unseen_use(owner)  # the host can use a device pointer to its own memory
        return original(owner)

    return hook


class _UncheckedAttribute:
    """Takes the place of one of the `_UNCHECKED` attributes."""

    def __init__(self, name: str) -> None:
        self._name, self._original = name, inspect.getattr_static(TrackedArray, name)

    def __get__(self, array: TrackedArray | None, kind: type) -> Any:
        value = self._original.__get__(array, kind)
        frame = sys._getframe(1)
        if array is None or is_own(frame.f_globals.get("__name__")):
            return value
        if self._name != "view":
            _note_unseen_use(array)
        elif _asks_for_view(frame.f_code, frame.f_lasti):
            return lambda *args, **kwargs: _noted_if_plain(value(*args, **kwargs), array)
        return value


@lru_cache(maxsize=4096)
def _asks_for_view(code: CodeType, offset: int) -> bool:
    """Does this instruction get `view`? If not, compiled code does, which has no frame."""
    rest = (each for each in dis.get_instructions(code) if each.offset >= offset)
    running = next((each for each in rest if each.opname != "EXTENDED_ARG"), None)
    return running is None or running.argval == "view" or "view" in code.co_consts


def _noted_if_plain(view: object, array: TrackedArray) -> object:
    if type(view) is not TrackedArray:
        _note_unseen_use(array)
    return view


def _note_unseen_use(memory: object) -> None:
    if allocation := registry.allocation_of(memory):
        plain_views.note_unseen_use(allocation)


def _restart_in_child() -> None:
    if session.tracker.advisor:
        session.tracker.advisor = Advisor()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
