"""Which functions are worth starting, judged by the words in them.

Every hazard needs a free, or work that outlasts its call. A function can lead to one only if it
spells such a thing, or uses a name that is defined by code that can.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .project import Project, has_clue
from .sources import Source

_WORD = re.compile(r"\w+")
_ATTRIBUTE_SET = re.compile(r"\.(\w+)(?=[\w., ]*(?::[^=\n]*)?=[^=])")


class Relevance:
    def __init__(self, project: Project, source: Source) -> None:
        self._project, self._source = project, source
        self._relevant: set[ast.AST] = set()
        self._irrelevant: set[ast.AST] = set()
        users: dict[str, list[tuple[ast.stmt, list[str]]]] = defaultdict(list)
        waiting = []
        for unit, classes in _units(source.tree.body, []):
            text = self._text(unit)
            names = [each.name for each in classes]
            if has_clue(text) or ("import" in text and self._imports_cuda(text)):
                waiting.append((unit, names))
                continue
            self._irrelevant.add(unit)
            bases = (ast.unparse(base) for c in classes for base in c.bases)
            for word in {*_WORD.findall(text), *_WORD.findall(" ".join(bases))}:
                users[word].append((unit, names))
        while waiting and self._irrelevant:
            unit, names = waiting.pop()
            if unit not in self._relevant:
                self._relevant.add(unit)
                self._irrelevant.discard(unit)
                for name in (*names, *self._defined_by(unit)):
                    waiting += users.pop(name, ())
                if isinstance(unit, ast.ImportFrom) and unit.names[0].name == "*":
                    self._irrelevant.clear()

    def excludes(self, function: ast.AST) -> bool:
        return function in self._irrelevant

    def _text(self, node: ast.stmt) -> str:
        first = [*getattr(node, "decorator_list", ()), node][0]
        return "\n".join(self._source.lines[first.lineno - 1 : node.end_lineno])

    def _defined_by(self, unit: ast.stmt) -> list[str]:
        if isinstance(unit, ast.FunctionDef | ast.AsyncFunctionDef):
            return [unit.name, *_ATTRIBUTE_SET.findall(self._text(unit))]
        if isinstance(unit, ast.Expr):
            return []
        nodes = list(ast.walk(unit))
        stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        named = (getattr(each, "asname", "") or getattr(each, "name", "") for each in nodes)
        return [*stored, *(name.partition(".")[0] for name in named if name)]

    def _imports_cuda(self, text: str) -> bool:
        paths = self._project.imported_in(self._source.path, text)
        return any(map(self._project.involves_cuda, paths))


def _units(
    body: Sequence[ast.stmt], classes: list[ast.ClassDef]
) -> Iterator[tuple[ast.stmt, list[ast.ClassDef]]]:
    """The statements of the module and of its classes, each with the classes that it is in."""
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            yield from _units(statement.body, [*classes, statement])
        else:
            yield statement, classes
