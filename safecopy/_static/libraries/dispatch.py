"""Calls that leave the project: by a row of the tables if there is one, or else as unknown code."""

from __future__ import annotations

import re
from dataclasses import replace

from ..._tracking import MemorySpace
from ..accesses import arrays, unknown_code
from ..state.frames import Node
from ..state.machine import Machine
from ..state.resources import Waitable
from ..state.values import NONE, Arguments, Choice, Const, External, Handle, Symbol, Value, known
from . import graphs, other_libraries, pycuda_driver, pycuda_gpuarray, typed_api
from .pycuda_driver import DRIVER
from .steps import Call, Row, supplied

CALLS = pycuda_driver.CALLS | pycuda_gpuarray.CALLS | typed_api.CALLS
PROPERTIES = pycuda_driver.PROPERTIES | pycuda_gpuarray.PROPERTIES | typed_api.PROPERTIES
NAMES = {*CALLS, *(name.rpartition(".")[0] for name in CALLS)}

_ALIASES = {
    "safecopy.driver": DRIVER,
    "pycuda._driver": DRIVER,
    "pycuda.autoinit.context": f"{DRIVER}.Context",
    "pycuda.autoprimaryctx.context": f"{DRIVER}.Context",
    "pycuda.tools.DeviceMemoryPool": f"{DRIVER}.DeviceMemoryPool",
    "pycuda.tools.PageLockedMemoryPool": f"{DRIVER}.PageLockedMemoryPool",
    "numpy.typing.NDArray": arrays.ARRAY,
}
# What an object that the caller supplies must be, if this method is called on it.
_SHOWN_BY = {
    **dict.fromkeys(
        "copy_to_async copy_from_async fill_async submit_download submit_upload".split(),
        typed_api.ANY_BUFFER,
    ),
    **dict.fromkeys(("get_async", "set_async"), arrays.GPUARRAY),
    "wait_for_event": f"{DRIVER}.Stream",
    "free": pycuda_driver.ALLOCATION,
}
# An unknown object with such a function is the driver module, however the program came by it.
_ONLY_PYCUDAS = re.compile(r"pagelocked_|mem_alloc|memcpy_[dh]to[dh]|memset_d|Memcpy[23]D")
# An unknown object with one of these methods may be ours, and the call a wait.
_MAY_ORDER = set(
    """
    is_done query done record time_since time_till milliseconds_since result exception get set
    copy_to copy_from to_array fill detach prepared_timed_call
    """.split()
)
_INPUT_OR_OUTPUT = re.compile(
    r"(io|logging|pathlib|socket|subprocess)\.|typing\.(IO|TextIO|BinaryIO)$"
    r"|asyncio\.(Stream|Server|open_|create_subprocess|subprocess\.|streams\.)"
)
# An unknown object with one of these methods is taken to be a random generator.
_RANDOM_METHODS = set(
    """
    shuffle permuted permutation random standard_normal standard_exponential standard_gamma
    """.split()
)
MAPPINGS = {"builtins.dict", "typing.Dict", "typing.Mapping", "collections.abc.Mapping"}
_PLACES = {
    typed_api.HOST: MemorySpace.PAGE_LOCKED,
    **dict.fromkeys((typed_api.MANAGED, typed_api.ANY_BUFFER), MemorySpace.MANAGED),
    **dict.fromkeys(
        (typed_api.DEVICE, typed_api.BOX, typed_api.PITCHED, "safecopy.DeviceSlice"),
        MemorySpace.DEVICE,
    ),
    **dict.fromkeys((pycuda_driver.ALLOCATION, arrays.GPUARRAY), MemorySpace.DEVICE),
}


def external(name: str) -> External:
    return External(_ALIASES.get(name, name))


def example(kind: str) -> Handle | None:
    """An object of this class that the caller supplies, with nothing in flight."""
    if kind in _PLACES:
        return supplied(kind, _PLACES[kind])
    if kind in (typed_api.STREAM, f"{DRIVER}.Stream"):
        return Handle(kind, waitable=Waitable(is_stream=True, is_blocking=True))
    if kind in (typed_api.EVENT, f"{DRIVER}.Event", typed_api.PENDING, typed_api.REQUEST):
        return Handle(kind, waitable=Waitable(is_stream=False))
    if kind == graphs.GRAPH:
        return graphs.make()
    return (
        Handle(kind)
        if kind in (typed_api.POOL, typed_api.DEVICE_POOL) or f"{kind}.__call__" in CALLS
        else None
    )


