"""The control-flow graph: blocks, their order, their loops, and where branches meet again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..lowering.steps import Operand, Step
from ..syntax.parser import UnreadableError

Node = TypeVar("Node")

END = 1 << 30  # the block after the last, where every thread ends
MAX_BLOCKS = 20_000


@dataclass
class Block:
    steps: list[Step] = field(default_factory=list)
    test: Operand = 0  # which of two targets follows: the second, unless this is 0
    targets: tuple[int, ...] = (END,)
    fails: bool = False  # every path from it ends in a trap
    passes: int | None = None  # of an assertion's two targets, the one that does not fail


def cut(steps: Iterable[Step]) -> list[Block]:
    blocks, labels, jumps = [Block()], {}, []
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
        blocks.append(Block())
    for block, label in jumps:
        if label not in labels:
            raise UnreadableError
        block.targets += (labels[label],)
    return _with_assertions(in_order(blocks))


def _with_assertions(blocks: list[Block]) -> list[Block]:
    for block in reversed(blocks):
        failing = [to != END and blocks[to].fails for to in block.targets]
        block.fails |= all(failing)
        if any(failing) and not block.fails:
            block.passes = failing.index(False)
    return blocks


def in_order(blocks: Sequence[Block]) -> list[Block]:
    """Those that can be reached, numbered so that only a loop leads backwards."""
    order = _postorder(0, lambda at: [to for to in blocks[at].targets if to != END])[::-1]
    if len(order) > MAX_BLOCKS:
        raise UnreadableError
    numbers = {old: new for new, old in enumerate(order)} | {END: END}
    return [
        replace(blocks[at], targets=tuple(numbers[to] for to in blocks[at].targets)) for at in order
    ]


def sources(targets: Iterable[Iterable[int]]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for at, each in enumerate(targets):
        for to in each:
            found.setdefault(to, []).append(at)
    return found


def reach(starts: Iterable[Node], onward: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(onward(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def ways_out(blocks: Sequence[Block]) -> list[tuple[int, ...]]:
    """Each block's targets, if assertions hold. One from which no thread ends has END as well."""
    targets = [b.targets if b.passes is None else (b.targets[b.passes],) for b in blocks]
    before = sources(targets)
    ending = reach([END], lambda at: before.get(at, ()))
    return [each + (() if at in ending else (END,)) for at, each in enumerate(targets)]


def joins(targets: Sequence[Sequence[int]], spend: Callable[[int], None]) -> dict[int, int]:
    """For each block, the first that every path from it goes through: its post-dominator."""
    before = sources(targets)
    order = _postorder(END, lambda at: before.get(at, ()))
    rank = {at: index for index, at in enumerate(order)}
    found, changed = {END: END}, True
    while changed:
        changed = False
        for at in order[-2::-1]:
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


def deciders(
    targets: Sequence[Sequence[int]], joins: Mapping[int, int], spend: Callable[[int], None]
) -> dict[int, list[int]]:
    """For each block, the branches that decide whether it runs."""
    found: dict[int, list[int]] = {at: [] for at in range(len(targets))}
    for at, each in enumerate(targets):
        for to in each:
            while to != joins[at]:
                spend(1)
                found[to].append(at)
                to = joins[to]
    return found


def loop(head: int, before: Mapping[int, Sequence[int]]) -> set[int]:
    """The blocks from which a thread can come back to `head`."""
    return reach([head], lambda at: (source for source in before.get(at, ()) if source >= head))


def _postorder(start: int, onward: Callable[[int], Iterable[int]]) -> list[int]:
    order, seen, path = [], {start}, [(start, iter(onward(start)))]
    while path:
        following = next((at for at in path[-1][1] if at not in seen), None)
        if following is None:
            order.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(onward(following))))
    return order
