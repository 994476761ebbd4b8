"""safecopy's own calls. To teach the analysis another, add a row: `steps` has the vocabulary.

A function or a method with no row is unknown code, which may wait for anything.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ..._tracking import MemorySpace, Mode
from ..accesses import checks, extents
from ..accesses.arrays import ANY_DIMENSIONS, ARRAY, dimensions
from ..state.conditions import FALSE
from ..state.frames import TIMED_OUT
from ..state.in_flight import DEFAULT, UNKNOWN
from ..state.resources import Memory, Waitable
from ..state.values import (
    NONE,
    Const,
    External,
    Handle,
    Iteration,
    Tuple,
    Value,
    integer,
    is_none,
    items_of,
    known,
)
from . import downloads, graphs, kernels, steps
from .graphs import GRAPH
from .steps import Call, Row, Step, allocates, gives, marks, new, recast, row, rows, touches, waits

HOST, DEVICE, ANY_BUFFER = "safecopy.HostBuffer", "safecopy.DeviceBuffer", "safecopy.Buffer"
MANAGED, PITCHED, BOX = "safecopy.ManagedBuffer", "safecopy.PitchedBuffer", "safecopy.DeviceBox"
STREAM, EVENT, PENDING = "safecopy.Stream", "safecopy.Event", "safecopy.Pending"
REQUEST, AWAITABLE = "safecopy.Request", "safecopy.Awaitable"
FOREIGN, POOL, UNCHECKED = "safecopy.ForeignStream", "safecopy.HostPool", "safecopy.Unchecked"
DEVICE_POOL = "safecopy.DevicePool"
KERNEL, MODULE, STRATEGY = "safecopy.Kernel", "safecopy.Module", "safecopy.Strategy"
_ROLES = {"safecopy.In": Mode.READ, "safecopy.Out": Mode.WRITE, "safecopy.InOut": Mode.UPDATE}
_NO_OFFSETS = {*_ROLES, "builtins.float", "builtins.bool", "numpy.float32", "numpy.float64"}


def copies(*ends: str, is_async: bool = True) -> Step:
    """A copy between a destination and a source, or with no source a fill."""

    def step(call: Call) -> None:
        # Only an async copy shows that an end is a buffer. That may be on either side.
        found = [
            call.buffer(end, ANY_BUFFER if is_async else "", MemorySpace.MANAGED) for end in ends
        ]
        located = [(each, MemorySpace.DEVICE) for each in found]
        stream = call.waitable("stream")
        checks.transfer(call.m, located, stream, True, call.node, is_awaited=not is_async)
        downloads.overwrite(call, found[0], "download" if len(ends) > 1 else "fill")

    return step


def blocking(*ends: str) -> tuple[Step, Step]:
    return copies(*ends, is_async=False), waits("stream")


def _new_stream(call: Call) -> Value:
    is_blocking = getattr(call["blocking"], "value", None) is not False
    return Handle(STREAM, waitable=Waitable(is_stream=True, is_blocking=is_blocking))


def _new_event(call: Call) -> Value:
    return Handle(EVENT, waitable=Waitable(is_stream=False))


def _foreign_stream(call: Call) -> Value:
    """Another library's handle may be that of any stream, the default one included."""
    stream = call["stream"]
    waitable = stream.waitable if isinstance(stream, Handle) else None
    return Handle(FOREIGN, waitable=waitable or (DEFAULT if integer(stream) in (0, 1) else UNKNOWN))


def _synchronizes(call: Call) -> None:
    """But for the driver's own wait, it records an event, which follows the default stream too."""
    waitable = call.waitable("self", kind="")
    if waitable.is_stream and (
        not is_none(call["strategy"]) or getattr(call["self"], "kind", "") == FOREIGN
    ):
        call.m.in_flight.act(waitable, call.m.path)
    checks.synchronize(call.m, waitable)


def _new_strategy(call: Call) -> Value:
    """The strategy's payload is its timeout."""
    return Handle(STRATEGY, payload=call["timeout"])


def _may_time_out(call: Call) -> None:
    strategy = call["strategy"]
    if isinstance(strategy, Handle) and not is_none(strategy.payload):
        call.m.may_interrupt(External("safecopy.WaitTimeoutError"), call.node)
    elif not is_none(call["timeout"]):
        call.m.may_interrupt(TIMED_OUT, call.node)


def _exempts(change: int) -> Step:
    def step(call: Call) -> None:
        call.m.unchecked = max(call.m.unchecked + change, 0)

    return step


def _new_pool(kind: str) -> Step:
    """The pool's payload says whether it has a limit."""
    return lambda call: Handle(
        kind, payload=Const(not (is_none(call["max_bytes"]) and is_none(call["max_buffers"])))
    )


