"""The files of `--json` and `--html`. Each process of a run has its own."""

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
    """Its paths are absolute, since the program may change directory."""

    json: Path | None = None
    html: Path | None = None
    # If one of these is found empty, the program has opened it, and may not have flushed it yet.
    _written: set[Path] = field(default_factory=set, init=False, compare=False)

    def tagged(self, tag: str) -> Outputs:
        """With the tag `rank1`, out.json becomes out.rank1.json."""
        return Outputs(_tagged(self.json, tag), _tagged(self.html, tag))

    def files_only(self) -> Outputs:
        return Outputs(*(each if _can_tag(each) else None for each in (self.json, self.html)))

    def write(self, data: Results | None, page: Results | None) -> list[str]:
        """Returns what went wrong. If the first call refuses one file, it writes neither."""
        named = [file for file in (self.json, self.html) if file]
        if not self._written and (refusals := list(filter(None, map(files.refusal, named)))):
            return refusals
        problems = self._save(self.json, data, to_json), self._save(self.html, page, _to_html)
        return list(filter(None, problems))

    def _save(
        self, file: Path | None, results: Results | None, render: Callable[[Results], str]
    ) -> str | None:
        if file is None or results is None:
            return None
        problem = None
        # A stream cannot be rewritten, so it gets the final results alone.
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
    """There is no place for another file beside /dev/stdout or a pipe."""
    if file is None or not file.name or files.is_stream(file):
        return False
    return os.path.realpath(file.parent) not in map(os.path.realpath, ("/dev", "/dev/fd"))