def call(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    name = callee.name
    if name in CALLS:
        return perform(m, name, arguments, node)
    if name == "numpy.from_dlpack":
        other_libraries.lend(m, arguments, node)
    if name.startswith("numpy.") or name == "random.shuffle":
        return arrays.numpy_call(m, callee, arguments, node)
    if name.startswith(("pycuda.", "safecopy.")):
        if pycuda_driver.is_harmless(name):
            result = unknown_code.answer(m, callee, arguments.values(), node)
            unknown_code.keep(result, arguments.values())
            return result
        unknown_code.may_wait_for_all(m)
    elif _is_launch(arguments):
        return call_method(m, m.facts.symbol(), arguments, node)
    elif unknown_code.WAITING.search(name.rpartition(".")[2]):
        unknown_code.may_wait_for_all(m)
    return other_libraries.call(m, callee, arguments, node)


def call_method(m: Machine, method: Symbol, arguments: Arguments, node: Node) -> Value:
    """A call of an unknown value, which its name may give away."""
    name, receiver = method.name, method.parent
    if name in _RANDOM_METHODS and any(isinstance(known(e), Handle) for e in arguments.values()):
        return arrays.numpy_call(m, External(f"numpy.random.{name}"), arguments, node)
    if isinstance(receiver, Handle) and name and receiver.kind not in other_libraries.KINDS:
        return call(m, External(f"{receiver.kind}.{name}"), arguments, node)
    if isinstance(receiver, Symbol) and (kind := _kind_shown(receiver, name, arguments)):
        if receiver.is_given:
            receiver.role = example(kind)
        bound = replace(arguments, positional=[receiver, *arguments.positional])
        if receiver.is_given or name != "free":
            return perform(m, f"{kind}.{name}", bound, node)
    if isinstance(receiver, Symbol) and _ONLY_PYCUDAS.match(name) and f"{DRIVER}.{name}" in CALLS:
        return perform(m, f"{DRIVER}.{name}", arguments, node)
    if name == "get_function" and len(arguments.values()) == 1:
        bound = replace(arguments, positional=[method, *arguments.positional])
        return perform(m, f"{DRIVER}.Module.{name}", bound, node)
    if name in ("prepared_call", "prepared_async_call") or _is_launch(arguments):
        member = name if name.startswith("prepared_") else "__call__"
        bound = replace(arguments, positional=[method, *arguments.positional])
        return perform(m, f"{pycuda_driver.FUNCTION}.{member}", bound, node)

    first = arguments.positional[0] if arguments.positional else None
    if name in ("enter_context", "enter_async_context") and first and isinstance(receiver, Symbol):
        unknown_code.keep(receiver, [first])  # an exit stack, whose end may then wait for it
        if entered := special(m, first, "__enter__", node):
            unknown_code.call(m, method, arguments, node)
            return entered if name == "enter_context" else m.holding([entered])
    is_dict = isinstance(receiver, Symbol) and getattr(receiver.annotation, "name", "") in MAPPINGS
    is_lookup = is_dict or (isinstance(first, Const) and isinstance(first.value, str))
    is_hand_off = name in ("join", "acquire") and not first  # from a thread that may have waited
    is_callback = method.is_given and not isinstance(receiver, Symbol)
    may_order = (name in _MAY_ORDER and not is_lookup) or unknown_code.WAITING.search(name)
    if (is_callback or is_hand_off or may_order) and not _is_for_input_or_output(receiver):
        unknown_code.may_wait_for_all(m)
    return other_libraries.call(m, method, arguments, node)


def _is_for_input_or_output(value: Value | None) -> bool:
    """Is it a file, a connection or a process, or part of one? Its waits are not for the GPU."""
    while isinstance(value, Symbol) and not value.annotation:
        value = value.parent
    annotation = value.annotation if isinstance(value, Symbol) else None
    return bool(annotation and _INPUT_OR_OUTPUT.match(annotation.name))


def special(m: Machine, value: Value, method: str, node: Node) -> Value | None:
    """Call a special method, if the tables have it."""
    value = known(value)
    if isinstance(value, Handle) and (name := f"{value.kind}.{method}") in CALLS:
        return perform(m, name, Arguments([value]), node)
    return None


def perform(m: Machine, name: str, arguments: Arguments, node: Node) -> Value:
    row = CALLS[name]
    given = dict(zip(row.parameters, arguments.positional, strict=False)) | arguments.keywords
    rest = arguments.positional[len(row.parameters) :]
    absent = m.facts.symbol() if arguments.unpacked else NONE
    m.activity += 1
    m.effort_at_cuda_call = m.effort_left()
    if arguments.unpacked:
        unknown_code.may_wait_through(m, arguments.unpacked)
    return _perform(Call(m, node, name.startswith("safecopy"), given, rest, absent), row)


def _perform(call: Call, row: Row) -> Value:
    """Run the row's steps, once for each buffer or stream that an argument may be."""
    m = call.m
    for name, value in call.given.items():
        if isinstance(value, Choice) and _matters(value):
            return m.each(
                value,
                lambda each, name=name: _perform(  # type: ignore[misc]
                    replace(call, given=call.given | {name: each}), row
                ),
            )
    m.budget -= 1
    for step in row.steps:
        call.result = step(call) or call.result
    return call.result or m.facts.symbol()


def _matters(choice: Choice) -> bool:
    return any(
        isinstance(each, Handle) or getattr(each, "is_given", False) or getattr(each, "role", None)
        for _, each in choice.options
    )


def _is_launch(arguments: Arguments) -> bool:
    return "block" in arguments.keywords and (
        "grid" in arguments.keywords or not isinstance(arguments.keywords["block"], Const)
    )


def _kind_shown(receiver: Symbol, name: str, arguments: Arguments) -> str | None:
    if name == "record" and receiver.is_given:
        streams = [each for each in map(known, arguments.values()) if isinstance(each, Handle)]
        if streams and streams[0].kind.endswith(".Stream"):
            return streams[0].kind.removesuffix("Stream") + "Event"
    return _SHOWN_BY.get(name)
