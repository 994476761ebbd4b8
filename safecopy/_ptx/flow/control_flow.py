"""Builds the control-flow graph, and finds its loops, post-dominators and control dependences.

A basic block is identified by its index in the list of blocks, often named `at`. Its *targets* are
the blocks that can run next. An *assertion* is a block with two targets, of which exactly one
always leads to a trap. `spend` charges work to a budget, and raises an error if it runs out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..lowering.steps import Operand, Step
from ..syntax.parser import UnsupportedPtxError

Node = TypeVar("Node")

END = 1 << 30  # the index of the virtual exit block, where every thread ends
MAX_BASIC_BLOCKS = 20_000


@dataclass
class BasicBlock:
    """Steps that run in sequence, followed by a jump to one target or a branch between two."""

    steps: list[Step] = field(default_factory=list)
    test: Operand = 0  # with two targets, the first follows if this is 0, else the second
    targets: tuple[int, ...] = (END,)
    fails: bool = False  # every path from this block ends in a trap
    passing_side: int | None = None  # for an assertion, the index in `targets` that does not fail


def basic_blocks(steps: Iterable[Step]) -> list[BasicBlock]:
    """Split the steps into basic blocks, in reverse postorder."""
    blocks = [BasicBlock()]
    labels: dict[str, int] = {}  # the block that starts at each label
    jumps: list[tuple[BasicBlock, str]] = []  # targets to add once all labels are known
    for step in steps:
        if step.op not in ("label", "jump", "branch", "exit", "trap"):
            blocks[-1].steps.append(step)
            continue
        last = blocks[-1]
        if step.op == "label":
            labels[step.note], last.targets = len(blocks), (len(blocks),)
        elif step.op == "branch":
            last.test, last.targets = step.args[0], (len(blocks),)
        elif step.op == "jump":
            last.targets = ()
        last.fails = step.op == "trap"
        if step.op in ("jump", "branch"):
            jumps.append((last, step.note))
        blocks.append(BasicBlock())
    for block, label in jumps:
        if label not in labels:
            raise UnsupportedPtxError
        block.targets += (labels[label],)
    return _mark_assertions(in_reverse_postorder(blocks))


def _mark_assertions(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Set `fails` and `passing_side` on blocks that are in reverse postorder, and return them."""
    for block in reversed(blocks):
        failing = [to != END and blocks[to].fails for to in block.targets]
        block.fails |= all(failing)
        if any(failing) and not block.fails:
            block.passing_side = failing.index(False)
    return blocks


def in_reverse_postorder(blocks: Sequence[BasicBlock]) -> list[BasicBlock]:
    """Return the reachable blocks, renumbered so that only a loop's back edge leads backwards."""
    order = _postorder(0, lambda at: [to for to in blocks[at].targets if to != END])[::-1]
    if len(order) > MAX_BASIC_BLOCKS:
        raise UnsupportedPtxError
    numbers = {old: new for new, old in enumerate(order)} | {END: END}
    return [
        replace(blocks[at], targets=tuple(numbers[to] for to in blocks[at].targets)) for at in order
    ]


def predecessors(targets: Iterable[Iterable[int]]) -> dict[int, list[int]]:
    """Map each block to its predecessors, given the targets of each block."""
    found: dict[int, list[int]] = {}
    for at, each in enumerate(targets):
        for to in each:
            found.setdefault(to, []).append(at)
    return found


def reachable(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the nodes of any graph that are reachable from `starts`, including `starts`."""
    found = set(starts)
    worklist = list(found)
    while worklist:
        new = set(successors(worklist.pop())) - found
        found |= new
        worklist += new
    return found


def normal_successors(blocks: Sequence[BasicBlock]) -> list[tuple[int, ...]]:
    """Return each block's targets, on the assumption that no assertion fails.

    A block from which no path reaches `END` gets `END` as an extra target, so that every block has
    a post-dominator.
    """
    targets = [
        b.targets if b.passing_side is None else (b.targets[b.passing_side],) for b in blocks
    ]
    predecessors_of = predecessors(targets)
    can_exit = reachable([END], lambda at: predecessors_of.get(at, ()))
    return [each + (() if at in can_exit else (END,)) for at, each in enumerate(targets)]


def post_dominators(
    targets: Sequence[Sequence[int]], spend: Callable[[int], None]
) -> dict[int, int]:
    """Map each block to its immediate post-dominator, where the paths from it first rejoin.

    This is the iterative algorithm of Cooper, Harvey and Kennedy, on the reversed graph.
    """
    predecessors_of = predecessors(targets)
    order = _postorder(END, lambda at: predecessors_of.get(at, ()))
    rank = {at: index for index, at in enumerate(order)}
    found, changed = {END: END}, True
    while changed:
        changed = False
        for at in order[-2::-1]:  # reverse postorder, without `END`
            join, *others = (to for to in targets[at] if to in found)
            for other in others:
                while join != other:
                    spend(1)
                    join, other = (
                        (found[join], other) if rank[join] < rank[other] else (join, found[other])
                    )
            changed |= found.get(at) != join
            found[at] = join
        spend(len(order))
    return found


def control_dependences(
    targets: Sequence[Sequence[int]], joins: Mapping[int, int], spend: Callable[[int], None]
) -> dict[int, list[int]]:
    """Map each block to the branches that decide whether it runs.

    A branch is identified by the block that it ends. `joins` is the result of `post_dominators`.
    """
    found: dict[int, list[int]] = {at: [] for at in range(len(targets))}
    for at, each in enumerate(targets):
        for to in each:
            while to != joins[at]:
                spend(1)
                found[to].append(at)
                to = joins[to]
    return found


def loop_body(header: int, predecessors_of: Mapping[int, Sequence[int]]) -> set[int]:
    """Return the blocks of the loop at `header`: the header, and later blocks that lead to it."""
    return reachable(
        [header], lambda at: (source for source in predecessors_of.get(at, ()) if source >= header)
    )


def _postorder(start: int, successors: Callable[[int], Iterable[int]]) -> list[int]:
    order, seen, path = [], {start}, [(start, iter(successors(start)))]
    while path:
        current, remaining = path[-1]
        following = next((at for at in remaining if at not in seen), None)
        if following is None:
            order.append(current)
            path.pop()
        else:
            seen.add(following)
            path.append((following, iter(successors(following))))
    return order
