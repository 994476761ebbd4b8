"""Lowers the PTX instructions that access memory or synchronize threads, to `Step` objects.

An `access` step records which global memory an instruction touches. Separate `load` and `store`
steps record where its values flow. A *frame* is a local variable or a parameter in memory.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._bytesets.byte_runs import merge_ranges
from ..._tracking import Mode
from ..syntax.parser import Statement, UnsupportedPtxError, elements, operand_types
from .builder import StepBuilder
from .steps import FROM_DATA, Operand, Step, Sync

_NON_GLOBAL_SPACES = ("shared", "local", "param")
_RELEASES = frozenset(("release", "acq_rel"))
_ORDERINGS = _RELEASES | {"relaxed", "acquire"}
_ATOMIC_OPERATIONS = frozenset("add inc dec min max and or xor exch cas".split())
_MATRIX_SHAPE = re.compile(r"m(?P<m>\d\d?)n(?P<n>\d\d?)k(?P<k>\d\d?)")
# For each `wmma` matrix, the groups of `_MATRIX_SHAPE` that count its rows and its columns.
_MATRIX_DIMENSIONS = {"a": "mk", "b": "kn", "c": "mn", "d": "mn"}
# For each texture or surface opcode, its mode, and why the kernel may then access any memory.
_TEXTURES = {
    "tex": (Mode.READ, "it reads a texture"),
    "tld4": (Mode.READ, "it reads a texture"),
    "suld": (Mode.READ, "it reads a surface"),
    "sust": (Mode.WRITE, "it writes a surface"),
    "sured": (Mode.ATOMIC, "it writes a surface"),
}


def emit_access(
    builder: StepBuilder,
    address: Operand,
    mode: Mode,
    size: int,
    space: str = "",
    sync: Sync = Sync.NONE,
    operation: str = "",
) -> None:
    """Emit an `access` step, unless the state space rules out global memory.

    A `size` of 0 means that the length is unknown. `operation` is an atomic's, such as "add".

    A volatile or atomic access to non-global memory becomes a barrier, since it may be how a thread
    waits for others of its block.
    """
    if space not in _NON_GLOBAL_SPACES:
        step = Step("access", "", (address,), note=builder.kernel.fresh(), mode=mode, size=size)
        builder.emit(step._replace(sync=sync, operation=operation))
    elif sync:
        builder.emit(Step("barrier"))


def emit_unknown_effects(builder: StepBuilder, reason: str, *pointers: Operand) -> None:
    """Emit steps for unknown code, which may access any memory and may end the thread.

    `pointers` are the values that the code is given. A report prints `reason` after "What the
    kernel touches is not certain:".
    """
    for mode in (Mode.READ, Mode.WRITE, Mode.ATOMIC):
        builder.emit(Step("access_anywhere", "", pointers, note=reason, mode=mode))
    with builder.skipped_if(builder.unknown_value()):
        builder.emit(Step("exit"))


def lower_unknown(builder: StepBuilder, statement: Statement) -> None:
    """Lower an unrecognised instruction, which may access any memory and set any operand."""
    names = [name for text in statement.operands for name in elements(text)]
    reason = f"it uses the unknown instruction `{statement.opcode[:40]}`"
    emit_unknown_effects(builder, reason, *map(builder.value, names))
    for text in statement.operands:
        builder.assign_unknown(text, FROM_DATA)


def _state_space(statement: Statement) -> str:
    """Return the instruction's state space, or "" for a generic or constant address."""
    return next(
        (word for word in statement.modifiers if word in (*_NON_GLOBAL_SPACES, "global")), ""
    )


def _address(builder: StepBuilder, text: str) -> Operand:
    """Return a new register that holds the address in an operand such as `[%rd1+8]`."""
    if not (text.startswith("[") and text.endswith("]")):
        raise UnsupportedPtxError
    address = builder.value(text)
    # Copy a plain register, since a load may write its result to its own address register.
    return address if "+" in text else builder.make("mov", address)


def _mode_and_sync(statement: Statement) -> tuple[Mode, Sync]:
    is_load = statement.opcode in ("ld", "ldu")
    if statement.opcode in ("atom", "red") or _ORDERINGS.intersection(statement.modifiers):
        return Mode.READ if is_load else Mode.ATOMIC, Sync.ATOMIC
    # The cache operators `cv` (fetch again) and `wt` (write through) act as `volatile` does.
    is_volatile = {"volatile", "cv", "wt"}.intersection(statement.modifiers)
    return Mode.READ if is_load else Mode.WRITE, Sync.VOLATILE if is_volatile else Sync.NONE


