"""Which files and functions are worth analysing, judged by the words in them.

Every hazard needs a free, or work that outlasts its call. A statement is *relevant* if it spells
such a thing, or uses a name that a relevant statement defines, in its own module or in one that it
imports. A module is parsed for this only if its text has one of those words.
"""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from ..._system.properties import cached_property
from .modules import Project
from .sources import Source, UnreadableError

_CLUES = re.compile(
    r"""\b(?:
        (?:mem(?:cpy|set)_\w+|get|set|to_gpu|copy_to|copy_from|fill|take)_async | async_
        | prepared_async_call | submit_(?:up|down)load | execute_async\w*
        | managed_(?:empty|zeros)\w* | get_device_pointer | declare_access | wait_for_event
        | (?:Host|Device)Pool | (?:Host|Device|Managed|Pitched)Buffer | DeviceBox
        | (?<=\.)(?:free_when_done|Kernel|replay)
        | (?<=\.)(?:free|unregister)(?!\(\s*[^)\s])  # CUDA's take no argument
    )\b""",
    re.VERBOSE,
)
# A stream that is given by keyword is a clue too, in a module that may launch a kernel in it.
_GIVEN_STREAM = re.compile(r"""[(,]\s*stream\s*=(?!\s*(?:None|True|False|=))|["']stream["']\s*:""")
_LAUNCHES = re.compile(r"""\bblock["']?\s*[=:]|gpuarray|elementwise|reduction|cumath""")
# A 2-D or 3-D copy is async only if it is called with a stream, which another module may make.
_STRIDED_COPY = re.compile(r"\bMemcpy[23]D")
_NEW_STREAM = re.compile(r"\bStream\(")
# A hazard in other code may need these buffers, streams and events.
_ALLOCATION_CLUES = re.compile(
    r"\b(?:pagelocked_\w+|register_host_memory|mem_alloc\w*|\w+MemoryPool|Stream|Event)\("
    r"|\bgpuarray\.(?:empty|zeros|to_gpu|GPUArray\()"
)
# Comments and strings in triple quotes, whose words are prose. Other strings may be annotations.
_PROSE = re.compile(
    r"""\"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | \#[^\n]*
    | ("(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')""",
    re.VERBOSE | re.DOTALL,
)
_STAR = re.compile(r"import\s*\*")
_WORD = re.compile(r"\.?\w+")
_ATTRIBUTE_SET = re.compile(r"\.\w+(?=[\w., ]*(?::[^=\n]*)?=[^=])")
_FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef
_ANY_NAME = "*"  # what a module defines if it cannot be read


class _Statement:
    """A statement of the module, or of one of its classes."""

    def __init__(self, source: Source, node: ast.stmt, classes: tuple[ast.ClassDef, ...]) -> None:
        self.node, self.classes = node, classes
        first = [*getattr(node, "decorator_list", ()), node][0]
        text = "".join(source.lines[first.lineno - 1 : node.end_lineno])
        self.text = _PROSE.sub(r"\1", text)

    def uses(self) -> set[Hashable]:
        bases = (ast.unparse(base) for each in self.classes for base in each.bases)
        words = set(_WORD.findall(" ".join([self.text, *bases])))
        return {
            *words,
            *((self.classes, word) for word in words if word[0] == "." and self.classes),
        }

    def has_clue(self, clues: Sequence[re.Pattern[str]]) -> bool:
        imports_ours = isinstance(self.node, ast.ImportFrom) and self.node.module == "safecopy"
        return imports_ours or any(each.search(self.text) for each in clues)

    def defines(self, imported: Collection[str]) -> Iterator[Hashable]:
        """`imported` are the relevant names that an import may bring."""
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
            elif isinstance(each, _FUNCTION | ast.ClassDef):
                yield prefix + each.name
            elif isinstance(each, ast.Import | ast.ImportFrom):
                is_ours = getattr(each, "module", "") == "safecopy" or _ANY_NAME in imported
                for alias in each.names:
                    if is_ours or alias.name in imported or _CLUES.match(f"{alias.name}("):
                        yield prefix + (alias.asname or alias.name).partition(".")[0]


