"""Makes a class of ours print, compare and pickle as the NumPy class that it stands in for.

Only `is` tells the two apart, so never test for one of them with `==`, `in` or a dict.
"""

from __future__ import annotations

import copyreg
import pkgutil
from typing import Any


class Lookalike(type):
    """A metaclass, as in `class Flat(metaclass=Lookalike, of=np.flatiter)`."""

    _original: type

    def __new__(
        cls, name: str, bases: tuple[type, ...], body: dict[str, Any], of: type | None = None
    ) -> Any:
        if of is None:  # the program's own subclass of `type(array)`
            return type(name, tuple(getattr(each, "_original", each) for each in bases), body)
        body |= {"__module__": of.__module__, "__qualname__": of.__qualname__, "_original": of}
        body["__class__"] = property(lambda _: of)
        # Python's error messages use this name, which for a class written in C has its module.
        return super().__new__(cls, f"{of.__module__}.{of.__name__}", bases, body)

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return cls._original.__name__

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._original

    def __hash__(cls) -> int:
        return hash(cls._original)


def _pickled(cls: Lookalike) -> tuple[Any, ...]:
    return pkgutil.resolve_name, (f"{cls.__module__}:{cls.__qualname__}",)


copyreg.pickle(Lookalike, _pickled)
