"""Parses PTX text into variables, functions and statements.

A *state space* is PTX's term for where a name is stored, such as "reg", "shared" or "global". A
*modifier* is a dotted word after an opcode, such as `global` and `u32` in `ld.global.u32`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from .literals import integer
from .variables import NAME, Variable, read_variables

MAX_TEXT = 64 << 20  # characters in a module
MAX_BODY = 4 << 20  # characters in a function
MAX_SCOPES = 32  # the deepest nesting of braces

# Comments, strings, and the directives that end with their line. The group is the file number and
# the line number of a `.loc` directive.
_IGNORED_TEXT = re.compile(
    r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?|\.loc\s+(\d{1,9}\s+\d{1,9})[^\n]*'
    r"|\.(?:loc|file|version|target)\s[^\n]*",
    re.DOTALL,
)
_FILE = re.compile(r'^\s*\.file\s+(\d{1,9})\s+"([^"\n]*)"', re.MULTILINE)
_USED_BYTES = re.compile(r'\.pragma\s+"used_bytes_mask\s+(\w+)"')
_TYPE = re.compile(r"([bsuf]|bf)(8|16|32|64|128)(x2)?")
# A function's header. The groups are its kind, results, name and parameters.
_HEADER = re.compile(rf"\.(entry|func)\b\s*(?:\(([^()]*)\)\s*)?({NAME})\s*(?:\(([^()]*)\))?")
_VARIABLE = re.compile(r"\.(global|const|shared)\s")
# A name in a declaration, and the `<` that follows it in a numbered set such as `%r<4>`.
_DECLARED = re.compile(rf"(?<![.\w$%])({NAME})(<)?")
_BRACE_LABEL_OR_STATEMENT = re.compile(rf"\s*(?:([{{}}])|({NAME})\s*:(?!:)|([^;]*);)")
# The groups are the guard, the opcode with its modifiers (or a directive), and the operands.
_STATEMENT = re.compile(rf"(?:@(!?{NAME})\s+)?([a-z][\w.:]*|\.\w+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}(?:\|\S+)?|\([^()]*\)|[^,\s][^,]*")
# PTX lists a string's characters as decimal numbers. This matches "%s", with optional flags, width
# and precision.
_STRING_FORMAT = re.compile(r"\b37, ?(?:(?:3[25]|4\d|5[0-7]), ?){0,12}115\b")

# The braces that enclose a statement, innermost first, each identified by its position in the text.
Scope = tuple[int, ...]
SourceLine = tuple[int, int]  # a key of `PtxModule.files`, and a line number in that file


class UnsupportedPtxError(Exception):
    """The PTX is malformed, exceeds a size limit, or has a form that cannot be analysed."""


@dataclass(frozen=True, slots=True)
class Statement:
    """One instruction, such as `@%p1 ld.global.u32 %r1, [%rd1]`, or a label (opcode ":")."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str | None  # the predicate after `@`
    scope: Scope
    used_bytes: int = -1  # for a load, the mask from its `used_bytes_mask` pragma; -1 means all
    source_line: SourceLine | None = None  # only if the PTX was compiled with `-lineinfo`


@dataclass(frozen=True, slots=True)
class PtxParameter:
    name: str
    size: int
    alignment: int


@dataclass
class FunctionBody:
    """The parsed body of a function."""

    statements: list[Statement] = field(default_factory=list)
    # Maps (position of the enclosing brace, name) to the name's state space, or to "label". The
    # declaration `%r<4>`, which declares `%r0` to `%r3`, is stored under the name `%r<`.
    names: dict[tuple[int, str], str] = field(default_factory=dict)
    # Those of the names that are variables in memory, with the same keys.
    variables: dict[tuple[int, str], Variable] = field(default_factory=dict)
    # The `.branchtargets` lists, to which a `switch` is compiled, by label.
    branch_tables: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def find(self, name: str, scope: Scope) -> tuple[int, str] | None:
        """Return the brace in which a name is declared and its state space, or else None."""
        numbered = name.rstrip("0123456789") + "<"  # `%r3` may be declared by `%r<4>`
        for brace in scope:
            if space := self.names.get((brace, name)) or self.names.get((brace, numbered)):
                return brace, space
        return None


@dataclass(frozen=True)
class PtxFunction:
    """A kernel or device function, with its parts still as unparsed text."""

    is_kernel: bool
    results: str  # the `.param` declarations of its return values
    parameters: str  # the `.param` declarations of its inputs
    directives: str  # what follows the parameters, such as `.maxntid 256, 1, 1`
    text: str  # its body, without the outer braces


