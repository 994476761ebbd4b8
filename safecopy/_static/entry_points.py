"""Where interpretation starts: the top level of a file, then each function that nothing called.

Such a function starts with nothing in flight. Its parameters are distinct objects, known by their
annotations or their use, and `self` is as `__init__` and its other set-up methods leave it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, groupby

from .accesses import unknown_code
from .python import calls, type_hints
from .state.conditions import FALSE, TRUE, Condition, TooIntricateError
from .state.frames import Node
from .state.hazards import Hazard
from .state.in_flight import InFlight
from .state.machine import Machine
from .state.values import (
    NONE,
    Class,
    Const,
    Function,
    Instance,
    Value,
    has_resources,
)

# The work allowed is linear in the size of the file. What one entry point leaves, the next may use.
BUDGET, BUDGET_PER_LINE = 30_000, 40
STEPS, STEPS_PER_LINE = 500_000, 200  # of logic

_ALLOCATES = re.compile(r"pagelocked_|Stream\(|alloc\w*\(")
_DOES_MORE = re.compile(r"_async|synchronize|\.free\(")
_SETS = re.compile(r"self\.(\w+)(?=(?:\[.*\])?(?:, *self\.\w+)* *=[^=]|\.append\()")


class EntryPoints:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self._numbers = count(1)
        self._started: dict[int, ast.AST] = {}  # the function of each entry point
        self._done: set[ast.AST] = set()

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
        saved = m.frame, m.entry, m.journal, m.defined, m.logic.assumptions, m.ring_index
        m.entry, m.journal, m.defined, m.jumps, m.stack = entry, [], [], [], {}
        m.path, m.in_flight = path, InFlight(m.logic)
        m.handlers = m.loops = m.unchecked = 0
        m.raising, m.caught, m.interrupted, m.is_aside, m.supplying = FALSE, (), None, False, []
        m.checked, m.not_again, m.guards = set(), frozenset(), ()
        m.tasks, m.deferred, m.run_of_task, m.delivery = [], [], None, None
        m.capturing, m.line, m.ring_index = None, line, None
        m.opened.clear()
        m.logic.assumptions = [*m.logic.assumptions]
        m.budget = min(max(m.budget, 0), BUDGET) + BUDGET_PER_LINE * size
        m.logic.allowance = min(max(m.logic.allowance, 0), STEPS) + STEPS_PER_LINE * size
        m.effort_at_cuda_call = m.effort_left()
        try:
            action()
        except RecursionError:
            m.meet_limit("the code is nested too deeply to follow to the end")
        except TooIntricateError:
            m.meet_limit("the conditions are too intricate to follow to the end")
        m.frame = saved[0]
        if m.defined:
            self._uncalled(m.defined)
        m.undo()
        m.frame, m.entry, m.journal, m.defined, m.logic.assumptions, m.ring_index = saved

    def _uncalled(self, functions: list[Function]) -> None:
        for scope in {function.scope for function in functions}:
            type_hints.unsettle(self.m, scope)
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
        m, node = self.m, function.node
        is_new = node not in m.called and node not in self._done
        return is_new and m.relevance.is_relevant(function.source, node)

    def _methods(self, owner: Class, methods: list[Function]) -> None:
        m = self.m
        for method in methods:
            if method is owner.attributes.get("__init__"):
                self._start(method, Instance(owner, {}, m.path, m.entry, is_given=True))
        if methods := [each for each in methods if self._is_due(each)]:
            m.path = owner.exists_when
            instance = type_hints.instance(m, owner, owner.node)
            self._set_up(instance)
            for method in methods:
                self._start(method, instance)

    def _set_up(self, instance: Instance) -> None:
        """Call the methods that only allocate, such as `load`. They come before the others."""
        m = self.m
        path, called = m.path, set(m.called)
        m.unchecked += 1  # each is checked as an entry point of its own
        for name, method in list(instance.of.attributes.items()):
            is_method = isinstance(method, Function) and not method.marks and name != "__init__"
            if is_method and isinstance(method, Function) and _only_allocates(method, instance):
                calls.call(m, method, type_hints.arguments(m, method, [instance]), method.node)
                m.path = path
        m.unchecked -= 1
        m.called = called

    def _start(self, function: Function, instance: Instance | None) -> None:
        def action() -> None:
            first: list[Value] = []
            if instance and "staticmethod" not in function.marks:
                first = [instance.of if "classmethod" in function.marks else instance]
            arguments = type_hints.arguments(self.m, function, first)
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


def _extent(node: Node) -> tuple[int, int]:
    return node.lineno, (node.end_lineno or node.lineno) - node.lineno + 1


def _only_allocates(method: Function, instance: Instance) -> bool:
    """Does it allocate, copy nothing, and set an attribute that has no buffer or stream yet?"""
    text = "".join(method.source.lines[method.node.lineno - 1 : method.node.end_lineno])
    if not _ALLOCATES.search(text) or _DOES_MORE.search(text):
        return False
    values = [instance.attributes.get(name, NONE) for name in _SETS.findall(text)]
    return bool(values) and not all(map(has_resources, values))
