"""Translates the instructions at which threads wait for each other: barriers, shuffles and votes.

Each becomes C that leaves its operands for the scheduler in `runtime/warps.c`, stops, and on
resuming works out its result.
"""

from __future__ import annotations

from collections.abc import Callable

from ..instructions import SHUFFLE_SOURCES, WARP_FORMULAS
from .compute import assign_all, evaluate
from .operands import FunctionTranslation
from .types import PREDICATE, U32, Instruction, NotCoveredError

_BARRIER_MODIFIERS = frozenset("cta sync arrive red popc and or aligned".split())
# For each form of `bar.red`, what a thread adds to the barrier's count, and the result.
_BARRIER_VOTES = {
    "popc": ("{}", "t->warp->votes"),
    "or": ("{}", "t->warp->votes != 0"),
    "and": ("!{}", "t->warp->votes == 0"),
}


def _meet(state: FunctionTranslation, mask: str, value: str = "0") -> str:
    """Return C that publishes a value, and waits for the lanes in the mask to do so too."""
    operands = f"t->value = {value}; t->group = {state.value(mask)} | 1u << LANE;"
    return f"{operands} {state.stop('AT_COLLECTIVE')}"


def _shuffle(state: FunctionTranslation, instruction: Instruction) -> str:
    formula = SHUFFLE_SOURCES[instruction.key()]
    target, value, lane, limits, mask = instruction.operands
    meeting = _meet(state, mask, state.value(value, 32))
    source = evaluate(formula, U32, ["0", state.value(lane), state.value(limits)])
    results = assign_all(state, target.split("|"), ["shuffled(t, source)", "source >= 0"])
    return f"{meeting} {{ int source = {source}; {results} }}"


def _vote(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `vote`, `match` and `redux`, whose results depend on all the lanes' operands."""
    formula, (kind,) = WARP_FORMULAS[instruction.key()], instruction.types
    if kind.is_float:
        raise NotCoveredError
    target, value, mask = instruction.operands
    operand = (PREDICATE if instruction.opcode == "vote" else kind).extended(state.value(value))
    meeting = _meet(state, mask, operand)
    own = f"{'s64' if kind.is_signed else 'u64'} a = t->value"
    results = assign_all(state, target.split("|"), ["result", "result != 0"])
    return f"{meeting} {{ {own}; u64 result = {formula}; {results} }}"


def _active_mask(state: FunctionTranslation, instruction: Instruction) -> str:
    return f"{state.stop('LOCKSTEP')} {state.assign(instruction.operands[0], 't->group')}"


def _barrier(state: FunctionTranslation, instruction: Instruction) -> str:
    if instruction.words == ("warp", "sync"):
        return _meet(state, instruction.operands[0])
    instruction.allow_only(_BARRIER_MODIFIERS)
    operands, vote, result = list(instruction.operands), "", ""
    for word in _BARRIER_VOTES.keys() & instruction.words:
        addend, outcome = _BARRIER_VOTES[word]
        predicate = PREDICATE.extended(state.value(operands.pop()))
        vote = f"block->barriers[id].votes += {addend.format(predicate)};"
        result = state.assign(operands.pop(0), outcome)
    number, *count = map(state.value, operands)
    expected = f"block->barriers[id].expected = {count[0]};" if count else ""
    bit = "BARRIERS + id" if "arrive" in instruction.words else "id"
    arrival = f"u32 id = {number} % BARRIERS; constants->warp->barriers |= 1u << ({bit});"
    return f"{{ {arrival} {expected} {vote} }} {state.stop('AT_BARRIER')} {result}"


TRANSLATORS: dict[str, Callable[[FunctionTranslation, Instruction], str]] = {
    "shfl": _shuffle,
    **dict.fromkeys(("vote", "match", "redux"), _vote),
    "activemask": _active_mask,
    **dict.fromkeys(("bar", "barrier"), _barrier),
}
