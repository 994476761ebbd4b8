"""What reports and pictures say about a program with threads."""

import html

import pytest

from tests.support import PRELUDE, follow_fix, run_forked

pytestmark = pytest.mark.slow

# The stream is not in scope in `read`, whose thread has no context.
NO_CONTEXT = """\
import threading, numpy as np, pycuda.autoinit, pycuda.driver as cuda
def read(h, early, done):
    print(h[0])
def main():
    s, h, d = cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
    early = cuda.Event().record(STREAM)
    cuda.memcpy_dtoh_async(h, d, STREAM)
    thread = threading.Thread(target=read, args=[h, early, EVENT])
    thread.start()
    thread.join()
    cuda.Context.synchronize()
main()
"""

LUCKY = (
    PRELUDE
    + """\
import threading, time
def save():
    while not waited: time.sleep(0.001)
    h[0]
waited, thread = [], threading.Thread(target=save, name="<saver>")
thread.start()
cuda.memcpy_dtoh_async(h, d, s)
WAIT
waited.append(1)
thread.join()
"""
)


@pytest.mark.parametrize("stream", ["s", "None"])
def test_a_thread_with_no_context_is_told_to_wait_for_its_event(tmp_path, stream):
    source = NO_CONTEXT.replace("EVENT", "cuda.Event().record(STREAM)").replace("STREAM", stream)
    (hazard,) = run_forked(tmp_path, source).hazards
    assert hazard["fix"] == "call done.synchronize() before line 3."
    fixed = run_forked(tmp_path, follow_fix(source, hazard))
    assert fixed.returncode == 0 and "Error" not in fixed.stderr


def test_a_thread_with_no_context_and_no_event_is_told_to_get_one(tmp_path):
    (hazard,) = run_forked(
        tmp_path, NO_CONTEXT.replace("EVENT", "0").replace("STREAM", "s")
    ).hazards
    assert hazard["fix"].startswith("record an event in stream 1 (created at main.py:5) after ")
    assert "Context" not in hazard["fix"]


@pytest.mark.parametrize("wait", ["s.synchronize()", "cuda.from_device(d, 8, np.int32)"])
def test_the_report_names_both_threads_and_the_wait(tmp_path, wait):
    source = LUCKY.replace("WAIT", wait)
    done = run_forked(tmp_path, source, "--debug")
    (hazard,) = done.hazards
    assert (done.returncode, hazard["certainty"]) == (0, "possible")
    note = next(each for each in hazard["notes"] if each.startswith("The main thread waited"))
    assert "at line 10" in note and "thread '<saver>'" in note
    assert hazard["fix"] == (
        "signal this thread only after the wait at line 10, or call s.synchronize() before line 6."
    )
    fixed = run_forked(tmp_path, follow_fix(source, hazard), "--debug")
    assert fixed.hazards == [] and "Error" not in fixed.stderr


def test_the_picture_has_a_column_for_each_thread(tmp_path):
    source = LUCKY.replace("WAIT", "s.synchronize()")
    picture = run_forked(tmp_path, source, "--debug", "--html", "out.html").hazards[0]["picture"]
    assert picture["lanes"] == ["main thread", "<saver>", "`s`"]
    assert [(step["role"], step["lane"], step["caller"]) for step in picture["steps"]] == [
        ("first", 2, 0),
        ("near-miss", 0, 0),
        ("missing", 1, 1),
        ("second", 1, 1),
    ]
    page = (tmp_path / "out.html").read_text()
    assert "thread '<saver>'" in html.unescape(page) and "<saver>" not in page


def test_so_has_the_picture_of_a_definite_hazard_without_debug_mode(tmp_path):
    done = run_forked(tmp_path, LUCKY.replace("WAIT", ""), "--html", "out.html")
    assert done.hazards[0]["picture"]["lanes"] == ["main thread", "<saver>", "`s`"]
