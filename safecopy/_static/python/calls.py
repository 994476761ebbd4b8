"""Calls. One of the project's own functions is interpreted afresh at each call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial

from ..accesses import unknown_code
from ..containers import contents
from ..libraries import dispatch, typed_api
from ..project.relevance import Relevance
from ..project.signals import last_name
from ..project.sources import Definition
from ..state.conditions import FALSE, TRUE
from ..state.frames import Frame, JumpKind, Node, Site
from ..state.in_flight import UNKNOWN
from ..state.machine import Machine
from ..state.values import (
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    Entry,
    External,
    Function,
    Handle,
    Imported,
    Instance,
    Partial,
    Scope,
    Suspended,
    Symbol,
    Truth,
    Tuple,
    Value,
    has_resources,
    inherited,
)
from . import (
    asyncio_calls,
    attributes,
    container_calls,
    hand_offs,
    imports,
    iteration,
    standard_library,
    type_hints,
)

MAX_DEPTH = 40  # of calls within calls
WORTH_REMEMBERING = 50  # statements, or tens of steps of logic


def call(m: Machine, callee: Value, arguments: Arguments, node: Node) -> Value:
    if isinstance(callee, Partial):
        first = callee.arguments
        joined = Arguments(
            first.positional + arguments.positional,
            first.keywords | arguments.keywords,
            [*first.unpacked, *arguments.unpacked],
        )
        return call(m, callee.callee, joined, node)
    if isinstance(callee, External):
        model = standard_library.WITH_ANY_ARGUMENTS.get(callee.name)
        if not model and arguments.positional and not arguments.unpacked:
            model = standard_library.WITH_A_POSITIONAL.get(callee.name)
        result = model and model(m, callee, arguments, node)
        if not result and callee.name.startswith(("heapq.", "bisect.", "random.shuffle")):
            container_calls.may_change(m, arguments.values())
        return result or dispatch.call(m, callee, arguments, node)
    if isinstance(callee, Symbol) and not callee.role:
        return _call_symbol(m, callee, arguments, node)
    if isinstance(callee, Function):
        return _call_function(m, callee, arguments, node)
    if isinstance(callee, Class):
        return construct(m, callee, arguments, node)
    if isinstance(callee, Choice):
        return m.each(callee, lambda each: call(m, each, arguments, node))
    if isinstance(callee, Imported) and callee.name:
        return call(m, imports.settle(m, callee), arguments, node)
    if isinstance(callee, Suspended):
        return invoke(m, callee.function, callee.arguments, node)
    function = next(iter(arguments.positional), None)
    if getattr(callee, "kind", "") == typed_api.UNCHECKED and isinstance(function, Function):
        return replace(function, marks=function.marks | {"unchecked"})
    if isinstance(callee, Handle | Instance | Symbol):
        return call(m, attributes.attribute(m, callee, "__call__", node), arguments, node)
    return unknown_code.call(m, callee, arguments, node)


def _call_symbol(m: Machine, callee: Symbol, arguments: Arguments, node: Node) -> Value:
    box, given = callee.parent, arguments.values()
    if result := hand_offs.call_method(m, callee, arguments, node) or asyncio_calls.call_method(
        m, callee, arguments, node
    ):
        return result
    if (declared := callee.annotation) and declared.name.endswith(".Callable"):
        name = last_name(getattr(node, "func", node))
        return type_hints.call_declared(m, callee, name, arguments, declared.argument(-1), node)
    if isinstance(box, Container) and callee.name:
        return container_calls.call_method(m, box, callee.name, arguments, node)
    if isinstance(box, Symbol) and callee.name in container_calls.CHANGING:
        if callee.name not in container_calls.ADDING:
            unknown_code.may_wait_through(m, [box])
        container_calls.change_unknown(m, box, callee.name, given)
        return iteration.taken_from(m, box)
    if isinstance(box, Instance) and callee.name == "__init__":  # of a base that is unknown
        return unknown_code.call(m, NONE, arguments, node)
    return dispatch.call_method(m, callee, arguments, node)


def _call_function(m: Machine, function: Function, arguments: Arguments, node: Node) -> Value:
    receiver = arguments.positional[0] if arguments.positional else None
    if getattr(receiver, "is_given", False) and function.owner and "abstract" in function.marks:
        return _call_abstract(m, function, arguments, node)
    if isinstance(function.node, ast.AsyncFunctionDef) or function.source.is_generator(
        function.node
    ):
        return Suspended(function, arguments)
    if "cached" in function.marks:
        key: Hashable = m.entry, function, *map(m.facts.key, arguments.values())
        if key not in m.results:
            m.results[key] = invoke(m, function, arguments, node)
        return m.results[key]

    # With nothing in flight, a costly call that had no effect is not worth interpreting again.
    key = function, *(_outline(each) for each in arguments.values())
    if not m.in_flight.has_any() and key in m.results:
        container_calls.may_change(m, arguments.values())
        return unknown_code.call(m, function, arguments, node)
    before, effects = m.effort_left(), _effects(m)
    result = invoke(m, function, arguments, node)
    is_idle = _effects(m) == effects and not m.in_flight.freed and m.path != FALSE
    cost = before - m.effort_left()
    if is_idle and cost > WORTH_REMEMBERING and _is_plain(result):
        m.results[key] = result
    return result


def _effects(m: Machine) -> int:
    return m.in_flight.actions + m.stored_resources + m.side_effects


def _call_abstract(m: Machine, method: Function, arguments: Arguments, node: Node) -> Value:
    """A method that a supplied object's own class implements."""
    receiver, *rest = arguments.positional
    returns = getattr(method.node, "returns", None)
    if returns is None:
        unknown_code.may_wait_for_all(m)
        return m.facts.symbol()
    declared = type_hints.read(m, returns, method)
    if "property" in method.marks and isinstance(receiver, Instance):
        value = receiver.attributes[last_name(node)] = type_hints.supplied(m, declared)
        return value
    name, given = getattr(method.node, "name", ""), replace(arguments, positional=rest)
    held = m.holding(list(getattr(receiver, "attributes", {}).values()))
    return type_hints.call_declared(m, held, name, given, declared, node)


