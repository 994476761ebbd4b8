"""Wraps the functions that start a program, so that each program is told about the run.

`subprocess`, `asyncio`, `multiprocessing`, joblib and the rest of `os` all call these functions.
The program gets the folder `bootstrap` on its PYTHONPATH, and a description of the run in another
variable. Neither `os.environ` nor a caller's own mapping is changed.

A child on `standby` loads this module too, so it must import next to nothing.
"""

from __future__ import annotations

import os
import sys

from .command_lines import hides_python

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    # Takes a command, and whether the command replaces this process. Returns the value of VARIABLE.
    Describe = Callable[[list[str], bool], str]

# Its value is WHEN:STATE:FOLDER. WHEN says when the child joins the run. STATE is an `Inheritance`,
# and FOLDER is that of `ChildResults`.
VARIABLE = "SAFECOPY_RUN"
AT_START, AT_IMPORT, NEVER = "start", "import", "never"

PATH_ENTRY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap")
ONLY_PATH_ENTRY = PATH_ENTRY + os.sep  # the same folder, as it is spelled if PYTHONPATH was empty

# By module and function: the names of the leading parameters, as far as they matter.
_STARTERS = {
    ("_posixsubprocess", "fork_exec"): "argv paths _ _ cwd env",
    ("subprocess", "_fork_exec"): "argv paths _ _ cwd env",  # the same, from Python 3.11
    ("_winapi", "CreateProcess"): "_ command _ _ _ _ env",
    ("os", "posix_spawn"): "path argv env",
    ("os", "posix_spawnp"): "file argv env",
    ("os", "execv"): "path argv",
    ("os", "execve"): "path argv env",
    ("os", "system"): "command",
}

_describe: Describe | None = None
_is_wrapped = False


def follow(describe: Describe) -> None:
    """From now on, give each new program the description of the run that `describe` returns."""
    global _describe, _is_wrapped
    _describe = describe
    if not _is_wrapped:
        _is_wrapped = True
        __import__("_winapi" if os.name == "nt" else "_posixsubprocess")
        for (module, name), parameters in _STARTERS.items():
            if hasattr(sys.modules.get(module), name):
                _wrap(module, name, parameters.split())


def is_following() -> bool:
    return _describe is not None


def stop() -> None:
    """Leave new programs alone from now on."""
    global _describe
    _describe = None
    for name in (VARIABLE, "PYTHONPATH"):
        if name in os.environ:
            os.putenv(name, os.environ[name])
        else:
            os.unsetenv(name)


def count_unfollowed(run: str) -> None:
    """Tell the main process of one more Python program that is not checked."""
    try:  # noqa: SIM105
        os.mkdir(os.path.join(run.split(":", 2)[2], f"{os.urandom(8).hex()}.unfollowed"))
    except OSError:  # the run has ended
        pass


def _wrap(module: str, name: str, parameters: list[str]) -> None:
    start = getattr(sys.modules[module], name)

    def start_followed(*args: Any, **kwargs: Any) -> Any:
        if (describe := _describe) and not _is_called_by_safecopy():
            given = dict(zip(parameters, args, strict=False)) | kwargs
            try:
                environment = _prepare(describe, given, replaces=name.startswith("exec"))
            except Exception:  # such as a bad argument, for which `start` raises its usual error
                environment = None
            if environment is not None and "env" in kwargs:
                kwargs["env"] = environment
            elif environment is not None:
                position = parameters.index("env")
                args = (*args[:position], environment, *args[position + 1 :])
        return start(*args, **kwargs)

    # `pickle` finds a function by these names, as for `pool.map(os.system, commands)`.
    start_followed.__module__, start_followed.__doc__ = module, start.__doc__
    start_followed.__name__ = start_followed.__qualname__ = name
    setattr(sys.modules[module], name, start_followed)


def _is_called_by_safecopy() -> bool:
    """Return whether the new program is a compiler or another of safecopy's own helpers."""
    frame = sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__") == "subprocess":
        frame = frame.f_back
    return bool(frame and str(frame.f_globals.get("__name__")).startswith("safecopy."))


def _prepare(describe: Describe, given: dict[str, Any], replaces: bool) -> object:
    """Return the environment to pass in place of the caller's, or None if the caller gave none."""
    command = _command(given)
    if command is None:
        return None
    run = describe(command, replaces)
    if hides_python(command, os.fsdecode(given.get("cwd") or "")):
        count_unfollowed(run)
    environment = given.get("env")
    if environment is None:
        # The child inherits the C library's environment, which may have more than `os.environ`.
        # The variables stay set, since another thread may be about to start a program too.
        for name, value in _variables(os.environ, run).items():
            os.putenv(name, value)
        return None
    is_list = "paths" in given
    pairs = [each.split(b"=", 1) for each in environment] if is_list else environment.items()
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
    decoded |= _variables(decoded, run)
    return [os.fsencode("=".join(each)) for each in decoded.items()] if is_list else decoded


def _command(given: dict[str, Any]) -> list[str] | None:
    """Return the program's file and its arguments, or None if there is no such program."""
    if "command" in given:
        return ["sh", "-c", os.fsdecode(given["command"])]
    paths = given.get("paths") or [given["path" if "path" in given else "file"]]
    if isinstance(paths[0], int):  # `execve` also takes a file descriptor
        paths = [f"/dev/fd/{paths[0]}"]
    folders = [os.fsdecode(given.get("cwd") or "")]
    if "file" in given and not os.path.dirname(paths[0]):
        folders = os.get_exec_path()
    for file in (os.path.join(folder, os.fsdecode(path)) for folder in folders for path in paths):
        if os.path.isfile(file) and os.access(file, os.X_OK):
            return [file, *map(os.fsdecode, given["argv"][1:])]
    return None


def _variables(environment: Mapping[str, str], run: str) -> dict[str, str]:
    path = environment.get("PYTHONPATH")
    entries = [PATH_ENTRY, path] if path else [ONLY_PATH_ENTRY]
    return {VARIABLE: run, "PYTHONPATH": os.pathsep.join(entries)}
