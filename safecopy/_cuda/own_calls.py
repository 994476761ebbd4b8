"""Marks the driver calls that safecopy makes without PyCUDA, so that CUPTI's callback skips them.

Otherwise safecopy's own waits and polls would count as another library's, and give order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

set_flag: Callable[[bool], object] = bool  # replaced by the callback's function, once it is loaded


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        set_flag(True)
        return function(*arguments)
    finally:
        set_flag(False)
