"""What annotations say of values that the analysis has not seen being made.

A value that the caller *supplies* is an object of its own, with nothing in flight. Any other
unknown value may be one that the analysis knows by another name. So it is not taken to be a
stream or an event of its own, since a wait for that would cover nothing.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ..accesses import unknown_code
from ..containers import contents
from ..libraries import dispatch, typed_api
from ..state.conditions import FALSE, TRUE
from ..state.frames import Frame, Node
from ..state.in_flight import InFlight
from ..state.machine import Machine
from ..state.paths import MAX_OPTIONS
from ..state.values import (
    Annotation,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    Function,
    Handle,
    Instance,
    Partial,
    Scope,
    Symbol,
    Tuple,
    Value,
    has_resources,
    inherited,
    is_none,
    known,
)

MAX_NESTING = 3  # of supplied objects in the attributes of others

_SEQUENCES = set(
    """
    builtins.list collections.deque collections.abc.Sequence typing.List typing.Sequence
    """.split()
)
_WRAPPERS = ("Annotated", "Final", "ClassVar", "InitVar")  # each stands for its first argument


def read(m: Machine, node: ast.expr | None, home: Function | Class | None) -> Annotation | None:
    """An annotation of a function or a class, or with no `home` one in the running code."""
    if node is None:
        return None
    if node not in m.annotations:
        running = m.frame
        m.frame = Frame(home.source, home.scope) if home else running
        m.annotations[node] = _parse(m, node)
        m.frame = running
    return m.annotations[node]


def _parse(m: Machine, node: ast.expr) -> Annotation | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            return _parse(m, ast.parse(node.value, mode="eval").body)
        except (SyntaxError, ValueError):
            return None
    if isinstance(node, ast.BinOp):
        return _union(m, [node.left, node.right])
    if isinstance(node, ast.Name | ast.Attribute):
        return Annotation(m.evaluate(node), node)
    if not isinstance(node, ast.Subscript) or not (outer := _parse(m, node.value)):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    name = outer.name.rpartition(".")[2]
    if name == "Literal":
        return Annotation(Tuple([m.evaluate(each) for each in parts]), node)
    if outer.name == typed_api.KERNEL:
        return Annotation(m.evaluate(node), node)
    if name in ("Optional", "Union"):
        return _union(m, [*parts, ast.Constant(None)] if name == "Optional" else parts)
    if name in _WRAPPERS and parts:
        return _parse(m, parts[0])
    return Annotation(outer.kind, node, [_parse(m, each) for each in parts])


def _union(m: Machine, parts: Sequence[ast.expr]) -> Annotation | None:
    """A union says something only if it is one class or None."""
    classes = [each for each in parts if getattr(each, "value", 0) is not None]
    found = _parse(m, classes[0]) if len(classes) == 1 else None
    if found:
        found.is_optional = len(parts) > 1
    return found


def of_attribute(m: Machine, owner: Class, name: str) -> Annotation | None:
    """From `name: T` in the class, or `self.name: T` in one of its methods."""
    for each in owner.mro:
        if node := each.source.annotated_attributes(each.node).get(name):
            return read(m, node, each)
    return None


def apply(m: Machine, value: Value, node: ast.expr | None, home: Function | None) -> None:
    """`value` is assigned, passed or returned under an annotation."""
    if node and _is_open(value):
        refine(m, value, read(m, node, home))


def apply_to_attribute(m: Machine, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Instance) and _is_open(value):
        refine(m, value, of_attribute(m, owner.of, name))


def refine(m: Machine, value: Value, annotation: Annotation | None) -> None:
    """Take an unknown value to be of this type."""
    if not annotation or not isinstance(value, Symbol) or not _is_open(value):
        return
    if value.annotation and not annotation.arguments:
        return  # it says no more than the earlier one
    value.annotation, name = annotation, annotation.name
    if name == "builtins.float":
        m.facts.fractions.add(value.term)
    elif name == "builtins.int":
        m.facts.integers.add(value.term)
    elif (example := dispatch.example(name)) and (
        value.is_given or (example.memory and not annotation.is_optional)
    ):
        value.role = example
        if name in (typed_api.PENDING, typed_api.REQUEST):
            example.payload = supplied(m, annotation.argument(0))


def _is_open(value: Value) -> bool:
    """Could an annotation say more of it? What is indexed from a buffer is known already."""
    return type(value) is Symbol and not value.role and not isinstance(value.parent, Handle)


def supplied(m: Machine, annotation: Annotation | None) -> Value:
    """An object that the caller supplies."""
    symbol = m.facts.symbol()
    symbol.is_given = True
    if not annotation:
        return symbol
    kind = annotation.kind
    if isinstance(kind, Class) and kind.members:
        kind = Tuple(kind.members)
    if isinstance(kind, Tuple) and 0 < len(kind.items) <= MAX_OPTIONS:
        return m.facts.one_of(kind.items)
    if isinstance(kind, Class) and _is_worth_making(m, kind):
        return instance(m, kind, annotation.node)
    if annotation.name in ("builtins.tuple", "typing.Tuple") and all(annotation.arguments or [0]):
        return Tuple([supplied(m, each) for each in annotation.arguments])
    if isinstance(kind, Partial) and getattr(kind.callee, "name", "") == typed_api.KERNEL:
        return m.call(kind, Arguments([]), annotation.node)
    if box := _container(m, annotation):
        return box
    refine(m, symbol, annotation)
    return symbol


def _container(m: Machine, annotation: Annotation) -> Container | None:
    """A supplied list or dict of buffers, or of records that hold some."""
    kind = dict if annotation.name in dispatch.MAPPINGS else list
    if annotation.is_optional or not (kind is dict or annotation.name in _SEQUENCES):
        return None
    sample = supplied(m, annotation.argument(-1))
    if not has_resources(sample) or getattr(known(sample), "waitable", None):
        return None
    count = m.facts.length(m.facts.symbol())
    return contents.make(m, kind, [replace(contents.gap(m, [sample]), count=count)])


def attribute(m: Machine, owner: Value, child: Symbol) -> Value:
    """The value of an attribute that nothing was seen to set. `child` stands for it so far."""
    kind = owner.of if isinstance(owner, Instance) else None
    if isinstance(owner, Symbol) and owner.annotation and isinstance(owner.annotation.kind, Class):
        kind = owner.annotation.kind
    if not kind or not (annotation := of_attribute(m, kind, child.name)):
        return child
    if child.is_given and not annotation.is_optional and not annotation.name:
        return supplied(m, annotation)
    refine(m, child, annotation)
    return child


def call_declared(
    m: Machine, callee: Value, name: str, given: Arguments, returns: Annotation | None, node: Node
) -> Value:
    """A call of a `Callable` or an abstract method, of which only the annotation is known.

    It can wait for what it is given. It is taken to wait for more only if its name says so, or if
    it takes nothing and returns nothing, and so must act on what it already holds.
    """
    if unknown_code.WAITING.search(name) or not (given.values() or returns):
        unknown_code.may_wait_for_all(m)
    result = unknown_code.call(m, callee, given, node)
    refine(m, result, returns)
    return result


def _is_worth_making(m: Machine, kind: Class) -> bool:
    if not m.supplying:
        return True
    is_shallow = len(m.supplying) < MAX_NESTING and kind not in m.supplying
    return is_shallow and m.project.involves_cuda(kind.source.path)


def arguments(m: Machine, function: Function, first: list[Value]) -> Arguments:
    """What a caller might pass to `function`, after the `first` arguments."""
    declared = function.node.args

    def parameter(each: ast.arg) -> Value:
        return supplied(m, read(m, each.annotation, function))

    return Arguments(
        [*first, *map(parameter, [*declared.posonlyargs, *declared.args][len(first) :])],
        {each.arg: parameter(each) for each in declared.kwonlyargs},
        [m.facts.symbol()] if declared.vararg or declared.kwarg else [],
    )


def instance(m: Machine, of: Class, node: Node) -> Instance:
    """A supplied object of a project's class. It is as `__init__` leaves it, after all its work."""
    made = Instance(of, {}, m.path, m.entry, is_given=True)
    initializer = inherited(of.mro, "__init__")
    m.supplying.append(of)
    if isinstance(initializer, Function):
        was_called, mark = initializer.node in m.called, len(m.jumps)
        path, in_flight, m.in_flight = m.path, m.in_flight, InFlight(m.logic)
        m.unchecked += 1  # it is checked as an entry point of its own
        m.call(initializer, arguments(m, initializer, [made]), node)
        m.unchecked -= 1
        if m.path not in (path, FALSE):  # where `__init__` fails, there is no object
            made.attributes = {name: m.narrow(value) for name, value in made.attributes.items()}
            m.logic.assumptions.append(m.either(-path, m.path))
        m.path, m.in_flight = path, in_flight
        del m.jumps[mark:]
        if not was_called:
            m.called.discard(initializer.node)
    for name in of.fields or ():
        if name not in made.attributes:
            made.attributes[name] = supplied(m, of_attribute(m, of, name))
    unsettle(m, made)
    m.supplying.pop()
    return made


def unsettle(m: Machine, holder: Instance | Scope) -> None:
    """A constant that other code replaces may be anything by now. So may a list of flags."""
    owner = holder.of if isinstance(holder, Instance) else None
    reassigned, prefix = (owner.source.reassigned, ".") if owner else (m.source.reassigned, "")
    for name, value in list(holder.attributes.items()):
        if isinstance(value, Container) and contents.awaits_changes(value):
            contents.forget_on_all_paths(m, value)
        options = value.options if isinstance(value, Choice) else [(TRUE, value)]
        if all(isinstance(each, Const) for _, each in options) and (
            prefix + name in reassigned | m.source.reassigned or (owner and is_none(value))
        ):
            holder.attributes[name] = symbol = m.facts.symbol()
            symbol.name, symbol.is_given = name, True
            refine(m, symbol, of_attribute(m, owner, name) if owner else None)
