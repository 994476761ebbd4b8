"""Running calls, places in them, and the jumps that leave them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from ..project.sources import Source
from .conditions import Condition
from .values import Class, External, Function, Scope, Value

Node: TypeAlias = ast.expr | ast.stmt

# The exceptions that end a wait early, and leave its work in flight.
CANCELLED = External("asyncio.CancelledError")
TIMED_OUT = External("builtins.TimeoutError")


@dataclass(eq=False)
class Frame:
    source: Source
    scope: Scope
    function: Function | None = None
    caller: Site | None = None
    receiver: Value | None = None  # the first argument
    on_yield: Callable[[Value], None] | None = None
    # Ends the call here, unless it can matter to CUDA. See `Machine.run`.
    leave_early: Callable[[], None] | None = field(default=None, kw_only=True)
    effort_at_start: int = field(default=0, kw_only=True)  # what was left then
    outer_loops: int = field(default=0, kw_only=True)  # how many enclose the call
    defining: Class | None = None  # whose body this is

    @property
    def new_object(self) -> Value | None:
        """`self`, if this is a call of `__init__`."""
        is_initializer = getattr(self.function and self.function.node, "name", "") == "__init__"
        return self.receiver if is_initializer else None


class Site(NamedTuple):
    frame: Frame
    node: Node

    def within(self, source: Source) -> Site | None:
        """This site, or the innermost call in `source` that led to it."""
        site: Site | None = self
        while site and site.frame.source is not source:
            site = site.frame.caller
        return site

    def outside_libraries(self) -> Site:
        """The innermost call that led here from outside the `libraries`, or else this site."""
        site = self
        while site.frame.source.is_library and site.frame.caller:
            site = site.frame.caller
        return self if site.frame.source.is_library else site


class JumpKind(Enum):
    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()
    RAISE = auto()


@dataclass(eq=False)
class Jump:
    """Paths that have left, and wait for the construct that they land in."""

    way: JumpKind
    frame: Frame
    when: Condition
    value: Value  # what was returned, or the class of what was raised
