"""Carries results from child processes to the main process, through a temporary folder."""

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
    """The folder in which child processes save their results.

    The process that makes this object owns the folder, and collects from it. A child has a copy of
    the object, by a fork or a pickle, and identifies itself by a *tag* such as `pid1234`. The file
    `TAG.json` has the child's latest results, and `TAG.unsaved` exists while the child has newer
    ones. There is an entry `*.unfollowed` for each Python program that could not be followed.
    """

    def __init__(self, outer: ChildResults | None = None) -> None:
        """With `outer`, use a subfolder of its folder, so that it collects these results too."""
        self._owner = os.getpid()
        self._outer = outer
        self._folder: Path | None = None
        # By tag: the file's inode, time and size when it was last read, and its results.
        self._cache: dict[str, tuple[tuple[int, int, int], Results]] = {}
        # Each finding's count when `new_findings` last returned it.
        self._returned_counts: dict[tuple[str, str, bool], int] = {}
        self._problem: str | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}, "_returned_counts": {}}

    def is_owner(self) -> bool:
        return os.getpid() == self._owner

    def open(self) -> Path | None:
        """Create the folder if need be, and return it, or None if there is none.

        This is called only when a child is about to start, because most programs have no children.
        """
        if self._folder is None and self.is_owner():
            try:
                within = self._outer.open() if self._outer else None
                folder = Path(tempfile.mkdtemp(prefix="safecopy-", dir=within)).absolute()
            except OSError as error:
                self._problem = str(error)
                return None
            self._folder = self._folder or folder  # another thread may have just made a folder
            if self._folder != folder:
                folder.rmdir()
        return self._folder

    def new_tag(self, prefix: str) -> str:
        """Return a tag for this process that is unique in the run, even if its pid was reused."""
        if self._outer:
            return self._outer.new_tag(prefix)
        for attempt in count(1):
            tag = f"{prefix}{os.getpid()}" + (f"-{attempt}" if attempt > 1 else "")
            if not self._files(f"{tag}.*"):
                break
        return tag

    def mark_unsaved(self, tag: str) -> None:
        """Note that a kill would lose some of the child's results, until its next `put`."""
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{tag}.unsaved").touch()

    def put(self, tag: str, results: Results) -> bool:
        """Save a child's results, and return whether that succeeded.

        The file is replaced atomically, because the child may be killed at any moment.
        """
        if self._folder:
            with suppress(OSError):
                draft = self._folder / f"{tag}.draft"
                draft.write_text(to_json(results, indent=None), encoding="utf-8")
                draft.replace(self._folder / f"{tag}.json")
                (self._folder / f"{tag}.unsaved").unlink(missing_ok=True)
                return True
        return False

    def collect(self) -> dict[str, Results]:
        """Return each child's latest results, by its tag."""
        for file in self._files("*.json"):
            try:
                status = file.stat()
                stamp = status.st_ino, status.st_mtime_ns, status.st_size
                if file.stem not in self._cache or self._cache[file.stem][0] != stamp:
                    self._cache[file.stem] = stamp, from_json(file.read_bytes())
            except OSError as error:
                self._problem = str(error)
        return {tag: results for tag, (_, results) in self._cache.items()}

    def as_final(self, tag: str, results: Results) -> Results:
        """Return a child's results, marked as ended if the child has nothing unsaved.

        This is for a child that did not end normally. An idle worker that its pool kills has lost
        nothing, and so counts as ended.
        """
        ended = not self._files(f"{tag}.unsaved")
        return replace(results, processes=(replace(results.processes[0], ended=ended),))

    def missing_results(self) -> set[str]:
        """Return the reasons why `collect` lacks some results. Each makes the run incomplete."""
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

    def count_unfollowed(self) -> int:
        """Return how many Python programs were started, but could not be followed."""
        return len(self._files("*.unfollowed"))

    def new_findings(self) -> list[Finding]:
        """Return the findings that have happened, or happened again, since the last call."""
        fresh = []
        for tag, results in self.collect().items():
            for finding in results.all_findings:
                key = tag, finding.report.id, finding.is_accepted
                if finding.count > self._returned_counts.get(key, 0):
                    self._returned_counts[key] = finding.count
                    fresh.append(finding)
        return fresh

    def remove(self) -> None:
        """Delete the folder, if this process owns it and no outer object still has to read it."""
        if self._folder and self.is_owner() and not self._outer:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def _files(self, pattern: str) -> list[Path]:
        with suppress(OSError):  # the folder may be removed at any moment
            return sorted(self._folder.rglob(pattern)) if self._folder else []
        return []
