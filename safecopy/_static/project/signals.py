"""Which events, queues and locks can tell one task or thread that another has waited for the GPU.

`await gate.wait()` orders the GPU's work only if some code calls `gate.set()` after a wait for that
work. That code runs concurrently, and the analysis may never interpret it, so it is found by its
spelling. Here an object is known only by its last name: `self.gates[i]` is "gates".
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .sources import Source

SIGNALS = set("set clear put put_nowait get get_nowait release notify notify_all".split())
HAND_OFF_CLASSES = set(
    """
    Event Condition Lock RLock Semaphore BoundedSemaphore Queue LifoQueue PriorityQueue SimpleQueue
    """.split()
)
_WAITING = re.compile(
    r"(?<!a)sync|(?<!no)wait|gather|as_completed|memcpy_(?!.*async)|_since$|time_till"
    r"|^(result|exception|done|is_done|query|to_array|copy_to|copy_from)$"
)
_COPYING = re.compile(r"(copy_to|copy_from|fill)_async|submit_(up|down)load")
_ANY_OBJECT = "<any>"
_LOOP = ast.For | ast.AsyncFor | ast.While
_FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


class _Use(NamedTuple):
    """A call, a mention of a method, or the end of something that may be a wait."""

    name: str
    receiver: str
    line: int
    reach: int  # its line, or in a loop the line after the loop, since any pass can precede it


@dataclass(eq=False)
class _Body:
    node: ast.AST
    name: str
    uses: list[_Use]


class Signals:
    """The signals in some files that may come after a wait for the GPU."""

    def __init__(self, sources: Iterable[Source]) -> None:
        nodes = [node for source in sources for node in ast.walk(source.tree)]
        # A coroutine that is not awaited at once runs as a task, apart from its caller.
        coroutines = {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
        coroutines -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | SIGNALS
        awaited = {node.value for node in nodes if isinstance(node, ast.Await)}
        apart = {
            node.func
            for node in nodes
            if isinstance(node, ast.Call) and node not in awaited
            if last_name(node.func) in coroutines
        }
        bodies = [_body(node, apart) for node in nodes if isinstance(node, _FUNCTION | ast.Module)]
        self._assigned = _assignments(nodes)
        self._after_a_wait = [each for each in _after_a_wait(bodies) if each[1].name in SIGNALS]

    def follow_a_wait(
        self, receiver: ast.AST, methods: Collection[str], waiter: ast.AST | None
    ) -> bool:
        """Is one of `methods` called on `receiver` after a wait, outside the function `waiter`?"""
        wanted = self._origins(last_name(receiver))
        for body, use in self._after_a_wait:
            if use.name in methods and use.receiver and body.node is not waiter:
                origins = self._origins(use.receiver)
                if origins & wanted or _ANY_OBJECT in origins | wanted:
                    return True
        return False

    def _origins(self, name: str) -> set[str]:
        """The name, and those whose objects may have been assigned or passed to it."""
        origins, waiting = {name}, [name]
        while waiting:
            fresh = self._assigned.get(waiting.pop(), set()) - origins
            origins |= fresh
            waiting += fresh
        return origins


def last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return last_name(node.value)
    return getattr(node, "attr", None) or getattr(node, "id", None) or _ANY_OBJECT


def _body(function: ast.AST, leaving_out: Collection[ast.AST]) -> _Body:
    """A wait for the function's own copy is left out: it is not made on behalf of another task."""
    own = {
        node.targets[0].id
        for node in ast.walk(function)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if isinstance(node.value, ast.Call) and _COPYING.match(last_name(node.value.func))
    }
    uses = [each for each in _uses(function, leaving_out) if each.receiver not in own]
    return _Body(function, getattr(function, "name", "<module>"), uses)


