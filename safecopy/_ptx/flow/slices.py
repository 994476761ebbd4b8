"""Computes the program slice that determines which addresses a kernel accesses.

A *block* here is a basic block, identified by its index `at`. A branch is identified by the block
that it ends, and its *join* is the block where its paths meet again. An *assertion* is a branch of
which one side always traps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..budgets import Budget
from ..lowering.steps import Operand, Step
from . import control_flow as cfg
from .control_flow import END, BasicBlock

MAX_WORK = 3_000_000  # blocks and registers visited


class ProgramSlice:
    """The control-flow graph of a kernel, reduced to what its accesses depend on.

    It keeps the accesses, the steps that compute their addresses, and the branches that decide
    whether any of these run.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._spend = Budget(MAX_WORK).spend
        self.blocks = self._sliced(cfg.basic_blocks(steps))
        self.post_dominators = cfg.post_dominators(cfg.normal_successors(self.blocks), self._spend)
        self.predecessors = cfg.predecessors(block.targets for block in self.blocks)
        self.loops: dict[int, set[int]] = {}  # the blocks of each loop, by its header
        for header, predecessors in self.predecessors.items():
            if max(predecessors) >= header:  # only a loop's back edge leads to an earlier block
                self.loops[header] = cfg.loop_body(header, self.predecessors)
                self._spend(len(self.loops[header]))
        self.live = self._liveness()  # the registers that are live on entry to each block
        reads = (step for block in self.blocks for step in block.steps if step.op == "argument")
        # The (offset, size) of each kernel argument that the slice reads.
        self.arguments = sorted({(int(step.args[0]), step.bits // 8) for step in reads})

    def blocks_before_join(self, at: int) -> set[int]:
        """Return the blocks that may run after the branch at `at`, before its paths rejoin."""
        join = self.post_dominators[at]

        def successors(source: int) -> list[int]:
            return [to for to in self.blocks[source].targets if to not in (join, END)]

        return cfg.reachable(successors(at), successors)

    def _sliced(self, blocks: list[BasicBlock]) -> list[BasicBlock]:
        """Remove the steps and branches that no access depends on, and return the blocks left."""
        targets = cfg.normal_successors(blocks)
        joins = cfg.post_dominators(targets, self._spend)
        registers, branches = _dependences(
            blocks, cfg.control_dependences(targets, joins, self._spend)
        )
        for at, block in enumerate(blocks):
            block.steps = [s for s in block.steps if s.op == "access" or s.dest in registers]
            if at not in branches:  # neither side matters, so go straight to the join
                block.test, block.targets, block.passing_side = 0, (joins[at],), None
        for block in reversed(blocks):  # bypass the blocks that slicing has left empty
            block.targets = tuple(
                blocks[to].targets[0]
                if to != END and not blocks[to].steps and len(blocks[to].targets) == 1
                else to
                for to in block.targets
            )
        return cfg.in_reverse_postorder(blocks)

    def _liveness(self) -> dict[int, frozenset[str]]:
        live = dict.fromkeys([*range(len(self.blocks)), END], frozenset[str]())
        changed = True
        while changed:
            changed = False
            for at, block in reversed(list(enumerate(self.blocks))):
                needed = set(_registers([block.test])).union(*(live[to] for to in block.targets))
                for step in reversed(block.steps):
                    needed.discard(step.dest)
                    needed.update(_registers(step.args))
                self._spend(1 + len(block.steps) + len(needed) // 8)
                changed |= needed != live[at]
                live[at] = frozenset(needed)
        return live


def _dependences(
    blocks: Sequence[BasicBlock], control_dependences: dict[int, list[int]]
) -> tuple[set[str], set[int]]:
    """Return the registers and the branches that some access depends on."""
    writers = defaultdict(list)  # for each register, (block, operands) of each step that writes it
    for at, block in enumerate(blocks):
        for step in block.steps:
            if step.dest or step.op == "access":
                writers[step.dest].append((at, step.args))
    registers, branches, reached = set[str](), set[int](), set[int]()
    worklist = list(writers[""])  # the accesses, which have no `dest`
    # No block is control dependent on an assertion, but one that precedes an access is kept because
    # it may bound an index, or stop the launch.
    predecessors = cfg.predecessors(block.targets for block in blocks)
    for at in cfg.reachable((at for at, _ in worklist), lambda at: predecessors.get(at, ())):
        if blocks[at].passing_side is not None:
            branches.add(at)
            worklist.append((at, (blocks[at].test,)))
    while worklist:
        at, operands = worklist.pop()
        for register in set(_registers(operands)) - registers:
            registers.add(register)
            worklist += writers[register]
        if at not in reached:
            reached.add(at)
            for branch in control_dependences[at]:
                branches.add(branch)
                worklist.append((branch, (blocks[branch].test,)))
    return registers, branches


def _registers(operands: Iterable[Operand]) -> list[str]:
    return [operand for operand in operands if isinstance(operand, str)]
