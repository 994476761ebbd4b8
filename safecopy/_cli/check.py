"""`safecopy check`: runs the static analysis, and gives the result in any of the outputs."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from .._runner import reporting
from .._runner.flags import Flags
from .._static import command


def check(options: argparse.Namespace, flags: Flags) -> int:
    reporting.prepare(flags, _common_path(options.paths))
    results = command.check_paths(options.paths, options.exclude, uses_cache=not options.no_cache)
    return command.exit_status(command.print_results(results))


def _common_path(paths: list[str]) -> Path | None:
    """Where the search for the settings begins."""
    try:
        return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    except (OSError, ValueError):  # the working folder is gone, or the paths are on two drives
        return None
