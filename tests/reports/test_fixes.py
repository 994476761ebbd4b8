"""A fix is code that works where it is placed. Each program here is run again with its fix."""

import textwrap

import pytest

from tests.support import follow_fix, run_forked

RAW = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
d, streams = cuda.mem_alloc(32), [cuda.Stream() for _ in range(3)]
hosts = [cuda.pagelocked_zeros(8, np.int32) for _ in streams]
h, s = cuda.pagelocked_zeros(8, np.int32), cuda.Stream()
"""
DOWNLOADS = "for k in range(3): cuda.memcpy_dtoh_async(hosts[k], d, streams[k])\n"
TYPED = """\
import asyncio, safecopy as sc
d, h, s = sc.DeviceBuffer.zeros(8, "i4"), sc.HostBuffer.zeros(8, "i4"), sc.Stream()
"""

FIXES = {
    "a loop's index": (
        RAW + DOWNLOADS + "for i in range(3):\n    hosts[i].sum()",
        "call streams[i].synchronize() before line 7.",
    ),
    "a loop's counter": (
        RAW + DOWNLOADS + "for i, host in enumerate(hosts):\n    host.sum()",
        "call streams[i].synchronize() before line 7.",
    ),
    "a parameter": (
        RAW + DOWNLOADS + "def use(n):\n    return hosts[n % 3][0]\nuse(3), use(4), use(5)",
        "call streams[n % 3].synchronize() before line 7.",
    ),
    "a key": (
        RAW + DOWNLOADS + "lanes = {'all': dict(zip('abc', streams))}; del streams\n"
        "named = dict(zip('abc', hosts))\nfor key in named:\n    named[key].sum()",
        "call lanes['all'][key].synchronize() before line 9.",
    ),
    "no index": (
        RAW + DOWNLOADS + "for each in reversed(hosts):\n    each.sum()",
        "add `for each_ in streams: each_.synchronize()` before line 7.",
    ),
    "a comprehension": (
        RAW
        + DOWNLOADS
        + "def use(all=streams):\n    return [hosts[i][0] for i in range(3)]\nuse()",
        "add `for each in all: each.synchronize()` before line 7.",
    ),
    "the variable of a loop that has ended": (
        RAW + "for h, s in zip(hosts, streams): cuda.memcpy_dtoh_async(h, d, s)\n"
        "for host in hosts[::-1]:\n    host.sum()",
        "add `for each in streams: each.synchronize()` before line 7.",
    ),
    "a variable that is set further down": (
        RAW + "for i in range(5):\n    h[:] = i\n    t = streams[i % 3]\n"
        "    cuda.memcpy_htod_async(d, h, t)",
        "add `for each in streams: each.synchronize()` before line 6.",
    ),
    "two streams that swap": (
        RAW + "(a, b), (g, k) = streams[:2], hosts[:2]\ndel streams\nfor i in range(5):\n"
        "    cuda.memcpy_dtoh_async(g, d, a)\n    k.sum()\n    a, b, g, k = b, a, k, g",
        "call b.synchronize() before line 9.",
    ),
    "a loop on one line": (
        RAW + DOWNLOADS + "for k in range(3): hosts[k].sum()",
        "add `for each in streams: each.synchronize()` before line 6.",
    ),
    "a constant index that the program wrote": (
        RAW + "for i in range(3):\n    cuda.memcpy_dtoh_async(hosts[i], d, streams[0])\n"
        "    hosts[i].sum()",
        "call streams[0].synchronize() before line 7.",
    ),
    "a record with slots": (
        RAW + "class Slot: __slots__ = 'stream', 'host'\nslots = [Slot() for _ in hosts]\n"
        "for a, b, c in zip(slots, streams, hosts): a.stream, a.host = b, c\n" + DOWNLOADS + ""
        "for slot in slots:\n    slot.host.sum()",
        "call slot.stream.synchronize() before line 10.",
    ),
    "the middle of a statement": (
        RAW + "cuda.memcpy_dtoh_async(h, d, s)\nprint(\n    1,\n    h[0],\n)",
        "call s.synchronize() before line 6.",
    ),
    "elif": (
        RAW + "cuda.memcpy_dtoh_async(h, d, s)\nif not d:\n    pass\nelif h[0]:\n    pass",
        "call s.synchronize() before line 6.",
    ),
    "an event before later work": (
        RAW + "cuda.memcpy_dtoh_async(h, d, s)\ndone = cuda.Event().record(s)\n"
        "cuda.memcpy_dtoh_async(hosts[0], d, s)\nh[0]\ns.synchronize()",
        "call done.synchronize() before line 8.",
    ),
    "an event that starts as None": (
        RAW + "done = [None] * 3\nfor i in range(6):\n    hosts[i % 3].sum()\n"
        "    cuda.memcpy_dtoh_async(hosts[i % 3], d, s)\n    done[i % 3] = cuda.Event().record(s)\n"
        "s.synchronize()",
        "call s.synchronize() before line 7.",
    ),
    "a stream waits for the default stream": (
        RAW + "t = cuda.Stream(1)\ncuda.memset_d8(d, 1, 32)\ncuda.memcpy_dtoh_async(h, d, t)",
        "call t.wait_for_event(cuda.Event().record()) before line 7.",
    ),
    "no name for the driver": (
        RAW + "cuda.memcpy_dtoh_async(h, d, cuda.Stream())\ndel cuda, pycuda\nh[0]",
        "add `import pycuda.driver` and call pycuda.driver.Context.synchronize() before line 7.",
    ),
    "await a Pending": (
        TYPED + "async def main():\n    pending = d.copy_to_async(h, s)\n    h[0]\n"
        "asyncio.run(main())",
        "add `await pending` before line 5.",
    ),
    "await a stream": (
        TYPED + "async def main():\n    for i in range(2):\n        h[0]\n"
        "        pending = d.copy_to_async(h, s)\nasyncio.run(main())",
        "add `await s.synchronize_async()` before line 5.",
    ),
    "a plain function under asyncio": (
        TYPED + "def use():\n    h[0]\nasync def main():\n    d.copy_to_async(h, s)\n    use()\n"
        "asyncio.run(main())",
        "call s.synchronize() before line 4.",
    ),
    "PyCUDA under asyncio": (
        RAW + "import asyncio\nasync def main():\n    cuda.memcpy_dtoh_async(h, d, s)\n    h[0]\n"
        "asyncio.run(main())",
        "add `while not s.is_done(): await asyncio.sleep(0.001)` before line 8.",
    ),
}


@pytest.mark.parametrize("case", FIXES)
def test_the_fix_works_where_it_is_placed(case, tmp_path):
    source, fix = FIXES[case]
    hazard = run_forked(tmp_path, source).hazards[0]
    assert hazard["fix"] == fix
    fixed = run_forked(tmp_path, follow_fix(source, hazard))
    assert fixed.returncode == 0, fixed.stderr


PIPELINE = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
class Pipeline:
    def __init__(self, sink):
        self.sink, self.down, self.device = sink, cuda.Stream(), cuda.mem_alloc(32)
        self.host = cuda.pagelocked_zeros(8, np.int32)
    def download(self):
        cuda.memcpy_dtoh_async(self.host, self.device, self.down)
    def step(self):
        self.download()
        self.sink.take(self.host)
"""


