"""Runs nvcc for a module's PTX, and keeps the PTX on disk."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._system import caches

TIMEOUT = 300  # seconds

_INCLUDED = re.compile(rb'^# 1 "(/.*)" 1\b', re.MULTILINE)  # the preprocessor enters a header


class NoPtxError(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class Output:
    ptx: str
    headers: list[str]

    @staticmethod
    def kept_in(folder: Path) -> Output:
        """From the files that `nvcc --keep kernel.cu` leaves."""
        included = set(_INCLUDED.findall((folder / "kernel.cpp1.ii").read_bytes()))
        ptx = (folder / "kernel.ptx").read_bytes().decode(errors="replace")
        return Output(ptx, sorted(map(os.fsdecode, included)))


@dataclass(frozen=True)
class Compilation:
    nvcc: str
    source: str
    options: tuple[str, ...]
    environment: tuple[tuple[str, str], ...] = field(repr=False)
    entry: Path | None = None  # in the cache

    def ptx(self) -> str:
        if (cached := self._cached()) is not None:
            return cached
        with self._folder() as folder:
            self._run(folder, "--ptx", "--keep", "--keep-dir", ".")
            output = Output.kept_in(folder)
        self.store(output)
        return output.ptx

    def _cached(self) -> str | None:
        """None if the entry is missing or damaged, or a header has changed since it was made."""
        with suppress(OSError, zlib.error):  # zlib's checksum tells a damaged entry
            data = zlib.decompress(self.entry.read_bytes() if self.entry else b"")
            headers, digest, ptx = json.loads(data)
            if digest == _digest(headers):
                return str(ptx)
        return None

    def store(self, output: Output) -> None:
        with suppress(OSError):
            data = json.dumps([output.headers, _digest(output.headers), output.ptx])
            caches.store(self.entry, zlib.compress(data.encode()))

    def inputs(self) -> bytes:
        """A digest of all that nvcc would read: its own version, each option and each header."""
        with self._folder() as folder:
            # With --keep, the files in a dry run's steps have the same names each time.
            steps = self._run(folder, "--ptx", "--dryrun", "--keep")
            return hashlib.sha256(steps + self._run(folder, "--preprocess")).digest()

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        try:
            # A TemporaryDirectory would also be removed by a child that is forked meanwhile.
            folder = Path(tempfile.mkdtemp()).resolve()
            try:
                (folder / "kernel.cu").write_text(self.source, "utf-8", "replace")
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise NoPtxError(f"nvcc failed: {error}") from error

    def _run(self, folder: Path, *flags: str) -> bytes:
        done = subprocess.run(
            [self.nvcc, *self.options, "kernel.cu", *flags],
            cwd=folder,
            env=dict(self.environment, TMPDIR=str(folder)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
        )
        output = done.stderr + done.stdout
        if done.returncode:
            lines = output.decode(errors="replace").splitlines() or [""]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise NoPtxError(f"nvcc failed: {reason.strip()[:200]}")
        return output.replace(os.fsencode(folder), b"")


def _digest(headers: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for header in map(Path, headers):
        digest.update(hashlib.sha256(header.read_bytes() if header.is_file() else b"").digest())
    return digest.hexdigest()
