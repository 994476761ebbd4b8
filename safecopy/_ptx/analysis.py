"""The entry point of the PTX analysis: a kernel's roles, and the footprints of its launches.

A *step* is one operation of the lowered kernel. A *slice* is the steps and branches on which some
of the kernel's accesses depend.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from .._bytesets.byte_sets import ByteSet
from .._system.properties import cached_property
from .._tracking import Mode
from .budgets import Budget, BudgetSpentError
from .flow.cas_loops import mark_cas_initial_reads
from .flow.local_memory import promote_to_registers
from .flow.points_to import PointsTo
from .flow.roles import AccessTarget, KernelRoles
from .flow.slices import ProgramSlice
from .flow.spins import mark_signalling_accesses
from .footprints.cache import FootprintCache
from .footprints.formulas.codegen import RegionFunction, generate_region_function
from .footprints.launch_analysis import LaunchAnalysis
from .footprints.launches import Launch, Use
from .footprints.reach import Reach
from .lowering.inlining import lower_kernel
from .lowering.steps import OPAQUE_OPS, Root, Step, Sync
from .lowering.used_bytes import ALL_BITS
from .syntax.parser import PtxModule, UnsupportedPtxError

__all__ = ["ByteSet", "KernelAnalysis", "Launch", "ModuleAnalysis", "Reach", "Root", "Sync", "Use"]

# Budgets for analysing one launch, in units of about a nanosecond.
BOUNDS_BUDGET = 10_000_000  # for `KernelAnalysis.bounds`
FOR_A_FOOTPRINT = 180_000_000  # for `KernelAnalysis.footprint`

_TargetsAndSlice = tuple[dict[Step, AccessTarget], ProgramSlice | None]

answers = FootprintCache()  # the results of `bounds` and `footprint`, for all kernels

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=answers.reset)


class KernelAnalysis:
    """The analysis of one kernel.

    The constructor computes the roles. Footprints come at three levels of cost and precision:
    `regions` evaluates formulas, `bounds` interprets the kernel on a small budget, and `footprint`
    interprets it on a large one.
    """

    def __init__(self, module: PtxModule, name: str) -> None:
        self._points_to = PointsTo(lower_kernel(module, name))
        mark_signalling_accesses(self._points_to)
        mark_cas_initial_reads(self._points_to)
        roles = KernelRoles(self._points_to)
        self.roles = roles.modes  # for each root, the modes in which the kernel may use it
        self.wild = roles.anywhere_modes  # the modes of accesses that have no known root
        self.doubt = roles.doubt  # why an access has no known root; None if `wild` is empty
        steps = self._points_to.kernel.steps
        self.has_volatile_or_atomic_accesses = any(step.sync for step in steps)
        self.spins = any(Sync.SPIN in step.sync for step in steps)  # whether it may wait for a flag
        self.untraced_sync = roles.untraced_sync  # by mode, for the accesses with no known root
        # The roots through which some access is volatile or atomic, or follows a spin.
        self.sync_roots = {r for step, to in roles.targets.items() if step.sync for r in to.roots}
        # The size of the widest volatile access.
        self.widest_volatile = max((s.size for s in steps if Sync.VOLATILE in s.sync), default=0)
        # The modes of instructions that count as atomic: the read that starts an `atomicCAS` loop,
        # and a relaxed or release store.
        self.counted_as_atomic = {
            Mode.WRITE if Sync.ATOMIC in step.sync else Mode.READ
            for step in steps
            if step.op == "access" and step.mode is Mode.ATOMIC and not step.operation
        }
        self.speculated_variables = self._points_to.kernel.speculated_variables
        self._table_modes = dict(roles.table_modes)
        self._targets = roles.targets  # the roots that each `access` step may go through
        self._slices: dict[frozenset[Root], _TargetsAndSlice] = {}  # the cache of `_slice_for`
        # Stands for this kernel in cache keys, so that the cache does not keep the kernel alive.
        self._identity = object()

    def modes_through_table(self, root: Root) -> tuple[set[Mode], set[Mode]]:
        """Return the modes of the accesses through pointers that may be stored at `root`.

        The second set is for the pointers that are in turn stored where those point, at any depth.
        """
        is_read = bool(self.roles.get(root)) or Mode.READ in self.wild
        from_anywhere = self._table_modes.get((None, False), set()) if is_read else set()
        direct, nested = (self._table_modes.get((root, each), set()) for each in (False, True))
        return direct | from_anywhere, nested | from_anywhere

    def written_roots(self) -> set[frozenset[Root]]:
        """Return the roots that each write may go through, if it can go through no others."""
        targets = self._targets.items()
        return {to.roots for step, to in targets if step.mode is not Mode.READ and not to.elsewhere}

    def bounds(self, launch: Launch, roots: Iterable[Root] | None = None) -> Sequence[Use]:
        """Like `footprint`, but limited to a few milliseconds, and so more often inexact."""
        return self._analyse_launch(launch, roots, BOUNDS_BUDGET)

    def footprint(self, launch: Launch, roots: Iterable[Root] | None = None) -> Sequence[Use]:
        """Return what the launch accesses through `roots`, or by default through every root.

        Accesses that cannot be traced to a root are left out. Asking about fewer roots is cheaper,
        because less of the kernel has to be interpreted.
        """
        return self._analyse_launch(launch, roots, FOR_A_FOOTPRINT)

    def reach(self, launch: Launch, budget: Budget) -> Reach:
        """Return the outermost bytes that the launch is certain to access through each root."""
        targets, kernel_slice = self._slice_for(frozenset(self.roles))
        return Reach(kernel_slice, targets, launch, budget)

    @cached_property
    def regions(self) -> RegionFunction:
        """A function from (grid, block, arguments) to regions that cover the launch's accesses.

        Each entry of its result is (root, mode, start, end, strides). The last three are the
        arguments of a `Region`, relative to the root's address. The function returns None for a
        launch to which its formulas do not apply, as when an index wraps around. Accesses that
        cannot be traced to a root are left out.
        """
        targets, kernel_slice = self._slice_for(frozenset(self.roles))
        return generate_region_function(kernel_slice, targets)

    @cached_property
    def depends_on_data(self) -> bool:
        """Whether an address, or a branch that leads to an access, may be impossible to compute."""
        _, kernel_slice = self._slice_for(frozenset(self.roles))
        return kernel_slice is None or any(
            step.op in OPAQUE_OPS for block in kernel_slice.blocks for step in block.steps
        )

    def essence(self, arguments: bytes) -> bytes:
        """Return the packed arguments, with those that cannot affect the footprint set to zero."""
        kept = int.from_bytes(arguments, "little") & self._relevant_bits
        return kept.to_bytes(len(arguments), "little")

    def scalars(
        self, launch: Launch, roots: frozenset[Root] | None = None
    ) -> tuple[tuple[bytes | None, ...], frozenset[int]]:
        """Return the arguments that decide the accesses through `roots`, and which are pointers."""
        _, kernel_slice = self._slice_for(frozenset(self.roles) if roots is None else roots)
        numbers = tuple(
            None if launch.is_pointer(offset, size) else launch.arguments[offset : offset + size]
            for offset, size in (kernel_slice.arguments if kernel_slice else ())
        )
        return numbers, frozenset(filter(launch.is_pointer, launch.pointers))

    @cached_property
    def _relevant_bits(self) -> int:
        """A mask of the bits in the packed arguments that can affect the footprint."""
        if self.wild:
            return ALL_BITS
        _, kernel_slice = self._slice_for(frozenset(self.roles))
        if kernel_slice is None:
            return ALL_BITS
        pointers = [(root, 8) for root in self.roles if isinstance(root, int)]
        fields = kernel_slice.arguments + pointers  # the (offset, size) of each relevant argument
        return reduce(or_, ((1 << 8 * size) - 1 << 8 * at for at, size in fields if at >= 0), 0)

    def _analyse_launch(
        self, launch: Launch, roots: Iterable[Root] | None, units: int
    ) -> Sequence[Use]:
        """Return the launch's accesses through `roots`: cached, or found on a budget of `units`."""
        wanted = frozenset(self.roles if roots is None else self.roles.keys() & roots)
        if not wanted:
            return ()
        targets, kernel_slice = self._slice_for(wanted)
        launch_key = self._identity, wanted, launch.grid, launch.block, self.scalars(launch, wanted)
        # Most results hold for any pointer values, and a result that the budget did not limit holds
        # for any budget. Such results are stored with None in that part of the key.
        for addresses in (None, launch.arguments):
            for limit in (None, units):
                if (uses := answers.get((launch_key, addresses, limit))) is not None:
                    return uses
        budget = Budget(units)
        result = LaunchAnalysis(kernel_slice, targets, launch, budget)
        uses = tuple(use for use in result.uses if use.root in wanted)
        addresses = launch.arguments if result.depends_on_addresses else None
        key = launch_key, addresses, None if result.is_independent_of_budget else units
        answers.put(key, uses, units - budget.left)
        return uses

    def _slice_for(self, roots: frozenset[Root]) -> _TargetsAndSlice:
        """Return the accesses that may go through `roots`, and the program slice for them.

        The slice is None if the kernel is too complex to slice.
        """
        if roots not in self._slices:
            targets = {step: to for step, to in self._targets.items() if to.roots & roots}
            try:
                kernel_slice = ProgramSlice(
                    s for s in self._promoted_steps if s.op != "access" or s in targets
                )
            except (UnsupportedPtxError, BudgetSpentError):
                kernel_slice = None
            self._slices[roots] = targets, kernel_slice
        return self._slices[roots]

    @cached_property
    def _promoted_steps(self) -> list[Step]:
        """The kernel's steps, with its parameters and local variables held in registers."""
        return promote_to_registers(self._points_to)


class ModuleAnalysis:
    """A PTX module, whose kernels are analysed on request."""

    def __init__(self, text: str) -> None:
        self._module = PtxModule(text)

    def kernel(self, name: str) -> KernelAnalysis | None:
        """Analyse a kernel. Return None if it is missing, or its PTX is unsupported."""
        try:
            return KernelAnalysis(self._module, name) if name in self._module.functions else None
        except UnsupportedPtxError:
            return None
