"""Shows a hazard in place of an uncaught error that it caused, wherever that error ends up."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any


def install(explain: Callable[[BaseException], BaseException]) -> None:
    """`explain` returns the hazard, or the error itself."""
    in_main, in_thread, in_finalizer = sys.excepthook, threading.excepthook, sys.unraisablehook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        found = explain(error)
        in_main(*((kind, error, traceback) if found is error else (type(found), found, None)))

    def thread_hook(details: Any) -> None:
        found = details.exc_value and explain(details.exc_value)
        if found is not details.exc_value:
            details = threading.ExceptHookArgs((type(found), found, None, details.thread))
        in_thread(details)

    def unraisablehook(details: Any) -> None:
        found = details.exc_value and explain(details.exc_value)
        if found is details.exc_value:
            in_finalizer(details)
        else:
            sys.excepthook(type(found), found, None)

    sys.excepthook, sys.unraisablehook = excepthook, unraisablehook
    threading.excepthook = thread_hook
