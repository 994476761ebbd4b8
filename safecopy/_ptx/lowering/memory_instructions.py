"""The steps for instructions that touch memory."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._tracking import Mode
from ..syntax.parser import Statement, UnreadableError, elements, types
from .builder import Writer
from .steps import DATA, Operand, Step, Sync
from .used_bytes import runs

_ON_CHIP = ("shared", "local", "param")
_RELEASES = frozenset(("release", "acq_rel"))
_ORDERINGS = _RELEASES | {"relaxed", "acquire"}
_OPERATIONS = frozenset("add inc dec min max and or xor exch cas".split())
_SHAPE = re.compile(r"m(?P<m>\d\d?)n(?P<n>\d\d?)k(?P<k>\d\d?)")
_SIDES = {"a": "mk", "b": "kn", "c": "mn", "d": "mn"}  # each matrix's rows and columns
_TEXTURES = {
    "tex": (Mode.READ, "it reads a texture"),
    "tld4": (Mode.READ, "it reads a texture"),
    "suld": (Mode.READ, "it reads a surface"),
    "sust": (Mode.WRITE, "it writes a surface"),
    "sured": (Mode.ATOMIC, "it writes a surface"),
}


def access(
    out: Writer,
    address: Operand,
    mode: Mode,
    size: int,
    space: str = "",
    sync: Sync = Sync.NONE,
    operation: str = "",
) -> None:
    if space not in _ON_CHIP:
        step = Step("access", "", (address,), note=out.program.fresh(), mode=mode, size=size)
        out.emit(step._replace(sync=sync, operation=operation))
    elif sync:
        out.emit(Step("barrier"))


def anything(out: Writer, reason: str, *given: Operand) -> None:
    for mode in (Mode.READ, Mode.WRITE, Mode.ATOMIC):
        out.emit(Step("wild", "", given, note=reason, mode=mode))
    with out.unless(out.perhaps()):
        out.emit(Step("exit"))


def unknown(out: Writer, statement: Statement) -> None:
    names = [name for text in statement.operands for name in elements(text)]
    reason = f"it uses the unknown instruction `{statement.opcode[:40]}`"
    anything(out, reason, *map(out.value, names))
    for text in statement.operands:
        out.forget(text, DATA)


def _space(statement: Statement) -> str:
    return next((word for word in statement.modifiers if word in (*_ON_CHIP, "global")), "")


def _place(out: Writer, text: str) -> Operand:
    if not (text.startswith("[") and text.endswith("]")):
        raise UnreadableError
    address = out.value(text)
    return address if "+" in text else out.make("mov", address)  # a load may overwrite it


def _mode(statement: Statement) -> tuple[Mode, Sync]:
    is_load = statement.opcode in ("ld", "ldu")
    if statement.opcode in ("atom", "red") or _ORDERINGS.intersection(statement.modifiers):
        return Mode.READ if is_load else Mode.ATOMIC, Sync.ATOMIC
    is_volatile = {"volatile", "cv", "wt"}.intersection(statement.modifiers)
    return Mode.READ if is_load else Mode.WRITE, Sync.VOLATILE if is_volatile else Sync.NONE


def move(out: Writer, statement: Statement, is_an_access: bool = True) -> None:
    """`ld` and `st`; and `atom` and `red`, which do both."""
    operands = list(statement.operands)
    targets = elements(operands.pop(0)) if statement.opcode in ("ld", "ldu", "atom") else []
    address, space = _place(out, operands.pop(0)), _space(statement)
    mode, sync = _mode(statement)
    sources = [] if mode is Mode.READ else elements(operands[0])
    letter, bits = types(statement.modifiers)[-1]
    if _RELEASES.intersection(statement.modifiers) and "cta" not in statement.modifiers:
        out.emit(Step("fence"))
    if sync or sources:
        operation = "".join(_OPERATIONS.intersection(statement.modifiers))
        access(out, address, mode, bits // 8 * len(sources or targets), space, sync, operation)
    elif is_an_access and space not in _ON_CHIP:
        for run in runs(out.used_bytes.of(statement)):
            start = out.make("add", address, run.start) if run.start else address
            access(out, start, mode, len(run))
    if statement.opcode in ("atom", "red"):
        space = "global"  # atomics never apply to a frame
        sources = [name for text in operands for name in elements(text)]
    for index, source in enumerate(sources):
        args = (address, index * bits // 8, out.value(source, bits))
        is_expected = index == 0 and "cas" in statement.modifiers
        out.emit(Step("store", "", args, bits, note="cas" if is_expected else space))
    for index, target in enumerate(targets):
        at = index * bits // 8
        out.assign(
            target, out.make("load", address, at, bits=bits, signed=letter == "s", note=space)
        )


def _convert(out: Writer, statement: Statement) -> None:
    target, source = statement.operands
    out.assign(target, out.make("generic", out.value(source), note=_space(statement)))


def _copy(out: Writer, statement: Statement) -> None:
    if statement.modifiers[:2] in (("async", "ca"), ("async", "cg")):
        _, source, size, *rest = statement.operands
        # A further operand can shorten the read, or call it off.
        with out.unless(out.perhaps() if rest and rest != [size] else 0):
            access(out, _place(out, source), Mode.READ, min(max(int(size), 0), 16))
    elif not {"commit_group", "wait_group", "wait_all", "mbarrier"} & set(statement.modifiers[:3]):
        unknown(out, statement)


def _matrix(out: Writer, statement: Statement) -> None:
    first, second, *_ = statement.operands
    if statement.modifiers[0] == "store":
        _tile(out, statement, _place(out, first), Mode.WRITE)
        return
    if statement.modifiers[0] == "load":
        _tile(out, statement, _place(out, second), Mode.READ)
    out.forget(first, DATA)


def _tile(out: Writer, statement: Statement, address: Operand, mode: Mode) -> None:
    """The lines of a warp's matrix. Its threads all give one address, so each stands for all."""
    modifiers, space = statement.modifiers, _space(statement)
    shape = next(filter(None, map(_SHAPE.fullmatch, modifiers)), None)
    kinds = [("f", 32)] if "tf32" in modifiers else types(modifiers)
    if space in _ON_CHIP or not (shape and kinds):  # as for elements of less than a byte
        access(out, address, mode, 0, space)
        return
    sides = _SIDES[modifiers[1]]
    lines, length = (int(shape[side]) for side in (sides if "row" in modifiers else sides[::-1]))
    size, stride = kinds[-1][1] // 8, statement.operands[2:]
    pitch = out.make("wrap", out.value(stride[0]), bits=32) if stride else length
    for line in range(lines):
        start = out.make("add", address, out.make("mul", pitch, line * size))
        access(out, start, mode, length * size, space)


def _texture(out: Writer, statement: Statement) -> None:
    mode, reason = _TEXTURES[statement.opcode]
    out.emit(Step("wild", note=reason, mode=mode))
    if mode == Mode.READ:
        out.forget(statement.operands[0], DATA)


def _wait(out: Writer, statement: Statement) -> None:
    if statement.opcode in ("bar", "barrier"):
        out.emit(Step("barrier"))
    elif statement.opcode in ("membar", "fence") and {"gl", "gpu", "sys"} & {*statement.modifiers}:
        out.emit(Step("fence"))
    if "red" in statement.modifiers:
        out.forget(statement.operands[0], "a vote among threads")


TRANSFERS: dict[str, Callable[[Writer, Statement], None]] = {
    **dict.fromkeys(("ld", "ldu", "st", "atom", "red"), move),
    **dict.fromkeys(_TEXTURES, _texture),
    **dict.fromkeys("bar barrier membar fence nanosleep prefetch prefetchu".split(), _wait),
    **dict.fromkeys("pmevent brkpt griddepcontrol setmaxnreg applypriority".split(), _wait),
    "cvta": _convert,
    "cp": _copy,
    "wmma": _matrix,
}
