"""Translates loads, stores and atomics, each with a check of its address.

An atomic becomes a plain load and store. That is enough, since the threads of a block take turns on
one core, and a kernel with atomics outside shared memory runs all its blocks on that core.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ..instructions import ATOMIC_FORMULAS
from ..lowering.used_bytes import UsedBytes
from ..syntax.literals import integer
from ..syntax.parser import elements
from .compute import assign_all, evaluate, float_result
from .operands import FunctionTranslation
from .types import Instruction, NotCoveredError

# The `Space` in `launch.h` for each of PTX's state spaces.
_SPACES = {
    "global": "GLOBAL",
    "const": "GLOBAL",
    "shared": "SHARED",
    "local": "LOCAL",
    "param": "PARAM",
}
# Modifiers of an access through which one thread may signal to another.
SIGNALLING = frozenset("volatile relaxed acquire release acq_rel cv wt".split())
_SCOPES_AND_HINTS = frozenset("weak cta cluster gpu sys nc ca cg cs lu wb L1 L2 v2 v4 v8".split())
_ACCESS_MODIFIERS = frozenset(_SPACES) | SIGNALLING | _SCOPES_AND_HINTS
_VERBS = {"READ": "reads", "WRITE": "writes", "ATOMIC": "updates"}


def _pointer(
    state: FunctionTranslation, space: str, address: str, size: int, mode: str, used_bytes: str = ""
) -> str:
    """Return C for a pointer to `size` bytes at an operand such as `[%rd1+8]`, once it is checked.

    `used_bytes` is C for a mask of the bytes that count. By default, all do.
    """
    base, _, offset = address.strip("[]").partition("+")
    start = integer(offset or "0")
    place = state.place(base, fixed_end=(start or 0) + size)
    is_writable = not (state.is_kernel and base in state.parameters)
    if (
        place
        and start is not None
        and 0 <= start <= place[1] - size
        and (is_writable or mode == "READ")
    ):
        return f"{place[0]} + {start}"
    if (variable := state.variable(base)) and variable.space == "shared":
        space = "SHARED"
    access = f"{_VERBS[mode]} {size} byte{'s' * (size > 1)}"
    point = state.point(access, space == "SHARED", mode=mode.lower())
    arguments = f"{state.value(address)}, {size}, {used_bytes or (1 << size) - 1}"
    if space == "SHARED":
        return f"checked_shared(t, block, constants, {arguments}, {point})"
    state.kernel.cache_count += 1
    return (
        f"checked(t, block, {state.kernel.cache_count - 1}, {arguments}, {space}, {mode}, {point})"
    )


def space_of(instruction: Instruction) -> str:
    return next((_SPACES[each] for each in instruction.words if each in _SPACES), "GENERIC")


def _before_access(state: FunctionTranslation, instruction: Instruction) -> str:
    """Note an access that may signal to another block, and return C for any stop before it."""
    may_signal = instruction.opcode in ("atom", "red") or SIGNALLING.intersection(instruction.words)
    if may_signal and space_of(instruction) in ("GLOBAL", "GENERIC"):
        state.kernel.needs_block_order = True
    return state.stop("LOCKSTEP") if "volatile" in instruction.words else ""


def translate_load(state: FunctionTranslation, instruction: Instruction, used: UsedBytes) -> str:
    instruction.allow_only(_ACCESS_MODIFIERS)
    (kind,), targets = instruction.types, elements(instruction.operands[0])
    stop, space = _before_access(state, instruction), space_of(instruction)
    used_bytes = (
        str(sum(1 << at for at in used.of(instruction.statement))) if space != "PARAM" else ""
    )
    size = kind.size * len(targets)
    pointer = _pointer(state, space, instruction.operands[1], size, "READ", used_bytes)
    values = [kind.extended(f"load(p + {at}, {kind.size})") for at in range(0, size, kind.size)]
    return f"{stop} {{ char *p = {pointer}; {assign_all(state, targets, values)} }}"


def _store(state: FunctionTranslation, instruction: Instruction) -> str:
    instruction.allow_only(_ACCESS_MODIFIERS)
    (kind,), sources = instruction.types, elements(instruction.operands[1])
    stop, size = _before_access(state, instruction), kind.size * len(sources)
    pointer = _pointer(state, space_of(instruction), instruction.operands[0], size, "WRITE")
    stores = (
        f"store(p + {index * kind.size}, {state.value(source, kind.bits)}, {kind.size});"
        for index, source in enumerate(sources)
    )
    return f"{stop} {{ char *p = {pointer}; {' '.join(stores)} }}"


def _atomic(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `atom`, and `red`, which is an `atom` with no result."""
    (operation,) = set(instruction.words) - _ACCESS_MODIFIERS - {"noftz"}
    (kind,), operands = instruction.types, list(instruction.operands)
    targets = elements(operands.pop(0)) if instruction.opcode == "atom" else []
    address, sources, space = operands[0], elements(operands[1]), space_of(instruction)
    stop, updates = _before_access(state, instruction), []
    pointer = _pointer(state, space, address, kind.size * len(sources), "ATOMIC")
    for index, source in enumerate(sources):
        inputs = [f"old{index}", state.value(source, kind.bits)]
        if operation == "cas":
            inputs.append(state.value(operands[2], kind.bits))
        if not kind.is_float:
            new = evaluate(ATOMIC_FORMULAS[operation], kind, inputs)
        else:
            new = float_result(operation, (), kind, inputs)
        if kind.name == "f32":  # it flushes subnormal numbers, except in shared memory
            flushed = float_result(operation, ("ftz",), kind, inputs)
            new = f"is_shared(block, (u64)p) ? {new} : {flushed}"
        place = f"p + {index * kind.size}"
        updates.append(
            f"u64 old{index} = load({place}, {kind.size}); store({place}, {new}, {kind.size});"
        )
    updates += [state.assign(x, kind.extended(f"old{index}")) for index, x in enumerate(targets)]
    return f"{stop} {{ char *p = {pointer}; {' '.join(updates)} }}"