def _may_wait_for_a_block(call: Call) -> None:
    """A pool that has a limit may wait for the work on any of its blocks."""
    if getattr(getattr(call["self"], "payload", None), "value", True):
        call.m.activity += 1
        call.m.in_flight.wait_for_a_block(call.m.path)


def _taken_later(allocate: Callable[[Call], Value]) -> Step:
    def step(call: Call) -> Value:
        _may_wait_for_a_block(call)
        return Handle("safecopy.Taking", payload=allocate(call))

    return step


def _imports(call: Call) -> Value:
    """`from_dlpack`. The stream, or with none the host, waits for the producer's work."""
    m, array, stream = call.m, call.buffer("array"), call["stream"]
    imported = array or Handle(DEVICE, Memory(MemorySpace.DEVICE))
    if is_none(stream):
        steps.waits_for_all(call)
    else:
        m.in_flight.wait_in(call.waitable("stream"), UNKNOWN, m.path)
        uses = [] if array else [(imported, Mode.WRITE)]
        checks.queue(m, "producer's work", call.waitable("stream"), uses, call.node)
    return replace(imported, kind=DEVICE, is_adopted=True)


def _submits_download(call: Call) -> Value:
    into = call.buffer("into")
    if getattr(call["into"], "kind", "") == POOL:
        _may_wait_for_a_block(replace(call, given={"self": call["into"]}))
    if not into and (is_none(call["into"]) or isinstance(call["into"], Handle)):
        into = Handle(HOST, Memory(MemorySpace.PAGE_LOCKED, is_pooled=not is_none(call["into"])))
    uses = [(into, Mode.WRITE), (call.buffer("self"), Mode.READ)]
    stream, node = call.waitable("stream"), call.node
    checks.queue(call.m, "download", stream, uses, node, holds=True, keeps_arrays=True)
    downloads.overwrite(call, into, "download")
    return into or call["into"]


def _new_kernel(call: Call) -> Value:
    text = getattr(call["source"], "payload", call["source"])  # a module's payload is its source
    source, found = getattr(text, "value", None), kernels.roles(call.m, text, call["name"])
    names = [each.name for each in found or ()]
    modes: dict[int, Mode] = {}
    for keyword, mode in (("reads", Mode.READ), ("writes", Mode.WRITE), ("atomics", Mode.ATOMIC)):
        for key in items_of(call[keyword]) or ([] if is_none(call[keyword]) else [call[keyword]]):
            named = isinstance(key, Const) and key.value in names and names.index(str(key.value))
            position = integer(key) if named is False else named
            if position is None:
                return Handle(KERNEL, modes={})  # it might have changed another's role
            modes[position] = mode if modes.get(position, mode) is mode else Mode.UPDATE
    types = [
        getattr(each, "name", "") for each in items_of(call["signature"]) or [call["signature"]]
    ]
    roles = {
        at: _ROLES[each] for at, each in enumerate(types) if each in _ROLES and at not in modes
    }
    # A role says nothing of which bytes are accessed, or whether atomically. So launches may share
    # a buffer, unless the kernel takes nothing that could be an offset, and has no atomics.
    is_plain = set(types) <= _NO_OFFSETS and isinstance(source, str) and "atom" not in source
    return Handle(
        KERNEL,
        payload=call["name"],
        modes=roles | modes,
        roles=found,
        is_whole=is_plain or not roles,
    )


def _launches(call: Call) -> None:
    kernel = call["self"]
    modes = kernel.modes or {} if isinstance(kernel, Handle) else {}

    def use_of(position: int, value: Value) -> checks.Use | None:
        argument = replace(call, given={"argument": value})
        kind = ANY_BUFFER if position in modes else ""
        buffer = argument.buffer("argument", kind, MemorySpace.MANAGED)
        if buffer and modes.get(position):
            return buffer, modes[position]
        return kernels.use(call, position, buffer) if buffer else None

    kernels.launch(call, use_of, may_share=isinstance(kernel, Handle) and not kernel.is_whole)


def _frees(call: Call) -> None:
    """While an exception is passing or being handled, the free is deferred, and is no hazard."""
    m, path = call.m, call.m.path
    m.path = m.both(path, -m.raising)
    if m.path != FALSE:
        steps.frees(call)
    m.path = path


def _reshapes(call: Call) -> Value:
    buffer, ndim = call["self"], len(call.rest) + 1 if call.rest else dimensions(call["shape"])
    if not isinstance(buffer, Handle):
        return call.m.holding([buffer])
    return replace(buffer, ndim=ndim or ANY_DIMENSIONS)


def _splits(call: Call) -> Value:
    m, at = call.m, call["row"]
    halves = extents.sliced(m, NONE, at, NONE), extents.sliced(m, at, NONE, NONE)
    return Tuple([extents.part_of(m, call["self"], each) for each in halves])