def lower_load_or_store(
    builder: StepBuilder, statement: Statement, emits_access: bool = True
) -> None:
    """Lower `ld`, `ldu` and `st`; and `atom` and `red`, which both load and store.

    `emits_access` is False for a load that the compiler has hoisted out of a condition. The access
    of such a load is emitted where its value is used.
    """
    operands = list(statement.operands)
    targets = elements(operands.pop(0)) if statement.opcode in ("ld", "ldu", "atom") else []
    address, space = _address(builder, operands.pop(0)), _state_space(statement)
    mode, sync = _mode_and_sync(statement)
    sources = [] if mode is Mode.READ else elements(operands[0])
    letter, bits = operand_types(statement.modifiers)[-1]
    # A release is also a fence, unless its scope is only the block (`cta`).
    if _RELEASES.intersection(statement.modifiers) and "cta" not in statement.modifiers:
        builder.emit(Step("fence"))
    if sync or sources:
        operation = "".join(_ATOMIC_OPERATIONS.intersection(statement.modifiers))
        emit_access(
            builder, address, mode, bits // 8 * len(sources or targets), space, sync, operation
        )
    elif emits_access and space not in _NON_GLOBAL_SPACES:
        # A plain load counts only for the bytes that the kernel goes on to use.
        for start, end in merge_ranges((at, at + 1) for at in builder.used_bytes.of(statement)):
            emit_access(
                builder,
                builder.make("add", address, start) if start else address,
                mode,
                end - start,
            )
    if statement.opcode in ("atom", "red"):
        space = "global"  # atomics never apply to a frame
        sources = [name for text in operands for name in elements(text)]
    for index, source in enumerate(sources):
        args = (address, index * bits // 8, builder.value(source, bits))
        # The note "cas" identifies the value that a compare-and-swap expects to find.
        is_expected = index == 0 and "cas" in statement.modifiers
        builder.emit(Step("store", "", args, bits, note="cas" if is_expected else space))
    for index, target in enumerate(targets):
        at = index * bits // 8
        builder.assign(
            target, builder.make("load", address, at, bits=bits, signed=letter == "s", note=space)
        )


def _lower_cvta(builder: StepBuilder, statement: Statement) -> None:
    target, source = statement.operands
    builder.assign(
        target, builder.make("generic", builder.value(source), note=_state_space(statement))
    )


def _lower_async_copy(builder: StepBuilder, statement: Statement) -> None:
    """Lower a `cp` instruction.

    `cp.async.ca` and `cp.async.cg` read up to 16 bytes of global memory into shared memory. The
    forms that only commit or await copies access nothing. Any other form is treated as unknown.
    """
    if statement.modifiers[:2] in (("async", "ca"), ("async", "cg")):
        _, source, size, *rest = statement.operands
        # A further operand can shorten or cancel the read.
        with builder.skipped_if(builder.unknown_value() if rest and rest != [size] else 0):
            emit_access(builder, _address(builder, source), Mode.READ, min(max(int(size), 0), 16))
    elif not {"commit_group", "wait_group", "wait_all", "mbarrier"} & set(statement.modifiers[:3]):
        lower_unknown(builder, statement)


def _lower_wmma(builder: StepBuilder, statement: Statement) -> None:
    """Lower a tensor-core instruction: a load, a store or a multiplication of matrices."""
    first, second, *_ = statement.operands
    if statement.modifiers[0] == "store":
        _emit_tile_accesses(builder, statement, _address(builder, first), Mode.WRITE)
        return
    if statement.modifiers[0] == "load":
        _emit_tile_accesses(builder, statement, _address(builder, second), Mode.READ)
    builder.assign_unknown(first, FROM_DATA)


def _emit_tile_accesses(
    builder: StepBuilder, statement: Statement, address: Operand, mode: Mode
) -> None:
    """Emit an access for each row or column of a `wmma` matrix.

    All threads of the warp pass the same address, so each is treated as accessing the whole matrix.
    """
    modifiers, space = statement.modifiers, _state_space(statement)
    shape = next(filter(None, map(_MATRIX_SHAPE.fullmatch, modifiers)), None)
    types = [("f", 32)] if "tf32" in modifiers else operand_types(modifiers)
    if space in _NON_GLOBAL_SPACES or not (shape and types):  # sub-byte elements have no known type
        emit_access(builder, address, mode, 0, space)
        return
    dimensions = _MATRIX_DIMENSIONS[modifiers[1]]
    # A line is a row of a row-major matrix, and otherwise a column. `length` counts its elements.
    lines, length = (
        int(shape[each]) for each in (dimensions if "row" in modifiers else dimensions[::-1])
    )
    _, bits = types[-1]
    size, stride = bits // 8, statement.operands[2:]  # the stride operand is optional
    pitch = builder.make("wrap", builder.value(stride[0]), bits=32) if stride else length
    for line in range(lines):
        start = builder.make("add", address, builder.make("mul", pitch, line * size))
        emit_access(builder, start, mode, length * size, space)


def _lower_texture(builder: StepBuilder, statement: Statement) -> None:
    mode, reason = _TEXTURES[statement.opcode]
    builder.emit(Step("access_anywhere", note=reason, mode=mode))
    if mode == Mode.READ:
        builder.assign_unknown(statement.operands[0], FROM_DATA)


def _lower_barrier_or_hint(builder: StepBuilder, statement: Statement) -> None:
    """Lower a barrier, a fence, or an instruction such as `prefetch` that accesses nothing."""
    if statement.opcode in ("bar", "barrier"):
        builder.emit(Step("barrier"))
    elif statement.opcode in ("membar", "fence") and {"gl", "gpu", "sys"} & {*statement.modifiers}:
        builder.emit(Step("fence"))
    if "red" in statement.modifiers:  # `bar.red` has a result, as `__syncthreads_or` does
        builder.assign_unknown(statement.operands[0], "a vote among threads")


MEMORY_LOWERINGS: dict[str, Callable[[StepBuilder, Statement], None]] = {
    **dict.fromkeys(("ld", "ldu", "st", "atom", "red"), lower_load_or_store),
    **dict.fromkeys(_TEXTURES, _lower_texture),
    **dict.fromkeys(
        "bar barrier membar fence nanosleep prefetch prefetchu".split(), _lower_barrier_or_hint
    ),
    **dict.fromkeys(
        "pmevent brkpt griddepcontrol setmaxnreg applypriority".split(), _lower_barrier_or_hint
    ),
    "cvta": _lower_cvta,
    "cp": _lower_async_copy,
    "wmma": _lower_wmma,
}
