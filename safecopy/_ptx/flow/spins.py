"""Finds where a kernel spins on a flag, and which of its accesses can come after that.

A spin is a volatile or atomic read whose value decides whether it is made again. It can hold a
kernel back until other work has signalled, which no stream or event shows. Three such loops make
their own progress and are not spins: taking work from a counter, retrying an `atomicCAS` with the
value that it returned, and probing one slot of a table after another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import dropwhile

from ..._tracking import Mode
from ..budgets import Budget, BudgetSpentError
from ..lowering.steps import Operand, Step, Sync
from ..syntax.parser import UnreadableError
from . import control_flow as graph
from .control_flow import END
from .local_memory import promote
from .points_to import Flow

MAX_WORK = 3_000_000  # blocks and registers visited

_COPIES = ("mov", "wrap")


def mark_signalling(flow: Flow) -> None:
    """Adds `SPIN`, `AFTER_SPIN` and `AFTER_FENCE` to the kernel's accesses."""
    steps = flow.program.steps
    accesses = {step for step in steps if step.op == "access" and _is_global(step, flow)}
    strong = [step for step in steps if step.sync and step in accesses]
    if not strong:
        return
    loaded = {step.args[0] for step in steps if step.op == "load"}
    reads = [step for step in strong if step.args[0] in loaded]
    try:
        code = _Code(flow, strong)
        loads = set(filter(code.only_reads, reads))
        spins = {read for read in reads if code.spins(read, read in loads)}
        held_back = code.after_spins(spins) | code.placed_by(loads)
        fenced = code.after(lambda step: step.op == "fence")
    except (UnreadableError, BudgetSpentError):
        loads, spins, held_back, fenced = set(), set(reads), accesses, accesses
    # The compiler may peel off a spin's first read, and the kernel may set the flag as well.
    flags = {flow.of(read.args[0]) for read in spins}
    for index, step in enumerate(steps):
        if step not in accesses:
            continue
        mode, sync = Mode.READ if step in loads else step.mode, step.sync
        if step.sync and mode is not Mode.READ and step in fenced:
            sync |= Sync.AFTER_FENCE
        if step.sync and flow.of(step.args[0]) in flags:
            sync |= Sync.SPIN
        elif reads and step in held_back:
            sync |= Sync.AFTER_SPIN
        steps[index] = step._replace(mode=mode, sync=sync)


def _is_global(step: Step, flow: Flow) -> bool:
    return any(origin.kind in ("root", "unknown") for origin in flow.of(step.args[0]))