def _chunks(call: Call) -> Value:
    m = call.m

    def chunk(index: Value) -> Value:
        start = m.facts.compute(ast.Mult, index, call["rows"])
        return extents.part_of(m, call["self"], extents.sliced(m, start, m.facts.symbol(), NONE))

    return Iteration(m.facts.at_least(1), chunk)


def _declares_access(call: Call) -> None:
    uses: list[checks.Use] = [
        (each, mode)
        for keyword, mode in (("reads", Mode.READ), ("writes", Mode.WRITE))
        for each in map(known, items_of(call[keyword]) or ())
        if isinstance(each, Handle)
    ]
    checks.queue(call.m, "declared work", call.waitable("stream"), uses, call.node)


def _declares_wait(call: Call) -> None:
    (waits("source") if is_none(call["by"]) else steps.follows("by", "source"))(call)


def _made_by(kind: str, place: MemorySpace, data: str) -> dict[str, Row]:
    allocate = allocates(kind, place)
    return {
        f"{kind}.empty": row("shape", allocate),
        f"{kind}.zeros": row("shape", allocate),
        f"{kind}.empty_like": row("like", allocate),
        f"{kind}.zeros_like": row("like", allocate),
        f"{kind}.from_array": row(data, touches(data, Mode.READ), allocate),
    }


def _members(owners: str, members: dict[str, Row]) -> dict[str, Row]:
    return rows(owners, members, "safecopy")


_ON_DEVICE = "DeviceBuffer DeviceSlice DeviceBox PitchedBuffer"
_BUFFERS = f"Buffer HostBuffer ManagedBuffer {_ON_DEVICE}"
_ordinary = allocates(ARRAY, MemorySpace.PAGEABLE)
_pooled_on_host = allocates(HOST, MemorySpace.PAGE_LOCKED, is_pooled=True)
_pooled_on_device = allocates(DEVICE, MemorySpace.DEVICE, is_pooled=True)
_synchronize = row("self strategy", _may_time_out, _synchronizes)
_follow = row("self other", steps.follows("self", "other"))

