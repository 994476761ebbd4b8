"""Which handler catches which exception."""

from __future__ import annotations

import builtins

from ... import _errors
from ..state.values import Class, External, Value, items_of


class _Cancelled(BaseException):
    """Stands for asyncio's `CancelledError`, so that the analysis need not import asyncio."""


def catches(kinds: Value, raised: Value) -> bool:
    if (several := items_of(kinds)) is not None:
        return any(catches(each, raised) for each in several)
    if isinstance(raised, Class):
        return kinds in raised.mro or any(catches(kinds, each) for each in raised.bases)
    if not isinstance(kinds, External) or not isinstance(raised, External):
        return False
    if caught := _class_of(kinds):
        return issubclass(_class_of(raised) or Exception, caught)
    return kinds.name == raised.name


def _class_of(kind: External) -> type | None:
    library, name = kind.name.partition(".")[0], kind.name.rpartition(".")[2]
    if (library, name) == ("asyncio", "CancelledError"):
        return _Cancelled
    if library in ("asyncio", "concurrent") and name == "TimeoutError":
        return TimeoutError
    found = getattr({"builtins": builtins, "safecopy": _errors}.get(library), name, None)
    return found if isinstance(found, type) else None
