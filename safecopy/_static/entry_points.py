"""Where interpretation starts: the top level of a file, then each function that nothing called.

Such a function starts with nothing in flight. Its parameters are distinct objects, known by their
annotations or their use, and `self` is as `__init__` leaves it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, groupby

from .accesses import unknown_code
from .libraries import dispatch
from .project.relevance import irrelevant
from .python import calls
from .state.conditions import FALSE, TRUE, Condition, TooIntricateError
from .state.frames import Frame, Node
from .state.hazards import Hazard
from .state.in_flight import UNKNOWN, InFlight
from .state.machine import Machine
from .state.paths import MAX_OPTIONS, TOO_INTRICATE
from .state.values import (
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Function,
    Holder,
    Instance,
    Symbol,
    Tuple,
    Value,
    inherited,
    is_none,
)

# The work allowed is linear in the size of the file. What one entry point leaves, the next may use.
BUDGET, BUDGET_PER_LINE = 30_000, 40
STEPS, STEPS_PER_LINE = 100_000, 200  # of logic


class EntryPoints:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self._numbers = count(1)
        self._started: dict[int, ast.AST] = {}  # the function of each entry point
        self._done = set(irrelevant(m.project, m.source))
        self._depth = 0

    def run(self) -> list[Hazard]:
        m = self.m
        m.budget, m.logic.allowance = BUDGET, STEPS
        m.frame.scope.attributes["__name__"] = Const("__main__")
        self._enter(TRUE, 1, len(m.source.lines), partial(m.run, m.source.tree.body), entry=0)
        # A function that proves to be called is judged by its calls, not by a guess at them.
        return [
            hazard
            for hazard in m.hazards.values()
            if not hazard.is_withdrawn and self._started.get(hazard.entry) not in m.called
        ]

    def _enter(
        self, path: Condition, line: int, size: int, action: Callable[[], object], entry: int
    ) -> None:
        """Run `action`, then the functions that it defined; and undo what it changed."""
        m = self.m
        saved = m.frame, m.entry, m.journal, m.defined
        m.entry, m.journal, m.defined, m.jumps, m.stack = entry, [], [], [], {}
        m.path, m.in_flight = path, InFlight(m.logic)
        m.handlers = m.loops = m.unchecked = 0
        m.raising = FALSE
        m.capturing, m.line = None, line
        m.budget = min(max(m.budget, 0), BUDGET) + BUDGET_PER_LINE * size
        m.logic.allowance = min(max(m.logic.allowance, 0), STEPS) + STEPS_PER_LINE * size
        try:
            action()
        except RecursionError:
            m.meet_limit("the code is nested too deeply to follow to the end")
        except TooIntricateError:
            m.meet_limit(f"{TOO_INTRICATE} to follow to the end")
        m.frame = saved[0]
        if m.defined:
            self._uncalled(m.defined)
        for holder, name, old in reversed(m.journal):
            if old is None:
                holder.attributes.pop(name, None)
            else:
                holder.attributes[name] = old
        m.frame, m.entry, m.journal, m.defined = saved

    def _uncalled(self, functions: list[Function]) -> None:
        for scope in {function.scope for function in functions}:
            self._unsettle(scope, "")
        # Callers tend to come last, and what they call need not be started at all.
        for owner, group in groupby(reversed(functions), lambda each: each.owner):
            waiting = [each for each in group if self._is_due(each)]
            if owner and waiting:
                start = partial(self._methods, owner, waiting)
                self._enter(owner.exists_when, *_extent(owner.node), start, next(self._numbers))
            else:
                for function in waiting:
                    self._start(function, None)

    def _is_due(self, function: Function) -> bool:
        return function.node not in self.m.called and function.node not in self._done

    def _methods(self, owner: Class, methods: list[Function]) -> None:
        instance = self._instance(owner, owner.node)
        self._unsettle(instance, ".")
        for method in methods:
            self._start(method, instance)

    def _start(self, function: Function, instance: Instance | None) -> None:
        def action() -> None:
            first: list[Value] = []
            if instance and "staticmethod" not in function.marks:
                first = [instance.of if "classmethod" in function.marks else instance]
            arguments = self._arguments(function, first)
            # Whoever takes what a generator yields may wait for all that it can reach.
            visible = [*arguments.values(), *self._shared_values(function)]

            def on_yield(value: Value) -> None:
                unknown_code.may_wait_through(self.m, [value, *visible])

            calls.invoke(self.m, function, arguments, None, on_yield)

        if self._is_due(function):
            self._done.add(function.node)
            entry = next(self._numbers)
            self._started[entry] = function.node
            self._enter(function.exists_when, *_extent(function.node), action, entry)

    def _shared_values(self, function: Function) -> Iterator[Value]:
        if function.source.is_generator(function.node):
            for node in ast.walk(function.node):
                if isinstance(node, ast.Name) and node.id in function.scope.attributes:
                    value = function.scope.attributes[node.id]
                    yield from () if isinstance(value, Function | Class) else [value]

    def _instance(self, of: Class, node: Node) -> Instance:
        m = self.m
        instance = Instance(of, {}, m.path, m.entry, is_given=True)
        initializer, path = inherited(of.mro, "__init__"), m.path
        self._depth += 1
        if isinstance(initializer, Function):
            self._done.add(initializer.node)
            m.unchecked += (is_repeat := initializer.node in m.called or self._depth > 1)
            calls.invoke(m, initializer, self._arguments(initializer, [instance]), None)
            m.unchecked -= is_repeat
        else:
            for name in of.fields or ():
                instance.attributes[name] = self._given()
        self._depth -= 1
        m.path = path
        m.in_flight.wait(UNKNOWN, TRUE)
        return instance

    def _unsettle(self, holder: Holder, prefix: str) -> None:
        """A constant that other code replaces may be anything by now."""
        for name, value in list(holder.attributes.items()):
            options = value.options if isinstance(value, Choice) else [(TRUE, value)]
            if all(isinstance(each, Const) for _, each in options) and (
                prefix + name in self.m.source.reassigned or (prefix and is_none(value))
            ):
                holder.attributes[name] = symbol = self._given()
                symbol.name = name

    def _arguments(self, function: Function, first: list[Value]) -> Arguments:
        declared, m = function.node.args, self.m
        caller, m.frame = m.frame, Frame(function.source, function.scope)
        positional = [*declared.posonlyargs, *declared.args][len(first) :]
        arguments = Arguments(
            [*first, *map(self._parameter, positional)],
            {each.arg: self._parameter(each) for each in declared.kwonlyargs},
            [m.facts.symbol()] if declared.vararg or declared.kwarg else [],
        )
        m.frame = caller
        return arguments

    def _parameter(self, parameter: ast.arg) -> Value:
        symbol = self._given()
        kind = self._class_named(parameter.annotation) if parameter.annotation else None
        if isinstance(kind, Class) and kind.members:
            kind = Tuple(kind.members)
        if isinstance(kind, Tuple) and 0 < len(kind.items) <= MAX_OPTIONS:
            return self.m.facts.one_of(kind.items)
        if isinstance(kind, Class) and not self._depth:
            return self._instance(kind, parameter.annotation or kind.node)
        if isinstance(kind, External):
            symbol.role = dispatch.example(kind.name)
            if kind.name == "builtins.float":
                self.m.facts.fractions.add(symbol.term)
        return symbol

    def _class_named(self, annotation: ast.expr) -> Value | None:
        """The class in `C`, `C[T]`, `C | None`, `Optional[C]` or a string of one of these.

        For a `Literal`, the tuple of its values.
        """
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            try:
                return self._class_named(ast.parse(annotation.value, mode="eval").body)
            except (SyntaxError, ValueError):
                return None
        if isinstance(annotation, ast.BinOp) and getattr(annotation.right, "value", 0) is None:
            return self._class_named(annotation.left)
        if isinstance(annotation, ast.Subscript):
            outer = self._class_named(annotation.value)
            if getattr(outer, "name", "").endswith(".Literal"):
                values = self.m.evaluate(annotation.slice)
                return values if isinstance(values, Tuple) else Tuple([values])
            is_optional = getattr(outer, "name", "") == "typing.Optional"
            return self._class_named(annotation.slice) if is_optional else outer
        is_name = isinstance(annotation, ast.Name | ast.Attribute)
        return self.m.evaluate(annotation) if is_name else None

    def _given(self) -> Symbol:
        symbol = self.m.facts.symbol()
        symbol.is_given = True
        return symbol


def _extent(node: Node) -> tuple[int, int]:
    return node.lineno, (node.end_lineno or node.lineno) - node.lineno + 1
