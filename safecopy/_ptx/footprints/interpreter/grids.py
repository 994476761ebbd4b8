"""Covers a launch's grid: many blocks at one leap where it can, and otherwise thread by thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod

import numpy as np

from ...._bytesets.byte_runs import Integers
from ..launches import Launch
from .affine import Counter, Linear, Value
from .thread_groups import Group

WIDTH = 1 << 15  # threads that are run side by side
FEW = 1 << 12  # threads that are not worth a leap
MAX_SHORT_LEAPS = 16

Box = tuple[range, ...]  # of blocks, along x, y and z


def sweep(launch: Launch) -> Iterator[Group]:
    """Every thread, once. Each group must have been run before the next is asked for."""
    size = prod(launch.block)
    boxes: list[Box] = [tuple(map(range, launch.grid))]
    remaining: list[Box] = []
    short_leaps = 0
    while boxes:
        box = boxes.pop()
        if short_leaps == MAX_SHORT_LEAPS or _count(box) * size <= FEW:
            remaining.append(box)
            continue
        counters = [Counter(len(side) - 1, axis - 3) for axis, side in enumerate(box)]
        blocks = [Linear(side[0], {each: 1}) for side, each in zip(box, counters, strict=True)]
        yield _group(launch, np.arange(size), blocks)
        done = tuple(side[: each.last + 1] for side, each in zip(box, counters, strict=True))
        short_leaps += _count(done) * size < WIDTH
        for axis in range(3):
            rest = (*done[:axis], box[axis][len(done[axis]) :], *box[axis + 1 :])
            boxes += [rest] if _count(rest) else []
    for box in sorted(remaining, key=_count):
        yield from _thread_by_thread(launch, box)


def _thread_by_thread(launch: Launch, box: Box) -> Iterator[Group]:
    size, count = prod(launch.block), _count(box)
    at_once = max(1, WIDTH // size)
    for chunk in _spread(-(-count // at_once)):
        first = chunk * at_once
        numbers = np.arange(first, min(first + at_once, count))
        blocks = [
            Linear(side[0] if len(side) == 1 else np.repeat(index + side[0], size))
            for side, index in zip(box, _unravel(numbers, [len(side) for side in box]), strict=True)
        ]
        yield _group(launch, np.arange(len(numbers) * size), blocks)


def _spread(count: int) -> Iterator[int]:
    """Both ends first, and then all over, in case the budget does not last."""
    yield count - 1
    stride = int(0.618 * count) + 1
    while gcd(stride, count - 1) > 1 and count > 1:
        stride += 1
    yield from (index * stride % (count - 1) for index in range(count - 1))


def _group(launch: Launch, threads: Integers, blocks: Sequence[Linear]) -> Group:
    size = prod(launch.block)
    registers: dict[str, Value] = {}
    for axis, index in enumerate(_unravel(np.arange(size), launch.block)):
        letter, is_flat = "xyz"[axis], launch.block[axis] == 1
        registers[f"%tid.{letter}"] = Linear(0 if is_flat else np.tile(index, len(threads) // size))
        registers[f"%ntid.{letter}"] = Linear(launch.block[axis])
        registers[f"%ctaid.{letter}"] = blocks[axis]
        registers[f"%nctaid.{letter}"] = Linear(launch.grid[axis])
    return Group(threads, registers)


def _unravel(numbers: Integers, sizes: Sequence[int]) -> list[Integers]:
    return [numbers // prod(sizes[:axis]) % size for axis, size in enumerate(sizes)]


def _count(box: Box) -> int:
    return prod(map(len, box))
