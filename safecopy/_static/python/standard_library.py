"""The functions of Python and its library that bear on buffers, loops or conditions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, unknown_code
from ..state.conditions import Condition
from ..state.frames import JumpKind, Node
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Const,
    Container,
    External,
    Function,
    Handle,
    Partial,
    Super,
    Symbol,
    Truth,
    Tuple,
    Value,
    integer,
    items_of,
    known,
)
from . import asyncio_calls, attributes, hand_offs, iteration, reflection

Model = Callable[[Machine, External, Arguments, Node], Value | None]


def _inspects(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return unknown_code.answer(m, callee, arguments.values(), node)


def _reads(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    for each in arguments.values():
        arrays.access(m, each, Mode.READ, node, deep=True)
    return _inspects(m, callee, arguments, node)


def _shows(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    for each in arguments.values():
        arrays.show(m, each, node, by_repr=callee.name.endswith(("repr", "ascii", "pprint")))
    return _inspects(m, callee, arguments, node)


def _iterates(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """It reads an array, but not the arrays in a list."""
    given = arguments.values()
    for each in given:
        is_view_of_rows = (getattr(known(each), "ndim", 1) or 1) > 1 and callee.name in _COLLECTORS
        if not is_view_of_rows:
            arrays.access(m, each, Mode.READ, node)
    unknown_code.may_wait_through(
        m, (each for each in given if not isinstance(each, Handle | Container))
    )
    if callee.name not in _COLLECTORS:
        result = unknown_code.answer(m, callee, given, node)
        unknown_code.keep(result, given)
        return result
    items = items_of(given[0]) if given else []
    if callee.name == "builtins.tuple" and items is not None:
        return Tuple(items)
    return iteration.container(m, given, is_complete=not given)


def _greatest(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    result = _iterates(m, callee, arguments, node)
    floors = [floor for each in arguments.positional if (floor := integer(each)) is not None]
    return (
        m.facts.compute(ast.Add, m.facts.length(result), Const(max(floors))) if floors else result
    )


def _converts(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    def convert(value: Value) -> Value:
        handle = known(value)
        if isinstance(handle, Handle) and handle.kind != arrays.GPUARRAY:
            if not handle.is_on_the_host:
                return replace(handle, kind="address")
        elif integer(value) is not None or (
            isinstance(handle, Symbol) and not handle.tentative_read
        ):
            return value
        return _reads(m, callee, Arguments([value]), node)

    return m.each(arguments.positional[0], convert)


def _length(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    arrays.used_as_array(m, arguments.positional[0])
    return m.each(arguments.positional[0], lambda each: iteration.length(m, each))


def _enumerate(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    items, *rest = arguments.values()
    inner, start = iteration.of(m, items, node), rest[0] if rest else Const(0)
    counter = replace(inner, item=lambda index: m.facts.compute(ast.Add, start, index))
    return iteration.zipped([counter, inner])


def _count(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    given = dict(zip(("start", "step"), arguments.positional, strict=False)) | arguments.keywords
    bounds = given.get("start", Const(0)), m.facts.symbol(), given.get("step", Const(1))
    return iteration.endless(m, iteration.counting(m, bounds).item)


def _cycle(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    once = iteration.of(m, arguments.positional[0], node)

    def item(index: Value) -> Value:
        m.rotations += 1
        return once.item(m.facts.compute(ast.Mod, index, once.length))

    return iteration.endless(m, item)


def _super(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    function, receiver = m.frame.function, m.frame.receiver
    return Super(function.owner, receiver) if function and function.owner and receiver else None


def _dict(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    unknown_code.may_wait_through(m, arguments.values())
    is_complete = not arguments.positional and not arguments.unpacked
    made = iteration.container(m, arguments.values(), is_complete)
    made.items, made.entries = None, arguments.keywords if is_complete else None
    return made


def _namespace(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    made = m.holding(arguments.unpacked)
    made.exists_when, made.attributes = m.path, dict(arguments.keywords)
    return made


def _exits(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    m.jump(JumpKind.RAISE, External("builtins.SystemExit"))
    return NONE


def _parser(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    parser = m.facts.symbol()
    parser.attributes = dict.fromkeys(("error", "exit"), External("sys.exit"))
    return parser


def _suppresses(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return Handle(callee.name, payload=Tuple(arguments.values()))


def _memoryview(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return arrays.numpy_call(m, External("numpy.asarray"), arguments, node)


def _partial(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return Partial(arguments.positional[0], replace(arguments, positional=arguments.positional[1:]))


def _marks(mark: str) -> Model:
    """A decorator of known meaning, with or without arguments of its own."""

    def model(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
        function = next(iter(arguments.positional), None)
        if isinstance(function, Function):
            return replace(function, marks=function.marks | set(mark.split()))
        return callee if function is None or isinstance(function, Const) else function

    return model


def _table(models: dict[str, Model]) -> dict[str, Model]:
    return {
        name if "." in name else f"builtins.{name}": model
        for names, model in models.items()
        for name in names.split()
    }


_COLLECTORS = {f"builtins.{name}" for name in ("list", "tuple", "set", "frozenset")} | {
    "collections.deque"
}

# A model that returns None leaves the call to be treated as unknown code.
WITH_ANY_ARGUMENTS = _table(
    {
        "print str format repr ascii pprint.pprint": _shows,
        "bytes bytearray float complex abs round": _reads,
        "pickle.dump pickle.dumps copy.copy copy.deepcopy zlib.crc32 zlib.compress": _reads,
        "hashlib.md5 hashlib.sha1 hashlib.sha256": _reads,
        "max": _greatest,
        "sum min any all sorted list tuple set frozenset collections.deque": _iterates,
        "id time.sleep time.time time.perf_counter": _inspects,
        "dict": _dict,
        "types.SimpleNamespace": _namespace,
        "super": _super,
        "slice": lambda *_: arrays.STEPPED,
        "exit quit sys.exit os._exit os.abort pytest.fail pytest.skip": _exits,
        "typing.assert_never typing_extensions.assert_never": _exits,
        "argparse.ArgumentParser": _parser,
        "itertools.count": _count,
        "staticmethod": _marks("staticmethod"),
        "classmethod": _marks("classmethod"),
        "property": _marks("property"),
        "functools.cached_property": _marks("property cached"),
        "functools.cache functools.lru_cache": _marks("cached"),
        "contextlib.contextmanager contextlib.asynccontextmanager": _marks("manager"),
        "abc.abstractmethod": _marks("abstract"),
        "typing.final typing.override typing_extensions.override": _marks(""),
        "functools.wraps": lambda *_: External("typing.final"),
        "contextlib.suppress": _suppresses,
        **asyncio_calls.WITH_ANY_ARGUMENTS,
        **hand_offs.WITH_ANY_ARGUMENTS,
    }
)
WITH_A_POSITIONAL = _table(
    {
        "int": _converts,
        "bool": lambda m, callee, arguments, node: Truth(test(m, arguments.positional[0], node)),
        "len": _length,
        "range": lambda m, callee, arguments, node: iteration.counting(m, arguments.positional),
        "tqdm.trange": lambda m, callee, arguments, node: iteration.counting(
            m, arguments.positional
        ),
        "enumerate": _enumerate,
        "reversed": lambda m, callee, arguments, node: iteration.backwards(
            m, iteration.of(m, arguments.positional[0], node)
        ),
        "zip": lambda m, callee, arguments, node: iteration.zipped(
            [iteration.of(m, each, node) for each in arguments.positional]
        ),
        "tqdm.tqdm": lambda m, callee, arguments, node: arguments.positional[0],
        "typing.cast": lambda m, callee, arguments, node: arguments.positional[-1],
        "getattr": reflection.get_attribute,
        "setattr": reflection.set_attribute,
        "isinstance": reflection.is_instance,
        "hasattr": reflection.has_attribute,
        "callable type issubclass": reflection.asks,
        "itertools.cycle": _cycle,
        "memoryview": _memoryview,
        "functools.partial": _partial,
        **asyncio_calls.WITH_A_POSITIONAL,
    }
)


def test(m: Machine, value: Value, node: Node) -> Condition:
    """The condition that `value` is true."""
    handle = known(value)
    if isinstance(handle, Handle) and (handle.is_on_the_host or handle.kind == arrays.GPUARRAY):
        arrays.access(m, handle, Mode.READ, node, deep=True)
        return m.facts.truth(m.facts.derived(m.facts.key(value)))
    if special := attributes.method(value, "__bool__") or attributes.method(value, "__len__"):
        return m.facts.truth(m.call(special, Arguments([]), node))
    unknown_code.note_test(m, value)
    return m.facts.truth(value)
