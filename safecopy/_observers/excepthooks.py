"""Prints a hazard in place of the uncaught error that it caused, in any thread or finalizer."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any


def install(explain: Callable[[BaseException], BaseException]) -> None:
    """Wrap Python's three hooks for uncaught exceptions.

    Args:
        explain: Returns the hazard that caused an error, or else the error itself.
    """
    previous_excepthook, previous_unraisablehook = sys.excepthook, sys.unraisablehook
    previous_thread_hook = threading.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        explained = explain(error)
        if explained is error:
            previous_excepthook(kind, error, traceback)
        else:
            previous_excepthook(type(explained), explained, None)

    def thread_hook(details: Any) -> None:
        explained = details.exc_value and explain(details.exc_value)
        if explained is not details.exc_value:
            details = threading.ExceptHookArgs((type(explained), explained, None, details.thread))
        previous_thread_hook(details)

    def unraisablehook(details: Any) -> None:
        explained = details.exc_value and explain(details.exc_value)
        if explained is details.exc_value:
            previous_unraisablehook(details)
        else:
            sys.excepthook(type(explained), explained, None)

    sys.excepthook, sys.unraisablehook = excepthook, unraisablehook
    threading.excepthook = thread_hook
