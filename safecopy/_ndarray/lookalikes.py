"""A metaclass that makes a safecopy class print, compare and pickle as a NumPy class does.

The two classes are equal and have the same hash. To tell them apart use `is`, and never `==`, `in`
or a dict.
"""

from __future__ import annotations

import copyreg
import pkgutil
from typing import Any


class Lookalike(type):
    """Use as in `class TrackedFlatIter(metaclass=Lookalike, of=np.flatiter)`."""

    _original: type

    def __new__(
        cls, name: str, bases: tuple[type, ...], body: dict[str, Any], of: type | None = None
    ) -> Any:
        # The program is subclassing `type(array)`. It gets an ordinary subclass of NumPy's class.
        if of is None:
            return type(name, tuple(getattr(each, "_original", each) for each in bases), body)
        body |= {"__module__": of.__module__, "__qualname__": of.__qualname__, "_original": of}
        body["__class__"] = property(lambda _: of)
        # Python's error messages show this name. For a class that is written in C, as NumPy's are,
        # it includes the module.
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
