"""Decides whether the baseline accepts a hazard, as the program runs."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from .._reports.baseline import BaselineError
from .._reports.fingerprints import fingerprint_at
from .._reports.model import Fingerprint
from .._session.state import FindingKey, session


def is_accepted(key: FindingKey) -> bool:
    baseline = session.settings.baseline
    try:
        return baseline is not None and baseline.accepts(fingerprint(key))
    except BaselineError as error:  # a child process reads the file only at its first hazard
        session.coverage.incomplete.add(str(error))
        return False


def fingerprint(key: FindingKey) -> Fingerprint:
    return _fingerprint(key, session.settings.root)


@lru_cache(maxsize=4096)  # a hazard in a loop is judged again and again
def _fingerprint(key: FindingKey, root: Path) -> Fingerprint:
    kind, certainty, first, second = key
    return fingerprint_at(kind, certainty.value, first, second, root)
