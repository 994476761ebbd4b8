"""Runs nvcc to produce a module's PTX, and caches the PTX on disk."""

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

# The line that the preprocessor writes when it enters a header.
_INCLUDED = re.compile(rb'^# 1 "(/.*)" 1\b', re.MULTILINE)


class NoPtxError(Exception):
    """A module's PTX cannot be obtained. The message gives the reason."""


class NvccError(NoPtxError):
    """nvcc has run and failed. The message has its first error, and `output` all that it said."""

    def __init__(self, command: list[str], output: str) -> None:
        lines = output.splitlines() or [""]
        reason = next((line for line in lines if "error" in line), lines[0])
        super().__init__(f"nvcc failed: {reason.strip()[:200]}")
        self.command, self.output = command, output


@dataclass(frozen=True)
class NvccOutput:
    """The PTX from a run of nvcc, and the paths of the headers that the run included."""

    ptx: str
    headers: list[str]

    @staticmethod
    def read_from(folder: Path) -> NvccOutput:
        """Read the intermediate files that `nvcc --keep kernel.cu` left in `folder`."""
        included = set(_INCLUDED.findall((folder / "kernel.cpp1.ii").read_bytes()))
        ptx = (folder / "kernel.ptx").read_bytes().decode(errors="replace")
        return NvccOutput(ptx, sorted(map(os.fsdecode, included)))


@dataclass(frozen=True)
class Compilation:
    """Everything needed to run nvcc on one source, in this process or in the daemon."""

    nvcc: str
    source: str
    options: tuple[str, ...]
    environment: tuple[tuple[str, str], ...] = field(repr=False)
    entry: Path | None = None  # the cache file for the result, if there is a cache

    def ptx(self) -> str:
        """Return the cached PTX, or else run nvcc and cache the result."""
        if (cached := self._cached()) is not None:
            return cached
        with self._working_folder() as folder:
            self._run(folder, "--ptx", "--keep", "--keep-dir", ".")
            output = NvccOutput.read_from(folder)
        self.store(output)
        return output.ptx

    def _cached(self) -> str | None:
        """Return the cached PTX, or None if it is missing or damaged, or a header has changed."""
        with suppress(OSError, zlib.error):  # zlib's checksum detects a damaged entry
            data = zlib.decompress(self.entry.read_bytes() if self.entry else b"")
            headers, digest, ptx = json.loads(data)
            if digest == _digest_of_headers(headers):
                return str(ptx)
        return None

    def store(self, output: NvccOutput) -> None:
        """Write the cache file, with a digest by which `_cached` can detect a changed header."""
        with suppress(OSError):
            data = json.dumps([output.headers, _digest_of_headers(output.headers), output.ptx])
            caches.store(self.entry, zlib.compress(data.encode()))

    def input_digest(self) -> bytes:
        """Return a digest of all that nvcc would use: its version, the options and the headers."""
        with self._working_folder() as folder:
            # With --keep, the file names in a dry run's output are the same every time.
            commands = self._run(folder, "--ptx", "--dryrun", "--keep")
            return hashlib.sha256(commands + self._run(folder, "--preprocess")).digest()

    @contextmanager
    def _working_folder(self) -> Iterator[Path]:
        """Provide a temporary folder that contains the source as `kernel.cu`.

        A failure to run nvcc or to read its files in the `with` block becomes a `NoPtxError`.
        """
        try:
            # A TemporaryDirectory would be removed early if a forked child exited meanwhile.
            folder = Path(tempfile.mkdtemp()).resolve()
            try:
                (folder / "kernel.cu").write_text(self.source, "utf-8", "replace")
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise NoPtxError(f"nvcc failed: {error}") from error

    def _run(self, folder: Path, *flags: str) -> bytes:
        """Run nvcc and return its output, without the path of `folder`, which varies by run."""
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
            raise NvccError(done.args, output.decode(errors="replace"))
        return output.replace(os.fsencode(folder), b"")


def _digest_of_headers(headers: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for header in map(Path, headers):
        digest.update(hashlib.sha256(header.read_bytes() if header.is_file() else b"").digest())
    return digest.hexdigest()
