"""Builds HTML. Every string that is not a `Markup` is escaped, so no report can inject a tag."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..text import printable

# `html.escape` is not used because this module is imported late, when the program's folder is first
# in `sys.path`, and that folder may have an html.py of its own.
_ENTITIES = {ord(each): f"&#{ord(each)};" for each in "&<>\"'"}
_LINE_NUMBER = re.compile(r"((?:\.py)?:\d+|\bline \d+)")


class Markup(str):
    """A string that is already HTML, and is not escaped again."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """Return an HTML element.

    In an attribute's name, `_` becomes `-`, and a trailing `_` (as in `class_`) is dropped. An
    attribute whose value is None or False is left out.
    """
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
    """Return a report's text as HTML, with each part between backticks in a <code> element."""
    parts = text.split("`")
    if len(parts) % 2 == 0:  # the backticks do not pair up, because a name contains one
        return _unbroken(text)
    return join(tag("code", part) if at % 2 else _unbroken(part) for at, part in enumerate(parts))


def _unbroken(text: str) -> Markup:
    """Keep each line number in one piece, and let a long path break after its folders."""
    parts = _LINE_NUMBER.split(text)
    return join(
        tag("span", part, class_="number") if at % 2 else Markup(join(part).replace("/", "/<wbr>"))
        for at, part in enumerate(parts)
    )


def _escaped(text: str) -> str:
    return printable(text).translate(_ENTITIES)
