"""Checks an unmodified PyCUDA program, by hooks on the calls in the table of effects."""

from collections.abc import Callable
from typing import Any

Call = Callable[..., Any]  # one of PyCUDA's, or its hook
