"""Chooses the copies that get page guards outside debug mode.

The first few copies of each line and of each allocation are chosen, and then a falling share of
each line's copies. The choice depends only on counts, so a repeated run chooses the same copies.
"""

from __future__ import annotations

from typing import Final

from .._tracking import Allocation, CallSite

FIRST_OF_A_LINE: Final = 16
FIRST_OF_AN_ALLOCATION: Final = 4
# A line that keeps getting new allocations, as from a pool, has only this many chosen for them.
MAX_FOR_NEW_ALLOCATIONS: Final = 128
MAX_LINES: Final = 4096

_SEED: Final = 2_654_435_761  # a prime whose multiples are spread evenly over any small modulus


class _Line:
    def __init__(self, site: CallSite | None) -> None:
        self.site = site  # keeps the code object alive, so that its id is not reused
        self.count = 0
        self.next_chosen = 1
        self.chosen_for_new_allocations = 0


_lines: Final[dict[int, _Line]] = {}


def _line_at(site: CallSite | None) -> _Line:
    # An integer key is faster than `site` itself. Addresses take fewer than 48 bits.
    key = 0 if site is None else id(site.code) + (site.offset << 48)
    if site is not None and site.helper is not None:
        key += 3 * (id(site.helper.code) + (site.helper.offset << 32))
    line = _lines.get(key)
    if line is None:
        if len(_lines) >= MAX_LINES:
            _lines.clear()
        line = _lines[key] = _Line(site)
    return line


def is_chosen(site: CallSite | None, allocation: Allocation | None) -> bool:
    """Count one execution of the call at `site`, and return whether to guard its memory."""
    line = _line_at(site)
    line.count = count = line.count + 1
    is_new_allocation = False
    if allocation is not None:
        allocation.transfers += 1
        is_new_allocation = allocation.transfers <= FIRST_OF_AN_ALLOCATION
    if count >= line.next_chosen:
        # The mean gap is `count / FIRST_OF_A_LINE`. It varies, so that it cannot stay in step with
        # a loop that races only on every second or every tenth pass.
        spread = 2 * count // FIRST_OF_A_LINE - 1
        line.next_chosen = count + 1 + (count * _SEED // 256 % spread if spread > 0 else 0)
        return True
    if is_new_allocation and line.chosen_for_new_allocations < MAX_FOR_NEW_ALLOCATIONS:
        line.chosen_for_new_allocations += 1
        return True
    return False
