"""Where in the program a call was made."""

from __future__ import annotations

from types import CodeType

from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class CallSite:
    """A place in the program, kept in the form that is cheapest to take."""

    def __init__(self, code: CodeType, offset: int, callers: tuple[CallSite, ...] | None = None):
        self.code = code
        self.offset = offset
        self.callers = callers  # innermost first, in debug mode

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CallSite) and self.code is other.code and self.offset == other.offset
        )

    def __hash__(self) -> int:
        return id(self.code) + self.offset
