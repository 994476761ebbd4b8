"""Injects a failure, an interrupt or any other call at a chosen point in the calling thread.

A profile function counts the events that a predicate accepts, such as `driver_call`, and makes the
injected call at the n-th of them.
"""

import sys
from contextlib import contextmanager

# These calls never reach a real driver, or take effect there even when they report a failure.
_CANNOT_FAIL = "get_current handle managed_bytes bytes_at of pop end_capture unregister".split()
_CANNOT_FAIL.append("find_spec")  # the finder that impersonates PyCUDA sees every import


def _module(frame):
    return frame.f_globals.get("__name__", "") if frame else ""


def _is_in_a_finalizer(frame):
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


def _simulates_c_code(frame):
    """Return whether the frame is the simulator's version of something that PyCUDA does in C.

    That is all of the simulator, except for the packing of a launch's arguments.
    """
    return _module(frame).startswith("safecopy.sim") and frame.f_code.co_name != "__call__"


def _is_in_the_driver(frame):
    while frame and not _simulates_c_code(frame):
        frame = frame.f_back
    return frame is not None


def driver_call(frame, event):
    """Accept each entry into the simulated driver through a call that can fail."""
    name = frame.f_code.co_name
    return (
        event == "call"
        and _simulates_c_code(frame)
        and not _module(frame).endswith("._queries")
        and (name in ("__init__", "_launch_kernel") or name[0] not in "_<")
        and name not in _CANNOT_FAIL
        and not _is_in_the_driver(frame.f_back)
        and not _is_in_a_finalizer(frame)
    )


def in_safecopy(frame, event):
    """Accept each point in safecopy's code at which Python could run a signal handler.

    Those are the start of a function, and the return from a call into C.
    """
    if _simulates_c_code(frame):
        return event == "return" and not _is_in_the_driver(frame.f_back)
    is_own = _module(frame).startswith("safecopy.") and not _is_in_the_driver(frame)
    return is_own and event in ("call", "c_return")


def interruptible(frame, event):
    """Like `in_safecopy`, but not in a finalizer, where Python would discard an exception."""
    return in_safecopy(frame, event) and not _is_in_a_finalizer(frame)


@contextmanager
def at(kind, numbers, inject):
    """Call `inject` at the events that `kind` accepts and whose count, from 1, is in `numbers`.

    Yields a list, which receives the source location of each injection.
    """
    locations, count = [], 0

    def profile(frame, event, _):
        nonlocal count
        if kind(frame, event):
            count += 1
            if count in numbers:
                locations.append(f"{_module(frame)}.{frame.f_code.co_name}:{frame.f_lineno}")
                inject()

    sys.setprofile(profile)
    try:
        yield locations
    finally:
        sys.setprofile(None)
