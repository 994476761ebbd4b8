"""A hazard in words: the buffer, the line that put it in flight, and the wait to add."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ..._tracking import HazardKind, Mode
from ..races import Race, Suppression
from ..results import Finding, Place
from ..state.frames import Node, Site
from ..state.hazards import Hazard
from ..state.in_flight import DEFAULT, UNKNOWN, Access
from ..state.machine import Machine
from ..state.resources import Graph, Memory, Waitable
from ..state.values import (
    Choice,
    Const,
    Container,
    External,
    Handle,
    Instance,
    Scope,
    Symbol,
    Value,
    known,
)
from . import missing_waits

HOST = "the host"
BLOCK_END = "the end of the `with` block"
MAX_NAMES = 300  # of a scope's variables, how many are searched for a buffer or a stream

_DRIVER = "pycuda.driver"
_VERBS = {
    Mode.READ: ("reads", "reading"),
    Mode.WRITE: ("writes", "writing"),
    Mode.UPDATE: ("updates", "updating"),
    Mode.ATOMIC: ("atomically updates", "atomically updating"),
    Mode.FREE: ("frees", "freeing"),
    None: ("uses", "using"),
}


def report(
    m: Machine,
    kind: HazardKind,
    first: Access,
    actor: str,
    mode: Mode | None,
    stream: Waitable | None,
    at: Node,
    is_ignored: bool = False,
) -> Hazard | None:
    """Record a hazard. It is shown at the innermost line of the file that is being checked."""
    second = Site(m.frame, at)
    shown = second.within(m.source)
    if m.unchecked or not shown:
        return None
    suppression = _suppression(kind, second, shown, is_ignored)
    key = m.entry, shown.node.lineno, m.frame.source, at.lineno, first.memory, suppression
    if key not in m.hazards or m.hazards[key].is_withdrawn:
        buffer = _name(shown, first.memory) or _name(first.shown, first.memory)
        what = f"{actor} {_VERBS[mode][0]} {f'`{buffer}`' if buffer else 'a buffer'}"
        if shown is not second:
            called = second.outside_libraries()
            what += f" at {_place(m, called)}" if called.frame.source is not m.source else ""
        elif second.frame.caller and first.shown.frame is not second.frame:
            what += f" (in the call at {_place(m, second.frame.caller)})"
        why, fix = _why(m, first, shown, actor, mode, stream)
        finding = Finding(
            kind.value, f"{what} {why}.", f"{fix}.", _exact(first.shown), _exact(shown)
        )
        if shown is not second:
            finding = replace(finding, innermost=_exact(second))
        wait = missing_waits.wait_for(first, second, is_by_host=not (stream and first.stream))
        race = Race(finding, wait, None, suppression, m.source.ignores(shown.node.lineno))
        m.hazards[key] = Hazard(
            race, first.memory, m.entry, missing_waits.earlier_hazard(first, wait)
        )
    if suppression is not Suppression.THIS_RACE:
        missing_waits.note_what_it_covers(m, first, m.hazards[key])
    return m.hazards[key]


def _suppression(
    kind: HazardKind, second: Site, shown: Site, is_ignored: bool
) -> Suppression | None:
    for site in (second, shown):
        source, line = site.frame.source, site.node.lineno
        if source.ignores(line) or kind.value in source.ignore_comments.kinds_at(line):
            return Suppression.SECOND_ACCESS
    is_ignored |= kind.value in shown.frame.source.ignored_by_settings
    return Suppression.THIS_RACE if is_ignored else None


def _exact(site: Site) -> Place:
    source = site.frame.source
    return source.place(site.node.lineno, source.column(site.node))


def _why(
    m: Machine, first: Access, shown: Site, actor: str, mode: Mode | None, stream: Waitable | None
) -> tuple[str, str]:
    """The rest of the sentence that names the second access, and the fix."""
    place = _place(m, first.shown)
    if first.stream is None:
        return f"after it was freed at {place}", "free it only after this line"
    if result := next((e for e in m.in_flight.stale.values() if e.overwrite is first), None):
        return (
            f"as the result of the download at {_place(m, result.site)}, but {first.noun} at "
            f"{place} has overwritten that",
            "give each download its own buffer, or read the result before the buffer is written "
            "again",
        )
    if (
        m.loops
        and first.shown.frame is shown.frame
        and first.shown.node.lineno >= shown.node.lineno
    ):
        place += ", in an earlier pass,"
    paths = " on some paths" if first.is_partly_waited else ""
    when = "before the block ends" if actor == BLOCK_END else "before this line"
    fix = f"{_wait(m, first, shown, stream)} {when}"
    if (
        first.noun.endswith("download")
        and actor.endswith("download")
        and first.mode is Mode.WRITE is mode
    ):
        fix = (
            f"give each download its own buffer. Only if the first one's data is not needed, {fix}"
        )
    return f"while {first.noun} at {place} is still {_VERBS[first.mode][1]} it{paths}", fix


def _wait(m: Machine, first: Access, shown: Site, stream: Waitable | None) -> str:
    assert first.stream is not None
    if first.stream is DEFAULT:
        driver, library = _alias(shown, _DRIVER), _alias(shown, "safecopy")
        whole = library if library and not driver else f"{driver or _DRIVER}.Context"
        return f"call {whole}.synchronize()"
    source, handle = _find(shown, first.stream) if first.stream is not UNKNOWN else (None, None)
    waiter, other = _find(shown, stream) if stream else (None, None)
    if first.graph and not (handle and other):  # the host cannot wait for a captured stream
        return f"make this stream wait for that of {_place(m, first.shown)}"
    if not source or not handle:
        there = first.stream is not UNKNOWN and _name(first.shown, first.stream)
        which = f"the stream `{there}`" if there else "the stream"
        return f"synchronize {which} of {_place(m, first.shown)}"
    if not other or other.kind.partition(".")[0] != handle.kind.partition(".")[0]:
        return f"call {source}.synchronize()"
    if handle.kind.startswith("safecopy"):
        return f"call {waiter}.wait_for({source})"
    driver = _alias(shown, _DRIVER) or _DRIVER
    return f"call {waiter}.wait_for_event({driver}.Event().record({source}))"


def _alias(site: Site, module: str) -> str | None:
    names = (
        n for n, value in _spellings(site) if isinstance(value, External) and value.name == module
    )
    return next(names, None)


def _place(m: Machine, site: Site) -> str:
    source = site.frame.source
    name = os.path.relpath(source.path, os.path.dirname(m.source.path))
    return source.place(site.node.lineno).in_file("" if source is m.source else name)


def _name(site: Site, wanted: Memory | Waitable) -> str | None:
    return _find(site, wanted)[0] or _item_name(site, wanted)


def _item_name(site: Site, wanted: Memory | Waitable) -> str | None:
    """As in `hosts[i]`, if `site` takes only one item from a container that has it."""
    items = [node for node in ast.walk(site.node) if isinstance(node, ast.Subscript)]
    for name, box in _spellings(site) if items else ():
        if isinstance(box, Container) and any(_handle(e.value, wanted) for e in box.entries):
            spellings = {ast.unparse(each) for each in items if ast.unparse(each.value) == name}
            if len(spellings) == 1:
                return spellings.pop()
    return None


def _find(site: Site, wanted: Memory | Waitable) -> tuple[str | None, Handle | None]:
    """How the code at `site` can spell a buffer or a stream: if possible, as it already does."""
    for name, value in _spellings(site):
        if handle := _handle(value, wanted):
            return name, handle
    return None, None


def _handle(value: Value, wanted: Memory | Waitable) -> Handle | None:
    for _, option in value.options if isinstance(value, Choice) else [(None, value)]:
        handle = known(option)
        if isinstance(handle, Handle) and (
            handle.memory is wanted
            or (handle.waitable is wanted and handle.kind.endswith("Stream"))
        ):
            return handle
    return None


def _spellings(site: Site) -> Iterator[tuple[str, Value]]:
    scopes = []
    scope: Scope | None = site.frame.scope
    while scope:
        scopes.append(scope.attributes)
        scope = scope.parent
    written = [node.id for node in ast.walk(site.node) if isinstance(node, ast.Name)]
    latest = [name for each in scopes for name in islice(reversed(each), MAX_NAMES)]
    for names in (written, latest):
        level = [(n, next((s[n] for s in scopes if n in s), Value())) for n in names if n != "_"]
        for _ in range(3):
            yield from level
            level = [
                (name + suffix, value)
                for name, holder in level[:MAX_NAMES]
                for suffix, value in _members(holder)
            ]


def _members(holder: Value) -> Iterator[tuple[str, Value]]:
    """Its attributes and its items by name, each with the text that selects it."""
    if isinstance(holder, Choice):
        for _, option in holder.options:
            yield from _members(option)
    elif isinstance(holder, Handle) and isinstance(holder.waitable, Graph) and holder.payload:
        yield ".stream", holder.payload
    elif isinstance(holder, Container):
        for entry in holder.entries:
            if isinstance(entry.key, Const) and isinstance(entry.key.value, str):
                yield f"[{entry.key.value!r}]", entry.value
    elif isinstance(holder, Instance | Symbol):
        yield from ((f".{name}", value) for name, value in holder.attributes.items())
