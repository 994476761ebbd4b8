"""Finds the table `[tool.safecopy]` in a pyproject.toml."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from .._errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_FILE_SIZE = 1 << 20

_OUR_NAMES = ("safecopy", "safecopycuda")  # the import's and the distribution's, in letters alone
_LIKENESS = 0.85  # which one wrong letter in eight reaches, and `safety` does not


def table_in(file: Path) -> object | None:
    """None if there is no such table. A table whose name is nearly right is an error."""
    document = _parsed(file)
    for name, letters in _candidates(document):
        if get_close_matches(letters, _OUR_NAMES, cutoff=_LIKENESS):
            raise ConfigError(f"{file}: safecopy does not read [{name}]; name it [tool.safecopy]")
    tools = document.get("tool")
    return tools.get("safecopy") if isinstance(tools, dict) else None


def _parsed(file: Path) -> Mapping[str, object]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_SIZE:
        raise ConfigError(f"{file} is larger than the limit of {MAX_FILE_SIZE:,} bytes")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        if "safecopy" in _letters(data.decode("latin-1")):
            raise ConfigError(f"{file} is not valid TOML in UTF-8: {error}") from error
        return {}  # it has no settings of ours, so its faults need not stop the program


def _candidates(document: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Each table that could be a misnamed `[tool.safecopy]`, and the letters of its tool's name."""
    for key, value in document.items():
        if _letters(key) not in ("tool", "tools"):
            # `["tool.safecopy"]` is one key, and so is `[tool-safecopy]`.
            yield f'"{key}"' if "." in key else key, re.sub("^tools?", "", _letters(key))
        elif isinstance(value, dict):
            misnamed = (tool for tool in value if (key, tool) != ("tool", "safecopy"))
            yield from ((f"{key}.{tool}", _letters(tool)) for tool in misnamed)


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
