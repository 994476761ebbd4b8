"""Finds the statement at a line, and what code that is inserted before it may use."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from .sources import MAX_PARSED_LINES, Location, lines_of, statement_spans

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_INNER_SCOPES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


@dataclass(frozen=True)
class SourceStatement:
    """A statement, or the header of a block, with the code around it."""

    line: int  # code that must run just before the statement is inserted before this line
    indent: str
    node: ast.stmt
    expressions: tuple[ast.AST, ...]  # every node of the statement, but not of its block
    module: ast.Module
    function: ast.AST  # the function, class or module that the statement is in
    loops: tuple[ast.stmt, ...]  # the loops around it in that function, outermost first

    @property
    def is_async(self) -> bool:
        return isinstance(self.function, ast.AsyncFunctionDef)

    @property
    def can_repeat(self) -> bool:
        """Can it run again, with other values in its variables?"""
        has_loop = any(isinstance(each, _LOOPS + _INNER_SCOPES) for each in self.expressions)
        return bool(self.loops) or has_loop or isinstance(self.function, _FUNCTIONS)

    def arguments(self) -> Iterator[ast.expr]:
        """Yield the arguments of each call in the statement."""
        for call in self.expressions:
            if isinstance(call, ast.Call):
                yield from (*call.args, *(each.value for each in call.keywords))

    def assigned_variables(self) -> set[str]:
        return {name.id for name in _assigned(self.function)}

    def unreliable_variables(self) -> set[str]:
        """Return the variables that may be unset, or left over, on some pass to this statement.

        They are those that the statement itself sets, those that a loop around it sets only further
        down, and those of loops that have ended.
        """
        names = {each.arg for each in self.expressions if isinstance(each, ast.arg)}
        names |= {each.id for each in _stored(self.expressions)}
        earlier = [name for name in _assigned(self.function) if name.lineno < self.line]
        if self.loops:
            loop = self.loops[0]
            initial = {name.id for name in earlier} - self.names_that_may_hold_none()
            initial |= {name.id for name in earlier if name.lineno >= loop.lineno}
            initial |= {each.arg for each in _own_nodes(self.function) if isinstance(each, ast.arg)}
            names |= {name.id for name in _assigned(loop)} - initial
        if self.can_repeat:
            last = {name.id: name for name in earlier}
            for node in _own_nodes(self.function):
                if isinstance(node, _LOOPS) and node not in self.loops:
                    names |= {name.id for name in _assigned(node) if last.get(name.id) is name}
        return names

    def names_that_may_hold_none(self) -> frozenset[str]:
        """Return the variables and attributes to which the file assigns a value with None in it."""
        return _assigned_none(self.module)

    def counters(self) -> Iterator[tuple[ast.Name, ast.expr]]:
        """Yield the counter of each loop around the statement, with an expression for its limit."""
        for loop in reversed(self.loops):
            match loop:
                case ast.For(ast.Name() as name, ast.Call(ast.Name("range"), [limit])):
                    yield name, limit
                case ast.For(
                    ast.Tuple([ast.Name() as name, _]), ast.Call(ast.Name("enumerate"), [items], [])
                ):
                    yield name, ast.Call(ast.Name("len"), [items], [])


def statement_at(location: Location) -> SourceStatement | None:
    """Return the statement that includes a line, or None if its source cannot be parsed."""
    lines = lines_of(location.file)
    if len(lines) > MAX_PARSED_LINES or (module := _parse(lines)) is None:
        return None
    first, last = statement_spans(lines).get(location.line, (location.line, location.line))
    path: list[ast.AST] = [module]
    while inner := next(
        (each for each in _statements_in(path[-1]) if _start(each) <= last <= _end(each)), None
    ):
        path.append(inner)
        if _start(inner) >= first:
            break
    if not isinstance(node := path.pop(), ast.stmt):
        return None
    expressions = tuple(
        each for each in ast.walk(path[-1]) if first <= getattr(each, "lineno", 0) <= last
    )
    start = node
    while lines[_start(start) - 1].lstrip().startswith("elif") and isinstance(path[-1], ast.If):
        start = path[-1]  # nothing can be inserted before an `elif`
        path.pop()
    at = max(
        index
        for index, each in enumerate(path)
        if isinstance(each, (*_FUNCTIONS, ast.ClassDef, ast.Module))
    )
    text = lines[_start(start) - 1]
    return SourceStatement(
        line=_start(start),
        indent=text[: len(text) - len(text.lstrip())],
        node=node,
        expressions=expressions,
        module=module,
        function=path[at],
        loops=tuple(each for each in path[at:] if isinstance(each, _LOOPS)),
    )


@lru_cache(maxsize=16)
def _parse(lines: tuple[str, ...]) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave its syntax warnings at the import
            return ast.parse("".join(lines))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=16)  # it reads the whole file, and each report needs it
def _assigned_none(module: ast.Module) -> frozenset[str]:
    names: set[str] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            constants = (each for each in ast.walk(node.value) if isinstance(each, ast.Constant))
            if any(each.value is None for each in constants):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names.update(re.findall(r"\w+(?![\w.])", " ".join(map(ast.unparse, targets))))
    return frozenset(names)


def _statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _assigned(node: ast.AST) -> list[ast.Name]:
    """Return the variables that are assigned in a node, in the order of their lines."""
    return sorted(_stored(_own_nodes(node)), key=lambda each: each.lineno)


def _stored(nodes: Iterable[ast.AST]) -> Iterator[ast.Name]:
    names = (each for each in nodes if isinstance(each, ast.Name))
    return (each for each in names if isinstance(each.ctx, ast.Store))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but leave out the inner functions, classes and comprehensions."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        yield (each := pending.pop())
        if not isinstance(each, (*_FUNCTIONS, ast.ClassDef, *_INNER_SCOPES)):
            pending += ast.iter_child_nodes(each)


def _start(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
