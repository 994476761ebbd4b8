"""`Memcpy2D` and `Memcpy3D`. A descriptor's payload has its two ends and its fields."""

from __future__ import annotations

from ..._tracking import Completion, MemorySpace
from ..accesses import checks
from ..state.in_flight import DEFAULT
from ..state.resources import BEGINNING
from ..state.values import Const, Handle, Holder, Value
from .steps import Call, Row, Step, row

KINDS = [f"pycuda.driver.{name}" for name in ("Memcpy2D", "Memcpy3D", "Memcpy3DPeer")]

_ENDS = ("dst", "src")
_ORIGIN = ("x_in_bytes", "y", "z")
# Where an unknown end is taken to be. Pageable memory makes the call wait longest.
_SUPPOSED = {
    "host": MemorySpace.PAGEABLE,
    "unified": MemorySpace.PAGEABLE,
    "device": MemorySpace.DEVICE,
    "array": MemorySpace.DEVICE,
}


def _creates(kind: str) -> Step:
    def step(call: Call) -> Value:
        m, fields = call.m, call.m.facts.symbol()
        fields.exists_when, fields.entry = m.path, m.entry
        fields.attributes = {f"{end}_{axis}": Const(0) for end in _ENDS for axis in _ORIGIN}
        return Handle(kind, payload=fields)

    return step


def _sets(end: str, side: str) -> Step:
    def step(call: Call) -> None:
        if isinstance(fields := getattr(call["self"], "payload", None), Holder):
            buffer = call.buffer(
                "buffer", "numpy.ndarray" if side == "host" else "", MemorySpace.PAGE_LOCKED
            )
            call.m.store(fields, end, buffer or Const(_SUPPOSED[side]))

    return step


def _copies(call: Call) -> None:
    m, fields = call.m, getattr(call["self"], "payload", None)
    # `copy(stream)` is async. `copy()`, `copy(None)` and `copy(aligned=True)` block.
    is_async = not isinstance(call["stream"], Const)
    stream = call.waitable("stream") if is_async else DEFAULT
    if not isinstance(fields, Holder) or not all(end in fields.attributes for end in _ENDS):
        checks.queue(m, "copy", stream, [], call.node, outcome=Completion.FINISHED)
        return

    def copy(*buffers: Value) -> None:
        ends = [_end(call, fields, *each) for each in zip(_ENDS, buffers, strict=True)]
        checks.transfer(m, ends, stream, is_async, call.node)

    to, source = (fields.attributes[end] for end in _ENDS)
    m.each(to, lambda one: m.each(source, lambda other: copy(one, other)))


def _end(call: Call, fields: Holder, end: str, buffer: Value) -> tuple[Handle | None, MemorySpace]:
    if not isinstance(buffer, Handle):
        place = getattr(buffer, "value", None)
        return None, place if isinstance(place, MemorySpace) else MemorySpace.PAGEABLE
    m = call.m
    origin = tuple(m.facts.identity(m.narrow(fields.attributes[f"{end}_{a}"])) for a in _ORIGIN)
    start = None if None in origin else ("origin", *origin) if any(origin) else BEGINNING
    return buffer.part(start), MemorySpace.DEVICE


CALLS: dict[str, Row] = {
    **{kind: row("", _creates(kind)) for kind in KINDS},
    **{f"{kind}.__call__": row("self stream", _copies) for kind in KINDS},
    **{
        f"{kind}.set_{end}_{side}": row("self buffer", _sets(end, side))
        for kind in KINDS
        for end in _ENDS
        for side in _SUPPOSED
    },
}
