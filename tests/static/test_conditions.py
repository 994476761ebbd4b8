"""Random conditions, with names and assumptions, against their truth tables."""

import random

import pytest

from safecopy._static.state.conditions import FALSE, Logic

VARIABLES = 10
ROWS = range(1 << VARIABLES)
COLUMNS = [sum(1 << row for row in ROWS if row >> bit & 1) for bit in range(VARIABLES)]
ALL = (1 << len(ROWS)) - 1


def conditions(rng, logic):
    """Pairs of a condition and its truth table, as the bits of an integer."""
    made = [(logic.fresh(), column) for column in COLUMNS]
    for _ in range(60):
        (a, rows), (b, other_rows) = rng.choice(made), rng.choice(made[-8:])
        if rng.random() < 0.5:
            new = logic.either(logic.both(a, -b), logic.both(-a, b)), rows ^ other_rows
        else:
            new = logic.both(a, -b), rows & ~other_rows
        made.append((rng.choice([logic.named, logic.shortened, int])(new[0]), new[1]))
    return made


@pytest.mark.parametrize("seed", range(20))
def test_can_hold_is_exact(seed):
    rng, logic = random.Random(seed), Logic()
    logic.allowance = 10**7
    made, allowed = conditions(rng, logic), ALL
    for condition, rows in rng.sample(made, 3):
        if allowed & rows:
            logic.assumptions.append(condition)
            allowed &= rows
    for _ in range(100):
        (a, rows), (b, other_rows) = rng.sample(made, 2)
        assert logic.overlap(a, b) == (logic.both(a, b) != FALSE)
        assert logic.can_hold(logic.both(a, b)) == bool(rows & other_rows & allowed)
