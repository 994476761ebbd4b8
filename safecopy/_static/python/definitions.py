"""Functions and classes, as they are defined."""

from __future__ import annotations

import ast

from ..project.sources import Definition
from ..state.frames import Frame
from ..state.machine import Machine
from ..state.values import Arguments, Class, Const, External, Function, Member, Scope, Value
from . import iteration

_RECORDS = ("dataclasses.dataclass", "typing.NamedTuple", "attr.define", "attrs.define")


def function(m: Machine, node: Definition) -> Function:
    declared, defaults = node.args, {}
    if declared.defaults or declared.kw_defaults:
        positional = reversed([*declared.posonlyargs, *declared.args])
        for parameter, default in (
            *zip(positional, reversed(declared.defaults), strict=False),
            *zip(declared.kwonlyargs, declared.kw_defaults, strict=True),
        ):
            if default:
                defaults[parameter.arg] = m.evaluate(default)
    scope = m.frame.scope
    if scope.is_class and scope.parent:
        scope = scope.parent
    return Function(node, m.frame.source, scope, defaults, m.path)


def run_function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    made, name = function(m, node), node.name
    made.owner = m.frame.defining
    if made.owner and all(_is_placeholder(each) for each in node.body):
        made.marks = frozenset({"abstract"})
    value: Value = made
    for decorator in reversed(node.decorator_list):
        if isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter"):
            name = f"{name}.{decorator.attr}"
        else:
            value = m.call(m.evaluate(decorator), Arguments([value]), decorator)
            if isinstance(value, Function) and value.node is node:
                made = value
    if made.source is m.source:
        m.defined.append(made)
    m.assign(name, value)


def run_class(m: Machine, node: ast.ClassDef) -> None:
    outer = m.frame
    scope = Scope(outer.scope, m.path, m.entry)
    scope.is_class = True
    bases = [
        m.evaluate(getattr(b, "value", b) if type(b) is ast.Subscript else b) for b in node.bases
    ]
    made = Class(node, outer.source, outer.scope, scope.attributes, bases)
    made.exists_when, made.entry = m.path, m.entry
    inherited = [each for base in bases if isinstance(base, Class) for each in base.mro]
    made.mro = [made, *reversed(dict.fromkeys(reversed(inherited)))]
    decorators = [m.evaluate(d.func if isinstance(d, ast.Call) else d) for d in node.decorator_list]

    m.frame = Frame(outer.source, scope, caller=outer.caller, defining=made)
    m.run(node.body)
    fields = [name for base in reversed(inherited) for name in base.fields or ()]
    if any(isinstance(each, External) and each.name in _RECORDS for each in bases + decorators):
        fields += _fields(m, made)
    made.is_tuple = any(
        getattr(each, "is_tuple", False) or getattr(each, "name", "") == "typing.NamedTuple"
        for each in bases
    )
    made.fields = list(dict.fromkeys(fields)) or None
    if any(isinstance(each, External) and each.name.startswith("enum.") for each in bases):
        _enumerate(made)
    m.frame = outer
    m.assign(node.name, made)


def named_tuple(m: Machine, arguments: Arguments) -> Class | None:
    """The class that `collections.namedtuple` makes."""
    if len(arguments.positional) != 2:
        return None
    listed = arguments.positional[1]
    names = [
        getattr(each, "value", None) for each in iteration.certain_items(m, listed) or [listed]
    ]
    if not all(isinstance(each, str) for each in names):
        return None
    node = ast.parse("class namedtuple: ...").body[0]
    assert isinstance(node, ast.ClassDef)
    made = Class(node, m.frame.source, m.frame.scope, {}, [], is_tuple=True)
    made.mro, made.fields = [made], " ".join(map(str, names)).replace(",", " ").split()
    return made


def _enumerate(made: Class) -> None:
    members = {
        name: Member(each.value if isinstance(each, Const) else f"{made.node.name}.{name}", of=made)
        for name, each in made.attributes.items()
        if not isinstance(each, Function)
    }
    made.attributes |= members
    if not any(getattr(each, "name", "").endswith("Flag") for each in made.bases):
        made.members = list(members.values())


def _fields(m: Machine, record: Class) -> list[str]:
    """A field's factory becomes the attribute "name.factory"."""
    names = []
    for statement in record.node.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            name = statement.target.id
            options = {each.arg: each.value for each in getattr(statement.value, "keywords", ())}
            if "default_factory" in options:
                record.attributes[f"{name}.factory"] = m.evaluate(options["default_factory"])
            elif "default" in options:
                record.attributes[name] = m.evaluate(options["default"])
            if "ClassVar" not in ast.dump(statement.annotation):
                names.append(name)
    return names


def _is_placeholder(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass | ast.Raise)
