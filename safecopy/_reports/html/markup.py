"""HTML in which the program's text stays text: a plain string is always escaped."""

from __future__ import annotations

from collections.abc import Iterable

from ..text import printable

# Not `html.escape`: by now the program's folder leads `sys.path`, and it may have an html.py.
_ENTITIES = {ord(each): f"&#{ord(each)};" for each in "&<>\"'"}


class Markup(str):
    """HTML that is safe as it stands."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """In an attribute's name `_` stands for `-`. One that is None or False is left out."""
    pairs = "".join(
        f' {key.strip("_").replace("_", "-")}="{"" if value is True else _escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{pairs}>{join(*children)}</{name}>")


def join(*children: str | Iterable[str]) -> Markup:
    parts = (part for each in children for part in ([each] if isinstance(each, str) else each))
    return Markup("".join(part if isinstance(part, Markup) else _escaped(part) for part in parts))


def prose(text: str) -> Markup:
    """A report's words, with what is between backticks as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:  # a name has a backtick of its own
        return join(text)
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(parts))


def _escaped(text: str) -> str:
    return printable(text).translate(_ENTITIES)
