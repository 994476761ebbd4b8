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

# The import name and the distribution name, with only their letters.
_PROJECT_NAMES = ("safecopy", "safecopycuda")
# The similarity at which a table's name counts as a misspelling. One wrong letter in eight reaches
# it, and the name of the unrelated tool `safety` does not.
_MIN_SIMILARITY = 0.85


def table_in(file: Path) -> object | None:
    """Return the file's `[tool.safecopy]` table, or None if it has none.

    Raises ConfigError if a table's name looks like a misspelling of that name.
    """
    document = _parsed(file)
    for name, letters in _other_tables(document):
        if get_close_matches(letters, _PROJECT_NAMES, cutoff=_MIN_SIMILARITY):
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
        return {}  # a broken file that never mentions safecopy should not stop the program


def _other_tables(document: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Yield each table that may be a misspelling of `[tool.safecopy]`.

    Each is given as its name for a message, and the letters to compare with "safecopy".
    """
    for key, value in document.items():
        if _letters(key) not in ("tool", "tools"):
            # `["tool.safecopy"]` is one key, and so is `[tool-safecopy]`.
            yield f'"{key}"' if "." in key else key, re.sub("^tools?", "", _letters(key))
        elif isinstance(value, dict):
            misnamed = (tool for tool in value if (key, tool) != ("tool", "safecopy"))
            yield from ((f"{key}.{tool}", _letters(tool)) for tool in misnamed)


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
