"""Finds where a kernel spins on a flag, and which of its accesses can come after that.

A *spin* is a volatile or atomic read in a loop, whose value decides whether the read is repeated.
It can block a kernel until other work sets the flag, which orders the two without any stream or
event. Three such loops need no other work in order to finish, and are not spins: taking work items
from a counter, retrying an `atomicCAS` with the value that it returned, and probing successive
slots of a hash table.

A *step* is one operation of the lowered kernel; `lowering.steps` lists them. The first operand of
an `access`, `load` or `store` step is its address. A *block* is a basic block, with the index `at`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import dropwhile

from ..._tracking import Mode
from ..budgets import Budget, BudgetSpentError
from ..lowering.steps import COPY_OPS, Operand, Step, Sync
from ..syntax.parser import UnsupportedPtxError
from . import control_flow as cfg
from .control_flow import END
from .local_memory import promote_to_registers
from .points_to import PointsTo

MAX_WORK = 3_000_000  # blocks and registers visited


def mark_signalling_accesses(points_to: PointsTo) -> None:
    """Add `SPIN`, `AFTER_SPIN` and `AFTER_FENCE` to the kernel's accesses, in place.

    An atomic that cannot change memory also has its mode changed to a read.
    """
    steps = points_to.kernel.steps
    accesses = {step for step in steps if step.op == "access" and _is_global(step, points_to)}
    sync_accesses = [step for step in steps if step.sync and step in accesses]
    if not sync_accesses:
        return
    load_addresses = {step.args[0] for step in steps if step.op == "load"}
    # `reads` return a value to the kernel, and may also write. `pure_reads` change nothing.
    reads = [step for step in sync_accesses if step.args[0] in load_addresses]
    try:
        analysis = _SpinAnalysis(points_to, sync_accesses)
        pure_reads = set(filter(analysis.only_reads, reads))
        spins = {read for read in reads if analysis.is_spin(read, only_reads=read in pure_reads)}
        after_spin = analysis.after_spins(spins) | analysis.addressed_by(pure_reads)
        fenced = analysis.after(lambda step: step.op == "fence")
    except (UnsupportedPtxError, BudgetSpentError):
        # The kernel is too complex to analyse, so assume that all of `reads` are spins.
        pure_reads, spins, after_spin, fenced = set(), set(reads), accesses, accesses
    # Every volatile or atomic access to a flag's memory is marked, because the compiler may peel
    # off a spin's first read, and the kernel may also set the flag.
    flags = {points_to.origins(read.args[0]) for read in spins}
    for index, step in enumerate(steps):
        if step not in accesses:
            continue
        mode, sync = Mode.READ if step in pure_reads else step.mode, step.sync
        if step.sync and mode is not Mode.READ and step in fenced:
            sync |= Sync.AFTER_FENCE
        if step.sync and points_to.origins(step.args[0]) in flags:
            sync |= Sync.SPIN
        elif reads and step in after_spin:
            sync |= Sync.AFTER_SPIN
        steps[index] = step._replace(mode=mode, sync=sync)


def _is_global(step: Step, points_to: PointsTo) -> bool:
    """Return whether the step may address global memory, where other work can set a flag."""
    return any(origin.kind in ("root", "unknown") for origin in points_to.origins(step.args[0]))


class _SpinAnalysis:
    """The dependences and control flow from which spins are recognised.

    The `access`, `load` and `store` steps of one PTX instruction share an address register, so that
    register identifies the instruction.
    """

    def __init__(self, points_to: PointsTo, sync_accesses: list[Step]) -> None:
        """`sync_accesses` are the kernel's volatile and atomic accesses to global memory."""
        self._points_to, self._sync_accesses = points_to, sync_accesses
        self._spend = Budget(MAX_WORK).spend
        self._blocks = cfg.basic_blocks(promote_to_registers(points_to))
        targets = cfg.normal_successors(self._blocks)
        self._control_dependences = cfg.control_dependences(
            targets, cfg.post_dominators(targets, self._spend), self._spend
        )
        self._block_of: dict[Step, int] = {}  # the block of each reachable `access` step
        # For each register, the (block, step) of each step that writes it.
        self._writers: dict[Operand, list[tuple[int, Step]]] = defaultdict(list)
        for at, block in enumerate(self._blocks):
            for step in block.steps:
                if step.op == "access":
                    self._block_of[step] = at
                elif step.dest:
                    self._writers[step.dest].append((at, step))
        # By an instruction's address register: the registers that the instruction loads from global
        # memory, and the values that it stores.
        self._loaded_registers: dict[Operand, set[Operand]] = defaultdict(set)
        self._stored_values: dict[Operand, list[Operand]] = defaultdict(list)
        # For each register that is loaded from global memory, the register that holds the address.
        self._loaded_from: dict[Operand, Operand] = {}
        for step in points_to.kernel.steps:
            if step.op == "store":
                address, _, value = step.args
                self._stored_values[address].append(value)
            elif step.op == "load" and _is_global(step, points_to):
                self._loaded_registers[step.args[0]].add(step.dest)
                self._loaded_from[step.dest] = step.args[0]

    def only_reads(self, read: Step) -> bool:
        """Return whether the access leaves memory unchanged, as `atomicAdd(flag, 0)` does."""
        if read.operation not in ("add", "or"):
            return read.mode is Mode.READ
        # Adding or or-ing changes nothing if the value is just a copy of the literal 0.
        sources = self._data_dependences(self._stored_values[read.args[0]])
        is_copied = all(step.op in COPY_OPS for step in self._definitions(sources))
        return is_copied and {each for each in sources if each not in self._writers} == {0}

    def is_spin(self, read: Step, only_reads: bool) -> bool:
        """Return whether the access may be a spin. `only_reads` says that it changes nothing."""
        block_index = self._block_of.get(read)
        if block_index is None or not self._can_repeat(block_index, avoiding=set()):
            return False
        if not only_reads and (
            self._is_work_counter(read) or self._is_cas_retry(read) or self._is_table_probe(read)
        ):
            return False
        deciding = self._dependences_of_block(block_index)
        if deciding & self._loaded_registers[read.args[0]]:
            return True
        # One thread may read the flag for all, and pass the value on through shared memory or a
        # vote. The loop's condition is then opaque: the analysis cannot tell where it comes from.
        depends_on_opaque = any(
            step.op == "opaque" and step.dest not in self._loaded_from
            for step in self._definitions(deciding)
        )
        return depends_on_opaque and (only_reads or read.operation in ("cas", "exch"))

    def after_spins(self, spins: set[Step]) -> set[Step]:
        """Return the steps that can follow a spin, in its thread or in one that waits for it."""

        def may_wait(step: Step) -> bool:
            is_shared_flag = bool(step.sync) and not _is_global(step, self._points_to)
            return step in spins or step.op == "barrier" or is_shared_flag

        return self.after(may_wait) if spins else set()

    def after(self, is_start: Callable[[Step], bool]) -> set[Step]:
        """Return the steps that can run after a step for which `is_start` is true."""
        found, starts = set[Step](), []
        for at, block in enumerate(self._blocks):
            if rest := list(dropwhile(lambda step: not is_start(step), block.steps)):
                found.update(rest[1:])
                starts += self._successors(at)
        reached = cfg.reachable(starts, self._successors)
        return found.union(*(self._blocks[at].steps for at in reached))

    def addressed_by(self, loads: set[Step]) -> set[Step]:
        """Return the accesses whose address depends on one of the loads, as in `ring[*head]`."""
        users = defaultdict(list)
        for step in self._definitions(list(self._writers)):
            for operand in step.args:
                users[operand].append(step.dest)
        results = [each for load in loads for each in self._loaded_registers[load.args[0]]]
        derived = cfg.reachable(results, lambda register: users[register])
        return {access for access in self._block_of if access.args[0] in derived}

    def _is_work_counter(self, read: Step) -> bool:
        """Return whether the atomic takes work items from a counter, and so waits for nothing.

        The kernel moves such a counter one way only. It would move a semaphore both ways.
        """

        def direction(write: Step) -> tuple[str, bool]:
            """Return the atomic's operation, and whether its operand may be negative."""
            sources = self._data_dependences(self._stored_values[write.args[0]])
            is_negated = any(step.op == "sub" for step in self._definitions(sources))
            is_negative = any(isinstance(each, int) and each >> 31 for each in sources)
            return write.operation, is_negated or is_negative

        if read.operation not in ("add", "inc", "dec"):
            return False
        writes = (each for each in self._sync_accesses if each.mode is not Mode.READ)
        return {
            direction(each) for each in writes if self._has_same_origins(each.args[0], read)
        } == {direction(read)}

    def _is_cas_retry(self, read: Step) -> bool:
        """Return whether the atomic is a compare-and-swap that retries an update, and not a lock.

        A retry expects a value that was read from the same memory, and swaps in one computed from
        memory or from an argument. A lock swaps in a constant or a thread's index.
        """
        if read.operation != "cas":
            return False
        *expected, new = self._stored_values[read.args[0]]
        addresses = filter(None, map(self._loaded_from.get, self._data_dependences(expected)))
        sources = self._data_dependences([new])
        is_computed = not sources.isdisjoint(self._loaded_from) or any(
            step.op == "argument" for step in self._definitions(sources)
        )
        return is_computed and any(self._has_same_origins(each, read) for each in addresses)

    def _is_table_probe(self, read: Step) -> bool:
        """Return whether the atomic probes the slots of a hash table, and so is not waiting.

        A probe's address advances in every iteration, regardless of the value read.
        """
        sources = self._data_dependences(read.args)
        increments = {  # the blocks that add to a register on which the address depends
            at
            for register in sources
            for at, step in self._writers.get(register, ())
            if step.op == "add" and register in self._data_dependences(step.args)
        }
        ignores_result = sources.isdisjoint(self._loaded_registers[read.args[0]])
        return ignores_result and not self._can_repeat(self._block_of[read], avoiding=increments)

    def _has_same_origins(self, address: Operand, access: Step) -> bool:
        """Return whether both addresses may point into just the same places, such as one root."""
        return self._points_to.origins(address) == self._points_to.origins(access.args[0])

    def _successors(self, at: int) -> list[int]:
        self._spend(1)
        return [to for to in self._blocks[at].targets if to != END]

    def _can_repeat(self, block_index: int, avoiding: set[int]) -> bool:
        """Return whether the block can run again, by a path through none of `avoiding`."""

        def successors(at: int) -> list[int]:
            return [] if at in avoiding else self._successors(at)

        return block_index in cfg.reachable(successors(block_index), successors)

    def _definitions(self, registers: Iterable[Operand]) -> list[Step]:
        """Return the steps that write any of the registers."""
        return [step for each in registers for _, step in self._writers.get(each, ())]

    def _data_dependences(self, operands: Iterable[Operand]) -> set[Operand]:
        """Return the operands, and every register and literal that they are computed from."""

        def arguments(operand: Operand) -> list[Operand]:
            self._spend(1)
            return [each for step in self._definitions([operand]) for each in step.args]

        return cfg.reachable(operands, arguments)

    def _dependences_of_block(self, block_index: int) -> set[Operand]:
        """Return the registers (strings) and blocks (integers) that decide if a block runs."""

        def causes(node: Operand) -> list[Operand]:
            self._spend(1)
            if isinstance(node, int):
                blocks = self._control_dependences[node]
                operands = [self._blocks[at].test for at in blocks]
            else:
                blocks = [at for at, _ in self._writers.get(node, ())]
                operands = [each for step in self._definitions([node]) for each in step.args]
            return [*blocks, *(each for each in operands if isinstance(each, str))]

        return cfg.reachable([block_index], causes)
