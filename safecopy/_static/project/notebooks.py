"""Turns a Jupyter notebook into one Python module: its code cells in order, without magics."""

from __future__ import annotations

import ast
import io
import json
import re
import textwrap
import warnings
from dataclasses import dataclass

MAX_MAGICS = 1000  # in one cell

# The cell magics whose body is Python that runs in the notebook's own namespace.
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "debug")
# A line magic that runs a statement, with its options. The statement may be a wait.
_TIMED = re.compile(
    r"(\s*(?:[\w.,\s]+=\s*)?)(%(?:time|timeit|prun)(?:\s+-(?:[nrpl]\s*\d+|[\w-]+))*\s+)(?=\S)"
)
_ASSIGNED_MAGIC = re.compile(r"\s*[\w.,\s()\[\]]+=(?=\s*[%!])")
# Magics, shell commands, requests for help, and the magics that are often written with no `%`.
_MAGIC = re.compile(
    r"\s*(?:[%!?]|[\w.*]+\?\??\s*$"
    r"|(?:pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib)\s+[^\s=(])"
)


@dataclass(frozen=True)
class Notebook:
    lines: tuple[str, ...]
    # The line at which each cell starts. As when Jupyter runs them all, only cells with code count.
    cell_starts: tuple[int, ...]


def read(data: bytes) -> Notebook:
    """Raises ValueError, with the reason, if `data` is not a notebook of Python."""
    try:
        document = json.loads(data)
        metadata = document.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language") or "python"
        cells = ["".join(c["source"]) for c in document["cells"] if c["cell_type"] == "code"]
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format version 4") from error
    if "python" not in str(language).lower():
        raise ValueError(f"the notebook's language is {language}")
    lines: list[str] = []
    starts = []
    for cell in filter(str.strip, cells):
        starts.append(len(lines) + 1)
        lines += _python_lines(cell.encode(errors="replace").decode())
    return Notebook(tuple(lines), tuple(starts))


def _python_lines(cell: str) -> list[str]:
    """The cell as Python, line for line.

    Only a line that the parser rejects is taken for a magic, since a line inside a string or an
    expression may start with `%` too.
    """
    text = "".join(f"{line.rstrip(chr(10))}\n" for line in io.StringIO(cell, newline=None))
    lines = io.StringIO(textwrap.dedent(text)).readlines()
    magic = _CELL_MAGIC.match(text)
    if magic and magic[1] not in _PYTHON_CELL_MAGICS:
        return ["\n"] * len(lines)
    for _ in range(MAX_MAGICS):
        index = _first_error(lines)
        if index is None or not _replace_magic(lines, index):
            break
    return lines


def _first_error(lines: list[str]) -> int | None:
    """The index of the line that the parser rejects, or None if it names none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse("".join(lines))
    except SyntaxError as error:
        return min(error.lineno, len(lines)) - 1 if error.lineno else None
    except (ValueError, RecursionError, MemoryError):
        pass  # parsing the whole notebook reports these
    return None


def _replace_magic(lines: list[str], index: int) -> bool:
    """Replace the magic on this line by Python. Returns False if there is none."""
    line = lines[index]
    if timed := _TIMED.match(line):
        lines[index] = timed[1] + line[timed.end() :]
        return True
    if assigned := _ASSIGNED_MAGIC.match(line):
        lines[index] = f"{assigned[0]} input()\n"  # a value that is not known
    elif _MAGIC.match(line):
        lines[index] = f"{line[: len(line) - len(line.lstrip())]}pass\n"
    else:
        return False
    while line.endswith("\\\n") and (index := index + 1) < len(lines):
        line, lines[index] = lines[index], "\n"
    return True
