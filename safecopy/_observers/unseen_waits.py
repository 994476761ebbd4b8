"""Decides whether other code may wait for the GPU without safecopy seeing the wait.

After such a wait, the tracker still has the work in flight, but the program may use its memory.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from types import ModuleType

from .._cuda import bindings, libraries
from .._session import registry
from .._session.library_code import is_internal
from .._session.state import session


def reason() -> str | None:
    """Return a clause that says why an unseen wait is plausible, or None if it is not."""
    # safecopy itself imports these, so it matters only whether the program does as well.
    shared: tuple[str, ...] = () if session.has_hooks else ("pycuda",)
    is_listening = session.cupti is not None and session.cupti.is_alive()
    if registry.exposed_beyond_cupti or (registry.exposed and not is_listening):
        return "a stream or an event was given to other code"
    if session.unknown_order:
        return f"another library has called {session.unknown_order}"
    if not is_listening:
        if name := libraries.first_loaded():
            return f"{name} is loaded"
        shared += tuple(bindings.imported_by_safecopy)
    if name := _imported_by_the_program(shared, len(sys.modules)):
        return f"the program calls {name} directly"
    return None


@lru_cache(maxsize=1)
def _imported_by_the_program(packages: tuple[str, ...], module_count: int) -> str | None:
    """Return a package of which one of the program's modules holds a module in a global variable.

    `module_count` serves only to repeat the search after an import.
    """
    if not packages:
        return None
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or is_internal(name) or name.startswith("cuda"):
            continue
        for value in list(vars(module).values()):
            if type(value) is ModuleType:
                held = f"{vars(value).get('__name__')}."
                if found := [each for each in packages if held.startswith(f"{each}.")]:
                    return found[0]
    return None
