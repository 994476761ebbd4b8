"""The flags that `run`, `check`, `report` and pytest share. In pytest they start with `safecopy-`.

pytest imports this module in every run, so it imports nothing else of safecopy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

Flags = dict[str, Any]  # the value of each flag that was given, by a name such as "fail_on"

# For each flag, the name of its value, or None if it takes none, and its help.
OUTPUTS = {
    "json": ("FILE", "save the findings in FILE as JSON"),
    "html": ("FILE", "draw the findings in FILE, as an HTML page"),
    "sarif": ("FILE", "save the findings in FILE as SARIF 2.1.0, for code scanning"),
    "github": (None, "print the findings as annotations for GitHub Actions"),
}
SETTINGS = {
    "fail-on": (
        "CERTAINTY",
        "the least certain finding that fails: definite (the default), possible or advisory",
    ),
    "baseline": ("FILE", "accept the findings that FILE lists, and fail only on new ones"),
    "update-baseline": (None, "accept all the findings, and record them in the baseline"),
    "no-baseline": (None, "do not use the baseline that the settings name"),
    "allow-incomplete": (None, "do not fail just because something could not be checked"),
}
RUN_TIME = {  # the settings that only `run` and pytest have
    "debug": (None, "guard every copy against C code"),
    "advise": (None, "list the waits that the run did not need, or that could be cheaper"),
    "library": ("PACKAGE", "report the lines that call this package or module, not those in it"),
}


def add_flags(add: Callable[..., object], prefix: str = "", *, at_run_time: bool) -> None:
    """Define the flags with `add`, which is argparse's `add_argument` or pytest's `addoption`."""
    for name, (value, text) in (OUTPUTS | SETTINGS | (RUN_TIME if at_run_time else {})).items():
        kind = {"metavar": value} if value else {"action": "store_true"}
        kind |= {"action": "append"} if name == "library" else {}
        add(f"--{prefix}{name}", default=None, help=text, **kind)


def given_flags(options: Mapping[str, Any], prefix: str = "") -> Flags:
    """Return the shared flags that are among the parsed `options`."""
    names = (name.replace("-", "_") for name in OUTPUTS | SETTINGS | RUN_TIME)
    values = {name: options.get(prefix.replace("-", "_") + name) for name in names}
    return {name: value for name, value in values.items() if value is not None}
