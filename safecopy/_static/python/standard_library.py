"""The functions of Python and its library that bear on buffers, loops or conditions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, unknown_code
from ..containers import contents, lists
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
    Iteration,
    Partial,
    Super,
    Symbol,
    Truth,
    Tuple,
    Value,
    has_resources,
    integer,
    items_of,
    known,
)
from . import (
    asyncio_calls,
    attributes,
    container_calls,
    definitions,
    hand_offs,
    imports,
    iteration,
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


def _iterates(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """It reads an array, but not the arrays in a list."""
    given = arguments.values()
    for each in given:
        arrays.access(m, each, Mode.READ, node)
    unknown_code.may_wait_through(
        m, (each for each in given if not isinstance(each, Handle | Container))
    )
    result = unknown_code.answer(m, callee, given, node)
    items = (e.value for box in given if isinstance(box, Container) for e in box.entries)
    result.is_lost = any(not isinstance(each, Symbol) for each in items)
    unknown_code.keep(result, given)
    return result


def _all_or_any(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if not isinstance(box := arguments.positional[0], Container | Tuple):
        return _iterates(m, callee, arguments, node)
    sign, every = 1 if callee.name.endswith("all") else -1, TRUE
    for entry in iteration.entries_of(m, box, node):
        others = m.split(entry.when)
        value = lists.item(m, [entry], m.facts.symbol()) if entry.count else entry.value
        every = m.both(every, m.either(-entry.when, sign * test(m, value, node)))
        m.rejoin(others)
    return Truth(sign * every)


def _collects(kind: type) -> Model:
    return lambda m, callee, arguments, node: container_calls.convert(m, kind, arguments, node)


def _tuple(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    made = container_calls.convert(m, list, arguments, node)
    items = iteration.certain_items(m, made)
    return made if items is None else Tuple(items)


def _deque(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    """One with a `maxlen` drops items by itself, and is left as unknown."""
    is_bounded = len(arguments.positional) > 1 or arguments.keywords
    return None if is_bounded else container_calls.convert(m, list, arguments, node)


def _defaultdict(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    factory, *rest = arguments.positional
    made = container_calls.convert(m, dict, replace(arguments, positional=rest), node)
    made.factory = factory
    return made


def _sorted(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if not isinstance(box := arguments.positional[0], Container | Tuple):
        return _iterates(m, callee, arguments, node)
    unknown_code.may_wait_through(m, arguments.keywords.values())
    samples = contents.values_in(iteration.entries_of(m, box, node))
    return contents.make(m, list, [contents.gap(m, samples)])


def _reversed(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    if isinstance(box := arguments.positional[0], Container | Tuple):
        return contents.make(m, list, iteration.entries_of(m, box, node)[::-1])
    return iteration.backwards(m, iteration.of(m, box, node))


def _chain(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    """Also `iter`. A list stands for the iterator, and `next` takes its first item out."""
    if not all(isinstance(each, Container | Tuple) for each in arguments.values()):
        return None
    return container_calls.convert(m, list, arguments, node)


def _next(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    box, *default = arguments.positional
    if isinstance(box, Iteration) and box.progress:
        return iteration.advance(m, box, box.progress)
    if not isinstance(box, Container):
        return None
    empty = m.split(m.facts.truth(box) if default else TRUE)
    options = [(m.path, container_calls.pop(m, box, Const(0)))]
    m.rejoin(empty)
    return m.choose([*options, *((empty, each) for each in default)])


def _map(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value | None:
    function, *sources = arguments.positional
    if not sources or not all(isinstance(each, Container | Tuple) for each in sources):
        return None
    rows = iteration.zipped(m, [iteration.of(m, each, node) for each in sources])

    def item(index: Value) -> Value:
        return m.call(function, Arguments(list(items_of(rows.item(index)) or ())), node)

    return container_calls.convert(m, list, Arguments([replace(rows, item=item)]), node)


def _min_or_max(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """The exact result matters for a bound such as that of `range(min(count, len(slots)))`."""
    numbers = arguments.values()
    is_needed = m.in_flight.live or any(integer(each) is not None for each in numbers)
    if (
        len(numbers) != 2
        or arguments.keywords
        or arguments.unpacked
        or not is_needed
        or any(map(has_resources, numbers))
    ):
        return _iterates(m, callee, arguments, node)
    a, b = arguments.positional
    is_first = m.facts.less(a, b) if callee.name.endswith("min") else m.facts.less(b, a)
    return m.narrow(m.choose([(is_first, a), (-is_first, b)]))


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


def _length(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    arrays.used_as_array(m, box := arguments.positional[0])
    # The length of a queue that a loop fills decides branches as the loop's counter would.
    m.facts.counter_tests += box in m.changed_containers and has_resources(box)
    return m.each(arguments.positional[0], lambda each: iteration.length(m, each))


def _enumerate(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    items, *rest = arguments.values()
    inner, start = iteration.of(m, items, node), rest[0] if rest else Const(0)
    return replace(
        inner, item=lambda index: Tuple([m.facts.compute(ast.Add, start, index), inner.item(index)])
    )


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


def _slice(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    given = [m.facts.symbol()] * 3 if arguments.unpacked else arguments.positional
    bounds = [NONE, *given] if len(given) == 1 else given
    return arrays.sliced(m, *[*bounds, NONE, NONE, NONE][:3])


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
        "min max": _min_or_max,
        "sum": _iterates,
        "list": _collects(list),
        "set frozenset": _collects(set),
        "tuple": _tuple,
        "collections.deque": _deque,
        "collections.namedtuple": lambda m, callee, arguments, node: definitions.named_tuple(
            m, arguments
        ),
        "id time.sleep time.time time.perf_counter": _inspects,
        "dict collections.OrderedDict": _collects(dict),
        "types.SimpleNamespace": _namespace,
        "super": _super,
        "slice": _slice,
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
        "reversed": _reversed,
        "all any": _all_or_any,
        "sorted": _sorted,
        "collections.defaultdict": _defaultdict,
        "iter itertools.chain": _chain,
        "next": _next,
        "importlib.import_module": _import_module,
        "map": _map,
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
