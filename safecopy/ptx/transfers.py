"""The steps for instructions that touch memory."""

from __future__ import annotations

from collections.abc import Callable

from ..tracking import Mode
from .formulas import types
from .steps import DATA, Operand, Step
from .syntax import Statement, Unreadable
from .writer import Writer, elements

_ON_CHIP = ("shared", "local", "param")
_TEXTURES = {
    "tex": (Mode.READ, "it reads a texture"),
    "tld4": (Mode.READ, "it reads a texture"),
    "suld": (Mode.READ, "it reads a surface"),
    "sust": (Mode.WRITE, "it writes a surface"),
    "sured": (Mode.ATOMIC, "it writes a surface"),
}


def access(out: Writer, address: Operand, mode: Mode, size: int, space: str = "") -> None:
    if space not in _ON_CHIP:
        out.emit(Step("access", "", (address,), note=out.program.fresh(), mode=mode, size=size))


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
        raise Unreadable
    address = out.value(text)
    return address if "+" in text else out.make("mov", address)  # a load may overwrite it


def _move(out: Writer, statement: Statement) -> None:
    """`ld` and `st`; and `atom` and `red`, which do both."""
    operands = list(statement.operands)
    targets = elements(operands.pop(0)) if statement.opcode in ("ld", "ldu", "atom") else []
    address, space = _place(out, operands.pop(0)), _space(statement)
    mode = {"st": Mode.WRITE, "atom": Mode.ATOMIC, "red": Mode.ATOMIC}.get(statement.opcode)
    sources = elements(operands[0]) if mode else []
    letter, bits = types(statement.modifiers)[-1]
    parts, size = sources or targets, bits // 8
    # To read three fields of four, the compiler loads them all. The program reads only the three.
    wanted = [name != "_" and (bool(mode) or name not in out.body.unused) for name in parts]
    if all(wanted) or not any(wanted):
        access(out, address, mode or Mode.READ, size * len(parts), space)
    else:
        for index in (index for index, is_wanted in enumerate(wanted) if is_wanted):
            access(out, out.make("add", address, index * size), mode or Mode.READ, size, space)
    if mode == Mode.ATOMIC:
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
        access(out, _place(out, first), Mode.WRITE, 0, _space(statement))
        return
    if statement.modifiers[0] == "load":
        access(out, _place(out, second), Mode.READ, 0, _space(statement))
    out.forget(first, DATA)


def _texture(out: Writer, statement: Statement) -> None:
    mode, reason = _TEXTURES[statement.opcode]
    out.emit(Step("wild", note=reason, mode=mode))
    if mode == Mode.READ:
        out.forget(statement.operands[0], DATA)


def _wait(out: Writer, statement: Statement) -> None:
    if "red" in statement.modifiers:
        out.forget(statement.operands[0], "a vote among threads")


TRANSFERS: dict[str, Callable[[Writer, Statement], None]] = {
    **dict.fromkeys(("ld", "ldu", "st", "atom", "red"), _move),
    **dict.fromkeys(_TEXTURES, _texture),
    **dict.fromkeys("bar barrier membar fence nanosleep prefetch prefetchu".split(), _wait),
    **dict.fromkeys("pmevent brkpt griddepcontrol setmaxnreg applypriority".split(), _wait),
    "cvta": _convert,
    "cp": _copy,
    "wmma": _matrix,
}
