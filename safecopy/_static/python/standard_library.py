"""The functions of Python and its library that bear on buffers, loops or conditions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, extents, unknown_code
from ..containers import lists
from ..libraries import other_libraries
from ..state.conditions import TRUE, Condition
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
    known,
)
from . import (
    asyncio_calls,
    attributes,
    definitions,
    hand_offs,
    imports,
    iteration,
    iteration_functions,
    reflection,
    strings,
)

Model = Callable[[Machine, External, Arguments, Node], Value | None]


def _inspects(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    return unknown_code.answer(m, callee, arguments.values(), node)


def _reads(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    for each in arguments.values():
        other_libraries.converts(m, each)
        arrays.access(m, each, Mode.READ, node, deep=True)
    return _inspects(m, callee, arguments, node)


def _serializes(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    for each in arguments.values()[:1]:
        other_libraries.converts(m, each)
        arrays.serialize(m, each, node)
    return _inspects(m, callee, arguments, node)


def _copies(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """A shallow copy reads an array, but not the arrays in a container."""
    for each in arguments.values():
        arrays.access(m, each, Mode.READ, node)
    return m.holding(arguments.values())


def _shows(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    for each in arguments.values():
        other_libraries.converts(m, each)
        arrays.show(m, each, node, by_repr=callee.name.endswith(("repr", "ascii", "pprint")))
    if callee.name == "builtins.str" and len(arguments.values()) == 1:
        text = strings.interpolate(m, "%s", Tuple(arguments.values()))
        return text or _inspects(m, callee, arguments, node)
    return _inspects(m, callee, arguments, node)


def _all_or_any(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if not isinstance(box := arguments.positional[0], Container | Tuple):
        return iteration_functions.iterates(m, callee, arguments, node)
    sign, every = 1 if callee.name.endswith("all") else -1, TRUE
    for entry in iteration.entries_of(m, box, node):
        others = m.split(entry.when)
        value = lists.item(m, [entry], m.facts.symbol()) if entry.count else entry.value
        every = m.both(every, m.either(-entry.when, sign * test(m, value, node)))
        m.rejoin(others)
    return Truth(sign * every)


def _converts(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    def convert(value: Value) -> Value:
        handle = known(value)
        other_libraries.converts(m, value)
        if isinstance(handle, Handle) and handle.kind != arrays.GPUARRAY:
            if not handle.is_on_the_host:
                return replace(handle, kind="address") if handle.memory else handle
        elif integer(value) is not None or (
            isinstance(handle, Symbol) and not handle.tentative_read
        ):
            return value
        return _reads(m, callee, Arguments([value]), node)

    return m.each(arguments.positional[0], convert)


def _super(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    function, receiver = m.frame.function, m.frame.receiver
    return Super(function.owner, receiver) if function and function.owner and receiver else None


def _slice(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    given = [m.facts.symbol()] * 3 if arguments.unpacked else arguments.positional
    bounds = [NONE, *given] if len(given) == 1 else given
    return extents.sliced(m, *[*bounds, NONE, NONE, NONE][:3])


def _import_module(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    def module(name: Value) -> Value:
        if isinstance(name, Const) and isinstance(name.value, str) and name.value[:1].isalpha():
            return imports.find(m, name.value, 0)
        return m.facts.symbol()

    return m.each(arguments.positional[0], module)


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


# A model that returns None leaves the call to be treated as unknown code.
WITH_ANY_ARGUMENTS = _table(
    {
        "print str format repr ascii pprint.pprint": _shows,
        "bytes bytearray float complex abs round": _reads,
        "pickle.dump pickle.dumps copy.deepcopy": _serializes,
        "cloudpickle.dump cloudpickle.dumps dill.dump dill.dumps joblib.dump": _serializes,
        "copy.copy": _copies,
        "min max": iteration_functions.min_or_max,
        "sum": iteration_functions.iterates,
        "list": iteration_functions.collects(list),
        "set frozenset": iteration_functions.collects(set),
        "tuple": iteration_functions.make_tuple,
        "collections.deque": iteration_functions.make_deque,
        "collections.namedtuple": lambda m, callee, arguments, node: definitions.named_tuple(
            m, arguments
        ),
        "id time.sleep time.time time.perf_counter": _inspects,
        "dict collections.OrderedDict": iteration_functions.collects(dict),
        "types.SimpleNamespace": _namespace,
        "super": _super,
        "slice": _slice,
        "exit quit sys.exit os._exit os.abort pytest.fail pytest.skip": _exits,
        "typing.assert_never typing_extensions.assert_never": _exits,
        "argparse.ArgumentParser": _parser,
        "itertools.count": iteration_functions.count,
        "staticmethod": _marks("staticmethod"),
        "classmethod": _marks("classmethod"),
        "property": _marks("property"),
        "functools.cached_property": _marks("property cached"),
        "functools.cache functools.lru_cache": _marks("cached"),
        "contextlib.contextmanager contextlib.asynccontextmanager": _marks("manager"),
        "abc.abstractmethod": _marks("abstract"),
        "typing.final typing.override typing_extensions.override": _marks(""),
        # Decorators that call the function once, and wait for nothing.
        "torch.no_grad torch.inference_mode torch.enable_grad": _marks(""),
        "nvtx.annotate line_profiler.profile memory_profiler.profile": _marks(""),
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
        "len": iteration_functions.length,
        "range": lambda m, callee, arguments, node: iteration.counting(m, arguments.positional),
        "tqdm.trange": lambda m, callee, arguments, node: iteration.counting(
            m, arguments.positional
        ),
        "enumerate": iteration_functions.enumerated,
        "reversed": iteration_functions.reversed_items,
        "all any": _all_or_any,
        "sorted": iteration_functions.sorted_items,
        "collections.defaultdict": iteration_functions.make_defaultdict,
        "iter itertools.chain": iteration_functions.chain,
        "next": iteration_functions.next_item,
        "importlib.import_module": _import_module,
        "map": iteration_functions.mapped,
        "zip": lambda m, callee, arguments, node: iteration.zipped(
            m, [iteration.of(m, each, node) for each in arguments.positional]
        ),
        "tqdm.tqdm": lambda m, callee, arguments, node: arguments.positional[0],
        "typing.cast": lambda m, callee, arguments, node: arguments.positional[-1],
        "getattr": reflection.get_attribute,
        "setattr": reflection.set_attribute,
        "isinstance": reflection.is_instance,
        "hasattr": reflection.has_attribute,
        "callable type issubclass": reflection.asks,
        "itertools.cycle": iteration_functions.cycle,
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
