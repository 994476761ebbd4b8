"""`configure` and `summary`, the public functions that change and describe the session."""

from __future__ import annotations

from typing import Literal

from .._errors import ConfigError
from .._reports.text import summarize
from .settings import with_changes
from .state import session


def configure(
    *,
    backend: Literal["auto", "cuda", "sim"] | None = None,
    on_hazard: Literal["raise", "warn"] | None = None,
    debug: bool | None = None,
    allow_incomplete: bool | None = None,
) -> None:
    """Change settings. The back end can be chosen only until its first use."""
    changes = {"backend": backend, "on_hazard": on_hazard}
    settings = with_changes(
        session.settings, {**changes, "debug": debug, "allow_incomplete": allow_incomplete}
    )
    in_use = session.backend_in_use
    if in_use and backend not in (None, "auto", in_use):
        raise ConfigError(f"the back end is already {in_use!r}; choose it before first use")
    session.use(settings)


def summary() -> str:
    """What has been found so far, how much was checked, and what was not."""
    session.catch_up()
    return summarize(session.results())