@pytest.mark.parametrize(
    ("library", "fix"),
    [
        ("", "call self.down.synchronize() before pipeline.py:10."),
        ("pipeline,sink", "call self.down.synchronize() before pipeline.py:10."),
        ("sink", "call self.down.synchronize() before line 10."),
    ],
)
def test_the_fix_goes_to_the_caller_that_can_name_the_stream(library, fix, tmp_path):
    (tmp_path / "pipeline.py").write_text(PIPELINE)
    (tmp_path / "sink.py").write_text("class Sink:\n    def take(self, a):\n        a.sum()\n")
    source = "import pipeline, sink\np = pipeline.Pipeline(sink.Sink())\np.step()\n"
    (hazard,) = run_forked(tmp_path, source, SAFECOPY_LIBRARIES=library).hazards
    assert hazard["fix"] == fix
    assert hazard["edits"][0]["file"] == str(tmp_path / "pipeline.py")
    (tmp_path / "pipeline.py").write_text(follow_fix(PIPELINE, hazard))
    assert run_forked(tmp_path, source).returncode == 0


def test_the_fix_for_a_librarys_caller_uses_the_callers_names(tmp_path):
    (tmp_path / "gpu.py").write_text(RAW + "def get():\n    cuda.memcpy_dtoh_async(h, d, s)\n")
    source = "import gpu\ngpu.get()\ngpu.h[0]\n"
    (hazard,) = run_forked(tmp_path, source, SAFECOPY_LIBRARIES="gpu").hazards
    assert hazard["fix"] == "call gpu.s.synchronize() before line 3."
    assert run_forked(tmp_path, follow_fix(source, hazard)).returncode == 0


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("cuda.memcpy_dtoh_async(h, d, s); h[0]", "inside line 5, just before the second access"),
        ("for _ in 'ab': h[0]; cuda.memcpy_dtoh_async(h, d, s)", "inside line 5"),
        ("peek = lambda: h[0]\ncuda.memcpy_dtoh_async(h, d, s)\npeek()", "inside line 5"),
        ("def peek(): h[0]\ncuda.memcpy_dtoh_async(h, d, s)\npeek()", "inside line 5"),
        (
            "while not h[0]:\n    cuda.memcpy_dtoh_async(h, d, s)",
            "before each test of the condition at line 5",
        ),
        (
            "for t in streams:\n    cuda.memset_d8_async(d, 0, 32, t)\n"
            "    cuda.memcpy_htod_async(d, h[:4], t)",
            "a wait alone would hide the bug: line 6 would still overwrite what line 7 wrote, "
            "which nothing has read. Make the write of line 6 once, before the loop",
        ),
        (
            "cuda.memcpy_dtoh_async(h, d, s)\nh[:] = 0",
            "line 6 would still overwrite what line 5 wrote",
        ),
    ],
)
def test_there_is_no_edit_if_an_inserted_wait_would_not_be_enough(source, phrase, tmp_path):
    hazard = run_forked(tmp_path, RAW + source).hazards[0]
    assert phrase in hazard["fix"] and hazard["edits"] == []


