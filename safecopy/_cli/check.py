"""`safecopy check`: runs the static analysis, and gives the result in any of the outputs."""

from __future__ import annotations

import argparse

from .._runner import reporting
from .._runner.flags import Flags
from .._static import command


def check(options: argparse.Namespace, flags: Flags) -> int:
    reporting.prepare(flags)
    return command.check(options.paths)
