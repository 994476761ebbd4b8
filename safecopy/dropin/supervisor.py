"""`safecopy run`: a program under the hooks, then its summary, JSON file and exit status."""

from __future__ import annotations

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..errors import ConfigError
from ..reports.document import to_document
from ..reports.model import Finding
from ..runtime import policy, settings
from .arming import arm
from .program import INTERRUPTED, Program

HAZARD_STATUS = 66


class Supervisor:
    def __init__(self, json_file: Path | None) -> None:
        self._json_file = json_file and json_file.absolute()  # the program may change directory
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._exit_now = os._exit

    def run(self, program: Program) -> int:
        try:
            self._save()
        except OSError as error:
            raise ConfigError(f"cannot write {self._json_file}: {error.strerror}") from error
        arm()
        if settings.current().backend == "sim":
            from ..sim.kernels import allow_uncomputed

            policy.coverage.uncomputed_kernels = allow_uncomputed()
        policy.listeners.append(self._on_finding)
        vars(os)["_exit"] = self._on_abrupt_exit

        status = program.run()
        if self._close():
            return HAZARD_STATUS
        if status == INTERRUPTED:
            sys.excepthook = lambda *_: None  # it is already shown
            raise KeyboardInterrupt  # so that the interpreter ends by the signal, as it would have
        return status

    def _on_finding(self, finding: Finding) -> None:
        if finding.count == 1:  # save now, in case the race goes on to crash the process
            with suppress(OSError):
                self._save()

    def _on_abrupt_exit(self, status: int) -> NoReturn:
        self._exit_now(HAZARD_STATUS if self._close() else status)

    def _close(self) -> bool:
        """Say and save what was found. True if there was a definite hazard."""
        if os.getpid() != self._process:  # a forked child
            return False
        lines = [policy.summary()]
        try:
            self._save()
        except OSError as error:
            lines.append(f"safecopy: cannot write {self._json_file}: {error.strerror}")
        with suppress(OSError, ValueError):  # the program may have closed it
            print(*lines, sep="\n", file=sys.__stderr__, flush=True)
        return policy.has_definite_hazard()

    def _save(self) -> None:
        if self._json_file and os.getpid() == self._process:
            with self._lock:
                document = to_document(list(policy.findings.values()), policy.coverage)
                self._json_file.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
