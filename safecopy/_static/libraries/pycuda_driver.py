"""PyCUDA's calls: those of the table of effects, and those that PyCUDA builds on them in Python."""

from __future__ import annotations

from dataclasses import replace

from ..._effects import EFFECTS, HARMLESS, Addressing, Allocate, Effect, Transfer, TransferEnd
from ..._tracking import MemorySpace, Mode
from ..accesses import arrays, checks, unknown_code
from ..accesses.arrays import ARRAY
from ..project import kernel_roles
from ..state.in_flight import DEFAULT
from ..state.resources import BEGINNING, Waitable
from ..state.values import External, Handle, Tuple, Value, integer, known
from . import described_copies, kernels, steps
from .steps import Call, Row, Step, allocates, gives, new, recast, row, rows, touches, waits

DRIVER = "pycuda.driver"
ALLOCATION, FUNCTION = f"{DRIVER}.DeviceAllocation", f"{DRIVER}.Function"
_HANDLERS = {f"{DRIVER}.{name}": name for name in ("In", "Out", "InOut")}


def _end(call: Call, end: TransferEnd, is_async: bool) -> tuple[Handle | None, MemorySpace]:
    if end.side is Addressing.BUFFER:
        # An unknown array is taken to be of the sort for which the call waits longest.
        place = MemorySpace.PAGEABLE if end.parameter == "dest" else MemorySpace.PAGE_LOCKED
        array = call.buffer(end.parameter, ARRAY if is_async else "", MemorySpace.PAGE_LOCKED)
        return array, place
    pointer = call.buffer(end.parameter, ALLOCATION) if end.side is Addressing.POINTER else None
    if pointer and pointer.memory and pointer.memory.place is not MemorySpace.DEVICE:
        pointer = pointer.part(BEGINNING)  # the host may use what lies beyond the count
    return pointer, MemorySpace.DEVICE


def _transfers(effect: Transfer, **names: str) -> Step:
    """`names` gives the arguments that stand for the effect's parameters, where they differ."""
    ends = [
        replace(end, parameter=names.get(end.parameter, end.parameter))
        for end in (effect.destination, effect.source)
        if end
    ]

    def step(call: Call) -> None:
        if effect.count and integer(call[effect.count]) == 0:
            return
        located = [_end(call, end, effect.is_async) for end in ends]
        if effect.destination.side is Addressing.BUFFER:
            located[0] = located[0][0], MemorySpace.PAGEABLE
        stream = call.waitable("stream") if effect.is_async else DEFAULT
        checks.transfer(call.m, located, stream, effect.is_async, call.node)

    return step


def copies(name: str, dest: str, src: str) -> Step:
    effect = EFFECTS[name]
    assert isinstance(effect, Transfer)
    return _transfers(effect, dest=dest, src=src)


def _new_stream(call: Call) -> Value:
    waitable = Waitable(is_stream=True, is_blocking=not (integer(call["flags"]) or 0) & 1)
    return Handle(f"{DRIVER}.Stream", waitable=waitable)


def _new_event(call: Call) -> Value:
    flags = call["flags"]
    is_named = isinstance(flags, External) and flags.name.endswith("DISABLE_TIMING")
    waitable = Waitable(is_stream=False, is_timed=not (is_named or (integer(flags) or 0) & 2))
    return Handle(f"{DRIVER}.Event", waitable=waitable)


def _launches(call: Call) -> None:
    m, stream = call.m, call.waitable("stream")
    given = [each for each in map(known, call.rest) if isinstance(each, Handle)]
    handlers = [(_HANDLERS[each.kind], each) for each in given if each.kind in _HANDLERS]

    def copy(name: str, leaving_out: str, **end: str) -> None:
        for way, handler in handlers:
            if way != leaving_out and handler.payload:
                copies(name, **end)(replace(call, given={"array": handler.payload}))

    def use_of(position: int, value: Value) -> checks.Use | None:
        buffer = known(value)
        if isinstance(buffer, Handle) and buffer.memory and buffer.memory.place in _ON_DEVICE:
            if "range" in call.given or "slice" in call.given:  # of an elementwise kernel
                buffer = buffer.part(None)
            return kernels.use(call, position, buffer)
        if getattr(buffer, "kind", "") == ARRAY:  # PyCUDA passes its elements by value
            arrays.access(m, buffer, Mode.READ, call.node)
        return None

    copy("memcpy_htod", "Out", dest="", src="array")
    kernels.launch(call, use_of)
    downloads = any(way != "In" for way, _ in handlers)
    is_timed = getattr(call["time_kernel"], "value", True)
    if (stream is DEFAULT and downloads) or (is_timed and "time_kernel" in call.given):
        unknown_code.may_wait_for_all(m)
    copy("memcpy_dtoh", "In", dest="array", src="")
    unknown_code.may_wait_through(
        m, (each for each in call.rest if not isinstance(known(each), Handle))
    )


_ON_DEVICE = (MemorySpace.DEVICE, MemorySpace.MANAGED)


def _gets_function(call: Call) -> Value:
    roles = kernels.roles(call.m, getattr(call["self"], "payload", None), call["name"])
    return Handle(FUNCTION, payload=call["name"], roles=roles)


def _new_elementwise(call: Call) -> Value:
    parameters, operation = (getattr(call[e], "value", None) for e in ("arguments", "operation"))
    if isinstance(parameters, str) and isinstance(operation, str):
        return Handle(FUNCTION, roles=kernel_roles.roles(parameters, f"i = 0; {operation};"))
    return Handle(FUNCTION)


