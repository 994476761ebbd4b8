"""The keys of the PyCUDA calls that can take a shortcut, and the hook that tries it first.

A key function has its call's signature. It may raise one of `UNKEYED`, and the call then goes the
long way, to be checked in full or refused by PyCUDA.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..runtime import declared, twins
from ..runtime.modules import Profile
from ..runtime.shortcuts import Wish, known, take
from ..tracking import Allocation, Timeline
from . import Call

Key = tuple[object, ...]
Keyer = Callable[..., Key]

UNKEYED = (AttributeError, BufferError, LookupError, TypeError, ValueError)

# Any other holder of a pointer may give another address next time, and must not be kept alive.
_CONSTANT = (str, bytes, tuple, int, np.integer, Allocation, Timeline, Profile)


def _default() -> Timeline:
    return twins.current_context().default


# An allocation is known by its twin, so that a freed one is refused whatever lies at its address.
# Its type counts too, since a holder that passes attributes on shows another's twin.


def _upload(dest: Any, src: Any, stream: Any = None) -> Key:
    timeline = _default() if stream is None else stream._safecopy
    return "upload", type(dest), getattr(dest, "_safecopy", dest), src._extent, timeline


def _download(dest: Any, src: Any, stream: Any = None) -> Key:
    timeline = _default() if stream is None else stream._safecopy
    return "download", dest._extent, type(src), getattr(src, "_safecopy", src), timeline


def _copy(name: str, dest: Any, src: Any, size: Any, stream: Any = None) -> Key:
    timeline = _default() if stream is None else stream._safecopy
    to, origin = getattr(dest, "_safecopy", dest), getattr(src, "_safecopy", src)
    return name, type(dest), to, type(src), origin, size, timeline


def _memset(name: str, dest: Any, data: Any, size: Any, stream: Any = None) -> Key:
    timeline = _default() if stream is None else stream._safecopy
    return name, type(dest), getattr(dest, "_safecopy", dest), size, timeline


def _launch(function: Any, grid: Any, block: Any, packed: Any, shared: Any, stream: Any, /) -> Key:
    profile = function._safecopy_profile
    timeline = _default() if stream is None else stream._safecopy
    knowledge = declared.by_name.get(profile.name), len(profile.code.globals)
    return profile, knowledge, tuple(grid), tuple(block), bytes(packed), timeline


_MEMSETS = [f"memset_d{bits}{suffix}" for bits in (8, 16, 32) for suffix in ("", "_async")]

KEYERS: dict[str, Keyer] = {
    "memcpy_htod_async": _upload,
    "memcpy_dtoh_async": _download,
    "Function._launch_kernel": _launch,
    **{name: partial(_copy, name) for name in ("memcpy_dtod", "memcpy_dtod_async")},
    **{name: partial(_memset, name) for name in _MEMSETS},
}


def wish_for(name: str, *args: Any, **kwargs: Any) -> Wish | None:
    try:
        key = KEYERS[name](*args, **kwargs)
    except UNKEYED:
        return None
    return Wish(key) if all(map(_is_constant, key)) else None


def _is_constant(part: object) -> bool:
    if isinstance(part, type):
        return not hasattr(part, "__getattr__")
    return isinstance(part, _CONSTANT)


def quick(hook: Call, original: Call, key_of: Keyer) -> Call:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            shortcut = known[key_of(*args, **kwargs)]
        except UNKEYED:
            pass
        else:
            if take(shortcut, partial(original, **kwargs) if kwargs else original, args):
                return None
        return hook(*args, **kwargs)

    return call
