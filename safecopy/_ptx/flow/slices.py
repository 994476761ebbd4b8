"""The part of a kernel that decides where it reaches: addresses, and the branches on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..budgets import Budget
from ..lowering.steps import Operand, Step
from . import control_flow as graph
from .control_flow import END, Block

MAX_WORK = 3_000_000  # blocks and registers visited


class Slice:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._spend = Budget(MAX_WORK).spend
        self.blocks = self._sliced(graph.cut(steps))
        self.joins = graph.joins(graph.ways_out(self.blocks), self._spend)
        self.sources = graph.sources(block.targets for block in self.blocks)
        self.loops: dict[int, set[int]] = {}  # by head
        for head, before in self.sources.items():
            if max(before) >= head:
                self.loops[head] = graph.loop(head, self.sources)
                self._spend(len(self.loops[head]))
        self.live = self._live()  # the registers that matter on entering each block
        reads = (step for block in self.blocks for step in block.steps if step.op == "argument")
        self.arguments = sorted({(int(step.args[0]), step.bits // 8) for step in reads})

    def between(self, at: int) -> set[int]:
        """The blocks that may run after a branch, before its paths have met again."""
        join = self.joins[at]

        def onward(source: int) -> list[int]:
            return [to for to in self.blocks[source].targets if to not in (join, END)]

        return graph.reach(onward(at), onward)

    def _sliced(self, blocks: list[Block]) -> list[Block]:
        targets = graph.ways_out(blocks)
        joins = graph.joins(targets, self._spend)
        registers, branches = _needed(blocks, graph.deciders(targets, joins, self._spend))
        for at, block in enumerate(blocks):
            block.steps = [s for s in block.steps if s.op == "access" or s.dest in registers]
            if at not in branches:
                block.test, block.targets, block.passes = 0, (joins[at],), None
        for block in reversed(blocks):  # pass over those that are left with nothing to do
            block.targets = tuple(
                blocks[to].targets[0]
                if to != END and not blocks[to].steps and len(blocks[to].targets) == 1
                else to
                for to in block.targets
            )
        return graph.in_order(blocks)

    def _live(self) -> dict[int, frozenset[str]]:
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


def _needed(blocks: Sequence[Block], deciders: dict[int, list[int]]) -> tuple[set[str], set[int]]:
    """The registers and the branches that some access depends on."""
    writers = defaultdict(list)
    for at, block in enumerate(blocks):
        for step in block.steps:
            if step.dest or step.op == "access":
                writers[step.dest].append((at, step.args))
    registers, branches, reached = set[str](), set[int](), set[int]()
    waiting = list(writers[""])
    # An assertion decides no block, but it may bound an index, or stop the launch.
    before = graph.sources(block.targets for block in blocks)
    for at in graph.reach((at for at, _ in waiting), lambda at: before.get(at, ())):
        if blocks[at].passes is not None:
            branches.add(at)
            waiting.append((at, (blocks[at].test,)))
    while waiting:
        at, operands = waiting.pop()
        for register in set(_registers(operands)) - registers:
            registers.add(register)
            waiting += writers[register]
        for branch in () if at in reached else deciders[at]:
            branches.add(branch)
            waiting.append((branch, (blocks[branch].test,)))
        reached.add(at)
    return registers, branches


def _registers(operands: Iterable[Operand]) -> list[str]:
    return [operand for operand in operands if isinstance(operand, str)]
