"""What takes the place of one of PyCUDA's functions or methods."""

from __future__ import annotations

from types import MethodType
from typing import Any

from . import Call


class Gate:
    """Calls a hook. It can outlive `uninstall`, as in a GPUArray's `allocator`, and is then shut.

    Compiled, it has no Python frame, which is a large part of a call's cost.
    """

    def __init__(self, hook: Call, original: Call) -> None:
        self._call = hook
        self.__wrapped__ = original

    def shut(self) -> None:
        self._call = self.__wrapped__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: object) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """Such as `__name__`."""
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
