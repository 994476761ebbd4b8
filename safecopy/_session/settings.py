"""Reads and validates the settings.

`configure` and command-line flags override the environment, which overrides `[tool.safecopy]`.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .._errors import HAZARD_ERRORS, ArgumentError, ConfigError
from .._reports.baseline import Baseline
from .._reports.fingerprints import project_root
from .._reports.model import CERTAINTIES, ONE_LINE_KINDS, Report, is_at_least
from .declarations import ROLES, Declaration
from .pyproject import table_in

CHOICES = {
    "backend": ("auto", "cuda", "sim"),
    "on_hazard": ("raise", "warn"),
    "fail_on": CERTAINTIES,
}
KINDS = (*HAZARD_ERRORS, *ONE_LINE_KINDS)  # the kinds of finding that can be ignored

_SWITCHES = ("debug", "allow_incomplete", "cupti", "advise")  # these are true or false
_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}


@dataclass(frozen=True)
class Ignore:
    """One `[[tool.safecopy.ignore]]` entry.

    A hazard of one of `kinds` is not reported if either access is in a file that matches one of the
    patterns in `files`. `root` is the folder of the pyproject.toml.
    """

    root: Path
    files: tuple[str, ...]
    kinds: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """The value of every setting."""

    backend: str = "auto"
    on_hazard: str = "raise"
    fail_on: str = "definite"
    baseline: Baseline | None = None
    debug: bool = False
    allow_incomplete: bool = False
    cupti: bool = True
    advise: bool = False
    libraries: tuple[str, ...] = ()
    ignores: tuple[Ignore, ...] = ()
    kernels: Mapping[str, Declaration] = field(default_factory=dict)
    root: Path = field(default=Path(), compare=False)  # the project's folder

    def fails_on(self, report: Report) -> bool:
        return is_at_least(report.certainty, self.fail_on)


def read_settings(start: Path | None = None, flags: Mapping[str, object] | None = None) -> Settings:
    """Read the settings from pyproject.toml and the environment, and apply a command's flags.

    The file is the nearest one with a `[tool.safecopy]` table in or above `start`, or failing that,
    in or above the working directory.
    """
    settings = Settings()
    with suppress(FileNotFoundError):  # the working directory may have been deleted
        settings = (
            (start and _from_nearest_file(start.absolute()))
            or _from_nearest_file(Path.cwd())
            or settings
        )
    for key in (*CHOICES, "baseline"):
        variable = f"SAFECOPY_{key.upper()}"
        if value := os.environ.get(variable):
            settings = _with_setting(settings, key, value, variable)
    for key in _SWITCHES:
        variable = f"SAFECOPY_{key.upper()}"
        if value := os.environ.get(variable):
            _require_one_of(_BOOLEANS, value.lower(), f"{variable} has the bad value")
            settings = _with_setting(settings, key, _BOOLEANS[value.lower()], variable)
    if names := os.environ.get("SAFECOPY_LIBRARIES", "").replace(",", " ").split():
        settings = _with_setting(settings, "libraries", names, "SAFECOPY_LIBRARIES")
    settings = _with_flags(settings, dict(flags or {}))
    with suppress(FileNotFoundError):
        baseline = settings.baseline.file if settings.baseline else None
        settings = replace(settings, root=project_root((start or Path()).absolute(), baseline))
    return settings


def _with_flags(settings: Settings, flags: dict[str, object]) -> Settings:
    is_updating = flags.pop("update_baseline", False)
    if flags.pop("no_baseline", False):
        if is_updating or "baseline" in flags:
            raise ConfigError("--no-baseline cannot be used with --baseline or --update-baseline")
        settings = replace(settings, baseline=None)
    for key, value in flags.items():
        if value is not None:
            settings = _with_setting(settings, key, value, f"--{key.replace('_', '-')}")
    if not is_updating:
        return settings
    if not settings.baseline:
        raise ConfigError("--update-baseline needs a file: pass --baseline FILE, or set `baseline`")
    return replace(settings, baseline=replace(settings.baseline, is_updating=True))


def with_changes(settings: Settings, changes: Mapping[str, object]) -> Settings:
    """Return a copy of the settings with `changes` validated and applied. None means no change."""
    for key, value in changes.items():
        if value is not None:
            settings = _with_setting(settings, key, value, key)
    return settings


def _with_setting(
    settings: Settings, key: str, value: object, where: str, folder: Path = Path()
) -> Settings:
    """Validate and apply one setting. `where` names the value's source in an error message.

    A path is relative to `folder`.
    """
    if key in CHOICES:
        _require_one_of(CHOICES[key], value, f"{where} has the bad value")
    elif key == "baseline":
        if not (value and isinstance(value, str)):
            raise ConfigError(f"{where} is the name of a file, not {value!r}")
        value = Baseline((folder / value).absolute())
    elif key == "libraries":
        value = _module_names(value, where)
    elif not isinstance(value, bool):
        raise ConfigError(f"{where} is true or false, not {value!r}")
    changes: dict[str, Any] = {key: value}
    return replace(settings, **changes)


def _module_names(value: object, where: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ConfigError(f"{where} is a list of the names of packages or modules, not {value!r}")
    for name in value:
        is_name = isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
        if not is_name or name.endswith(".py"):
            raise ConfigError(
                f"{where} has the bad value {name!r}; name a package or module as you would "
                "import it, such as 'project.gpu'"
            )
    return tuple(value)


def _require_one_of(choices: Collection[str], value: object, message: str) -> None:
    """Raise ConfigError for a value not in `choices`, as "<message> <value>; <suggestion>"."""
    if not isinstance(value, str) or value not in choices:
        close = get_close_matches(str(value), choices, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(map(repr, choices))}"
        raise ConfigError(f"{message} {value!r}; {hint}")


def _from_nearest_file(folder: Path) -> Settings | None:
    for file in (each / "pyproject.toml" for each in (folder, *folder.parents)):
        if os.path.isfile(file) and (table := table_in(file)) is not None:
            return _from_table(table, file)
    return None


def _from_table(table: object, file: Path) -> Settings:
    where = f"{file}: [tool.safecopy]"
    keys = [
        key.replace("_", "-")
        for key in (*CHOICES, *_SWITCHES, "baseline", "libraries", "ignore", "kernels")
    ]
    table = _checked_table(table, keys, where)
    entries = table.get("ignore", [])
    if not isinstance(entries, list):
        raise ConfigError(
            f"{where} ignore must be a list of tables: write [[tool.safecopy.ignore]]"
        )
    ignores = tuple(_parse_ignore(entry, file) for entry in entries)
    settings = Settings(ignores=ignores, kernels=_parse_kernels(table.get("kernels", {}), file))
    for key in table.keys() - {"ignore", "kernels"}:
        settings = _with_setting(
            settings, key.replace("-", "_"), table[key], f"{where} {key}", file.parent
        )
    return settings


def _parse_ignore(entry: object, file: Path) -> Ignore:
    where = f"{file}: [[tool.safecopy.ignore]]"
    entry = _checked_table(entry, ("files", "kinds"), where)
    files, kinds = entry.get("files"), entry.get("kinds", list(KINDS))
    for key, value in (("files", files), ("kinds", kinds)):
        if not (value and isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise ConfigError(f"{where} needs {key} to be a list of strings, not {value!r}")
    for kind in kinds:
        _require_one_of(KINDS, kind, f"{where} kinds has the bad value")
    return Ignore(file.parent, tuple(entry["files"]), tuple(kinds))


def _parse_kernels(table: object, file: Path) -> dict[str, Declaration]:
    if not isinstance(table, dict):
        raise ConfigError(f"{file}: write a kernel's roles under [tool.safecopy.kernels.NAME]")
    kernels = {}
    for name, roles in table.items():
        where = f"{file}: [tool.safecopy.kernels.{name}]"
        try:
            kernels[name] = Declaration.of(**_checked_table(roles, ROLES, where))
        except ArgumentError as error:
            raise ConfigError(f"{where} {error}") from error
    return kernels


def _checked_table(table: object, keys: Collection[str], where: str) -> Mapping[str, Any]:
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table, not {table!r}")
    for key in table:
        _require_one_of(keys, key, f"{where} has the unknown key")
    return table