def _leave_early(m: Machine, function: Function, arguments: Arguments, node: Node) -> None:
    """Take the rest of the running function for unknown code, if it cannot lead to a hazard."""
    given, relevance = arguments.values(), m.relevance.with_allocations
    if any(_holds_relevant_code(relevance, each) for each in (function, *given)):
        m.frame.leave_early = None
        return
    m.left_early.add(function.node)
    container_calls.may_change(m, given)
    for each in given:
        if isinstance(each, Instance):
            type_hints.unsettle(m, each)
    result = unknown_code.call(m, NONE, arguments, node)
    m.jump(JumpKind.RETURN, result)


def _holds_relevant_code(relevance: Relevance, value: Value, depth: int = 3) -> bool:
    """Is it code that can lead to a hazard, or does it hold some?"""
    inner: Iterable[Value] = ()
    if isinstance(value, Instance | Class):
        classes = value.of.mro if isinstance(value, Instance) else value.mro
        if any(relevance.is_relevant(each.source, each.node) for each in classes):
            return True
        inner = value.attributes.values() if isinstance(value, Instance) else ()
    elif isinstance(value, Container):
        inner = (each.value for each in value.entries)
    elif isinstance(value, Tuple):
        inner = value.items
    elif isinstance(value, Choice):
        inner = (each for _, each in value.options)
    elif isinstance(value, Partial):
        inner = value.callee, *value.arguments.values()
    elif isinstance(value, Function):
        return relevance.is_relevant(value.source, value.node)
    elif isinstance(value, Imported):
        return relevance.has_any(value.path)
    return depth > 0 and any(_holds_relevant_code(relevance, each, depth - 1) for each in inner)


def _is_plain(value: Value) -> bool:
    if isinstance(value, Choice):
        return all(_is_plain(each) for _, each in value.options)
    return isinstance(value, Const | Symbol | Truth) and not has_resources(value)


def _outline(value: Value) -> Hashable:
    if isinstance(value, Container):
        return value.entries if has_resources(value) else Symbol
    if isinstance(value, Symbol) and not value.role and not value.holds:
        return Symbol
    return (
        int
        if isinstance(value, Const) and type(value.value) is int
        else getattr(value, "value", value)
    )


