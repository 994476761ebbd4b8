"""The files of `--json` and `--html`. Each process of a run has its own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..reports.document import to_json
from ..reports.model import Results


@dataclass(frozen=True)
class Outputs:
    """Its paths are absolute, since the program may change directory."""

    json: Path | None = None
    html: Path | None = None

    def tagged(self, tag: str) -> Outputs:
        """With the tag `rank1`, out.json becomes out.rank1.json."""
        return Outputs(_tagged(self.json, tag), _tagged(self.html, tag))

    def files_only(self) -> Outputs:
        return Outputs(*(None if _is_stream(each) else each for each in (self.json, self.html)))

    def write(self, data: Results | None, page: Results | None) -> list[str]:
        """Returns what went wrong."""
        problems = []
        if self.json and data:
            problems += _write(self.json, to_json(data))
        if self.html and page:
            from ..reports.page import to_html

            problems += _write(self.html, to_html(page))
        return problems


def _write(file: Path, text: str) -> list[str]:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        return [f"cannot write {file}: {error.strerror}"]
    return []


def _tagged(file: Path | None, tag: str) -> Path | None:
    if file is None or _is_stream(file):
        return file
    return file.with_name(f"{file.stem}.{tag}{file.suffix}")


def _is_stream(file: Path | None) -> bool:
    """Such as /dev/stdout or a pipe, which has no siblings."""
    if file is None:
        return False
    is_special = os.path.exists(file) and not os.path.isfile(file)
    return is_special or file.parent in (Path("/dev"), Path("/dev/fd"))
