"""Divides a launch's grid into groups of threads for the interpreter.

Where possible, one block is run with induction variables for its indices, and so stands for a whole
*box* of blocks: a range of indices along each of x, y and z. That is an *affine run*. Running it
shortens the variables to the blocks that behave alike, and the rest of the box is tried again.
Small boxes are run *thread by thread*, with an array element for every thread of every block.

For example, with `if (i < n)` in a grid of 1000 blocks, one affine run covers the blocks that are
wholly below `n`, another the block that contains `n`, and a third the blocks above it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod

import numpy as np

from ...._bytesets.byte_runs import Integers
from ..launches import Launch
from .affine import Affine, InductionVariable, Value
from .thread_groups import ThreadGroup

THREADS_PER_GROUP = 1 << 15  # the threads that are run side by side
MIN_AFFINE_THREADS = 1 << 12  # a box with no more threads than this is run thread by thread
# Affine runs are abandoned after this many have each covered less than one group's threads.
MAX_SHORT_AFFINE_RUNS = 16
MAX_BLOCK_THREADS = 1 << 12  # more than any device allows
MAX_GRID_BLOCKS = 1 << 62

Box = tuple[range, ...]  # ranges of block indices along x, y and z


def can_be_covered(launch: Launch) -> bool:
    return prod(launch.block) <= MAX_BLOCK_THREADS and prod(launch.grid) <= MAX_GRID_BLOCKS


def last_block(launch: Launch) -> ThreadGroup:
    """Return the threads of the block that has the highest index on every axis."""
    blocks = [Affine(length - 1) for length in launch.grid]
    return _make_group(launch, np.arange(prod(launch.block)), blocks)


def cover_grid(launch: Launch) -> Iterator[ThreadGroup]:
    """Yield groups that together cover every thread once.

    The caller must run each group before asking for the next, because running a group shortens its
    induction variables, which determines how many blocks it covered.
    """
    size = prod(launch.block)
    boxes: list[Box] = [tuple(map(range, launch.grid))]
    remaining: list[Box] = []
    short_runs = 0
    while boxes:
        box = boxes.pop()
        if short_runs == MAX_SHORT_AFFINE_RUNS or _block_count(box) * size <= MIN_AFFINE_THREADS:
            remaining.append(box)
            continue
        # The depths are negative, so that block indices take priority over any loop's variable.
        induction_vars = [
            InductionVariable(len(side) - 1, axis - 3) for axis, side in enumerate(box)
        ]
        blocks = [
            Affine(side[0], {each: 1}) for side, each in zip(box, induction_vars, strict=True)
        ]
        yield _make_group(launch, np.arange(size), blocks)
        done = tuple(side[: each.last + 1] for side, each in zip(box, induction_vars, strict=True))
        short_runs += _block_count(done) * size < THREADS_PER_GROUP
        # What is left of the box forms at most three boxes, one for each axis.
        for axis in range(3):
            rest = (*done[:axis], box[axis][len(done[axis]) :], *box[axis + 1 :])
            boxes += [rest] if _block_count(rest) else []
    for box in sorted(remaining, key=_block_count):
        yield from _thread_by_thread(launch, box)


def _thread_by_thread(launch: Launch, box: Box) -> Iterator[ThreadGroup]:
    """Yield groups of whole blocks that cover the box, without induction variables."""
    size, count = prod(launch.block), _block_count(box)
    at_once = max(1, THREADS_PER_GROUP // size)
    for chunk in _scattered_order(-(-count // at_once)):
        first = chunk * at_once
        numbers = np.arange(first, min(first + at_once, count))
        blocks = [
            Affine(side[0] if len(side) == 1 else np.repeat(index + side[0], size))
            for side, index in zip(box, _unravel(numbers, [len(side) for side in box]), strict=True)
        ]
        yield _make_group(launch, np.arange(len(numbers) * size), blocks)


def _scattered_order(count: int) -> Iterator[int]:
    """Yield `range(count)` with both ends first and the rest scattered.

    If the budget runs out, the part that was run is then spread over the whole grid.
    """
    yield count - 1
    # Stepping by the golden ratio spreads the indices evenly. A stride that is coprime to
    # `count - 1` reaches each index once.
    stride = int(0.618 * count) + 1
    while gcd(stride, count - 1) > 1 and count > 1:
        stride += 1
    yield from (index * stride % (count - 1) for index in range(count - 1))


def _make_group(launch: Launch, threads: Integers, blocks: Sequence[Affine]) -> ThreadGroup:
    """Return a group with its special registers set. `blocks` holds `ctaid` for x, y and z."""
    size = prod(launch.block)
    registers: dict[str, Value] = {}
    for axis, index in enumerate(_unravel(np.arange(size), launch.block)):
        letter, is_flat = "xyz"[axis], launch.block[axis] == 1
        registers[f"%tid.{letter}"] = Affine(0 if is_flat else np.tile(index, len(threads) // size))
        registers[f"%ntid.{letter}"] = Affine(launch.block[axis])
        registers[f"%ctaid.{letter}"] = blocks[axis]
        registers[f"%nctaid.{letter}"] = Affine(launch.grid[axis])
    return ThreadGroup(threads, registers)


def _unravel(numbers: Integers, sizes: Sequence[int]) -> list[Integers]:
    """Convert linear indices to one array of coordinates for each axis, with x varying fastest."""
    return [numbers // prod(sizes[:axis]) % size for axis, size in enumerate(sizes)]


def _block_count(box: Box) -> int:
    return prod(map(len, box))
