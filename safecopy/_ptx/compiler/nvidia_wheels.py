"""Finds the parts of the CUDA toolkit that pip has installed from NVIDIA's wheels."""

from __future__ import annotations

import os
import sys
from pathlib import Path

EXTRA = "the extra `safecopy-cuda[sim]`"


def find(name: str) -> Path | None:
    """Return the file with this path in the toolkit, such as "bin/nvcc", if a wheel provides it."""
    candidates = (Path(folder, "nvidia", "cu13", name) for folder in sys.path)
    return next((each.absolute() for each in candidates if os.path.isfile(each)), None)