CALLS: dict[str, Row] = {
    **_made_by(HOST, MemorySpace.PAGE_LOCKED, "data"),
    **_made_by(DEVICE, MemorySpace.DEVICE, "data"),
    **_made_by(MANAGED, MemorySpace.MANAGED, "array"),
    **_made_by(PITCHED, MemorySpace.DEVICE, "array"),
    f"{HOST}.adopt": row("array", recast("array", HOST, is_adopted=True)),
    f"{MANAGED}.adopt": row("array", recast("array", MANAGED, is_adopted=True)),
    f"{DEVICE}.adopt": row("inner", recast("inner", DEVICE, is_adopted=True)),
    f"{HOST}.register": row("array", steps.registers("array", HOST)),
    f"{DEVICE}.wrap": row("array", _imports),
    f"{DEVICE}.from_dlpack": row("array dtype stream", _imports),
    **_members(
        "HostBuffer ManagedBuffer",
        {
            "to_array": row("self", touches("self", Mode.READ), _ordinary),
            "fill": row("self value", touches("self", Mode.WRITE)),
        },
    ),
    f"{BOX}.from_value": row("value", allocates(BOX, MemorySpace.DEVICE)),
    f"{BOX}.get": row("self stream", _ordinary, *blocking("result", "self"), steps.unknown_result),
    **_members(
        _BUFFERS,
        {
            "copy_from": row("self source stream", *blocking("self", "source")),
            "copy_to": row("self destination stream", *blocking("destination", "self")),
            "copy_from_async": row(
                "self source stream",
                copies("self", "source"),
                marks(PENDING, "self"),
                downloads.note,
            ),
            "copy_to_async": row(
                "self destination stream",
                copies("destination", "self"),
                marks(PENDING, "destination"),
                downloads.note,
            ),
            "fill_async": row("self value stream", copies("self"), marks(PENDING, "self")),
            "submit_download": row(
                "self stream into", _submits_download, marks(REQUEST, "result"), downloads.note
            ),
            "submit_upload": row(
                "self source stream",
                copies("self", "source", is_async=False),
                marks(REQUEST, "source"),
            ),
            "free": row("self", _frees),
            "reshape": row("self shape", _reshapes),
            "view": row("self", gives("self")),
            "split_at": row("self row", _splits),
            "chunks": row("self rows", _chunks),
            "free_when_done": row(""),
        },
    ),
    **_members(
        _ON_DEVICE,
        {
            "to_array": row("self stream", _ordinary, *blocking("result", "self")),
            "fill": row("self value stream", *blocking("self")),
        },
    ),
    **_members(
        "Stream Event",
        {
            "synchronize": _synchronize,
            "synchronize_async": row("self", marks(AWAITABLE, stream="self")),
            "done": row("self", steps.polls),
        },
    ),
    **_members(
        "Pending Request",
        {
            "done": row("self", steps.polls),
            # Entering the callback is a wait, and the program may learn of it in any way.
            "add_done_callback": row("self", waits("self")),
        },
    ),
    **_members(
        "",
        {
            "Stream": row("", _new_stream),
            "Stream.default": row("", lambda _: Handle(STREAM, waitable=DEFAULT)),
            "Stream.adopt": row("inner", recast("inner", STREAM)),
            "Stream.record": row("self", marks(EVENT, stream="self")),
            "ForeignStream": row("stream", _foreign_stream),
            "ForeignStream.synchronize": _synchronize,
            "Stream.wait_for ForeignStream.wait_for": _follow,
            "Event Event.from_ipc_handle": row("", _new_event),
            "Event.adopt": row("inner", recast("inner", EVENT)),
            "Event.record": row("self stream", steps.records("self", "stream"), gives("self")),
            "Event.ipc_handle": row("self", recast("self", "event handle")),
            "Event.milliseconds_since": row("self start", waits("self"), waits("start")),
            "Pending.wait Pending.result Pending.__await__": row(
                "self strategy", _may_time_out, waits("self"), downloads.result
            ),
            "Request.result Request.__await__": row(
                "self timeout", _may_time_out, waits("self"), downloads.result
            ),
            "Request.exception Pending.exception Awaitable.__await__ Event.__await__": row(
                "self timeout", _may_time_out, waits("self")
            ),
            "Polled": row("interval timeout", _new_strategy),
            "Notified": row("timeout", _new_strategy),
            "synchronize uninstall": row("", steps.waits_for_all),
            "Kernel": row("source name", _new_kernel),
            "Module": row("source", new(MODULE, "source")),
            "Module.variable": row("", allocates("safecopy.DeviceSlice", MemorySpace.DEVICE)),
            "In.__class_getitem__ Out.__class_getitem__ InOut.__class_getitem__": row(""),
            "Kernel.__call__": row("self", _launches, marks(PENDING)),
            "Graph Graph.capture": row("stream", graphs.creates),
            "Graph.__enter__": row("self", graphs.begins, gives("self")),
            "Graph.__exit__": row("self", graphs.ends),
            "Graph.replay": row("self stream", graphs.replays, marks(PENDING)),
            "HostPool": row("", _new_pool(POOL)),
            "DevicePool": row("", _new_pool(DEVICE_POOL)),
            "HostPool.take": row("self shape", _may_wait_for_a_block, _pooled_on_host),
            "DevicePool.take": row("self shape", _may_wait_for_a_block, _pooled_on_device),
            "HostPool.take_async": row("self shape", _taken_later(_pooled_on_host)),
            "DevicePool.take_async": row("self shape", _taken_later(_pooled_on_device)),
            "Taking.__await__": row("self", steps.unwraps),
            "Stream.__enter__ Stream.__aenter__": row("self", gives("self")),
            "Stream.__exit__ Stream.__aexit__": row("self", _synchronizes),
            "declare_access": row("stream", _declares_access),
            "declare_kernel": row("name", kernels.declares),
            "declare_wait": row("source", _declares_wait),
            "unchecked": row("", new(UNCHECKED)),
            "Unchecked.__enter__": row("", _exempts(1)),
            "Unchecked.__exit__": row("", _exempts(-1)),
            "install configure summary Device Device.current Device.count": row(""),
            "Blocking HostPool.trim HostPool.statistics": row(""),
            "DevicePool.trim DevicePool.statistics": row(""),
            "Pending.cancelled Pending.remove_done_callback Request.remove_done_callback": row(""),
            "Request.cancel Request.cancelled Request.running": row(""),
        },
    ),
}

PROPERTIES: dict[str, Step] = {
    **{f"{kind}.array": recast("self", ARRAY) for kind in (HOST, MANAGED, ANY_BUFFER)},
    **{f"safecopy.{kind}.address": recast("self", "address") for kind in _ON_DEVICE.split()},
    f"{MANAGED}.address": recast("self", "address"),
    **{f"{kind}.inner": recast("self", ARRAY, is_checked=False) for kind in (HOST, MANAGED)},
    f"{GRAPH}.stream": steps.unwraps,
    f"{STREAM}.handle": recast("self", "stream handle"),
    f"{EVENT}.handle": recast("self", "event handle"),
    f"{DEVICE}.inner": recast("self", "address"),
    f"{STREAM}.inner": recast("self", "pycuda.driver.Stream"),
    f"{EVENT}.inner": recast("self", "pycuda.driver.Event"),
    "safecopy.Kernel.inner": new("pycuda.driver.Function"),
}
