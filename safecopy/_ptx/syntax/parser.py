"""PTX text, cut into variables, functions and statements. Nothing here knows what they mean."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

MAX_TEXT = 64 << 20  # characters in a module
MAX_BODY = 4 << 20  # characters in a function
MAX_SCOPES = 32  # braces inside braces

_NOISE = re.compile(
    r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?|\.(?:loc|file|version|target)\s[^\n]*', re.DOTALL
)
_USED_BYTES = re.compile(r'\.pragma\s+"used_bytes_mask\s+(\w+)"')
_INTEGER = re.compile(r"-?(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19}|0)U?")
_TYPE = re.compile(r"([bsuf]|bf)(8|16|32|64|128)(x2)?")
_NAME = r"[A-Za-z_$%][\w$]*"
_HEADER = re.compile(rf"\.(entry|func)\b\s*(?:\(([^()]*)\)\s*)?({_NAME})\s*(?:\(([^()]*)\))?")
_VARIABLE = re.compile(r"\.(global|const|shared)\s")
_DECLARED = re.compile(rf"(?<![.\w$%])({_NAME})(<)?")
_PIECE = re.compile(rf"\s*(?:([{{}}])|({_NAME})\s*:(?!:)|([^;]*);)")
_STATEMENT = re.compile(rf"(?:@(!?{_NAME})\s+)?([a-z][\w.:]*|\.\w+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}(?:\|\S+)?|\([^()]*\)|[^,\s][^,]*")
_STRING_FORMAT = re.compile(r"\b37, ?(?:(?:3[25]|4\d|5[0-7]), ?){0,12}115\b")  # "%s", in decimal

Scope = tuple[int, ...]  # the braces around a statement, innermost first


class UnreadableError(Exception):
    """The text is damaged, or past a limit."""


@dataclass(frozen=True, slots=True)
class Statement:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str | None
    scope: Scope
    used_bytes: int = -1  # of a load, as a mask, if a pragma says so


@dataclass(frozen=True, slots=True)
class PtxParameter:
    name: str
    size: int
    alignment: int


@dataclass
class Body:
    statements: list[Statement] = field(default_factory=list)
    # The state space of each name, by the braces that declare it. `%r<4>` is filed as `%r<`.
    names: dict[tuple[int, str], str] = field(default_factory=dict)
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a `switch` has one


@dataclass(frozen=True)
class PtxFunction:
    is_kernel: bool
    results: str
    parameters: str
    text: str


class PtxModule:
    """A module's outline. A function that the text leaves unfinished is not in it."""

    def __init__(self, text: str) -> None:
        self.functions: dict[str, PtxFunction] = {}
        self.variables: dict[str, str] = {}  # the state space of each
        self._bodies: dict[str, Body] = {}
        text = text if len(text) <= MAX_TEXT else ""
        text = _NOISE.sub(" ", _USED_BYTES.sub(r".used_bytes \1", text))
        self.may_print_strings = "$str" not in text or bool(_STRING_FORMAT.search(text))
        depth = start = opened = 0
        for mark in re.finditer(r"[{};]", text):
            if mark[0] == "{":
                opened = opened if depth else mark.start()
                depth += 1
            elif mark[0] == "}" and depth > 1:
                depth -= 1
            elif mark[0] == "}" and depth:
                self._define(text[start:opened], text[opened + 1 : mark.start()])
                depth, start = 0, mark.end()
            elif not depth:
                self._define(text[start : mark.start()], None)
                start = mark.end()

    def _define(self, head: str, text: str | None) -> None:
        if header := _HEADER.search(head):
            kind, results, name, inputs = header.groups("")
            if text is not None:
                self.functions[name] = PtxFunction(kind == "entry", results, inputs, text)
        elif space := _VARIABLE.search(head):
            for name, _ in _DECLARED.findall(head[space.end() :].partition("=")[0]):
                self.variables[name] = space[1]

    def reachable_from(self, name: str) -> list[PtxFunction]:
        """The function, and those that it names, directly or through others."""
        names = [name] if name in self.functions else []
        for each in names:
            named = self.functions.keys() & re.findall(_NAME, self.functions[each].text)
            names += named.difference(names)
        return [self.functions[each] for each in names]

    def body(self, name: str) -> Body:
        if name not in self._bodies:
            self._bodies[name] = _read_body(self.functions[name].text)
        return self._bodies[name]


@lru_cache(maxsize=1024)
def types(modifiers: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    """Each type among the modifiers, as a letter and a number of bits."""
    found = filter(None, map(_TYPE.fullmatch, modifiers))
    sized = tuple((kind[1], int(kind[2]) * (2 if kind[3] else 1)) for kind in found)
    return (("p", 1),) if "pred" in modifiers else sized


def elements(text: str) -> list[str]:
    """The parts of `{a,b}` or `(a,b)`, or else the operand itself."""
    return [part.strip("{}()") for part in text.split(",") if part.strip("{}()")]


def integer(text: str) -> int | None:
    """The operand's value, if it is an integer literal."""
    return int(text.rstrip("U"), 0) if _INTEGER.fullmatch(text) else None


def read_parameters(text: str) -> list[PtxParameter]:
    found = []
    for declaration in text.split(",") if text.strip() else ():
        kind = re.search(r"\.[bsuf](8|16|32|64|128)\b", declaration)
        name = _DECLARED.search(declaration)
        if not kind or not name or ".param" not in declaration:
            raise UnreadableError
        count = re.search(r"\[(\d{1,5})\]", declaration)
        # What follows `.ptr` is the alignment of the memory pointed to.
        stated = re.search(r"\.align\s+([1-9]\d{0,3})\b", declaration.partition(".ptr")[0])
        size = int(kind[1]) // 8
        found.append(
            PtxParameter(
                name[1], size * int(count[1] if count else 1), int(stated[1] if stated else size)
            )
        )
    return found


def _read_body(text: str) -> Body:
    if len(text) > MAX_BODY:
        raise UnreadableError
    body, at, text = Body(), 0, text.rstrip()
    scope: Scope = (0,)
    label, used_bytes = "", None
    while at < len(text):
        piece = _PIECE.match(text, at)
        if not piece or not 0 < len(scope) <= MAX_SCOPES:
            raise UnreadableError
        at = piece.end()
        if piece[1]:
            scope = (at, *scope) if piece[1] == "{" else scope[1:]
        elif piece[2]:
            label = piece[2]
            body.names[scope[0], label] = "label"
            body.statements.append(Statement(":", (), (label,), None, scope))
        elif piece[3].startswith(".used_bytes "):
            used_bytes = integer(piece[3].split()[-1])
        elif piece[3]:
            _read_statement(body, piece[3], scope, label, used_bytes or -1)
            used_bytes = None
    return body


def _read_statement(body: Body, text: str, scope: Scope, label: str, used_bytes: int) -> None:
    if not (statement := _STATEMENT.fullmatch(text)):
        raise UnreadableError
    guard, word, rest = statement.groups()
    if word in (".reg", ".local", ".shared", ".param"):
        for name, numbered in _DECLARED.findall(rest):
            body.names[scope[0], name + numbered] = word[1:]
        return
    operands = tuple("".join(operand.split()) for operand in _OPERAND.findall(rest))
    if word == ".branchtargets":
        body.tables[label] = operands
    elif word not in (".pragma", ".callprototype", ".calltargets"):
        opcode, *modifiers = (part.partition("::")[0] for part in word.split("."))
        body.statements.append(
            Statement(opcode, tuple(modifiers), operands, guard, scope, used_bytes)
        )
