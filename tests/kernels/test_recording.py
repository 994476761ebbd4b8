"""The simulator records what the analysis leaves in doubt, so a hazard is definite or is none."""

import random
from functools import cache
from importlib import import_module

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._kernels import recorded
from safecopy._ptx.cpu import launches
from safecopy._session.state import session
from safecopy._verdicts import kernel_conflicts
from tests.support import in_threads, refused

pytestmark = [pytest.mark.nvcc, pytest.mark.sim, pytest.mark.filterwarnings("error")]

SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__device__ int weights[4];
__global__ void spread(char *out, const int *at) { out[at[I]] = 1; }
__global__ void collect(char *out, const char *in, const int *at) { out[I] = in[at[I]]; }
__global__ void put_runs(char *out, const int *at) { out[at[0] + I + I / 150] = 1; }
__global__ void put_wide(int4 *out, const int *at) { out[at[0] + I] = make_int4(1, 1, 1, 1); }
__global__ void get_ends(int *out, const int4 *in, const int *at) {
    int4 four = in[at[0] + I];
    out[I] = four.x + four.y + four.w;
}
__global__ void tally(int *total, const char *in) { if (in[I]) atomicAdd(total, 1); }
__global__ void stamp(char *out, int first) { out[first + I] = 1; }
__global__ void stamp_hashed(char *out) { out[__brev(I * 40503u) % 63] = 1; }
__global__ void remember(char **slot, char *row) { *slot = row; }
__global__ void follow(char **rows, int which) { rows[which][I] = 1; }
__global__ void follow_twice(char ***tables) { tables[0][0][I] = 1; }
__global__ void weigh(int *out, const char *in) { out[I] = in[I] ? weights[1] : 0; }
__global__ void add_by_swap(int *sums, const int *at) {
    int *p = sums + at[I], old = *p, assumed;
    do { assumed = old; old = atomicCAS(p, assumed, assumed + 1); } while (old != assumed);
}
__global__ void await_flag(volatile int *flag) { while (!*flag); }
__global__ void search(volatile int *hit, const char *in) { if (in[I]) hit[1] = I, hit[0] = 1; }
__global__ void finish(volatile int *done, char *out, const int *at) {
    out[at[I]] = 1;
    done[I] = 1;
}
"""
SIZE = 64


@cache
def kernel(name):
    return sc.Kernel(SOURCE, name)


def launch(name, *arguments, stream, threads=1):
    kernel(name)(*arguments, grid=1, block=threads, stream=stream)


def indexes(*values):
    return sc.DeviceBuffer.from_array(values, np.int32)


def table_of(*buffers):
    return sc.DeviceBuffer.from_array([each.address for each in buffers], np.uint64)


def zeros(count=SIZE, dtype=np.int8):
    return sc.DeviceBuffer.zeros(count, dtype)


@pytest.fixture
def s():
    return sc.Stream()


@pytest.fixture
def t():
    return sc.Stream()


def test_a_scatter_and_a_gather_are_exact_to_the_byte(s, t):
    data, at = zeros(), indexes(3, 40)
    launch("spread", data, at, stream=s, threads=2)
    data[:3].to_array(t), data[4:40].to_array(t), data[41:].to_array(t)
    launch("collect", zeros(), data, indexes(2, 4, 39), stream=t, threads=3)
    with refused(sc.ReadAfterWriteError, "writes bytes 3-41"):
        data[40:41].to_array(t)
    with refused(sc.WriteAfterReadError):
        data[39:40].fill(0, s)
    with refused(sc.ReadAfterWriteError):
        launch("collect", zeros(), data, indexes(2, 3), stream=t, threads=2)
    assert not session.coverage.unchecked_kernels


def test_a_hazard_that_the_analysis_finds_refuses_the_launch_before_it_runs(s, t):
    data, at = zeros(), indexes(3)
    data.fill_async(7, s)
    with refused(sc.WriteAfterWriteError):
        launch("spread", data, at, stream=t)
    assert (data.to_array(s) == 7).all()


def test_in_warn_mode_a_hazard_is_counted_once_and_the_launch_is_in_flight(s, t):
    sc.configure(on_hazard="warn")
    data, at = zeros(), indexes(3)
    data.fill_async(7, s)
    with pytest.warns(sc.HazardWarning):
        launch("spread", data, at, stream=t)
    assert [each.count for each in session.findings.values()] == [1]
    s.synchronize()
    with pytest.warns(sc.HazardWarning, match="`spread` was still writing"):
        data[3:4].to_array(s)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("put_runs", {5 + i + i // 150 for i in range(2048)}),
        ("put_wide", set(range(80, 80 + 16 * 2048))),
        ("get_ends", {each for each in range(80, 80 + 16 * 2048) if each % 16 // 4 != 2}),
    ],
)
def test_long_runs_of_accesses_are_recorded_exactly(s, name, expected):
    data = zeros(1 << 16)
    arguments = [zeros(2048, np.int32)] * (name == "get_ends")
    kernel(name)(*arguments, data, indexes(5), grid=16, block=128, stream=s)
    whole = data._storage.allocation.region
    (access,) = data._storage.allocation.history.accesses()
    (part,) = access.footprint.parts(whole, exact=True)
    runs = zip(*part.must.runs(whole), strict=True)
    assert {each - whole.start for start, end in runs for each in range(start, end)} == expected


def test_a_counter_behind_a_condition(s, t):
    total, data = zeros(1, np.int32), zeros()
    launch("tally", total, data, stream=s, threads=SIZE)
    total.to_array(t)
    data[9:10].fill(1, s)
    launch("tally", total, data, stream=s, threads=SIZE)
    launch("tally", total, data, stream=t, threads=SIZE)
    with refused(sc.ReadAfterWriteError):
        total.to_array(t)


def test_a_pointer_that_only_a_kernel_has_stored(s, t):
    row, other, slot = zeros(), zeros(), table_of(zeros())
    outer = table_of(slot)
    launch("remember", slot, row, stream=s)
    launch("follow_twice", outer, stream=s, threads=8)
    other.to_array(t), row[8:].to_array(t)
    with refused(sc.ReadAfterWriteError):
        row[7:].to_array(t)
    with refused(sc.FreeInFlightError):
        row.free()


def test_only_the_entries_of_a_table_that_are_used_count(s):
    rows = [zeros(), zeros()]
    table = table_of(*rows)
    launch("follow", table, 0, stream=s)
    rows[1].free()
    launch("follow", table, 0, stream=s)
    with refused(sc.UseAfterFreeError, "`follow` wrote"):
        launch("follow", table, 1, stream=s)
    with pytest.raises(sc.DriverError, match="outside every allocation"):
        s.synchronize()


def test_an_index_that_leads_into_another_allocation(s):
    low, high = sorted((zeros(), zeros()), key=lambda each: each.address)
    distance = high.address - low.address
    at = indexes(0, distance)
    with pytest.warns(sc.HazardWarning, match=f"written {distance + 1 - SIZE} bytes past the end"):
        launch("spread", low, at, stream=s, threads=2)


def test_a_block_that_has_gone_back_to_its_pool(cuda, s):
    pool = import_module("pycuda.tools").DeviceMemoryPool()
    block = pool.allocate(100)
    table = sc.DeviceBuffer.from_array([int(block)], np.uint64)
    block.free()
    with refused(sc.UseAfterFreeError):
        launch("follow", table, 0, stream=s)


def test_an_argument_may_not_be_freed_even_if_this_data_leaves_it_untouched(s):
    total = zeros(1, np.int32)
    launch("tally", total, zeros(), stream=s)
    with refused(sc.FreeInFlightError):
        total.free()


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("kind", [sc.HostBuffer, sc.ManagedBuffer])
def test_the_host_against_a_recorded_launch(s, kind, debug):
    sc.configure(debug=debug)
    data = kind.zeros(1 << 14, np.int8)
    launch("spread", data, indexes(3, 5, 9000), stream=s, threads=3)
    data[4], data.array[6:9000].sum(), data[[2, 4, 9001]], data.array[::2][:4500].sum()
    for key in 5, [4, 9000], slice(1, None, 2):
        with refused(sc.ReadAfterWriteError):
            data.array[key].sum()
    s.synchronize()
    assert data.array.sum() == 3


def test_in_debug_mode_the_host_is_not_blamed_for_a_write_through_a_table(s):
    sc.configure(debug=True)
    source = sc.HostBuffer.zeros(SIZE, np.int8)
    table = sc.DeviceBuffer.from_array([source.array.ctypes.data], np.uint64)
    (copy := zeros()).copy_from_async(source, s)
    launch("follow", table, 0, stream=s)
    s.synchronize()
    assert (source[0], copy.to_array()[0]) == (1, 0)


def test_a_poll_stays_possible_but_reading_several_results_is_definite(s):
    hit, done = sc.HostBuffer.zeros(2, np.int32), sc.HostBuffer.zeros(4, np.int32)
    launch("search", hit, zeros(), stream=s)
    hit.array.tolist()
    launch("search", hit, sc.DeviceBuffer.from_array([1], np.int8), stream=s)
    with refused(sc.ReadAfterWriteError):
        hit.array.tolist()
    with pytest.warns(sc.HazardWarning, match="as a flag for the host"):
        hit[0]
    launch("finish", done, zeros(), indexes(0, 1, 2, 3), stream=s, threads=4)
    with pytest.warns(sc.HazardWarning, match="as a flag for the host"):
        done.array.all()


def test_the_read_that_starts_a_compare_and_swap_loop_is_atomic(s, t):
    sums, at = zeros(4, np.int32), indexes(1)
    for stream in s, t:
        launch("add_by_swap", sums, at, stream=stream)
    with refused(sc.WriteAfterWriteError):
        sums[1:2].fill(0, t)


def test_a_load_that_the_compiler_has_hoisted_is_not_taken_for_a_read(cuda):
    module = import_module("pycuda.compiler").SourceModule(SOURCE)
    out, data = zeros(1, np.int32), zeros()
    module.get_function("weigh")(out, data, block=(1, 1, 1), stream=cuda.Stream())
    with pytest.warns(sc.HazardWarning, match="possible"):
        cuda.memset_d8_async(module.get_global("weights")[0], 0, 16, cuda.Stream())


def test_a_declaration_overrides_a_recording(s, t):
    sc.declare_kernel("spread", atomics=["out"])
    data, at = zeros(), indexes(3)
    for stream in s, t:
        launch("spread", data, at, stream=stream)
    assert not session.findings


def test_a_launch_behind_a_kernel_that_waits_for_the_host_is_not_recorded(s, t):
    flag, data, at = sc.HostBuffer.zeros(1, np.int32), zeros(), indexes(3)
    launch("await_flag", flag, stream=s)
    try:
        launch("spread", data, at, stream=s)
        with pytest.warns(sc.HazardWarning, match="since a kernel was waiting for a flag"):
            data[4:].to_array(t)
    finally:
        with sc.unchecked():
            flag[0] = 1
    assert data.to_array(s)[3] == 1


def test_only_an_inexact_launch_is_recorded(s, monkeypatch):
    kept, keep = [], recorded._store.keep
    monkeypatch.setattr(recorded._store, "keep", lambda bits: kept.append(bits) or keep(bits))
    data = zeros()
    for first in range(3):
        launch("stamp", data, first, stream=s, threads=8)
    launch("stamp_hashed", data, stream=s, threads=8)
    assert not kept
    kernel("stamp_hashed")(data, grid=1 << 14, block=256, stream=s)  # too large to work out
    assert len(kept) == 1
    data[63:].to_array(sc.Stream())


def test_past_the_limit_for_one_launch_a_hazard_stays_possible(s, t, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BITMAP_BYTES", 64)
    data = zeros(1024)
    launch("spread", data, indexes(3), stream=s)
    with pytest.warns(sc.HazardWarning, match="its recording would take more than"):
        data[4:].to_array(t)


def test_past_the_limit_for_all_launches_the_oldest_in_flight_are_dropped(s, t, monkeypatch):
    monkeypatch.setattr(recorded, "MAX_KEPT_BYTES", 8000)
    repeated, finished, at = zeros(), zeros(), [indexes(each, each + 3) for each in range(40)]
    for each in at:  # neither repeats nor finished launches count
        launch("spread", repeated, at[0], stream=s, threads=2)
        launch("spread", finished, each, stream=t, threads=2)
        t.synchronize()
    repeated[1:2].to_array(t)
    for each in at:
        launch("spread", finished, each, stream=t, threads=2)
        assert recorded._store._size < 9000
    with pytest.warns(sc.HazardWarning, match="its recording was dropped"):
        repeated[2:3].to_array(t)


def test_a_graph_is_recorded_at_each_replay(s, t):
    data, ours, theirs = zeros(), indexes(3), indexes(4)
    with sc.Graph.capture(s) as graph:
        t.wait_for(s)
        launch("spread", data, ours, stream=s)
        launch("spread", data, theirs, stream=t)
        s.wait_for(t)
    for index in 3, 9:
        ours.fill(index, s)
        graph.replay(s)
        data[5:9].to_array(t)
        with refused(sc.ReadAfterWriteError, "captured in a graph"):
            data[index : index + 1].to_array(t)
    s.synchronize()
    data[9:10].fill_async(0, t)
    with refused(sc.WriteAfterWriteError):
        graph.replay(s)
    t.synchronize()
    ours.fill(4, s)
    with refused(sc.WriteAfterWriteError, "every replay"):
        graph.replay(s)


def test_launches_that_never_wait_are_not_each_compared_with_all_the_rest(s, t, monkeypatch):
    count, suspected, resolve = 100, [], kernel_conflicts.resolve
    data, at = zeros(count), indexes(*range(count))
    monkeypatch.setattr(
        kernel_conflicts, "resolve", lambda found: suspected.extend(found) or resolve(found)
    )
    for step in range(count):
        launch("spread", data, at[step:], stream=(s, t)[step % 2])
    assert len(suspected) < 2 * count


def test_threads_that_scatter_to_different_bytes():
    data = zeros()

    def work(index):
        stream, at = sc.Stream(blocking=False), all_indexes[index]
        for _ in range(30):
            launch("spread", data, at, stream=stream)
            data[index : index + 1].to_array(stream)

    all_indexes, _ = [indexes(each) for each in range(3)], kernel("spread")
    in_threads(*(lambda each=each: work(each) for each in range(3)))
    assert not session.findings


def first_race(program):
    """Return the position of the first call that races, by sets of bytes. Only the host waits."""
    at, in_flight = [[0, 1], [2, 3]], []
    for position, (what, stream, which, values) in enumerate(program):
        if what == "wait":
            in_flight = [each for each in in_flight if each[0] != stream]
            continue
        table = {("at", which)}
        touched = {("data", each) for each in (values if what == "fill" else at[which])}
        reads, writes = {
            "spread": (table, touched),
            "collect": (table | touched, set()),
            "fill": (set(), touched),
            "upload": (set(), table),
        }[what]
        if any(s != stream and (w & (reads | writes) or r & writes) for s, r, w in in_flight):
            return position
        in_flight.append((stream, reads, writes))
        at[which] = values if what == "upload" else at[which]
    return None


@pytest.mark.slow
def test_random_programs_get_the_oracles_verdict_under_every_schedule():
    rng, verdicts = random.Random(1), []
    for _ in range(80):
        program = [
            (what, rng.randrange(2), rng.randrange(2), [(first := rng.randrange(11)), first + 1])
            for what in rng.choices(["spread", "collect", "fill", "upload", "wait"], k=6)
        ]
        verdicts.append(first_race(program))
        for seed in None, 1, 2:
            sim.set_schedule(seed)
            assert first_refusal(program) == verdicts[-1], program
    assert 15 < verdicts.count(None) < 65


def first_refusal(program):
    data, at, streams = zeros(), [indexes(0, 1), indexes(2, 3)], [sc.Stream(), sc.Stream()]
    outs = [zeros(), zeros()]
    try:
        for position, (what, side, which, values) in enumerate(program):  # noqa: B007
            stream = streams[side]
            if what == "wait":
                stream.synchronize()
            elif what == "fill":
                data[values[0] : values[1] + 1].fill_async(0, stream)
            elif what == "upload":
                at[which].copy_from_async(sc.HostBuffer.from_array(values, np.int32), stream)
            else:
                arguments = [outs[side]] * (what == "collect")
                launch(what, *arguments, data, at[which], stream=stream, threads=2)
    except sc.HazardError:
        return position
    finally:
        sc.synchronize()
    return None
