"""A private folder in which a run's children leave their results for its first process."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from .._reports.json_format import from_json, to_json
from .._reports.model import Finding, Results
from .._reports.text import some_of


class ChildResults:
    def __init__(self, outer: ChildResults | None = None) -> None:
        """A spool inside another has a subfolder, so the outer one collects its results too."""
        self._owner = os.getpid()
        self._outer = outer
        self._folder: Path | None = None
        self._read: dict[str, tuple[tuple[int, int, int], Results]] = {}
        self._told: dict[tuple[str, int], int] = {}
        self._problem: str | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_read": {}, "_told": {}}

    def open(self) -> Path | None:
        """Before a child starts, and no sooner: most programs have none."""
        if self._folder is None and os.getpid() == self._owner:
            try:
                within = self._outer.open() if self._outer else None
                folder = Path(tempfile.mkdtemp(prefix="safecopy-", dir=within)).absolute()
            except OSError as error:
                self._problem = str(error)
                return None
            self._folder = self._folder or folder  # unless another thread was quicker
            if self._folder != folder:
                folder.rmdir()
        return self._folder

    def new_tag(self, prefix: str) -> str:
        """A name for this process that no other of the run has had, though ids are used again."""
        if self._outer:
            return self._outer.new_tag(prefix)
        for attempt in count(1):
            tag = f"{prefix}{os.getpid()}" + (f"-{attempt}" if attempt > 1 else "")
            if not self._files(f"{tag}.*"):
                break
        return tag

    def mark_unsaved(self, tag: str) -> None:
        """Until its next `put`, the child has work that a kill would lose."""
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{tag}.unsaved").touch()

    def put(self, tag: str, results: Results) -> bool:
        """All or nothing, since the process may be killed at any moment."""
        if self._folder:
            with suppress(OSError):
                draft = self._folder / f"{tag}.draft"
                draft.write_text(to_json(results, indent=None), encoding="utf-8")
                draft.replace(self._folder / f"{tag}.json")
                (self._folder / f"{tag}.unsaved").unlink(missing_ok=True)
                return True
        return False

    def collect(self) -> dict[str, Results]:
        """Each child's latest results, by its tag."""
        for file in self._files("*.json"):
            try:
                status = file.stat()
                stamp = status.st_ino, status.st_mtime_ns, status.st_size
                if file.stem not in self._read or self._read[file.stem][0] != stamp:
                    self._read[file.stem] = stamp, from_json(file.read_bytes())
            except OSError as error:
                self._problem = str(error)
        return {tag: results for tag, (_, results) in self._read.items()}

    def as_final(self, tag: str, results: Results) -> Results:
        """A child that was killed with nothing unsaved, as an idle worker is, counts as ended."""
        ended = not self._files(f"{tag}.unsaved")
        return replace(results, processes=(replace(results.processes[0], ended=ended),))

    def losses(self) -> set[str]:
        """Why `collect` does not have everything, as reasons for an incomplete run."""
        reasons = set()
        if self._folder and not self._folder.is_dir():
            self._problem = f"{self._folder} was removed"
        if self._problem:
            reasons.add(
                f"the results of child processes were lost ({self._problem}); "
                "set TMPDIR to a folder that can keep them"
            )
        if tags := [file.stem for file in self._files("*.unsaved")]:
            reasons.add(
                f"a child process ({some_of(tags)}) was killed, is still running or could not save "
                "its latest results; let it end before the program does"
            )
        return reasons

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
        if self._folder and os.getpid() == self._owner and not self._outer:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def _files(self, pattern: str) -> list[Path]:
        with suppress(OSError):  # it may be removed at any moment
            return sorted(self._folder.rglob(pattern)) if self._folder else []
        return []
