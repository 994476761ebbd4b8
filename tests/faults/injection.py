"""Makes something happen at the n-th moment of some kind, in the calling thread."""

import sys
from contextlib import contextmanager

# These never reach a real driver, or have done their job there even when they fail.
_CANNOT_FAIL = "get_current handle managed_bytes bytes_at of pop end_capture unregister".split()
_CANNOT_FAIL.append("find_spec")  # the finder that impersonates PyCUDA sees every import


def _module(frame):
    return frame.f_globals.get("__name__", "") if frame else ""


def _is_in_a_finalizer(frame):
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


def _stands_for_c(frame):
    """All of the simulator does, but for the packing of a launch's arguments."""
    return _module(frame).startswith("safecopy.sim") and frame.f_code.co_name != "__call__"


def _is_in_the_driver(frame):
    while frame and not _stands_for_c(frame):
        frame = frame.f_back
    return frame is not None


def driver_call(frame, event):
    """The simulated driver is being entered."""
    name = frame.f_code.co_name
    return (
        event == "call"
        and _stands_for_c(frame)
        and not _module(frame).endswith("._queries")
        and (name in ("__init__", "_launch_kernel") or name[0] not in "_<")
        and name not in _CANNOT_FAIL
        and not _is_in_the_driver(frame.f_back)
        and not _is_in_a_finalizer(frame)
    )


def in_our_code(frame, event):
    """Where Python runs a signal's handler: as a function begins, and after a call into C."""
    if _stands_for_c(frame):
        return event == "return" and not _is_in_the_driver(frame.f_back)
    is_ours = _module(frame).startswith("safecopy.") and not _is_in_the_driver(frame)
    return is_ours and event in ("call", "c_return")


def interruptible(frame, event):
    """Python drops an exception that is raised in a finalizer."""
    return in_our_code(frame, event) and not _is_in_a_finalizer(frame)


@contextmanager
def at(kind, numbers, happen):
    """Yields a list of the places at which it did happen."""
    places, count = [], 0

    def profile(frame, event, _):
        nonlocal count
        if kind(frame, event):
            count += 1
            if count in numbers:
                places.append(f"{_module(frame)}.{frame.f_code.co_name}:{frame.f_lineno}")
                happen()

    sys.setprofile(profile)
    try:
        yield places
    finally:
        sys.setprofile(None)