def _allocates_pitched(call: Call) -> Value:
    return Tuple([allocates(ALLOCATION, MemorySpace.DEVICE)(call), call.m.facts.symbol()])


def _returns_to_pool(call: Call) -> None:
    if (buffer := call.buffer("self")) and buffer.memory:
        buffer.memory.is_pooled = True


_ROWS = {
    Effect.INITIALIZE: row(""),
    Effect.EMPTY_POOL: row(""),
    Effect.RECORD: row("self stream", steps.records("self", "stream"), gives("self")),
    Effect.STREAM_WAITS: row("self event", steps.follows("self", "event")),
    Effect.WAIT_FOR_STREAM: row("self", waits("self")),
    Effect.WAIT_FOR_EVENT: row("self", waits("self")),
    Effect.WAIT_FOR_CONTEXT: row("", steps.waits_for_all),
    Effect.DESTROY_CONTEXT: row("", steps.waits_for_all),
    Effect.WAIT_FOR_BOTH_EVENTS: row("self event", waits("self"), waits("event")),
    Effect.FREE: row("self", steps.frees),
    Effect.RETURN_TO_POOL: row("self", _returns_to_pool, steps.frees),
    Effect.PACK_ARGUMENTS: row("self", _launches),
    Effect.ALLOCATE_PITCHED: row("", _allocates_pitched),
    Effect.EXPOSE_GLOBAL: row(""),
}


def _row(name: str, effect: Transfer | Allocate | Effect) -> Row | None:
    if isinstance(effect, Transfer):
        return Row(effect.parameters, (_transfers(effect),))
    if isinstance(effect, Allocate):
        kind = ALLOCATION if effect.space is MemorySpace.DEVICE else ARRAY
        step = allocates(kind, effect.space, is_pooled=effect.pooled)
        return row("self shape" if "." in name else "shape", step)
    return _ROWS.get(effect)


_pinned, _managed = allocates(ARRAY, MemorySpace.PAGE_LOCKED), allocates(ARRAY, MemorySpace.MANAGED)
_pageable = allocates(ARRAY, MemorySpace.PAGEABLE)
_allocation = allocates(ALLOCATION, MemorySpace.DEVICE)

_DRIVER = {
    "Stream": row("flags", _new_stream),
    "Event": row("flags", _new_event),
    "Stream.is_done Event.query": row("self", steps.polls),
    "pagelocked_zeros": row("shape", _pinned),
    "pagelocked_empty_like pagelocked_zeros_like": row("like", _pinned),
    "managed_zeros": row("shape", _managed),
    "managed_empty_like managed_zeros_like": row("like", _managed),
    "aligned_empty aligned_zeros": row("shape", _pageable),
    "aligned_empty_like aligned_zeros_like": row("like", _pageable),
    "register_host_memory": row("ary", steps.registers("ary", ARRAY)),
    "mem_alloc_like": row("", _allocation),
    "to_device": row(
        "bf_obj",
        touches("bf_obj", Mode.READ),
        _pageable,
        lambda call: call.given.update(copy=call["result"]),
        _allocation,
        copies("memcpy_htod", "result", "copy"),
    ),
    "from_device from_device_like": row(
        "devptr", _pageable, copies("memcpy_dtoh", "result", "devptr")
    ),
    "Function.prepare": row("self", gives("self")),
    "Function.prepared_call": row("self grid block", _launches),
    "Function.prepared_async_call": row("self grid block stream", _launches),
    "Module.get_function": row("self name", _gets_function),
    "HostPointer.get_device_pointer": row("self", recast("self", "address", is_whole=False)),
    "HostPointer.free HostPointer.unregister": row("self", steps.frees),
    **{name: row("ary", new(kind, "ary")) for kind, name in _HANDLERS.items()},
    **{
        name: row("", new(f"{DRIVER}.{name}"))
        for name in "DeviceMemoryPool PageLockedMemoryPool".split()
    },
    "module_from_file module_from_buffer": row("", new(f"{DRIVER}.Module")),
}

CALLS: dict[str, Row] = {
    **{f"{DRIVER}.{name}": r for name, effect in EFFECTS.items() if (r := _row(name, effect))},
    **rows("", _DRIVER, DRIVER),
    **described_copies.CALLS,
    "pycuda.compiler.SourceModule": row("source", new(f"{DRIVER}.Module", "source")),
    "pycuda.elementwise.ElementwiseKernel": row("arguments operation", _new_elementwise),
}
PROPERTIES: dict[str, Step] = {
    f"{DRIVER}.Stream.handle": recast("self", "stream handle"),
    f"{ARRAY}.T": recast("self", ARRAY, is_contiguous=False),
    f"{ARRAY}.flat": recast("self", ARRAY, ndim=1, is_contiguous=False),
    f"{ARRAY}.data": gives("self"),
    f"{ARRAY}.base": recast("self", f"{DRIVER}.HostPointer"),
}


def is_harmless(name: str) -> bool:
    """Does this name of PyCUDA's, which has no row, neither queue nor wait?"""
    member = name.removeprefix(f"{DRIVER}.")
    return member in HARMLESS or member.partition(".")[0] in HARMLESS or name.startswith(_QUIET)


_QUIET = ("pycuda.autoinit.device.", "pycuda.tools.", "pycuda.characterize.", "pycuda.compiler.")