def _uses(parent: ast.AST, leaving_out: Collection[ast.AST], loop_end: int = 0) -> Iterator[_Use]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _FUNCTION) or node in leaving_out:
            continue
        line = getattr(node, "end_lineno", 0)
        reach = max(line, loop_end)
        if isinstance(node, ast.Attribute):
            yield _Use(node.attr, last_name(node.value), line, reach)
        elif isinstance(node, ast.Name) and node is getattr(parent, "func", None):
            yield _Use(node.id, "", line, reach)
        elif isinstance(node, ast.Await) and not isinstance(node.value, ast.Call):
            yield _Use("await", last_name(node.value), line, reach)
        elif isinstance(node, ast.With | ast.AsyncWith):
            managers = ast.unparse(ast.Tuple([each.context_expr for each in node.items]))
            if "stream" in managers.lower():
                yield _Use("synchronize", "", line, reach)
        is_loop = isinstance(node, _LOOP)
        yield from _uses(node, leaving_out, max(line + 1, loop_end) if is_loop else loop_end)


def _after_a_wait(bodies: list[_Body]) -> Iterator[tuple[_Body, _Use]]:
    """The uses that may follow a wait in their function, in one that it calls, or in a caller."""
    callers, named = defaultdict(list), defaultdict(list)
    for body in bodies:
        named[body.name].append(body)
        for use in body.uses:
            callers[use.name].append((body, use.line))

    first_wait: dict[_Body, int] = {}
    waiting = [name for name in callers if _WAITING.search(name)]
    seen = set(waiting)
    while waiting:
        for body, line in callers[waiting.pop()]:
            first_wait[body] = min(first_wait.get(body, line), line)
            if body.name not in seen:
                seen.add(body.name)
                waiting.append(body.name)

    found = [
        (body, use)
        for body, line in first_wait.items()
        for use in body.uses
        if use.reach > line or (use.reach == line and use.name in SIGNALS)
    ]
    while found:
        yield (latest := found.pop())
        found += [(body, use) for body in named.pop(latest[1].name, ()) for use in body.uses]


def _assignments(nodes: list[ast.AST]) -> dict[str, set[str]]:
    """For each name, the names that are assigned or passed to it."""
    assigned: dict[str, set[str]] = defaultdict(set)
    parameters = defaultdict(list)
    for node in nodes:
        if isinstance(node, _FUNCTION):
            parameters[node.name].append(_parameters(node))
        elif isinstance(node, ast.ClassDef):
            initializers = [
                e for e in node.body if isinstance(e, _FUNCTION) and e.name == "__init__"
            ]
            fields = [last_name(e.target) for e in node.body if isinstance(e, ast.AnnAssign)]
            parameters[node.name] += map(_parameters, initializers) if initializers else [fields]

    def assign(target: ast.AST, value: ast.expr | None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            for at, each in enumerate(target.elts):
                assign(each, getattr(value, "elts")[at] if is_paired else value)  # noqa: B009
        elif value and not _is_new(value):
            assigned[last_name(target)].add(last_name(value))

    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                assign(target, node.value)
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr):
            assign(node.target, node.value)
        elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
            assign(node.target, node.iter)
        elif isinstance(node, ast.Call):
            for callee, arguments in _calls(node):
                for names in parameters.get(callee, ()):
                    for name, value in zip(names, arguments, strict=False):
                        assign(ast.Name(name), value)
            for keyword in node.keywords:
                assign(ast.Name(keyword.arg or ""), keyword.value)
    return assigned


def _calls(node: ast.Call) -> Iterator[tuple[str, list[ast.expr]]]:
    """The call, and those that it may arrange, as `submit(f, x)` or `Thread(target=f, args=x)`."""
    yield last_name(node.func), node.args
    for at, each in enumerate(node.args):
        yield last_name(each), node.args[at + 1 :]
    keywords = {each.arg: each.value for each in node.keywords}
    if "target" in keywords:
        yield last_name(keywords["target"]), getattr(keywords.get("args"), "elts", [])


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def _is_new(value: ast.expr) -> bool:
    """Is it no object that has another name: a constant, or one that is made here?"""
    if isinstance(value, ast.ListComp):
        return _is_new(value.elt)
    if isinstance(value, ast.Call):
        return last_name(value.func) in (*HAND_OFF_CLASSES, "field")
    return isinstance(value, ast.Constant)
