"""Writes the report files that `--json` and `--html` ask for."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .._reports import files
from .._reports.json_format import to_json
from .._reports.model import Results


@dataclass(frozen=True)
class Outputs:
    """The paths of one process's JSON and HTML reports. Each process of a run has its own.

    The paths are absolute, because the program may change its working directory.
    """

    json: Path | None = None
    html: Path | None = None
    # The files written so far. If one of them is later found empty, the program has opened it for
    # its own output and may not have flushed it yet, so it must not be overwritten.
    _written: set[Path] = field(default_factory=set, init=False, compare=False)

    def tagged(self, tag: str) -> Outputs:
        """Return the paths with a tag added: with `rank1`, out.json becomes out.rank1.json."""
        return Outputs(_tagged(self.json, tag), _tagged(self.html, tag))

    def files_only(self) -> Outputs:
        """Return the paths, less those that cannot be tagged, such as a pipe or /dev/stdout."""
        return Outputs(*(each if _can_tag(each) else None for each in (self.json, self.html)))

    def write(self, for_json: Results | None, for_html: Results | None) -> list[str]:
        """Write each file for which results are given, and return a message for each failure.

        Until a write has succeeded, neither file is written if either may not be overwritten.
        """
        named = [file for file in (self.json, self.html) if file]
        if not self._written and (
            refusals := list(filter(None, map(files.why_not_writable, named)))
        ):
            return refusals
        problems = (
            self._save(self.json, for_json, to_json),
            self._save(self.html, for_html, _to_html),
        )
        return list(filter(None, problems))

    def _save(
        self, file: Path | None, results: Results | None, render: Callable[[Results], str]
    ) -> str | None:
        if file is None or results is None:
            return None
        problem = None
        # A stream cannot be rewritten, so it gets only the final results.
        is_final = all(each.ended or each.is_child for each in results.processes)
        if is_final or not files.is_stream(file):
            problem = files.save(file, render(results), may_be_empty=file not in self._written)
        if not problem:
            self._written.add(file)
        return problem


def _to_html(results: Results) -> str:
    from .._reports.html.page import to_html

    return to_html(results)


def _tagged(file: Path | None, tag: str) -> Path | None:
    return file.with_name(f"{file.stem}.{tag}{file.suffix}") if file and _can_tag(file) else file


def _can_tag(file: Path | None) -> bool:
    """Return whether a tagged file can be made beside `file`. It cannot beside a stream."""
    if file is None or not file.name or files.is_stream(file):
        return False
    return os.path.realpath(file.parent) not in map(os.path.realpath, ("/dev", "/dev/fd"))
