"""What checking costs, as Markdown tables: python tests/benchmarks/run.py [TABLE ...]

It measures the safecopy that this Python imports from an empty folder. A case that fails or hangs
is marked, its error is printed at the end, and the exit status is 1.
"""

import argparse
import json
import os
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
TURNS = 5  # how many times each mode runs each program
TURN_SECONDS = 0.02
TIMEOUT = 40  # seconds to wait for a worker's answer

failures = []


class WorkerError(Exception):
    pass


def command(mode, script, *arguments):
    is_checked = mode in ("checked", "debug") or (mode == "plain" and options.sim)
    flags = ["--debug"] * (mode == "debug") + ["--backend", "sim"] * options.sim
    prefix = ["-m", "safecopy", "run", *flags] if is_checked else []
    return [sys.executable, *prefix, str(HERE / script), *arguments]


class Worker:
    """A process that runs cases in one mode. It is restarted after a failure."""

    def __init__(self, mode):
        self.mode = mode

    def __enter__(self):
        sanitizer = {"TORCH_CUDA_SANITIZER": "1"} if self.mode == "torch sanitizer" else {}
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as log:
            self.log = Path(log.name)
            self.process = subprocess.Popen(
                command(self.mode, "worker.py", self.mode),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | sanitizer,
                bufsize=0,
            )
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def send(self, *request):
        with suppress(BrokenPipeError):  # `receive` reports a worker that has ended
            self.process.stdin.write(json.dumps(request).encode() + b"\n")

    def receive(self, case, timeout=TIMEOUT):
        is_ready = select.select([self.process.stdout], [], [], timeout)[0]
        answer = json.loads((is_ready and self.process.stdout.readline()) or "{}")
        if "result" in answer:
            return answer["result"]
        log = self.log.read_text(errors="replace")
        reason = answer.get("error") or f"{log}\nIt {'ended' if is_ready else 'gave no answer'}."
        failures.append(f"{case}, {self.mode}:\n{reason[-1200:]}")
        self.__exit__()
        self.__enter__()
        raise WorkerError

    def ask(self, case, *request, timeout=TIMEOUT):
        self.send(*request)
        return self.receive(case, timeout)


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells):
    print("|", " | ".join(map(figure, cells)), "|", flush=True)


def figure(value):
    if not isinstance(value, float):
        return value
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def steps():
    """Print each program's time for a step. The modes alternate, because a host's speed drifts."""
    has_torch = find_spec("torch") and not options.sim
    modes = ["plain", "checked", "debug", *(["torch", "torch sanitizer"] if has_torch else [])]
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(mode)) for mode in modes]
        device, batches = workers[0].ask("catalog", "catalog")
        heading(
            f"Host time for a step on {device}, in µs: the lower quartile of its batches.",
            *("Program", "Plain", "Checked", "Added", "Ratio", "Debug", "Ratio"),
            *(["PyTorch", "Its sanitizer"] if has_torch else []),
        )
        ratios = {"checked": [], "debug": []}
        for name in options.only or batches:
            costs = time_in_turns(workers, name, batches[name])
            plain, checked, debug, *torch = costs.values()
            ratio = dict.fromkeys(ratios, "")
            for mode in ratios:
                if isinstance(plain, float) and isinstance(costs[mode], float):
                    ratio[mode] = costs[mode] / plain
                    ratios[mode] += [ratio[mode]] * (batches[name] < 1000)
            added = ratio["checked"] and checked - plain
            row(name, plain, checked, added, ratio["checked"], debug, ratio["debug"], *torch)
        for title, summary in ("Geometric mean", statistics.geometric_mean), ("Worst", max):
            checked, debug = (summary(each) if each else "" for each in ratios.values())
            row(f"{title}, without the host accesses", "", "", "", checked, "", debug)


def time_in_turns(workers, name, batch):
    costs, times = {worker.mode: "failed" for worker in workers}, {}
    for worker in workers:
        worker.send("prepare", name, batch)
    for worker in workers:
        with suppress(WorkerError):
            if worker.receive(name):
                times[worker] = []
            else:
                costs[worker.mode] = ""
    for _ in range(TURNS):
        for worker in list(times):
            try:
                times[worker] += worker.ask(name, "take_turn", batch, TURN_SECONDS * options.scale)
            except WorkerError:
                del times[worker]
    return costs | {worker.mode: statistics.quantiles(each)[0] for worker, each in times.items()}


