"""Waits in a child until it imports PyCUDA or uses safecopy, and then makes it join the run.

Until then, the child only passes the description of the run on to its own children. Most
children never use CUDA, and must not pay for safecopy. So `sitecustomize` loads this module as part
of a separate package, `_safecopy_bootstrap`, and even `typing` is not imported.
"""

from __future__ import annotations

import os
import sys

from . import starters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(starters.PATH_ENTRY))
_DEPENDENCIES = ("numpy", "typing_extensions")
_COMMANDS = ("__main__", "_cli", "mypy")  # a child that imports one of these makes its own report
_PLUGIN_MODULES = ("", "pytest_plugin", "_runner", "_runner.flags")  # every pytest imports these


class _Standby:
    """The finder and loader that make the child join the run just before an import that needs it.

    Joining imports the same modules, so it cannot be done in `find_spec`, after which the module
    would be executed a second time.
    """

    def __init__(self, run: str) -> None:
        self._run = run
        self._path_at_start = list(sys.path)  # the program's own folder is added later
        self.is_waiting = True

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> Any:
        package, _, module = name.partition(".")
        if not self.is_waiting:
            return None
        if package == "safecopy" and module in _COMMANDS:
            cancel()
        elif name == "pycuda" or (package == "safecopy" and module not in _PLUGIN_MODULES):
            spec: Any = _find(name, path)
            if name == "pycuda" and not spec:  # the simulator may be about to provide it
                spec = type(vars(sys)["__spec__"])(name, None)
            if spec:
                spec.loader = self
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """Join the run, and leave the real module in `sys.modules`, where `import` looks for it."""
        sys.modules.pop(placeholder.__name__, None)
        self.join()
        __import__(placeholder.__name__)

    def join(self) -> None:
        """Turn checking on. If that fails, count this child, and let it go on unchecked."""
        if not self.is_waiting:
            return
        cancel()
        # A module in the program's folders may have the name of a standard one that safecopy needs.
        path = list(sys.path)
        first_usual = next((i for i, each in enumerate(path) if each in self._path_at_start), 0)
        folders = [each for each in path[:first_usual] if isinstance(each, str)]
        shadows = {name: sys.modules.pop(name) for name in _standard_names_taken_by(folders)}
        sys.path[:] = path[first_usual:] + path[:first_usual]
        try:
            _import_safecopy()
            from safecopy._runner.joining import join

            join(self._run.split(":")[1], folders)
        except Exception:
            starters.count_unfollowed(self._run)
            _pass_on(self._run)
        finally:
            sys.path[:] = path
            sys.modules.update(shadows)


_standby: Any = None


def begin(run: str, position: int) -> None:
    """Go on standby. `position` is where `sitecustomize` had its folder on `sys.path`."""
    global _standby
    os.environ.pop(starters.VARIABLE, None)
    _restore_python_path(position)
    if run.startswith(starters.NEVER):
        return
    _pass_on(run)
    if not all(name in sys.modules or _find(name) for name in _DEPENDENCIES):
        starters.count_unfollowed(run)
        return
    _standby = _Standby(run)
    sys.meta_path.insert(0, _standby)
    if run.startswith(starters.AT_START) or "pycuda" in sys.modules:
        _standby.join()


def cancel() -> None:
    """Keep this process out of its parent's run, unless it has joined already."""
    if _standby and _standby.is_waiting:
        # The finder stays on `sys.meta_path`, since an import may be going through that list.
        _standby.is_waiting = False
        starters.stop()


def put_first() -> None:
    """Move the finder ahead of any that has been added since, and that might find safecopy."""
    if _standby in sys.meta_path:
        sys.meta_path.sort(key=lambda finder: finder is not _standby)


def _pass_on(run: str) -> None:
    starters.follow(lambda *_: f"{starters.AT_IMPORT}:{run.partition(':')[2]}")


def _restore_python_path(position: int) -> None:
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if starters.ONLY_PATH_ENTRY in entries and len(entries) > 1:
        # A shell has extended what it would have found empty, as in PYTHONPATH=$PYTHONPATH:src.
        # That leaves an empty entry, which means the working directory.
        entries[entries.index(starters.ONLY_PATH_ENTRY)] = ""
        if os.path.isdir(".") and os.getcwd() not in sys.path:
            sys.path.insert(position, os.getcwd())
    if entries := [each for each in entries if each.rstrip(os.sep) != starters.PATH_ENTRY]:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
    specs = (each.find_spec(name, path) for each in finders if each is not _standby)
    return next(filter(None, specs), None)


def _standard_names_taken_by(folders: list[str]) -> list[str]:
    """Return the imported modules that have a standard name, but are from one of these folders."""
    modules = sys.modules.copy()
    taken = {
        name
        for name in sys.stdlib_module_names & modules.keys()
        for folder in folders
        if str(getattr(modules[name], "__file__", "")).startswith(
            os.path.join(os.path.abspath(folder), name)
        )
    }
    return [name for name in modules if name.partition(".")[0] in taken]


def _import_safecopy() -> None:
    """Import the copy of safecopy that the run uses, which need not be on this child's path."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    if "safecopy" not in sys.modules:
        spec: Any = PathFinder.find_spec("safecopy", [os.path.dirname(_PACKAGE)])
        sys.modules["safecopy"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
