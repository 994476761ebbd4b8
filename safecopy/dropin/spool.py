"""A private folder in which a run's children leave their results for its first process."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..reports.document import from_json, to_json
from ..reports.model import Finding, Results


class Spool:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._folder: Path | None = None
        self._read: dict[str, tuple[tuple[int, int, int], Results]] = {}
        self._told: dict[tuple[str, int], int] = {}
        self.problem: str | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_read": {}, "_told": {}}

    def open(self) -> None:
        """Before a child starts, and no sooner: most programs have none."""
        if self._folder is None and os.getpid() == self._owner:
            try:
                folder = Path(tempfile.mkdtemp(prefix="safecopy-")).absolute()
            except OSError as error:
                self.problem = f"children's hazards are not counted here: {error}"
                return
            self._folder = self._folder or folder  # unless another thread was quicker
            if self._folder != folder:
                folder.rmdir()

    def new_tag(self) -> str:
        """A name for this process that no other of the run has had, though ids are used again."""
        for attempt in count(1):
            tag = f"pid{os.getpid()}" + (f"-{attempt}" if attempt > 1 else "")
            if not (self._folder and os.path.exists(self._folder / f"{tag}.json")):
                break
        return tag

    def put(self, tag: str, results: Results) -> bool:
        """All or nothing, since the process may be killed at any moment."""
        if self._folder:
            with suppress(OSError):
                draft = self._folder / f"{tag}.draft"
                draft.write_text(to_json(results, indent=None), encoding="utf-8")
                draft.replace(self._folder / f"{tag}.json")
                return True
        return False

    def collect(self) -> dict[str, Results]:
        """Each child's latest results, by its tag."""
        for file in sorted(self._folder.glob("*.json")) if self._folder else ():
            with suppress(OSError):
                status = file.stat()
                stamp = status.st_ino, status.st_mtime_ns, status.st_size
                if file.stem not in self._read or self._read[file.stem][0] != stamp:
                    self._read[file.stem] = stamp, from_json(file.read_bytes())
        return {tag: results for tag, (_, results) in self._read.items()}

    def news(self) -> list[Finding]:
        """The findings that have happened, or happened again, since the last call."""
        fresh = []
        for tag, results in self.collect().items():
            for index, finding in enumerate(results.findings):
                if finding.count > self._told.get((tag, index), 0):
                    self._told[tag, index] = finding.count
                    fresh.append(finding)
        return fresh

    def remove(self) -> None:
        if self._folder and os.getpid() == self._owner:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
