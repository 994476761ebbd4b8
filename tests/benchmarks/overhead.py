"""What checking costs, on a GPU: python -m tests.benchmarks.overhead [PLOT.png]

The contenders take turns at each job, in one process. Each figure is the lower quartile of its
batches, since a shared host is often slowed for a while and never sped up.
"""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np

import safecopy as sc
from tests.benchmarks.workloads import PIPELINE, Plain, Raw, Torch, Typed, host_arrays

ROUNDS, BATCHES, CALLS, DEPTH = 15, 3, 100, 100
WARM_UP = 3  # batches, in which the calls become routines

UPLOAD, LAUNCH, ROUND_TRIP = "Queue a 4 KiB upload", "Queue a launch", "Round trip of 4 KiB"


@contextmanager
def hooked():
    sc.install()
    try:
        yield
    finally:
        sc.uninstall()


@contextmanager
def debugging():
    sc.configure(debug=True)
    with hooked():
        yield
    sc.configure(debug=False)


def deep(depth, call):
    return deep(depth - 1, call) if depth else call()


def repeated(function, array):
    for _ in range(CALLS):
        function(array)


def jobs_of(contender):
    """Each as a call, and how many pieces of work it makes."""
    jobs = {UPLOAD: (partial(contender.uploads, CALLS), CALLS)}
    jobs[f"{UPLOAD}, {DEPTH} frames deep"] = partial(deep, DEPTH, jobs[UPLOAD][0]), CALLS
    if isinstance(contender, Torch):
        return jobs
    jobs[f"{UPLOAD} that is never repeated"] = partial(contender.new_uploads, CALLS), CALLS
    jobs[LAUNCH] = partial(contender.launches, CALLS), CALLS
    jobs[ROUND_TRIP] = partial(contender.round_trips, CALLS), CALLS
    for mebibytes in (1, 16):
        size = mebibytes << 18
        jobs[f"Pipeline, each {mebibytes} MiB chunk"] = contender.pipeline(size), PIPELINE // size
    for name, function in {
        "np.sum(a)": np.sum,
        "a * 2": lambda a: a * 2,
        "a[:] = 0": lambda a: a.__setitem__(slice(None), 0),
        "a[5]": lambda a: a[5],
    }.items():
        jobs[f"Idle 1 MiB, {name}"] = partial(repeated, function, contender.idle), CALLS
    return jobs


def race(entrants, rounds=ROUNDS, allocating=hooked):
    """Microseconds, by job and then by entrant. An entrant is a class and a context manager."""
    prepared, times = {}, defaultdict(lambda: defaultdict(list))
    with allocating():
        arrays = host_arrays()
    for name, (kind, mode) in entrants.items():
        with mode():
            contender = kind(arrays)
            prepared[name] = contender, jobs_of(contender), mode
    every_job = next(iter(prepared.values()))[1]
    for _, job, name in product(range(rounds), every_job, prepared):
        contender, jobs, mode = prepared[name]
        call, pieces = jobs[job]
        with mode():
            for batch in range(WARM_UP + BATCHES):
                start = time.perf_counter()
                call()
                elapsed = time.perf_counter() - start
                contender.synchronize()
                times[job][name] += [elapsed / pieces * 1e6] * (batch >= WARM_UP)
    return {
        job: {name: statistics.quantiles(each)[0] for name, each in row.items()}
        for job, row in times.items()
    }


def show(table):
    names = list(next(iter(table.values())))
    print(f"\n{'µs':<46}", *(f"{name:>18}" for name in names))
    for job, row in table.items():
        cells = (f"{each:.2f} ({each / row[names[0]]:.3f}x)" for each in row.values())
        print(f"{job:<46}", *(f"{cell:>18}" for cell in cells), flush=True)
    return table


def plot(uploads, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if name.startswith("safecopy") else "#999" for name in uploads]
    axes.bar_label(axes.barh(list(uploads), uploads.values(), color=colours), fmt=" %.1f")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Host time to queue a 4 KiB upload, in µs")
    figure.savefig(file)


def main():
    print(sc.Device.current().name)
    plain = {"PyCUDA": (Plain, nullcontext)}
    ours = {"safecopy typed": (Typed, nullcontext), "safecopy drop-in": (Raw, hooked)}
    uploads = show(race(plain | ours))[UPLOAD]
    debug = show(race(plain | {"safecopy debug": (Raw, debugging)}, 3, debugging))[UPLOAD]
    uploads["safecopy debug"] = debug["safecopy debug"]
    if find_spec("torch"):
        from torch.cuda import _sanitizer

        uploads |= show(race({"PyTorch": (Torch, nullcontext)}))[UPLOAD]
        _sanitizer.enable_cuda_sanitizer()
        uploads |= show(race({"PyTorch sanitizer": (Torch, nullcontext)}, 3))[UPLOAD]
    if sys.argv[1:]:
        plot(uploads, sys.argv[1])


if __name__ == "__main__":
    main()