class _Code:
    """The load, the stores and the access of one instruction share their address register."""

    def __init__(self, flow: Flow, strong: list[Step]) -> None:
        """`strong` are the volatile and atomic accesses."""
        self._flow, self._strong, self._spend = flow, strong, Budget(MAX_WORK).spend
        self._blocks = graph.cut(promote(flow))
        targets = graph.ways_out(self._blocks)
        self._deciders = graph.deciders(targets, graph.joins(targets, self._spend), self._spend)
        self._homes: dict[Step, int] = {}  # the block of each access
        self._writers: dict[Operand, list[tuple[int, Step]]] = defaultdict(list)
        for at, block in enumerate(self._blocks):
            for step in block.steps:
                if step.op == "access":
                    self._homes[step] = at
                elif step.dest:
                    self._writers[step.dest].append((at, step))
        self._results: dict[Operand, set[Operand]] = defaultdict(set)
        self._operands: dict[Operand, list[Operand]] = defaultdict(list)
        self._loaded_from: dict[Operand, Operand] = {}
        for step in flow.program.steps:
            if step.op == "store":
                self._operands[step.args[0]].append(step.args[2])
            elif step.op == "load" and _is_global(step, flow):
                self._results[step.args[0]].add(step.dest)
                self._loaded_from[step.dest] = step.args[0]

    def only_reads(self, read: Step) -> bool:
        """`atomicAdd(flag, 0)` is the old way to write an atomic load."""
        if read.operation not in ("add", "or"):
            return read.mode is Mode.READ
        sources = self._sources(self._operands[read.args[0]])
        is_copied = all(step.op in _COPIES for step in self._steps_of(sources))
        return is_copied and {each for each in sources if each not in self._writers} == {0}

    def spins(self, read: Step, only_reads: bool) -> bool:
        home = self._homes.get(read)
        if home is None or not self._repeats(home, avoiding=set()):
            return False
        if not only_reads and (self._counts(read) or self._retries(read) or self._probes(read)):
            return False
        deciding = self._deciding(home)
        if deciding & self._results[read.args[0]]:
            return True
        # One thread may read the flag for all, and pass it on by shared memory or a vote.
        is_hidden = any(
            step.op == "opaque" and step.dest not in self._loaded_from
            for step in self._steps_of(deciding)
        )
        return is_hidden and (only_reads or read.operation in ("cas", "exch"))

    def after_spins(self, spins: set[Step]) -> set[Step]:
        """What can follow a spin, in its own thread or in one that waits for that thread."""

        def may_wait(step: Step) -> bool:
            is_on_chip = bool(step.sync) and not _is_global(step, self._flow)
            return step in spins or step.op == "barrier" or is_on_chip

        return self.after(may_wait) if spins else set()

    def after(self, is_start: Callable[[Step], bool]) -> set[Step]:
        found, starts = set[Step](), []
        for at, block in enumerate(self._blocks):
            if rest := list(dropwhile(lambda step: not is_start(step), block.steps)):
                found.update(rest[1:])
                starts += self._onward(at)
        reached = graph.reach(starts, self._onward)
        return found.union(*(self._blocks[at].steps for at in reached))

    def placed_by(self, loads: set[Step]) -> set[Step]:
        """The accesses whose address comes from one of the loads, as in `ring[*head]`."""
        users = defaultdict(list)
        for step in self._steps_of(list(self._writers)):
            for operand in step.args:
                users[operand].append(step.dest)
        results = [each for load in loads for each in self._results[load.args[0]]]
        derived = graph.reach(results, lambda register: users[register])
        return {access for access in self._homes if access.args[0] in derived}

    def _counts(self, read: Step) -> bool:
        """Does the kernel move this counter in one direction only? A semaphore goes both ways."""

        def direction(write: Step) -> tuple[str, bool]:
            sources = self._sources(self._operands[write.args[0]])
            is_negated = any(step.op == "sub" for step in self._steps_of(sources))
            is_negative = any(isinstance(each, int) and each >> 31 for each in sources)
            return write.operation, is_negated or is_negative

        if read.operation not in ("add", "inc", "dec"):
            return False
        writes = (each for each in self._strong if each.mode is not Mode.READ)
        return {direction(each) for each in writes if self._is_alike(each.args[0], read)} == {
            direction(read)
        }

    def _retries(self, read: Step) -> bool:
        """Does it swap what it has read for data? A lock swaps in a constant or a thread's id."""
        if read.operation != "cas":
            return False
        *expected, new = self._operands[read.args[0]]
        addresses = filter(None, map(self._loaded_from.get, self._sources(expected)))
        sources = self._sources([new])
        is_computed = not sources.isdisjoint(self._loaded_from) or any(
            step.op == "argument" for step in self._steps_of(sources)
        )
        return is_computed and any(self._is_alike(each, read) for each in addresses)

    def _probes(self, read: Step) -> bool:
        """Does its address move on each time round, whatever it has read?"""
        sources = self._sources(read.args)
        increments = {
            at
            for register in sources
            for at, step in self._writers.get(register, ())
            if step.op == "add" and register in self._sources(step.args)
        }
        is_steady = sources.isdisjoint(self._results[read.args[0]])
        return is_steady and not self._repeats(self._homes[read], avoiding=increments)

    def _is_alike(self, address: Operand, access: Step) -> bool:
        return self._flow.of(address) == self._flow.of(access.args[0])

    def _onward(self, at: int) -> list[int]:
        self._spend(1)
        return [to for to in self._blocks[at].targets if to != END]

    def _repeats(self, home: int, avoiding: set[int]) -> bool:
        def onward(at: int) -> list[int]:
            return [] if at in avoiding else self._onward(at)

        return home in graph.reach(onward(home), onward)

    def _steps_of(self, registers: Iterable[Operand]) -> list[Step]:
        return [step for each in registers for _, step in self._writers.get(each, ())]

    def _sources(self, operands: Iterable[Operand]) -> set[Operand]:
        """These, and all that they are computed from."""

        def arguments(operand: Operand) -> list[Operand]:
            self._spend(1)
            return [each for step in self._steps_of([operand]) for each in step.args]

        return graph.reach(operands, arguments)

    def _deciding(self, home: int) -> set[Operand]:
        """The registers that decide whether a block runs, and the numbers of the blocks that do."""

        def causes(node: Operand) -> list[Operand]:
            self._spend(1)
            if isinstance(node, int):
                blocks = self._deciders[node]
                operands = [self._blocks[at].test for at in blocks]
            else:
                blocks = [at for at, _ in self._writers.get(node, ())]
                operands = [each for step in self._steps_of([node]) for each in step.args]
            return [*blocks, *(each for each in operands if isinstance(each, str))]

        return graph.reach([home], causes)
