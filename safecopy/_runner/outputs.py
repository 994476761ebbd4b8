"""Writes the outputs that `--json`, `--html`, `--sarif` and `--github` ask for."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .._reports import files
from .._reports.annotations import to_annotations
from .._reports.json_format import to_json
from .._reports.model import Results


@dataclass(frozen=True)
class Outputs:
    """What one process writes, besides its text. Each process of a run has its own files.

    The paths are absolute, because the program may change its working directory.
    """

    json: Path | None = None
    html: Path | None = None
    sarif: Path | None = None
    github: bool = False
    updates_baseline: bool = False
    # The files written so far. If one of them is later found empty, the program has opened it for
    # its own output and may not have flushed it yet, so it must not be overwritten.
    _written: set[Path] = field(default_factory=set, init=False, compare=False)

    @property
    def paths(self) -> list[Path]:
        return [file for file in (self.json, self.html, self.sarif) if file]

    @property
    def uses_standard_output(self) -> bool:
        """If so, a command's text must stay out of the standard output."""
        return self.github or any(files.standard_descriptor(each) == 1 for each in self.paths)

    def tagged(self, tag: str) -> Outputs:
        """Return the paths with a tag added: with `rank1`, out.json becomes out.rank1.json."""
        json, html, sarif = (_tagged(each, tag) for each in (self.json, self.html, self.sarif))
        return replace(self, json=json, html=html, sarif=sarif)

    def of_child(self, tag: str) -> Outputs:
        """Return a child's files. The main process's SARIF and annotations include its findings."""
        json, html = (each if _can_tag(each) else None for each in (self.json, self.html))
        return Outputs(json, html).tagged(tag)

    def write(
        self, for_json: Results | None, for_others: Results | None, remarks: Sequence[str] = ()
    ) -> list[str]:
        """Write each file for which results are given, and return a message for each failure.

        Until a write has succeeded, no file is written if any may not be overwritten.
        """
        if not self._written and (
            refusals := list(filter(None, map(files.why_not_writable, self.paths)))
        ):
            return refusals
        problems = (
            self._save(self.json, for_json, to_json),
            self._save(self.html, for_others, partial(_to_html, remarks=remarks)),
            self._save(self.sarif, for_others, _to_sarif),
        )
        return list(filter(None, problems))

    def annotate(self, results: Results) -> list[str]:
        """Print the annotations, if they are wanted, and return a message if that fails."""
        if self.github and (text := to_annotations(results)):
            try:  # a command must start a line, and the program may not have ended its last one
                files.write_to_descriptor(1, f"\n{text}".encode())
            except OSError as error:
                return [f"cannot print the annotations: {error.strerror}"]
        return []

    def _save(
        self, file: Path | None, results: Results | None, render: Callable[[Results], str]
    ) -> str | None:
        if file is None or results is None:
            return None
        problem = None
        # A stream cannot be rewritten, so it gets only the final results.
        is_final = results.merged or all(each.ended or each.is_child for each in results.processes)
        if is_final or not files.is_stream(file):
            problem = files.save(file, render(results), may_be_empty=file not in self._written)
        if not problem:
            self._written.add(file)
        return problem


def _to_html(results: Results, remarks: Sequence[str]) -> str:
    from .._reports.html.page import to_html

    return to_html(results, remarks)


def _to_sarif(results: Results) -> str:
    from .._reports.sarif import to_sarif

    return to_sarif(results)


def _tagged(file: Path | None, tag: str) -> Path | None:
    return file.with_name(f"{file.stem}.{tag}{file.suffix}") if file and _can_tag(file) else file


def _can_tag(file: Path | None) -> bool:
    """Return whether a tagged file can be made beside `file`. It cannot beside a stream."""
    if file is None or not file.name or files.is_stream(file):
        return False
    return os.path.realpath(file.parent) not in map(os.path.realpath, ("/dev", "/dev/fd"))
