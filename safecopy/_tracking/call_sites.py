"""Where in the program a call was made."""

from __future__ import annotations

from types import CodeType

from .mypyc_hints import mypyc_attr


@mypyc_attr(acyclic=True)
class CallSite:
    """A place in the program, as a code object and a bytecode offset.

    These are cheaper to get than a file and a line, which are worked out only when they are needed.
    """

    def __init__(
        self,
        code: CodeType,
        offset: int,
        callers: tuple[CallSite, ...] | None = None,
        helper: CallSite | None = None,
    ):
        self.code = code
        self.offset = offset
        self.callers = callers  # the stack, innermost first. Kept only in debug mode.
        # If the program made the call through a library, the place in the library. The helper then
        # has the `callers`.
        self.helper = helper

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CallSite)
            and self.code is other.code
            and self.offset == other.offset
            and (self.helper is other.helper or self.helper == other.helper)
        )

    def __hash__(self) -> int:
        return id(self.code) + self.offset + (0 if self.helper is None else self.helper.offset)
