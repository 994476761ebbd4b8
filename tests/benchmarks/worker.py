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
    """Returns whether this mode has such a program."""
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
    """Microseconds a step, for each batch."""
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        for number in islice(numbers, batch):
            step(number)
        times.append((time.perf_counter() - start) / batch * 1e6)
        synchronize()
    return times


def grow(name, marks, seconds, afresh):
    """For each mark: how far it got, microseconds a call, and MiB more than at the start.

    With `afresh`, each mark is a new run, whose final wait is timed too. Without, a time is that of
    the calls since the last mark.
    """
    rows, calls = [], None
    for mark in marks:
        if afresh or calls is None:
            calls, done = getattr(scaling, name)(), 0
            next(calls)
            before, deadline = scaling.resident_bytes(), time.perf_counter() + seconds
        first, start = done, time.perf_counter()
        while done < mark and (done == first or time.perf_counter() < deadline):
            done += len(list(islice(calls, min(100, mark - done))))
        grown = (scaling.resident_bytes() - before) / 2**20
        if afresh:
            synchronize()
        rows.append((done, (time.perf_counter() - start) / (done - first) * 1e6, grown))
        if done < mark:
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
