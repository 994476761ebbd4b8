"""Model-written programs, each under a `#: title` in a file of stories/.

`# hazard` marks each line that must be reported. No other line may be. A line marked `# cure` is a
wait: with it the program is clean, and without it the marked lines are reported.
"""

import re
from pathlib import Path

from safecopy._static.checker import Checker

PLAIN = """\
import asyncio, contextlib, dataclasses, functools, sys, threading, time, typing
import numpy as np, pycuda.autoinit, pycuda.driver as cuda, elsewhere
from pycuda import gpuarray
s, t, e = cuda.Stream(), cuda.Stream(), cuda.Event()
h, g = cuda.pagelocked_empty(8, np.int32), cuda.pagelocked_empty(8, np.int32)
d, b = cuda.mem_alloc(32), cuda.mem_alloc(32)
flag, n = elsewhere.flag, elsewhere.n
"""
TYPED = """\
import asyncio, numpy as np, safecopy as sc, elsewhere
s, t = sc.Stream(), sc.Stream()
h, g = sc.HostBuffer.zeros(8, np.int32), sc.HostBuffer.zeros(8, np.int32)
d, b = sc.DeviceBuffer.empty(8, np.int32), sc.DeviceBuffer.empty(8, np.int32)
"""


def programs():
    for file in sorted(Path(__file__).with_name("stories").glob("*.txt")):
        prelude = TYPED if file.stem.startswith("typed") else PLAIN
        _, *parts = re.split(r"^#: (.*)\n", file.read_text(), flags=re.MULTILINE)
        for title, text in zip(parts[::2], parts[1::2], strict=True):
            if "# cure" in text:
                yield f"{title} (cured)", prelude + text.replace("# hazard", "")
                text = re.sub(r"\S.*  # cure", "pass", text)
            yield title, prelude + text


def marked(source):
    return [number for number, line in enumerate(source.split("\n"), 1) if "# hazard" in line]


def verdict(folder, source, **others):
    """Check `source` as main.py, beside other modules: `a__b` is a/b.py."""
    for name, text in {"main": source, **others}.items():
        path = folder / f"{name.replace('__', '/').replace('/init', '/__init__')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return Checker().check(str(folder / "main.py"))


def flagged(folder, source, **others):
    found = verdict(folder, source, **others)
    assert not found.refusals and not found.limits
    return [each.line for each in found.findings]