class PtxModule:
    """A module's functions and variables. Function bodies are parsed on demand.

    A function whose closing brace is missing is left out.
    """

    def __init__(self, text: str) -> None:
        self.functions: dict[str, PtxFunction] = {}
        self.variables: dict[str, Variable] = {}
        self._bodies: dict[str, FunctionBody] = {}  # the cache of `body`
        text = text if len(text) <= MAX_TEXT else ""
        self.files = {int(number): path for number, path in _FILE.findall(text)}  # of the source
        # Strings are dropped, so a `used_bytes_mask` pragma is first rewritten without its quotes.
        text = _USED_BYTES.sub(r".used_bytes \1", text)
        text = _IGNORED_TEXT.sub(lambda found: f".line {found[1]};" if found[1] else " ", text)
        # `printf` reads through a pointer argument only for "%s". If the module has no string
        # literals (`$str`), the format is unknown and may contain one.
        self.may_print_strings = "$str" not in text or bool(_STRING_FORMAT.search(text))
        # Split the text into top-level definitions, each of which ends with `}` or `;`. The current
        # one begins at `start`, and its outermost `{` is at `brace_at`.
        depth = start = brace_at = 0
        for delimiter in re.finditer(r"[{};]", text):
            if delimiter[0] == "{":
                brace_at = brace_at if depth else delimiter.start()
                depth += 1
            elif delimiter[0] == "}" and depth > 1:
                depth -= 1
            elif delimiter[0] == "}" and depth:
                self._define(text[start:brace_at], text[brace_at + 1 : delimiter.start()])
                depth, start = 0, delimiter.end()
            elif not depth:
                self._define(text[start : delimiter.start()], None)
                start = delimiter.end()

    def _define(self, head: str, text: str | None) -> None:
        """Record a top-level definition: `head { text }`, or `head;` if `text` is None."""
        if header := _HEADER.search(head):
            kind, results, name, inputs = header.groups("")
            if text is not None:  # not just a prototype
                directives = head[header.end() :]
                self.functions[name] = PtxFunction(
                    kind == "entry", results, inputs, directives, text
                )
        elif space := _VARIABLE.search(head):
            self.variables |= read_variables(space[1], head[space.end() :] + (text or ""))

    def reachable_from(self, name: str) -> list[PtxFunction]:
        """Return the named function, and every function that it refers to, transitively."""
        names = [name] if name in self.functions else []
        for each in names:  # `names` grows during the loop
            named = self.functions.keys() & re.findall(NAME, self.functions[each].text)
            names += named.difference(names)
        return [self.functions[each] for each in names]

    def body(self, name: str) -> FunctionBody:
        if name not in self._bodies:
            self._bodies[name] = _read_body(self.functions[name].text)
        return self._bodies[name]


@lru_cache(maxsize=1024)
def operand_types(modifiers: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    """Return each type among the modifiers as (letter, bits). For example, `s32` is ("s", 32).

    Where there are two, as in `cvt.u64.u32`, the first is the result's and the last the source's.
    """
    found = filter(None, map(_TYPE.fullmatch, modifiers))
    sized = tuple((kind[1], int(kind[2]) * (2 if kind[3] else 1)) for kind in found)
    return (("p", 1),) if "pred" in modifiers else sized


def elements(text: str) -> list[str]:
    """Return the elements of the operand `{a,b}` or `(a,b)`, or else the operand by itself."""
    return [part.strip("{}()") for part in text.split(",") if part.strip("{}()")]


def read_parameters(text: str) -> list[PtxParameter]:
    """Parse a comma-separated list of `.param` declarations."""
    if not text.strip():
        return []
    found = []
    for declaration in text.split(","):
        kind = re.search(r"\.[bsuf](8|16|32|64|128)\b", declaration)
        name = _DECLARED.search(declaration)
        if not kind or not name or ".param" not in declaration:
            raise UnsupportedPtxError
        count = re.search(r"\[(\d{1,5})\]", declaration)  # the length, if it is an array
        # What follows `.ptr` is the alignment of the memory pointed to.
        alignment = re.search(r"\.align\s+([1-9]\d{0,3})\b", declaration.partition(".ptr")[0])
        size = int(kind[1]) // 8
        found.append(
            PtxParameter(
                name[1],
                size * int(count[1] if count else 1),
                int(alignment[1] if alignment else size),
            )
        )
    return found


def _read_body(text: str) -> FunctionBody:
    if len(text) > MAX_BODY:
        raise UnsupportedPtxError
    body, at, text = FunctionBody(), 0, text.rstrip()
    scope: Scope = (0,)
    label, used_bytes = "", None
    source_line: SourceLine | None = None
    while at < len(text):
        token = _BRACE_LABEL_OR_STATEMENT.match(text, at)
        if not token or not 0 < len(scope) <= MAX_SCOPES:
            raise UnsupportedPtxError
        at = token.end()
        brace, new_label, statement = token.groups("")
        if brace:
            scope = (at, *scope) if brace == "{" else scope[1:]
        elif new_label:
            label = new_label
            body.names[scope[0], label] = "label"
            body.statements.append(Statement(":", (), (label,), None, scope))
        elif statement.startswith(".used_bytes "):  # a pragma, which applies to the next statement
            used_bytes = integer(statement.split()[-1])
        elif line := re.fullmatch(r"\.line (\d{1,9})\s+(\d{1,9})", statement):
            # Code that is inlined from another file counts as the line that calls it.
            if int(line[2]) and (source_line is None or source_line[0] == int(line[1])):
                source_line = int(line[1]), int(line[2])
        elif statement:
            _read_statement(body, statement, scope, label, used_bytes or -1, source_line)
            used_bytes = None
    return body


def _read_statement(
    body: FunctionBody,
    text: str,
    scope: Scope,
    label: str,
    used_bytes: int,
    source_line: SourceLine | None,
) -> None:
    """Add a declaration or an instruction to `body`.

    `label` is the latest label, which is the name of a `.branchtargets` list that follows it.
    """
    if not (statement := _STATEMENT.fullmatch(text)):
        raise UnsupportedPtxError
    guard, word, rest = statement.groups()
    if word in (".reg", ".local", ".shared", ".param"):
        for name, numbered in _DECLARED.findall(rest):
            body.names[scope[0], name + numbered] = word[1:]
        if word != ".reg":
            for name, variable in read_variables(word[1:], rest).items():
                body.variables[scope[0], name] = variable
        return
    operands = tuple("".join(operand.split()) for operand in _OPERAND.findall(rest))
    if word == ".branchtargets":
        body.branch_tables[label] = operands
    elif word not in (".pragma", ".callprototype", ".calltargets"):
        # A qualifier is dropped, so that `shared::cta` is `shared`.
        opcode, *modifiers = (part.partition("::")[0] for part in word.split("."))
        body.statements.append(
            Statement(opcode, tuple(modifiers), operands, guard, scope, used_bytes, source_line)
        )
