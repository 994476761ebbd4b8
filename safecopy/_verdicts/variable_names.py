"""Finds the program's own names for the buffers, streams and events in a hazard.

The search goes through the program's variables for objects whose `_safecopy` attribute holds a
tracker record.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from operator import itemgetter
from types import FrameType

from .._reports.fixes import awaited_work
from .._reports.names import FixPlace, Name, Names
from .._reports.sources import Location
from .._session.sites import frames_from, program_frames
from .._session.state import get_backend
from .._tracking import Hazard
from .expressions import attributes, name_for, reachable, record_of
from .fix_places import place_at, place_in_frame, possible_frames

MAX_FRAMES = 8

_NAME = re.compile(r"[^\W\d]\w*")

# The scopes to search in place of the current stack. See `searching`.
_saved_scopes: ContextVar[Sequence[dict[str, object]]] = ContextVar("safecopy.scopes", default=())


def find_names(hazards: Sequence[Hazard]) -> Names:
    """Return the names to use in the report of one action's hazards, which is about the first."""
    hazard = hazards[0]
    sites = (hazard.first.origin.site, hazard.second.origin.site)
    statements = "".join(line for site in sites for line in Location.of(site).statement())
    # The variables of the line that the report shows come before those of a library.
    frames = dict.fromkeys((*frames_from(hazard.second.action.site), *program_frames()))
    scopes = _saved_scopes.get() or map(variables, frames)
    names = _search(islice(scopes, MAX_FRAMES), set(re.findall(r"\w+", statements)))
    names.place = _find_place(hazards)
    names.context = get_backend().queries.context_id()
    overwritten = hazard.second.allocation.overwritten
    if overwritten and overwritten.original in names.of:
        names.of.setdefault(hazard.second.allocation, names.of[overwritten.original])
    buffer = names.of.get(hazard.second.allocation)
    # Suggest fixes in the typed API or in PyCUDA's, whichever the program seems to use.
    names.typed = buffer.typed if buffer else "pycuda.driver" not in sys.modules
    allocation = hazard.second.allocation
    # If no variable refers to the memory, use the name that its owner was given, if any.
    if name := attributes(allocation.owner and allocation.owner()).get("_safecopy_name"):
        names.of.setdefault(allocation, Name(name))
    return names


def _find_place(hazards: Sequence[Hazard]) -> FixPlace:
    """Return the innermost place for a fix at which every stream to wait for has a name."""
    first, second = (
        Location.of(each.action.site) for each in (hazards[0].first, hazards[0].second)
    )
    site = hazards[0].second.action.site
    # If one call of a library made both accesses, only a wait in the library can come between them.
    is_in_library = first.is_in_one_call_with(second)
    if saved := _saved_scopes.get():
        return place_at(hazards, *((second.innermost, {}) if is_in_library else (second, saved[0])))
    frames = list(islice(frames_from(site.helper if site and is_in_library else site), MAX_FRAMES))
    if not frames:
        return place_at(hazards, second, {})
    streams = [each.stream for each in awaited_work(hazards) if each.stream]
    places = []
    for frame in possible_frames(hazards[0], frames):
        places.append(place_in_frame(hazards, frame, variables(frame)))
        if all(each.is_default or each in places[-1].names for each in streams):
            return places[-1]
    return places[0]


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
    return [thing for text, thing in reachable(wanted) if words.issuperset(_NAME.findall(text))]


def names_in_main_module() -> Names:
    """Return the names found among the main module's variables, for use without a hazard."""
    return _search([dict(vars(sys.modules["__main__"]))], set())


def _search(scopes: Iterable[dict[str, object]], words: set[str]) -> Names:
    """Find the best name for each tracker record in the scopes, which come innermost first.

    The best name is for the whole allocation, is in the innermost scope, uses only `words`, and has
    the fewest lookups, in that order of importance. `words` are the words in the hazard's two
    statements.
    """
    found: dict[object, list[tuple[tuple[bool, bool, bool, int], Name]]] = {}
    for index, scope in enumerate(scopes):
        for text, thing in reachable(scope):
            if record := record_of(thing):
                name = name_for(text, thing)
                unmentioned = not words.issuperset(_NAME.findall(name.text))
                rank = name.partial, index > 0, unmentioned, len(re.findall(r"[.\[]", name.text))
                found.setdefault(record, []).append((rank, name))
    return Names({record: min(names, key=itemgetter(0))[1] for record, names in found.items()})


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
