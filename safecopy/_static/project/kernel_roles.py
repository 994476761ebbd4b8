"""How a kernel uses each of its pointers, from the text of its CUDA C.

This reads the text as it stands, so it works on a template too. It claims only what the kernel's
own body shows. A pointer that is passed on, as to a macro, may be read or written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from ..._ptx.syntax.c_text import code_only
from ..._tracking import Mode

MAX_LENGTH = 1 << 16  # of a kernel's body
MAX_VARIABLES = 300  # with more, none of their values is worked out
MAX_DEPTH = 6  # of variables that are defined by others

_NAME = r"[A-Za-z_]\w*"
_WORD = re.compile(rf"(?<![\w.]){_NAME}")
_DEFINITION = re.compile(rf"(?<![\w.>])({_NAME})\s*=(?!=)\s*([^;,]*)")
_POINTER_DEFINITION = re.compile(rf"\*\s*(?:const\s+|__restrict__\s+)*({_NAME})\s*=(?!=)([^;]*);")
_CAST = r"\s*(?:\([^()]*\*\s*\)\s*)?"
_MEMBERS = r"(?:\s*(?:\.|->)\s*\w+)*\s*"
_WRITE = re.compile(rf"{_MEMBERS}=(?!=)")
_UPDATE = re.compile(rf"{_MEMBERS}(?:(?:[-+*/%&|^]|<<|>>)=|\+\+|--)")
_ATOMIC = re.compile(r"\batomic\w+\s*\(\s*(?:\([^()]*\)\s*)?[&(\s]*\Z")
_ADDRESS = re.compile(r"(?:[(,=)]|\breturn)\s*&[\s(]*\Z")
_THREAD_INDEX = re.compile(r"(?:threadIdx|blockIdx)\.[xyz]")
_CONDITIONAL_TEXT = re.compile(r"^[ \t]*#[ \t]*if.*?^[ \t]*#[ \t]*endif", re.DOTALL | re.MULTILINE)
_LOADS = re.compile(r"\[|\w\s*\((?<!min\()(?<!max\()|(?:^|\()\s*\*")
_ELSE = re.compile(r"\s*else\b")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Role:
    """How a kernel uses one of its parameters."""

    name: str = ""
    mode: Mode | None = None  # None if it may read or write
    is_from_start: bool = False  # it accesses the first element
    is_certain: bool = True  # every launch accesses some element


def roles_in(source: str, name: str) -> Iterator[tuple[Role, ...]]:
    """The roles of the parameters, for each definition of the `__global__` function `name`."""
    code = code_only(source)
    header = rf"\b__global__\b[^;{{}}]{{0,200}}?\b{re.escape(name)}\s*\(([^;#]{{0,4000}}?)\)\s*\{{"
    for found in re.finditer(header, code):
        body = code[found.end() : _end_of(code, found.end() - 1)]
        if len(body) < MAX_LENGTH:
            yield roles(found[1], body)


def roles(parameters: str, body: str) -> tuple[Role, ...]:
    declarations = [each for each in re.sub(r"<[^<>]*>", "", parameters).split(",") if each.strip()]
    names = [(re.findall(_NAME, each.partition("[")[0]) or [""])[-1] for each in declarations]
    is_pointer = ["*" in each or "[" in each for each in declarations]
    scalars = {name for name, points in zip(names, is_pointer, strict=True) if not points}
    body = re.sub(r"__u?mul24\(([^(),]*),([^(),]*)\)", r"(\1) * (\2)", body)
    kernel = _Body(_without_optional_parts(body, set(names), scalars))
    return tuple(
        kernel.role(name, is_const="const" in _WORD.findall(declaration.partition("*")[0]))
        if points
        else Role(name, is_certain=False)
        for name, declaration, points in zip(names, declarations, is_pointer, strict=True)
    )


def _without_optional_parts(body: str, parameters: set[str], scalars: set[str]) -> str:
    """Leave out what a launch may not run.

    That is what is under `#if` or a test of parameters alone, and under a test of the data unless
    it has an `else`.
    """
    body = _CONDITIONAL_TEXT.sub(";", body)
    data: set[str] = set()  # the variables whose values come from memory or from a call
    for name, value in _DEFINITION.findall(body):
        # A call with no argument is taken to give the thread's index.
        if _LOADS.search(re.sub(r"\w+\(\)", "", value)) or data.intersection(_WORD.findall(value)):
            data.add(name)
    for found in reversed(list(re.finditer(r"\b(?:if|switch)\s*\(", body))):
        close = _end_of(body, found.end() - 1) + 1
        test, end = body[found.end() - 1 : close], _end_of_statement(body, close)
        words = {word for word in _WORD.findall(test) if not word.isupper() or word in scalars}
        if _LOADS.search(test) or words & data:
            if not _ELSE.match(body, end):
                rest = "" if re.search(r"\breturn\b", body[close:end]) else body[end:]
                body = f"{body[: found.start()]}{test};{rest}"
        elif words <= parameters | {"nullptr", "true", "false"}:
            while otherwise := _ELSE.match(body, end):
                end = _end_of_statement(body, otherwise.end())
            body = f"{body[: found.start()]};{body[end:]}"
    return body


def _end_of_statement(text: str, at: int) -> int:
    while at < len(text) and text[at] not in ";{":
        at = (_end_of(text, at) if text[at] == "(" else at) + 1
    return (_end_of(text, at) if text[at : at + 1] == "{" else at) + 1


def _end_of(text: str, at: int) -> int:
    """Where the bracket at `at` closes."""
    opener, depth = text[at], 0
    for found in re.compile(f"[{re.escape(opener + _CLOSERS[opener])}]").finditer(text, at):
        depth += 1 if found[0] == opener else -1
        if not depth:
            return found.start()
    return len(text)


class _Body:
    def __init__(self, text: str) -> None:
        self.text = text
        self.definitions = dict(reversed(_DEFINITION.findall(text)))  # the first of each variable
        if len(self.definitions) > MAX_VARIABLES:
            self.definitions = {}
        self._can_be_zero = cache(self._is_zero_at_first)
        for name in [each for each in self.definitions if self._is_moved(each, assignments=1)]:
            del self.definitions[name]
        self.leaves_out_start = any(map(self._has_lower_bound, self._thread_indexes()))

    def role(self, name: str, is_const: bool) -> Role:
        uses = list(self._uses(name, MAX_DEPTH))
        if not uses:
            return Role(name, is_certain=False)
        modes = {mode for mode, _ in uses if mode}
        mode = Mode.READ if is_const else modes.pop() if len(modes) == 1 else None
        if len(modes) > 1 and not is_const:
            mode = Mode.ATOMIC if modes == {Mode.ATOMIC, Mode.READ} else Mode.UPDATE
        # A kernel that writes some elements and reads others may not write the first.
        indexes = [at for used, at in uses if used and (mode is Mode.READ or used is not Mode.READ)]
        is_elsewhere = self.leaves_out_start or self._is_moved(name, assignments=0)
        return Role(name, mode, not is_elsewhere and any(map(self._can_be_zero, indexes)))

    def _is_moved(self, name: str, assignments: int) -> bool:
        """Is it assigned more often than this before it is used with `[`, as by `i += offset;`?"""
        word = rf"(?<![\w.*]){name}\b"
        use = re.search(rf"\[[^\]]*{word}|{word}\s*\[", self.text)
        before = re.sub(
            r"(\bfor\s*\([^;]*;[^;]*;)[^;{]*", r"\1", self.text[: use.start() if use else None]
        )
        return len(re.findall(rf"{word}\s*[-+*]?=(?!=)", before)) > assignments

    def _uses(self, name: str, depth: int) -> Iterator[tuple[Mode | None, str]]:
        """Each use's mode, which is None if the pointer is passed on, and its index."""
        text = self.text
        for found in re.finditer(rf"(?<![\w.])(?<!->){re.escape(name)}\b\s*", text):
            before, end, index = text[max(found.start() - 80, 0) : found.start()], found.end(), "?"
            is_indexed = text[end : end + 1] == "["
            while text[end : end + 1] == "[":
                close = _end_of(text, end)
                index, end = text[end + 1 : close] if end == found.end() else "?", close + 1
            if not is_indexed and re.search(r"[;{})=(,]\s*\*\s*\Z", f";{before}"):
                is_indexed, index = True, "0"
            if _ATOMIC.search(before):
                yield Mode.ATOMIC, index if is_indexed else "0 " + text[end:].partition(",")[0]
            elif not is_indexed or _ADDRESS.search(before):
                yield None, index
            elif _UPDATE.match(text, end) or before.rstrip().endswith(("++", "--")):
                yield Mode.UPDATE, index
            else:
                yield Mode.WRITE if _WRITE.match(text, end) else Mode.READ, index
        for alias, value in _POINTER_DEFINITION.findall(text) if depth else ():
            derived = re.fullmatch(rf"{_CAST}(&?)\s*{re.escape(name)}\b\s*(.*)", value, re.DOTALL)
            if derived and alias != name and (derived[1] or not derived[2].startswith("[")):
                offset = f"0 {derived[2]}" if not derived[1] else derived[2].strip()[1:-1]
                yield from ((mode, f"{offset} + {at}") for mode, at in self._uses(alias, 0))

    def _is_zero_at_first(self, expression: str, depth: int = MAX_DEPTH) -> bool:
        """Is it zero in the first thread, in the first pass of each loop?"""
        text = re.sub(r"\((?:unsigned|int|long|size_t|\s)+\)", "", expression)
        while inner := re.search(r"\(([^()]*)\)", text):
            value = "0" if self._can_be_zero(inner[1], depth) else "1"
            text = f"{text[: inner.start()]}{value}{text[inner.end() :]}"

        def is_zero(factor: str) -> bool:
            if factor == "0" or _THREAD_INDEX.fullmatch(factor):
                return True
            defined = self.definitions.get(factor) if depth else None
            return defined is not None and self._can_be_zero(defined, depth - 1)

        return not re.search(r"[-?\[]", text) and all(
            any(is_zero(factor.strip()) for factor in term.split("*")) for term in text.split("+")
        )

    def _thread_indexes(self) -> list[str]:
        names = [name for name, value in self.definitions.items() if self._can_be_zero(value)]
        return [*names, r"(?:threadIdx|blockIdx)\.[xyz]"]

    def _has_lower_bound(self, index: str) -> bool:
        """Does a test of this index perhaps keep the first thread out? An upper bound does not."""
        test = rf"(?<![\w.]){index}\s*(<<|>>|[<>=!]=|[<>%]|&(?!&))\s*(\w*)([^;]{{0,200}})"
        for operator, bound, rest in re.findall(f"(?={test})", self.text):
            leaves = bool(re.search(r"\)[\s{]*(?:return|continue)\b", rest))
            is_upper = operator.startswith(">" if leaves else "<") and bound not in ("0", "1")
            is_first = (operator, bound) == ("!=" if leaves else "==", "0")
            if not (is_upper or is_first or operator in ("<<", ">>")):
                return True
        return bool(
            re.search(rf"\b\d\s*<=?\s*{index}\b|\([^()]*\b{index}\b[^()]*\)\s*[%&](?!&)", self.text)
        )