class _Module:
    """The statements of one module that are known so far to be relevant, and what they define."""

    def __init__(self, source: Source, clues: Sequence[re.Pattern[str]]) -> None:
        self.others = set(_statements(source, source.tree.body, ()))
        self.relevant = {each for each in self.others if each.has_clue(clues)}
        self.others -= self.relevant
        self.names: set[str] = set()
        self._has_star = bool(_STAR.search(source.text))
        self._users: dict[Hashable, list[_Statement]] = defaultdict(list)
        for statement in self.others:
            for word in statement.uses():
                self._users[word].append(statement)

    def irrelevant(self) -> frozenset[ast.AST]:
        """The other statements, and the classes that have no relevant one."""
        nodes = {node for each in self.others for node in (each.node, *each.classes)}
        return frozenset(nodes.difference(*(each.classes for each in self.relevant)))

    def update(self, imported: set[str], qualified: set[str]) -> None:
        """Take in the relevant names of its imports, and those such as `module.name` of others."""
        if self._has_star:
            self.names |= imported
        words: list[Hashable] = [*imported, *(f".{name}" for name in imported)]
        if _ANY_NAME in imported:
            words += self._users
        waiting = [*self.relevant, *(e for e in self.others if any(q in e.text for q in qualified))]
        while words or waiting:
            if words:
                waiting += self.others.intersection(self._users.pop(words.pop(), ()))
                continue
            statement = waiting.pop()
            self.others.discard(statement)
            self.relevant.add(statement)
            words = list(statement.defines(imported))
            self.names.update(w for w in words if isinstance(w, str) and w[0] != ".")


class Relevance:
    def __init__(self, project: Project, more_clues: Sequence[re.Pattern[str]] = ()) -> None:
        self._project, self._clues = project, [_CLUES, *more_clues]
        self._modules: dict[str, _Module] = {}  # only those that had to be parsed
        self._names: dict[str, set[str]] = {}  # the relevant names that each module defines
        self._irrelevant: dict[str, frozenset[ast.AST]] = {}

    @cached_property
    def with_allocations(self) -> Relevance:
        """What is worth following once it is called: also code that only allocates."""
        return Relevance(self._project, [_ALLOCATION_CLUES])

    def has_any(self, path: str) -> bool:
        """Can any code in this file lead to a hazard?"""
        self._solve(path)
        module = self._modules.get(path)
        return bool(module.relevant if module else self._names[path])

    def is_relevant(self, source: Source, function: ast.AST) -> bool:
        """Can this function or class lead to a hazard?"""
        if not self.has_any(source.path):
            return False
        if source.path not in self._irrelevant:
            module = self._modules.get(source.path)
            self._irrelevant[source.path] = module.irrelevant() if module else frozenset()
        return function not in self._irrelevant[source.path]

    def _solve(self, top: str) -> None:
        """Find the relevant names of `top` and of its imports, which may import each other."""
        if top in self._names:
            return
        project = self._project
        paths = list(project.reach(top, set(self._names)))
        self._names.update((path, set()) for path in paths)
        paths = [path for path in paths if project.involves_cuda(path)]
        taken_in: dict[str, tuple[set[str], set[str]]] = {}
        is_changed = True
        while is_changed:
            is_changed = False
            for path in reversed(paths):
                given = self._given_to(path)
                if taken_in.get(path) != given:
                    taken_in[path], count = given, len(self._names[path])
                    self._names[path] = self._names_in(path, *given)
                    is_changed |= len(self._names[path]) != count

    def _given_to(self, path: str) -> tuple[set[str], set[str]]:
        """The relevant names of other modules that this one may use: plain, and qualified."""
        project, names = self._project, self._names
        imports, text = project.imports(path), project.text(path)
        plain = {name for each in imports for name in names[each]}
        if not _STAR.search(text):
            plain = {name for name in plain if name in text or name == _ANY_NAME}
        qualified = {
            spelling
            for each in project.reach(path)
            if names[each] and each not in imports and (module := f".{_name_of(each)}.") in text
            for name in names[each]
            if (spelling := module + name) in text
        }
        return plain, qualified

    def _names_in(self, path: str, imported: set[str], qualified: set[str]) -> set[str]:
        try:
            source = self._project.source(path)
            if path not in self._modules:
                clues = _clues_for(self._project, source, self._clues)
                if not (imported or qualified or clues or "safecopy" in source.text):
                    return set()
                self._modules[path] = _Module(source, clues)
        except UnreadableError:
            return {_ANY_NAME}
        self._modules[path].update(imported, qualified)
        return set(self._modules[path].names)


def _clues_for(
    project: Project, source: Source, always: Sequence[re.Pattern[str]]
) -> list[re.Pattern[str]]:
    """The patterns that make a statement of this module relevant, if they occur in it at all."""
    text, clues = source.text, [*always]
    if "stream" in text.lower():
        clues.append(_STRIDED_COPY)
        if _LAUNCHES.search(text):
            clues.append(_GIVEN_STREAM)
        if "Stream(" in text and project.finds(_STRIDED_COPY, source.path):
            clues.append(_NEW_STREAM)
    return [each for each in clues if each.search(text)]


def _name_of(path: str) -> str:
    return os.path.basename(path.removesuffix(".py").removesuffix(f"{os.sep}__init__"))


def _statements(
    source: Source, body: Sequence[ast.stmt], classes: tuple[ast.ClassDef, ...]
) -> Iterator[_Statement]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _statements(source, node.body, (*classes, node))
        else:
            yield _Statement(source, node, classes)