def growth(cases, call_counts, seconds, restart):
    """Print a row for each case, with its time and memory after each number of calls."""
    seconds *= options.scale
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(mode)) for _, mode in cases]
        for worker, (name, _) in zip(workers, cases, strict=True):
            with suppress(WorkerError):  # wait for every worker to start before timing any
                worker.ask(name, "catalog")
        for worker, (name, mode) in zip(workers, cases, strict=True):
            cells = ["failed"]
            with suppress(WorkerError):
                request = "grow", name, call_counts, seconds, restart
                cells = [
                    f"{figure(cost)} µs, {grown:+.1f} MiB"
                    + f" (only {done:,})" * (done < call_count)
                    for (done, cost, grown), call_count in zip(
                        worker.ask(name, *request, timeout=seconds + 15), call_counts, strict=False
                    )
                ]
            worker.__exit__()
            row(name, mode, *cells)


def flatness():
    """Print whether the cost of a call stays constant over a million calls."""
    call_counts = [10**4, 10**5, 10**6]
    title = "Mean time for a call since the last column, and the process's growth since the start."
    heading(title, "Program", "Mode", *(f"{call_count:,} calls" for call_count in call_counts))
    growth(
        [("calls_with_waits", "checked"), ("calls_with_no_wait", "checked")], call_counts, 12, False
    )


def shapes():
    """Print how the cost grows with very many streams, or very many accesses in flight."""
    call_counts = [2000, 20_000]
    title = "Time for each stream or download, the final wait included, and the process's growth."
    heading(title, "Program", "Mode", *(f"{call_count:,}" for call_count in call_counts))
    names = "chain_of_streams", "readers_of_one_source"
    cases = [(name, mode) for name in names for mode in ("plain", "checked")]
    growth([*cases, ("one_race_in_warn_mode", "checked")], call_counts, 3, True)


def report():
    """Print how long a large program takes to get its first report."""
    title = "Seconds in `ptychography.py`, whose race comes as soon as it has started."
    heading(title, "Disk caches", "Its `SourceModule`s", "Until the race", "From race to report")
    with tempfile.TemporaryDirectory() as cache:
        cache_variables = {"XDG_CACHE_HOME": cache, "PYCUDA_CACHE_DIR": cache}
        for caches in "Both cold", "Both warm", "Only PyCUDA's warm":
            if caches.startswith("Only"):
                shutil.rmtree(Path(cache, "safecopy"), ignore_errors=True)
            try:
                done = subprocess.run(
                    command("checked", "ptychography.py"),
                    env=os.environ | cache_variables,
                    capture_output=True,
                    text=True,
                    timeout=TIMEOUT,
                )
                if '"is_reported": true' not in done.stdout:
                    raise WorkerError((done.stdout + done.stderr)[-1200:])
            except (WorkerError, subprocess.TimeoutExpired) as error:
                failures.append(f"first report, {caches}:\n{error}")
                row(caches, "failed")
            else:
                times = json.loads(done.stdout.splitlines()[-1])
                row(caches, times["compiling"], times["running"], times["report"])


TABLES = {each.__name__: each for each in (steps, flatness, shapes, report)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--only", nargs="+", metavar="PROGRAM", help="time only these in `steps`")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the time allowed")
    parser.add_argument(
        "--sim", action="store_true", help="try it on the simulator; the figures mean little"
    )
    options = parser.parse_args()
    if unknown := set(options.tables) - TABLES.keys():
        parser.error(f"there is no table called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # so that a checkout does not shadow an installed wheel
        os.environ["TMPDIR"] = folder  # so that a killed worker's files are removed too
        subprocess.run([sys.executable, "-c", "import safecopy; print(safecopy.__path__[0])"])
        for table in options.tables or (["steps"] if options.only else TABLES):
            start = time.perf_counter()
            with suppress(WorkerError):
                TABLES[table]()
            print(f"\n`{table}` took {time.perf_counter() - start:.0f} s.", flush=True)
    sys.exit("\n\n".join(failures) or None)
