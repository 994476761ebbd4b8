"""Finds the program's own names for the buffers, streams and events in a hazard.

The search goes through the program's variables for objects whose `_safecopy` attribute holds a
tracker record. It reads instance dictionaries and built-in containers directly, so that it does not
trigger the program's properties or `__getattr__` methods.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .._reports.names import Name, Names
from .._reports.sources import Location
from .._session.sites import program_frames
from .._session.state import get_backend, session
from .._system.frames import PACKAGE, is_own
from .._tracking import Allocation, EventState, Hazard, StreamState

MAX_FRAMES = 8
MAX_DEPTH = 3  # attribute and item lookups from a variable
MAX_ITEMS = 256  # of one container
MAX_OBJECTS = 5_000  # for one frame

_NAME = re.compile(r"[^\W\d]\w*")

# The scopes to search in place of the current stack. See `searching`.
_saved_scopes: ContextVar[Sequence[dict[str, object]]] = ContextVar("safecopy.scopes", default=())


def find_names(hazard: Hazard) -> Names:
    """Return the names to use in a hazard's report. Names in its two statements are preferred."""
    sites = (hazard.first.origin.site, hazard.second.origin.site)
    statements = "".join(line for site in sites for line in Location.of(site).statement())
    scopes = _saved_scopes.get() or map(variables, program_frames())
    names = _search(islice(scopes, MAX_FRAMES), set(re.findall(r"\w+", statements)))
    names.context = get_backend().queries.context_id()
    overwritten = hazard.second.allocation.overwritten
    if overwritten and overwritten.original in names.of:
        names.of.setdefault(hazard.second.allocation, names.of[overwritten.original])
    buffer = names.of.get(hazard.second.allocation)
    # Suggest fixes in the typed API or in PyCUDA's, whichever the program seems to use.
    names.typed = buffer.typed if buffer else "pycuda.driver" not in sys.modules
    allocation = hazard.second.allocation
    # If no variable refers to the memory, use the name that its owner was given, if any.
    if name := _attributes(allocation.owner and allocation.owner()).get("_safecopy_name"):
        names.of.setdefault(allocation, Name(name, in_scope=False))
    return names


@contextmanager
def searching(scopes: Sequence[dict[str, object]]) -> Iterator[None]:
    """Make `find_names` search these scopes, given innermost first, instead of the stack.

    This is for a hazard that is reported after its frames have returned.
    """
    token = _saved_scopes.set(scopes or _saved_scopes.get())
    try:
        yield
    finally:
        _saved_scopes.reset(token)


def mentioned(scope: dict[str, object], words: set[str]) -> list[object]:
    """Return the objects in a scope that can be reached by expressions made only of `words`."""
    wanted = {name: thing for name, thing in scope.items() if name in words}
    return [thing for text, thing in _reachable(wanted) if words.issuperset(_NAME.findall(text))]


def names_in_main_module() -> Names:
    """Return the names found among the main module's variables, for use without a hazard."""
    return _search([dict(vars(sys.modules["__main__"]))], set())


def _search(scopes: Iterable[dict[str, object]], words: set[str]) -> Names:
    """Find the best name for each tracker record in the scopes, which come innermost first.

    The best name is for the whole allocation, is in the innermost scope, uses only `words`, and has
    the fewest lookups, in that order of importance. `words` are the words in the hazard's two
    statements. The search also finds the names under which the program imported the driver module
    and safecopy.
    """

    def rank(name: Name) -> tuple[bool, bool, bool, int]:
        unmentioned = not words.issuperset(_NAME.findall(name.text))
        return name.partial, not name.in_scope, unmentioned, len(re.findall(r"[.\[]", name.text))

    names, loaded = Names(), session.loaded_backend
    for index, scope in enumerate(scopes):
        for text, thing in _reachable(scope):
            if type(thing) is ModuleType and index == 0 and text.isidentifier():
                if loaded and thing is loaded.driver:
                    names.driver = text
                elif thing.__name__ == PACKAGE:
                    names.library = text
            state = _attributes(thing).get("_safecopy")
            if type(state) in (Allocation, StreamState, EventState):
                typed = is_own(type(thing).__module__) and not get_backend().defines(type(thing))
                name = Name(
                    text.removesuffix(".gpudata"),  # name the `GPUArray`, and not its allocation
                    in_scope=index == 0,
                    typed=typed,
                    partial=_is_partial_view(thing, state),
                )
                names.of[state] = min(names.of.get(state, name), name, key=rank)
    return names


def _is_partial_view(thing: Any, state: object) -> bool:
    """Is `thing` only a slice of its allocation? A name for the whole is better in a report."""
    if not isinstance(state, Allocation):
        return False
    size = state.region.end - state.region.start
    return bool(getattr(thing, "nbytes", size) != size)


def variables(frame: FrameType) -> dict[str, object]:
    """Return a copy of a frame's local and global variables."""
    local = frame.f_locals
    found = dict(local)
    found |= {key: each for key, each in frame.f_globals.copy().items() if key not in found}
    # Before Python 3.13, reading a function's `f_locals` leaves a dictionary of them in its frame,
    # which would keep buffers alive. Empty that dictionary, unless the program also holds it
    # through `locals()`, or a tracer is active.
    is_copy = type(local) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    # The three expected references are the frame's, `local`, and the argument of `getrefcount`.
    if is_copy and sys.getrefcount(local) <= 3 and frame.f_trace is None:
        local.clear()
    return found


def _reachable(scope: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield (expression, object) for variables, then their attributes and items, and so on."""
    queue = deque((0, name, thing) for name, thing in scope.items() if str(name).isidentifier())
    for _ in range(MAX_OBJECTS):
        if not queue:
            return
        depth, text, thing = queue.popleft()
        yield text, thing
        if depth < MAX_DEPTH and not text.startswith("__") and len(queue) < MAX_OBJECTS:
            with suppress(RuntimeError):  # skip a container that another thread is changing
                queue += ((depth + 1, text + step, child) for step, child in _children(thing))


def _children(thing: Any) -> list[tuple[str, object]]:
    """Return an object's items or attributes, each with the suffix that reaches it, as in "[0]"."""
    kind = type(thing)
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            items = list(islice(sequence.__iter__(thing), MAX_ITEMS))
            return [(f"[{index}]", item) for index, item in enumerate(items)]
    if issubclass(kind, dict):
        pairs = list(islice(dict.items(thing), MAX_ITEMS))
        return [(f"[{key!r}]", item) for key, item in pairs if type(key) in (str, int)]
    if issubclass(kind, type | ModuleType | FunctionType):
        return []
    # A name in a report must not go through safecopy's private attributes.
    hidden_prefix = "_" if is_own(kind.__module__) else "_safecopy"
    pairs = list(islice(_attributes(thing).items(), MAX_ITEMS))
    return [
        (f".{key}", item)
        for key, item in pairs
        if type(key) is str and not key.startswith(hidden_prefix)
    ]


def _attributes(thing: object) -> dict[str, Any]:
    """Return an object's instance dictionary, without running any of the program's code."""
    if not type(thing).__dictoffset__:
        return {}
    slot = inspect.getattr_static(type(thing), "__dict__", None)
    try:
        attributes = (
            {} if isinstance(slot, property) else object.__getattribute__(thing, "__dict__")
        )
    except (AttributeError, TypeError):
        return {}
    return attributes if type(attributes) is dict else {}
