"""What a clock for each thread costs: python -m safecopy run tests/benchmarks/threads.py

It times each case without the clocks and with them, in turns, and outside debug mode, so that the
page guards and the stacks are not counted. A figure is the least CPU time of a step, in µs.
"""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda

from safecopy._observers.hand_offs import control
from safecopy._session.state import session

TURNS = 7


def with_lock():
    lock = threading.Lock()

    def step():
        with lock:
            pass

    return step


def put_and_get(kind):
    items = kind()
    return lambda: (items.put(1), items.get())


def pool_task():
    pool = ThreadPoolExecutor(1)
    return lambda: pool.submit(int).result()


def uploads(count):
    stream, host = cuda.Stream(), cuda.pagelocked_zeros(1024, np.float32)
    device = cuda.mem_alloc(host.nbytes)

    def step():
        pycuda.autoinit.context.push()
        for _ in range(count):
            cuda.memcpy_htod_async(device, host, stream)
        stream.synchronize()
        host[0] = 1
        cuda.Context.pop()

    return step


def four_threads():
    pool, tasks = ThreadPoolExecutor(4), [uploads(10) for _ in range(4)]
    return lambda: [each.result() for each in [pool.submit(task) for task in tasks]]


CASES = {
    "`with lock:`": (with_lock(), 5000),
    "`put` and `get` on a `SimpleQueue`": (put_and_get(queue.SimpleQueue), 5000),
    "`put` and `get` on a `Queue`": (put_and_get(queue.Queue), 2000),
    "An empty task in a thread pool": (pool_task(), 500),
    "Four threads, each with ten uploads and a wait": (four_threads(), 30),
}


def seconds(step, count, has_clocks, wait=uploads(1)):  # noqa: B008
    if has_clocks:
        control._start()
        session.tracker.threads.only_callbacks = False
    wait()  # so that there is a clock to pass on
    start = time.process_time()
    for _ in range(count):
        step()
    elapsed = time.process_time() - start
    control.stop()
    return elapsed / count


print("| A step | One clock | A clock for each thread |\n|---|---|---|")
for name, case in CASES.items():
    turns = [[seconds(*case, has_clocks) for has_clocks in (False, True)] for _ in range(TURNS)]
    without, with_clocks = (min(each) * 1e6 for each in zip(*turns, strict=True))
    print(f"| {name} | {without:,.2f} | {with_clocks:,.2f} |")
