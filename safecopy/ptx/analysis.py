"""What a kernel touches, from its PTX: its roles, and the footprint of one launch."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import cached_property

from .budgets import Budget, Spent
from .bytesets import ByteSet
from .frames import promote
from .inlining import flatten
from .launches import Launch, Use
from .origins import Flow
from .roles import Roles, excuse_first_guesses
from .slices import Slice
from .steps import Root
from .surveys import Survey
from .syntax import Source, Unreadable

__all__ = ["ByteSet", "Kernel", "Launch", "Module", "Root", "Use"]

FOR_BOUNDS = 8_000_000
FOR_A_FOOTPRINT = 250_000_000
MOST_REMEMBERED = 64 << 20  # bytes of answers, for all kernels together


class Answers:
    """The latest answers, and the work that has gone into all of them."""

    def __init__(self) -> None:
        self.work = 0
        self._kept: OrderedDict[Hashable, tuple[Sequence[Use], int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Sequence[Use] | None:
        with self._lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: Hashable, uses: Sequence[Use], work: int) -> None:
        weight = 1000 + sum(each.weight for use in uses for each in {use.may, use.must} if each)
        with self._lock:
            self.work += work
            self._weight += weight - self._kept.pop(key, ((), 0))[1]
            self._kept[key] = uses, weight
            while self._weight > MOST_REMEMBERED and len(self._kept) > 1:
                self._weight -= self._kept.popitem(last=False)[1][1]


answers = Answers()


class Kernel:
    def __init__(self, source: Source, name: str) -> None:
        self._flow = Flow(flatten(source, name))
        excuse_first_guesses(self._flow)
        roles = Roles(self._flow)
        self.offsets = tuple(span.start for span in self._flow.program.parameters.values())
        self.roles, self.wild, self.doubt = roles.modes, roles.wild, roles.doubt
        self._targets = roles.targets
        self._identity = object()  # so that the answers do not keep the code alive

    def bounds(self, launch: Launch) -> Sequence[Use]:
        """As `footprint`, but in a few milliseconds, and so more often with a doubt."""
        return self._answer(launch, FOR_BOUNDS)

    def footprint(self, launch: Launch) -> Sequence[Use]:
        """What the launch does through its roots. What it does in the `wild` modes is left out."""
        return self._answer(launch, FOR_A_FOOTPRINT)

    def _answer(self, launch: Launch, units: int) -> Sequence[Use]:
        question = self._question(launch)
        # An answer that was finished holds for any budget, and most hold for any addresses.
        for addresses in (None, launch.arguments):
            for limit in (None, units):
                if (uses := answers.get((question, addresses, limit))) is not None:
                    return uses
        budget = Budget(units)
        survey = Survey(self._slice, self._targets, launch, budget)
        addresses = launch.arguments if survey.used_addresses else None
        key = question, addresses, None if survey.is_final else units
        answers.put(key, survey.uses, units - budget.left)
        return survey.uses

    def _question(self, launch: Launch) -> Hashable:
        """The launch, less the arguments that no address or branch depends on."""
        numbers = tuple(
            None if launch.is_pointer(offset, size) else launch.arguments[offset : offset + size]
            for offset, size in (self._slice.arguments if self._slice else ())
        )
        pointers = frozenset(filter(launch.is_pointer, launch.pointers))
        return self._identity, launch.grid, launch.block, numbers, pointers

    @cached_property
    def _slice(self) -> Slice | None:
        try:
            steps = promote(self._flow)
            return Slice(step for step in steps if step.op != "access" or step in self._targets)
        except (Unreadable, Spent):
            return None


class Module:
    def __init__(self, text: str) -> None:
        self._source = Source(text)

    def kernel(self, name: str) -> Kernel | None:
        """None if there is no such kernel, or its text cannot be read."""
        try:
            return Kernel(self._source, name) if name in self._source.functions else None
        except Unreadable:
            return None