@pytest.mark.parametrize(
    ("source", "expression"),
    [
        ("cuda.memcpy_dtoh_async(h[[0, 2]], d, s)", "h[[0, 2]]"),
        ("rows = np.arange(2)\npart = h[rows]\ncuda.memcpy_dtoh_async(part, d, s)", "h[rows]"),
        ("def get(a): cuda.memcpy_dtoh_async(a, d, s)\nget(h.astype('i4'))", "h.astype('i4')"),
    ],
)
def test_a_download_into_a_copy_of_a_page_locked_array_is_lost(source, expression, tmp_path):
    (hazard,) = run_forked(tmp_path, RAW + source).hazards
    assert f"into `{expression}`, a copy, so its data never reach `h`" in hazard["message"]
    assert "pagelocked_empty" not in hazard["fix"]


def test_a_pageable_array_is_not_called_a_copy(tmp_path):
    source = RAW + "a = np.zeros(8, 'i4')\ncuda.memcpy_dtoh_async(a[[0]], d, s), len(h[:2])"
    (hazard,) = run_forked(tmp_path, source).hazards
    assert "pagelocked_empty" in hazard["fix"]


@pytest.mark.nvcc
def test_an_array_that_is_passed_by_value_is_explained(tmp_path):
    source = RAW + textwrap.dedent("""\
        from pycuda.compiler import SourceModule
        k = SourceModule("__global__ void k(int *a) {}").get_function("k")
        cuda.memcpy_dtoh_async(h, d, s)
        k(h[:2], block=(1, 1, 1), stream=s)
    """)
    (hazard,) = run_forked(tmp_path, source).hazards
    assert any("passes an array by value" in note for note in hazard["notes"])
    assert hazard["fix"].startswith("if the kernel takes a pointer, pass it device memory")
