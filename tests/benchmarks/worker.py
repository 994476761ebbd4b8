"""A process of `run.py`: python worker.py MODE. It answers each line of JSON with another."""

import json
import os
import sys
import time
import traceback
import warnings
from itertools import count, islice

MODE = sys.argv[1]
IS_TORCH = MODE.startswith("torch")

if IS_TORCH:
    import torch
    import torch_programs

    synchronize = torch.cuda.synchronize
else:
    if "safecopy" in sys.modules:
        import safecopy

        warnings.simplefilter("error", safecopy.HazardWarning)  # a false alarm fails its program
        if MODE == "plain":  # `safecopy run` is there only to provide the simulator
            safecopy.uninstall()
    import programs
    import scaling

    synchronize = programs.cuda.Context.synchronize


def catalog():
    device = programs.cuda.Context.get_device().name()
    return device, {name: each.batch for name, each in programs.PROGRAMS.items()}


def prepare(name, batch):
    """Set the program up, and return whether this mode has such a program."""
    global step, numbers
    synchronize()
    if IS_TORCH:
        make = getattr(torch_programs, name, None)
    else:
        make = programs.PROGRAMS[name].plain if MODE == "plain" else programs.PROGRAMS[name].make
    if make:
        step, numbers = make(), count()
        take_turn(batch, 0)
    return bool(make)


def take_turn(batch, seconds):
    """Run batches of steps for `seconds`, and return each batch's microseconds per step."""
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        for number in islice(numbers, batch):
            step(number)
        times.append((time.perf_counter() - start) / batch * 1e6)
        synchronize()
    return times


def grow(name, call_counts, seconds, restart):
    """Return, for each call count: the calls made, microseconds per call, and MiB of growth.

    With `restart`, each count is a new run, whose final wait is timed too. Otherwise, each time
    covers the calls since the previous count.
    """
    rows, calls = [], None
    for call_count in call_counts:
        if restart or calls is None:
            calls, done = getattr(scaling, name)(), 0
            next(calls)
            before, deadline = scaling.resident_bytes(), time.perf_counter() + seconds
        first, start = done, time.perf_counter()
        while done < call_count and (done == first or time.perf_counter() < deadline):
            done += len(list(islice(calls, min(100, call_count - done))))
        grown = (scaling.resident_bytes() - before) / 2**20
        if restart:
            synchronize()
        rows.append((done, (time.perf_counter() - start) / (done - first) * 1e6, grown))
        if done < call_count:
            break
    synchronize()
    return rows


answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # so that whatever a library prints is not taken for an answer
for line in sys.stdin:
    function, *arguments = json.loads(line)
    try:
        answer = {"result": globals()[function](*arguments)}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), file=answers, flush=True)
