"""What a process hands to a Python program that it starts, in an environment variable."""

from __future__ import annotations

import base64
import io
import os
import pickle
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._session.settings import Settings
from .._session.state import session
from . import starters
from .child_results import ChildResults
from .recorder import RunConfig


class _Pickler(pickle.Pickler):
    """Writes a path as text, since the module of its class differs between versions of Python."""

    def persistent_id(self, obj: object) -> str | None:
        return str(obj) if isinstance(obj, Path) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: str) -> Path:
        return Path(pid)


def _current_settings() -> Settings:
    return replace(session.settings, backend=session.backend_in_use or session.settings.backend)


@dataclass(frozen=True)
class Inheritance:
    """All that a new program needs in order to join the run."""

    config: RunConfig
    child_results: ChildResults
    joins_at_start: bool = False  # and not only when it imports PyCUDA or safecopy
    is_main_process: bool = False  # the program replaces the main process, through `exec`
    settings: Settings = field(default_factory=_current_settings)

    def encode(self) -> str:
        """Return the value of `starters.VARIABLE`."""
        folder = self.child_results.open() or os.devnull
        when = starters.AT_START if self.joins_at_start else starters.AT_IMPORT
        _Pickler(state := io.BytesIO(), protocol=5).dump(self)
        return f"{when}:{base64.b64encode(zlib.compress(state.getvalue())).decode()}:{folder}"

    @staticmethod
    def decode(state: str) -> Inheritance:
        """Return the object whose encoding has `state` as its middle part."""
        pickled = io.BytesIO(zlib.decompress(base64.b64decode(state)))
        inherited: Inheritance = _Unpickler(pickled).load()
        return inherited
