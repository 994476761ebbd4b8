"""What a kernel touches, from its PTX: its roles, and the footprint of one launch."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from operator import or_

from .._bytesets.byte_sets import ByteSet
from .._system.locks import ForkSafeLock
from .._system.properties import cached_property
from .budgets import Budget, BudgetSpentError
from .flow.local_memory import promote
from .flow.points_to import Flow
from .flow.roles import Roles, Target, excuse_first_guesses
from .flow.slices import Slice
from .flow.spins import mark_signalling
from .footprints.formulas.codegen import Regions, derive
from .footprints.launch_analysis import Survey
from .footprints.launches import Launch, Use
from .lowering.inlining import flatten
from .lowering.steps import Root, Step, Sync
from .syntax.parser import PtxModule, UnreadableError

__all__ = ["ByteSet", "KernelAnalysis", "Launch", "ModuleAnalysis", "Root", "Sync", "Use"]

FOR_BOUNDS = 10_000_000
FOR_A_FOOTPRINT = 180_000_000
MAX_REMEMBERED = 64 << 20  # bytes of answers, for all kernels together


class Answers:
    """The latest answers, and the work that has gone into all of them."""

    def __init__(self) -> None:
        self.work = 0
        self.start_afresh()

    def start_afresh(self) -> None:
        """In a forked child too, where a thread of the parent may have been holding the lock."""
        self._kept: OrderedDict[Hashable, tuple[Sequence[Use], int]] = OrderedDict()
        self._weight = 0
        self._lock = ForkSafeLock()

    def get(self, key: Hashable) -> Sequence[Use] | None:
        with self._lock.held():
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: Hashable, uses: Sequence[Use], work: int) -> None:
        weight = 1000 + sum(each.weight for use in uses for each in {use.may, use.must} if each)
        with self._lock.held():
            self.work += work
            self._weight += weight - self._kept.pop(key, ((), 0))[1]
            self._kept[key] = uses, weight
            while self._weight > MAX_REMEMBERED and len(self._kept) > 1:
                self._weight -= self._kept.popitem(last=False)[1][1]


answers = Answers()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=answers.start_afresh)


class KernelAnalysis:
    def __init__(self, source: PtxModule, name: str) -> None:
        self._flow = Flow(flatten(source, name))
        mark_signalling(self._flow)
        excuse_first_guesses(self._flow)
        roles = Roles(self._flow)
        self.roles, self.wild, self.doubt = roles.modes, roles.wild, roles.doubt
        steps = self._flow.program.steps
        self.has_volatile_or_atomic_accesses = any(step.sync for step in steps)
        self.spins = any(Sync.SPIN in step.sync for step in steps)
        self._targets = roles.targets
        self._parts: dict[frozenset[Root], tuple[dict[Step, Target], Slice | None]] = {}
        self._identity = object()  # so that the answers do not keep the code alive

    def bounds(self, launch: Launch, roots: Iterable[Root] | None = None) -> Sequence[Use]:
        """As `footprint`, but in a few milliseconds, and so more often with a doubt."""
        return self._answer(launch, roots, FOR_BOUNDS)

    def footprint(self, launch: Launch, roots: Iterable[Root] | None = None) -> Sequence[Use]:
        """What the launch does through `roots`, or through all, apart from its `wild` modes.

        The fewer the roots, the less of the kernel has to be run.
        """
        return self._answer(launch, roots, FOR_A_FOOTPRINT)

    @cached_property
    def regions(self) -> Regions:
        """A function of grid, block and arguments, for regions that hold all that a launch touches.

        Each is a root, a mode, and a `Region`'s start, end and steps from the root's address. It
        gives None where its formulas do not hold, as when an index wraps around.
        """
        targets, code = self._part(frozenset(self.roles))
        return derive(None if self.wild else code, targets)

    def essence(self, arguments: bytes) -> bytes:
        """The arguments, with zeros for those that cannot change what a launch touches."""
        kept = int.from_bytes(arguments, "little") & self._essential
        return kept.to_bytes(len(arguments), "little")

    @cached_property
    def _essential(self) -> int:
        code = None if self.wild else self._part(frozenset(self.roles))[1]
        if code is None:
            return -1
        fields = code.arguments + [(root, 8) for root in self.roles if isinstance(root, int)]
        return reduce(or_, ((1 << 8 * size) - 1 << 8 * at for at, size in fields if at >= 0), 0)

    def _answer(self, launch: Launch, roots: Iterable[Root] | None, units: int) -> Sequence[Use]:
        wanted = frozenset(self.roles if roots is None else self.roles.keys() & roots)
        if not wanted:
            return ()
        targets, code = self._part(wanted)
        # Only the arguments that some address or branch depends on tell launches apart.
        numbers = tuple(
            None if launch.is_pointer(offset, size) else launch.arguments[offset : offset + size]
            for offset, size in (code.arguments if code else ())
        )
        pointers = frozenset(filter(launch.is_pointer, launch.pointers))
        question = self._identity, wanted, launch.grid, launch.block, numbers, pointers
        # An answer that was finished holds for any budget, and most hold for any addresses.
        for addresses in (None, launch.arguments):
            for limit in (None, units):
                if (uses := answers.get((question, addresses, limit))) is not None:
                    return uses
        budget = Budget(units)
        survey = Survey(code, targets, launch, budget)
        uses = tuple(use for use in survey.uses if use.root in wanted)
        addresses = launch.arguments if survey.used_addresses else None
        key = question, addresses, None if survey.is_final else units
        answers.put(key, uses, units - budget.left)
        return uses

    def _part(self, roots: frozenset[Root]) -> tuple[dict[Step, Target], Slice | None]:
        """The accesses that may go through these roots, and the code that leads to them."""
        if roots not in self._parts:
            targets = {step: to for step, to in self._targets.items() if to.roots & roots}
            try:
                code = Slice(s for s in self._steps if s.op != "access" or s in targets)
            except (UnreadableError, BudgetSpentError):
                code = None
            self._parts[roots] = targets, code
        return self._parts[roots]

    @cached_property
    def _steps(self) -> list[Step]:
        return promote(self._flow)


class ModuleAnalysis:
    def __init__(self, text: str) -> None:
        self._source = PtxModule(text)

    def kernel(self, name: str) -> KernelAnalysis | None:
        """None if there is no such kernel, or its text cannot be read."""
        try:
            return KernelAnalysis(self._source, name) if name in self._source.functions else None
        except UnreadableError:
            return None
