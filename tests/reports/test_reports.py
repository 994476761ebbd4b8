"""The text of a report: its names, its notes, and whether its fix works."""

import pickle
import re
import weakref

import numpy as np
import pytest

import safecopy as sc
from tests.support import PRELUDE, follow_fix, run_forked

INFER = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
stream, done = cuda.Stream(), cuda.Event()
scores = cuda.pagelocked_zeros(1000, np.float32)
d_scores = cuda.mem_alloc(4000)
done.record(stream)
cuda.memcpy_dtoh_async(scores, d_scores, stream)
done.synchronize()
best = scores.argmax()
"""


def test_the_full_text_of_a_report(tmp_path):
    assert (
        """\
ReadAfterWriteError: the host read `scores` while a download was still writing it

  main.py:6  cuda.memcpy_dtoh_async(scores, d_scores, stream)   writes bytes 0-4000, on `stream`
  main.py:8  best = scores.argmax()                             reads bytes 0-4000, on the host

  `scores` is 1000 x float32, page-locked, allocated at main.py:3.
  `done` was synchronized at line 7, but it was recorded at line 5, before line 6.
  Fix: record `done` after line 6, or call stream.synchronize() before line 8.
"""
        in run_forked(tmp_path, INFER).stderr
    )


DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)\n"
TYPED = (
    "import safecopy as sc\nh, d = sc.HostBuffer.zeros(8, 'i4'), sc.DeviceBuffer.zeros(8, 'i4')\n"
)


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (PRELUDE + DOWNLOAD + "e = cuda.Event().synchronize()\nh[0]", "it had never been recorded"),
        (PRELUDE + DOWNLOAD + "t = cuda.Stream(); t.synchronize()\nh[0]", "but line 3 is on `s`"),
        (
            PRELUDE
            + DOWNLOAD
            + "t = cuda.Stream(); t.wait_for_event(cuda.Event().record(s))\nh[0]",
            "`t` waited for an event at line 4, but that does not make the host wait",
        ),
        (PRELUDE + DOWNLOAD + "del s\nh[0]", "on stream 1 (created at main.py:2)"),
        (
            PRELUDE + "s = cuda.Stream(1)\n" + DOWNLOAD + "cuda.memset_d8(d, 0, 1)",
            "`s` is non-blocking",
        ),
        (PRELUDE + "s.handle\n" + DOWNLOAD + "h[0]", "declare it: safecopy.declare_wait(s)"),
        (PRELUDE + "import sys; sys.modules['cupy'] = sys\n" + DOWNLOAD + "h[0]", "cupy is loaded"),
        (PRELUDE + "cuda.memcpy_dtoh_async(\n    h, d, s\n)\nh[::2] = 1", "async(h, d, s)"),
        (PRELUDE + DOWNLOAD + "h[1::2] = 1", "writes bytes 4-32 in 4 runs of 4"),
        (PRELUDE + DOWNLOAD + "ring = {'a': [h]}; del h\nring['a'][0][0]", "read `ring['a'][0]`"),
        (PRELUDE + DOWNLOAD + "tail = h[4:]; del h\ntail[0]", "the buffer behind `tail`"),
        (
            PRELUDE
            + DOWNLOAD
            + "t, u = cuda.Stream(), cuda.Stream(); g = cuda.pagelocked_empty_like(h)\n"
            "cuda.memcpy_dtoh_async(g, d, t)\ncuda.memset_d8_async(d, 0, 4, u)",
            "record(t)) and call u.wait_for_event(cuda.Event().record(s)) before line 6",
        ),
        (TYPED + "d.copy_to_async(h)\nh[0]", "call sc.Stream.default().synchronize()"),
        (TYPED + "d.copy_to_async(h, sc.Stream())\nh[0]", "call sc.synchronize()"),
        (
            TYPED + "s = sc.Stream(blocking=False)\nd.fill_async(1)\nd.to_array(s)",
            "s.wait_for(sc.Stream.default())",
        ),
    ],
)
@pytest.mark.usefixtures("no_cupti")
def test_a_report_explains_and_its_fix_works(source, phrase, tmp_path):
    done = run_forked(tmp_path, source)
    assert phrase in done.stderr
    fixed = run_forked(tmp_path, follow_fix(source, done.hazards[0]))
    assert fixed.returncode == 0, fixed.stderr


def test_control_characters_are_escaped_in_text_but_kept_in_json(tmp_path):
    done = run_forked(
        tmp_path,
        PRELUDE
        + DOWNLOAD
        + "größe = h\ntry:\n größe[0]  # {0} %s \x1b[2J\nexcept Exception as e: print(e)",
    )
    assert "größe[0]  # {0} %s \\x1b[2J" in done.stdout and "\x1b" not in done.stdout
    assert done.hazards[0]["second"]["source"] == "größe[0]  # {0} %s \x1b[2J"


def test_an_error_can_be_pickled(stream):
    host = sc.HostBuffer.zeros(1, np.int8)
    sc.DeviceBuffer.zeros(1, np.int8).copy_to_async(host, stream)
    with pytest.raises(sc.HazardError) as caught:
        host[0]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is sc.ReadAfterWriteError and str(copy) == str(caught.value)
    assert re.search(r"test_reports.py:\d+  host\[0\]", str(copy))


def test_finding_names_runs_none_of_the_programs_code_and_keeps_nothing(stream):
    class FailsOnAttributeAccess:
        def __getattribute__(self, name):
            pytest.fail(f"asked for {name}")

    never_inspected, unrelated = FailsOnAttributeAccess(), np.zeros(1)  # noqa: F841
    alive = weakref.ref(unrelated)
    host = sc.HostBuffer.zeros(1, np.int8)
    sc.DeviceBuffer.zeros(1, np.int8).copy_to_async(host, stream)
    sc.configure(on_hazard="warn")
    with pytest.warns(sc.HazardWarning, match="`host`"):
        host[0]
    del unrelated
    assert alive() is None


@pytest.mark.parametrize(
    ("source", "present", "absent"),
    [
        (
            "with d:\n    d.copy_to_async(h, s)",
            "s.synchronize() before the end of the `with` block at line 4",
            "the host freed",
        ),
        ("d.copy_to_async(h, s)\nsc.DeviceBuffer.zeros(1, 'i4')\nh[0]", "Fix", "was synchronized"),
        (
            "d.copy_to_async(h, s)\nt = sc.Stream()\nt.wait_for(s)\nh[0]",
            "`t` waited for `s` at line 6",
            "an event",
        ),
        (
            "d.copy_to_async(h, s)\ne = sc.Stream().record()\ne.synchronize()\nh[0]",
            "`e` was synchronized",
            "Fix: record",
        ),
        ("d.free()\nd[:2].copy_from_async(h[:2], s)", "writes bytes 0-8, on `s`", "the host wrote"),
        pytest.param(
            "with sc.Device(1): d = sc.DeviceBuffer.zeros(8, 'i4')\nd.copy_to_async(h)\nh[0]",
            "synchronize the default stream of the other context or device",
            "Stream.default()",
            marks=pytest.mark.sim,
        ),
    ],
)
def test_a_report_mentions_only_calls_that_the_program_made(source, present, absent, tmp_path):
    report = run_forked(tmp_path, f"{TYPED}s = sc.Stream()\n{source}").stderr
    assert present in report and absent not in report


def test_a_wait_after_another_threads_access_is_no_near_miss(tmp_path):
    source = (
        f"{TYPED}import numpy, threading\ns, view = sc.Stream(), h.array.view(numpy.ndarray)\n"
        "t = threading.Thread(target=lambda: view.sum())\n"
        "d.copy_to_async(h, s)\nt.start(); t.join(); s.synchronize()"
    )
    (hazard,) = run_forked(tmp_path, source, "--debug").hazards
    assert "thread" in hazard["message"] and "was synchronized" not in " ".join(hazard["notes"])


@pytest.mark.sim
def test_a_note_says_if_the_wait_began_before_the_work(tmp_path):
    source = (
        f"{TYPED}s, other = sc.Stream(), sc.DeviceBuffer.zeros(8, 'i4')\n"
        "def meanwhile(_): d.copy_to_async(h, s)\n"
        "sc.Kernel('__global__ void k(int *a) {}', 'k', writes=['a'], stand_in=meanwhile)"
        "(other, grid=1, block=1, stream=s)\ns.synchronize()\nh[0]"
    )
    report = run_forked(tmp_path, source).stderr
    assert "`s` was synchronized at line 6, but that wait began before line 4." in report
