"""A `cached_property` with no lock.

Before Python 3.12, `functools.cached_property` holds a lock for the whole class while it computes a
value. If another thread forks at that moment, the lock stays held in the child, which then hangs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Two threads may both compute the value. Both then get the one that was stored first."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