def _convert_address(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `cvta`. Only a shared address differs from its generic address."""
    target, source = instruction.operands
    address = state.value(source)
    if space_of(instruction) == "SHARED":
        is_to_shared = "to" in instruction.words
        base = "(u64)block->shared"
        address = f"{address} - {base}" if is_to_shared else f"{base} + (u32){address}"
    return state.assign(target, address)


def _copy_async(state: FunctionTranslation, instruction: Instruction) -> str:
    """Translate `cp.async`. The copy is made at once, so there is nothing to wait for."""
    if instruction.words[:2] in (
        ("async", "commit_group"),
        ("async", "wait_group"),
        ("async", "wait_all"),
    ):
        return ""
    instruction.allow_only(_ACCESS_MODIFIERS | {"async"})
    destination, source, size, *rest = instruction.operands
    # A further operand says how much to read. The form in which it is a predicate is not covered.
    if rest and integer(rest[0]) is None and not re.fullmatch(r"%r\d+", rest[0]):
        raise NotCoveredError
    to = _pointer(state, "SHARED", destination, int(size), "WRITE")
    read = _pointer(state, "GLOBAL", source, int(size), "READ", "low_bits(n)")
    return (
        f"{{ u32 n = {state.value(rest[0] if rest else size)}; n = n < {size} ? n : {size};"
        f" char *p = __builtin_memset({to}, 0, {size}); if (n) __builtin_memcpy(p, {read}, n); }}"
    )


def _fence(state: FunctionTranslation, instruction: Instruction) -> str:
    """A fence has nothing to order on one core. A kernel that has one beyond its block gets one."""
    state.kernel.needs_block_order |= "cta" not in instruction.words
    return ""


TRANSLATORS: dict[str, Callable[[FunctionTranslation, Instruction], str]] = {
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _convert_address,
    "cp": _copy_async,
    "membar": _fence,
    "fence": _fence,
    **dict.fromkeys(
        "prefetch prefetchu applypriority nanosleep pmevent griddepcontrol setmaxnreg".split(),
        lambda state, instruction: "",  # these affect only timing
    ),
}