def invoke(
    m: Machine,
    function: Function,
    arguments: Arguments,
    node: Node | None,
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Run a function's body. With no `node`, it is an entry point."""
    definition = function.node
    if node and (definition in m.stack or len(m.stack) >= MAX_DEPTH or m.is_spent()):
        if len(m.stack) >= MAX_DEPTH:
            m.meet_limit(f"calls are not followed more than {MAX_DEPTH} deep")
        if m.stack.get(definition) == m.path:  # otherwise the paths of its base case go on
            m.forget_in_flight(m.path, "a recursive call is not followed")
        else:
            m.in_flight.wait(UNKNOWN, m.path)
        container_calls.may_change(m, arguments.values())
        return m.holding(arguments.values())
    if node:
        m.called.add(definition)
    scope = Scope(function.scope, m.path, m.entry)
    scope.attributes = _bind(m, function, arguments)
    for each in (*definition.args.args, *definition.args.kwonlyargs):
        type_hints.apply(m, scope.attributes[each.arg], each.annotation, function)
    caller, mark, exempt = m.frame, len(m.jumps), "unchecked" in function.marks
    m.frame = Frame(function.source, scope, function, Site(caller, node) if node else None)
    m.frame.receiver, m.frame.on_yield = next(iter(arguments.positional), None), on_yield
    if node and not on_yield:
        m.frame.outer_loops = m.loops
        m.frame.effort_at_start = m.effort_left()
        m.frame.leave_early = partial(_leave_early, m, function, arguments, node)
    m.stack[definition] = m.path
    m.unchecked += exempt
    if isinstance(definition, ast.Lambda):
        m.budget -= 1
        m.jump(JumpKind.RETURN, m.evaluate(definition.body))
    else:
        m.run(definition.body)
    m.unchecked -= exempt
    if _never_returns(definition):
        m.jump(JumpKind.RAISE)
    del m.stack[definition]
    returns = m.take(JumpKind.RETURN, mark)
    m.frame = caller
    if not returns:
        return NONE
    options = [(m.path, NONE), *((each.when, each.value) for each in returns)]
    m.land(returns)
    result = m.choose_here(options)
    type_hints.apply(m, result, getattr(definition, "returns", None), function)
    return result


def _never_returns(definition: Definition) -> bool:
    annotation = getattr(definition, "returns", None)
    return getattr(annotation, "attr", getattr(annotation, "id", "")) in ("NoReturn", "Never")


def _bind(m: Machine, function: Function, arguments: Arguments) -> dict[str, Value]:
    declared = function.node.args
    names = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    bound = dict(zip(names, arguments.positional, strict=False))
    keywords = dict(arguments.keywords)
    for name in (*names[len(bound) :], *(each.arg for each in declared.kwonlyargs)):
        default = None if arguments.unpacked else function.defaults.get(name)
        bound[name] = keywords.pop(name, default or m.holding(arguments.unpacked))
    if declared.vararg:
        rest = arguments.positional[len(names) :]
        is_known = not arguments.unpacked
        bound[declared.vararg.arg] = Tuple(rest) if is_known else m.holding(arguments.values())
    if declared.kwarg:
        extra = [Entry(TRUE, value, Const(name)) for name, value in keywords.items()]
        if arguments.unpacked:
            extra.append(contents.gap(m, arguments.unpacked))
        bound[declared.kwarg.arg] = contents.make(m, dict, extra)
    return bound


def construct(m: Machine, of: Class, arguments: Arguments, node: Node) -> Instance:
    instance = Instance(of, {}, m.path, m.entry)
    if initializer := attributes.method(instance, "__init__"):
        call(m, initializer, arguments, node)
    elif of.fields is not None:
        instance.attributes = dict(zip(of.fields, arguments.positional, strict=False))
        instance.attributes |= arguments.keywords
        for name in of.fields:
            factory = inherited(of.mro, f"{name}.factory")
            if arguments.unpacked:
                instance.attributes.setdefault(name, m.holding(arguments.unpacked))
            elif name not in instance.attributes and factory:
                instance.attributes[name] = call(m, factory, Arguments([]), node)
            elif default := inherited(of.mro, name):
                instance.attributes.setdefault(name, default)
        for name, value in instance.attributes.items():
            type_hints.apply_to_attribute(m, instance, name, value)
        if finisher := attributes.method(instance, "__post_init__"):
            call(m, finisher, Arguments([]), node)
    elif arguments.values():
        instance.attributes["<arguments>"] = unknown_code.call(m, NONE, arguments, node)
    return instance
