"""Which functions are worth starting, judged by the words in them.

Every hazard needs a free, or work that outlasts its call. A function can lead to one only if it
spells such a thing, or uses a name that is defined by code that can.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from .modules import Project
from .sources import Source

_CLUES = """
    _async async_ submit_ Stream .free .unregister declare_access .Kernel .replay HostPool
    DevicePool HostBuffer DeviceBuffer ManagedBuffer PitchedBuffer DeviceBox
""".split()
_NO_CLUES = re.compile(r"prepared_async_call|execute_async")  # their accesses are unknown
_WORD = re.compile(r"\.?\w+")
_ATTRIBUTE_SET = re.compile(r"\.\w+(?=[\w., ]*(?::[^=\n]*)?=[^=])")
_FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(eq=False)
class _Unit:
    """A statement of the module, or of one of its classes."""

    node: ast.stmt
    classes: tuple[ast.ClassDef, ...]
    text: str

    def uses(self) -> set[Hashable]:
        bases = (ast.unparse(base) for each in self.classes for base in each.bases)
        words = set(_WORD.findall(" ".join([self.text, *bases])))
        return {*words, *((self.classes, word) for word in words if word[0] == ".")}

    def has_clue(self) -> bool:
        text = _NO_CLUES.sub("", self.text) if "_async" in self.text else self.text
        imports_ours = isinstance(self.node, ast.ImportFrom) and self.node.module == "safecopy"
        return imports_ours or any(clue in text for clue in _CLUES)

    def defines(self) -> Iterator[Hashable]:
        node, prefix = self.node, "." if self.classes else ""
        yield from (each.name for each in self.classes)
        if isinstance(node, _FUNCTION):
            if not node.name.startswith("__") or not node.name.endswith("__"):
                yield prefix + node.name
            yield from ((self.classes, name) for name in _ATTRIBUTE_SET.findall(self.text))
            yield from _WORD.findall(" ".join(re.findall(r"global (.*)", self.text)))
            return
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                yield prefix + each.id
            elif name := getattr(each, "asname", "") or getattr(each, "name", ""):
                yield prefix + name.partition(".")[0]


def irrelevant(project: Project, source: Source) -> frozenset[ast.AST]:
    """The functions and methods that cannot lead to a hazard."""
    if source.irrelevant is None:
        source.irrelevant = frozenset(_find_irrelevant(project, source))
    return source.irrelevant


def _find_irrelevant(project: Project, source: Source) -> set[ast.AST]:
    relevant, others = [], set()
    for unit in _units(source, source.tree.body, ()):
        imported = project.imported_in(source.path, unit.text) if "import" in unit.text else ()
        if unit.has_clue() or any(map(project.involves_cuda, imported)):
            relevant.append(unit)
        else:
            others.add(unit)
    if relevant and any(isinstance(unit.node, _FUNCTION) for unit in others):
        users = defaultdict(list)
        for unit in others:
            for word in unit.uses():
                users[word].append(unit)
        while relevant:
            for name in relevant.pop().defines():
                if name == "*":
                    return set()
                relevant += (reached := others.intersection(users.pop(name, ())))
                others -= reached
    return {unit.node for unit in others}


def _units(
    source: Source, body: Sequence[ast.stmt], classes: tuple[ast.ClassDef, ...]
) -> Iterator[_Unit]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _units(source, node.body, (*classes, node))
        else:
            first = [*getattr(node, "decorator_list", ()), node][0]
            yield _Unit(node, classes, "".join(source.lines[first.lineno - 1 : node.end_lineno]))
