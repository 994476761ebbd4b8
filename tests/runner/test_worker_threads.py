"""A hazard that ends a worker thread is printed at once, and the run does not hang."""

import pytest

from tests.support import PRELUDE, run
from tests.test_pytest_plugin import run_pytest

pytestmark = pytest.mark.slow

WORKER = (
    PRELUDE
    + """\
import asyncio, queue, threading, time
from concurrent.futures import ThreadPoolExecutor
from safecopy._runner import worker_threads
worker_threads.STUCK_SECONDS = 0.5
cuda.memcpy_dtoh_async(h, d, s)
results = queue.SimpleQueue()
def work():
    results.put(h[0])
"""
)
IN_THREAD = "threading.Thread(target=work, name='w_0').start()\n"
IN_POOL = "pool = ThreadPoolExecutor(1, 'w'); pool.submit(work)\n"
ENDED = (
    "a hazard has ended the work of thread 'w_0':\n  read-after-write at main.py:7 and main.py:10"
)


@pytest.mark.parametrize(
    "ending",
    [
        IN_THREAD + "results.get()",
        IN_POOL + "queue.Queue().get()",
        "threading.excepthook = lambda _: None\n" + IN_THREAD + "threading.Event().wait()",
        IN_THREAD + "while results.empty(): time.sleep(0.01)",
        IN_POOL + "asyncio.run(asyncio.Event().wait())",
        IN_THREAD + "threading.Thread(target=lambda: results.get()).start()",
    ],
)
def test_a_program_that_waits_for_the_dead_worker_is_ended(tmp_path, ending):
    done = run(tmp_path, WORKER + "print('output')\n" + ending)
    assert (done.returncode, done.stdout) == (66, "output\n")
    assert ENDED in done.stderr and "so the run ends here" in done.stderr
    assert "safecopy: 1 hazard" in done.stderr and len(done.hazards) == 1


def test_a_program_that_goes_on_working_is_not_ended(tmp_path):
    busy = "end = time.time() + 1.5\nwhile time.time() < end: pass\nprint('saved')"
    done = run(tmp_path, WORKER + IN_POOL + busy)
    assert (done.returncode, done.stdout) == (66, "saved\n")
    assert ENDED in done.stderr and "ends here" not in done.stderr


def test_a_program_that_catches_the_error_is_told_but_not_ended(tmp_path):
    catching = "def catch():\n    try: work()\n    except Exception: pass\n"
    rest = "threading.Thread(target=catch).start()\ntime.sleep(2)\nprint('awake')"
    done = run(tmp_path, WORKER + catching + rest)
    assert (done.returncode, done.stdout) == (66, "awake\n")
    assert "a worker thread caught a hazard" in done.stderr and "has ended" not in done.stderr


def test_pytest_is_stopped_too(tmp_path):
    race = (
        f"def test_it():\n    cuda.memcpy_dtoh_async(h, d, s)\n    {IN_THREAD}    results.get()\n"
    )
    (tmp_path / "test_it.py").write_text(WORKER + race)
    done = run_pytest(tmp_path, "--safecopy")
    assert done.returncode == pytest.ExitCode.INTERRUPTED
    assert "a hazard has ended the work of thread 'w_0'" in done.stderr
    assert "safecopy: 1 hazard" in done.stdout
