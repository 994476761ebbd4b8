"""Launches with no declarations, typed and plain: what raises, what warns, and what is silent."""

import os
from contextlib import nullcontext
from importlib import import_module
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from safecopy._kernels import modules
from safecopy._ptx.compiler.recipes import NoPtxError, Recipe, to_ptx
from safecopy._session.state import session
from safecopy._tracking import history, pruning
from safecopy._verdicts import kernel_conflicts
from tests.support import refused, run_forked

pytestmark = pytest.mark.nvcc

SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
struct Pair { int scale; int *in, *out; };
__device__ int counter;
__global__ void fill(int *a, int first, int step) { a[first + step * I] = 1; }
__global__ void timed(int *a, int value) { a[I] = value; }
__global__ void add(int *out, const int *in) { out[I] = in[I] + 1; }
__global__ void scatter(int *out, int *where) { out[where[I]] = 1; }
__global__ void maybe(int *out, int on) { if (on) out[I] = 1; }
__global__ void either(int *a, int *b, int first) { (first ? a : b)[I] = 1; }
__global__ void pair(Pair p) { p.out[I] = p.scale * p.in[I]; }
__global__ void table(int **rows, int *unused) { if (rows[0]) rows[0][I] = 1; }
__global__ void count() { counter = 1; }
"""
NAMES = "fill timed add scatter maybe either pair table count".split()
SIZE = 64


@pytest.fixture(scope="module")
def typed():
    kernels = {}

    def launch(name, *arguments, stream, block=32):
        if name not in kernels:
            kernels[name] = sc.Kernel(SOURCE, name, stand_in=lambda *_: None)
        kernels[name](*arguments, grid=1, block=block, stream=stream)

    return launch


@pytest.fixture
def module(cuda):
    for name in NAMES:
        sim.stand_in(name)(lambda *_: None)
    return import_module("pycuda.compiler").SourceModule(SOURCE)


@pytest.fixture
def plain(module):
    def launch(name, *arguments, stream, block=32):
        values = [
            np.uintp(each.address) if isinstance(each, sc.Buffer) else each for each in arguments
        ]
        values = [np.int32(each) if isinstance(each, int) else each for each in values]
        module.get_function(name)(*values, block=(block, 1, 1), stream=stream.inner)

    return launch


@pytest.fixture(params=["typed", "plain"])
def launch(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def scene():
    buffers = [sc.DeviceBuffer.zeros(SIZE, np.int32) for _ in range(3)]
    return *buffers, sc.Stream(), sc.Stream()


def test_reads_and_writes_are_inferred_for_each_argument(launch, scene):
    a, b, c, s, t = scene
    launch("add", a, c, stream=s)
    launch("add", b, c, stream=t)
    with refused(sc.WriteAfterReadError, "while the kernel `add` was still reading"):
        launch("timed", c, 1, stream=t)
    with refused(sc.ReadAfterWriteError, "writes bytes 0-128"):
        a.to_array(t)
    a[32:].to_array(t)


def test_even_and_odd_elements_do_not_conflict(launch, scene):
    a, _, _, s, t = scene
    for _ in range(3):
        launch("fill", a, 0, 2, stream=s)
        launch("fill", a, 1, 2, stream=t)
    with refused(sc.WriteAfterWriteError):
        launch("fill", a, 62, 0, stream=t)


def test_scalar_arguments_decide_which_buffers_are_accessed(launch, scene):
    a, b, _, s, t = scene
    launch("maybe", a, 0, stream=s)
    launch("either", a, b, 0, stream=s)
    a.fill(0, t)
    with refused(sc.WriteAfterWriteError):
        b.fill(0, t)
    a.free()


def test_an_index_from_data_is_definite_only_against_the_whole_allocation(launch, scene):
    a, where, _, s, t = scene
    launch("scatter", a, where, stream=s)
    with pytest.warns(sc.HazardWarning, match=r'possible(.|\n)*declare_kernel\("scatter"'):
        a[40:].to_array(t)
    for error, use in [
        (sc.ReadAfterWriteError, lambda: a.to_array(t)),
        (sc.FreeInFlightError, a.free),
    ]:
        with refused(error):
            use()


def test_an_index_from_data_is_assumed_to_stay_in_a_typed_slice(typed, scene):
    a, where, _, s, t = scene
    typed("scatter", a[:32], where, stream=s)
    typed("scatter", a[32:], where, stream=t)
    with refused(sc.WriteAfterWriteError):
        a[:32].fill(0, t)


def test_a_kernels_accesses_beyond_its_slice_are_checked(typed, scene):
    a, _, _, s, t = scene
    typed("timed", a[:16], 1, stream=s)
    with refused(sc.WriteAfterWriteError):
        a[16:].fill(0, t)


def test_a_pointer_from_memory_makes_the_other_arguments_roles_unknown(launch, scene):
    unused, _, _, s, t = scene
    launch("table", sc.DeviceBuffer.zeros(1, np.uint64), unused, stream=s)
    with pytest.warns(sc.HazardWarning, match="possible"):
        unused.to_array(t)
    assert "at most warnings: `table`" in sc.summary()


def test_a_struct_of_pointers(launch, scene):
    a, b, _, s, t = scene
    dtype = np.dtype([("scale", "i4"), ("in", "u8"), ("out", "u8")], align=True)
    launch("pair", np.array((2, a.address, b.address), dtype)[()], stream=s)
    a.to_array(t)
    with refused(sc.ReadAfterWriteError):
        b.to_array(t)


def test_a_module_variable_is_tracked_without_get_global(launch, scene):
    *_, s, t = scene
    launch("count", stream=s)
    with refused(sc.WriteAfterWriteError, "wrote `counter` while"):
        launch("count", stream=t)


def test_the_host_against_a_kernel_in_managed_and_mapped_memory(launch, scene):
    for kind in (sc.ManagedBuffer, sc.HostBuffer):
        shared = kind.zeros(SIZE, np.int32)
        argument = shared
        if launch.__qualname__.startswith("plain"):
            argument = np.uintp(shared.inner.ctypes.data)
        launch("fill", argument, 0, 2, stream=scene[-1])
        shared[1], shared.array[1::2], shared[[3, 5, 63]]
        for key in (2, [1, 3, 62], slice(None)):
            with refused(sc.ReadAfterWriteError):
                shared.array[key].sum()
        scene[-1].synchronize()


def test_an_earlier_launch_is_not_hidden_by_a_later_one(launch, scene):
    a, _, _, s, t = scene
    launch("fill", a, 0, 0, stream=s)
    event = s.record()
    launch("fill", a, 1, 0, stream=s)
    launch("fill", a, 2, 0, stream=s)
    with refused(sc.ReadAfterWriteError, "writes bytes 0-4"):
        a[:1].to_array(t)
    t.wait_for(event)
    a[:1].to_array(t)
    with refused(sc.ReadAfterWriteError, "writes bytes 4-8"):
        a[:2].to_array(t)


def test_launches_in_a_graph_are_compared_by_their_bytes(launch, scene):
    a, _, _, s, t = scene
    with sc.Graph.capture(s) as graph:
        t.wait_for(s)
        launch("fill", a, 0, 0, stream=s)
        launch("fill", a, 1, 0, stream=s)
        launch("fill", a, 2, 0, stream=t)
        with refused(sc.WriteAfterWriteError, "every replay"):
            launch("fill", a, 0, 0, stream=t)
        s.wait_for(t)
    graph.replay(s)
    a[3:].to_array(t)
    with refused(sc.ReadAfterWriteError):
        a[:1].to_array(t)


def test_the_memory_of_ordered_launches_is_bounded(plain, scene, monkeypatch):
    a, _, _, s, t = scene
    monkeypatch.setattr(history, "MIN_PRUNED", 1)
    monkeypatch.setattr(pruning, "MAX_DISTINCT", 8)
    for step in range(50):
        plain("fill", a, step % 32, 0, stream=s)
    assert len(a._storage.allocation.history.accesses()) < 20
    with pytest.warns(sc.HazardWarning, match="different launches"):
        a[32:].to_array(t)


def test_repeated_launches_reuse_cached_comparisons(launch, scene):
    a, _, _, s, t = scene

    def one_round():
        launch("fill", a, 0, 2, stream=s)
        launch("fill", a, 1, 2, stream=t)

    for _ in range(3):
        one_round()
    before = (
        kernel_conflicts._might_conflict.cache_info().misses,
        kernel_conflicts._compare_exactly.cache_info().misses,
    )
    one_round()
    assert before == (
        kernel_conflicts._might_conflict.cache_info()[1],
        kernel_conflicts._compare_exactly.cache_info()[1],
    )


def test_launches_that_never_wait_are_not_each_compared_with_all_the_rest(launch, monkeypatch):
    count, streams = 200, (sc.Stream(), sc.Stream())
    a, b = (sc.DeviceBuffer.zeros(32 * count, np.int32) for _ in range(2))
    suspected, resolve = [], kernel_conflicts.resolve
    monkeypatch.setattr(
        kernel_conflicts, "resolve", lambda found: suspected.extend(found) or resolve(found)
    )
    for step in range(count):
        launch("fill", a, 32 * step, 1, stream=streams[step % 2])
        launch("timed", b[step % 2 * 32 :], step, stream=streams[step % 2])
    assert len(suspected) < 10 * count


def test_a_declaration_by_name_overrides_inference(launch, scene):
    a, where, _, s, t = scene
    sc.declare_kernel("scatter", atomics=["out"], untouched=[1])
    launch("scatter", a, where, stream=s)
    launch("scatter", a, where, stream=t)
    where.fill(0, sc.Stream())
    with refused(sc.ReadAfterWriteError):
        a[40:].to_array(t)
    for bad, match in [("output", "no parameter 'output'"), (2, "no parameter 2")]:
        sc.declare_kernel("scatter", writes=[bad])
        with refused(sc.ArgumentError, match):
            launch("scatter", a, where, stream=s)


def test_declared_launches_may_touch_different_parts_of_one_buffer(launch, scene):
    a, _, _, s, t = scene
    sc.declare_kernel("fill", writes=["a"])
    for _ in range(3):
        launch("fill", a, 0, 1, stream=s, block=16)
        launch("fill", a, 16, 1, stream=s, block=16)
        launch("fill", a, 32, 1, stream=t, block=16)
    a[48:].to_array(sc.Stream())
    with refused(sc.WriteAfterWriteError, "writes bytes 0-64"):
        launch("fill", a, 0, 0, stream=t)


def test_two_declared_launches_with_indexes_from_data_are_only_a_possible_hazard(launch, scene):
    a, where, _, s, t = scene
    sc.declare_kernel("scatter", writes=["out"])
    launch("scatter", a, where, stream=s)
    with refused(sc.WriteAfterWriteError):
        launch("timed", a, 1, stream=t, block=SIZE)
    with refused(sc.ReadAfterWriteError):
        a[40:].to_array(t)
    with pytest.warns(sc.HazardWarning, match="depends on data(.|\n)*order the two"):
        launch("scatter", a, where, stream=t)


def test_a_declared_kernel_needs_no_compiler(cuda, scene, monkeypatch):
    a, _, _, s, t = scene
    sc.declare_kernel("fill", writes=["a"])
    (line,) = (line for line in SOURCE.splitlines() if " fill(" in line)
    module = import_module("pycuda.compiler").SourceModule(f"#define I threadIdx.x\n{line}")
    sim.stand_in("fill")(lambda *_: None)
    monkeypatch.setattr(modules, "to_ptx", Mock(side_effect=NoPtxError("no nvcc")))
    fill = module.get_function("fill").prepare("Pii")
    fill.prepared_async_call((1, 1), (32, 1, 1), s.inner, a.address, 0, 1)
    with refused(sc.WriteAfterWriteError):
        fill.prepared_async_call((1, 1), (32, 1, 1), t.inner, a.address, 32, 1)
    assert not session.coverage.incomplete and not session.coverage.unchecked_kernels


def test_a_stale_pointer_counts_only_if_it_is_used(plain, scene):
    a, _, _, s, _ = scene
    address = np.uintp(a.address)
    plain("maybe", address, 0, stream=s)
    a.free()
    plain("maybe", address, 0, stream=s)
    with refused(sc.UseAfterFreeError):
        plain("maybe", address, 1, stream=s)


@pytest.mark.sim
def test_with_no_compiler_const_is_used_and_nothing_raises(module, scene, monkeypatch):
    a, b, c, s, t = scene
    (line,) = (line for line in SOURCE.splitlines() if " add(" in line)  # without the global
    monkeypatch.setenv("PATH", "")
    module = import_module("pycuda.compiler").SourceModule(f"#define I threadIdx.x\n{line}")
    add = module.get_function("add").prepare("PP")
    add.prepared_async_call((1, 1), (32, 1, 1), s.inner, a.address, c.address)
    add.prepared_async_call((1, 1), (32, 1, 1), t.inner, b.address, c.address)
    with pytest.warns(sc.HazardWarning, match="no PTX for it: nvcc is not on the PATH"):
        a.to_array(t)
    assert "2 launches of a kernel that has no PTX" in sc.summary()
    assert session.coverage.unchecked_kernels == {"add"}


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["compile", "ptx", "ptx file", "dynamic", "cubin"])
def test_every_way_to_load_a_module(cuda, scene, tmp_path, route):
    a, _, _, s, t = scene
    compiler, ptx = import_module("pycuda.compiler"), tmp_path / "k.ptx"
    ptx.write_text(to_ptx(Recipe.as_pycuda_would(SOURCE, (), False, "sm_75", ())))
    module = {
        "compile": lambda: cuda.module_from_buffer(compiler.compile(SOURCE)),
        "ptx": lambda: cuda.module_from_buffer(ptx.read_bytes()),
        "ptx file": lambda: cuda.module_from_file(str(ptx)),
        "dynamic": lambda: compiler.DynamicModule().add_source(SOURCE).link(),
        "cubin": lambda: cuda.module_from_buffer(compiler.compile(SOURCE) + bytes(8)),
    }[route]()
    module.get_function("timed")(a, np.int32(1), block=(32, 1, 1), stream=s.inner)
    is_bare = route == "cubin"
    with (
        pytest.warns(sc.HazardWarning, match="machine code") if is_bare else refused(sc.HazardError)
    ):
        a.to_array(t)


def test_declarations_in_the_settings(tmp_path):
    program = """
        import numpy as np, pycuda.autoinit, pycuda.driver as cuda
        from pycuda.compiler import SourceModule
        k = SourceModule("__global__ void k(int *x) { if (*x) x[1] = 1; }").get_function("k")
        x = cuda.to_device(np.zeros(2, np.int32))
        for stream in cuda.Stream(), cuda.Stream():
            k(x, block=(1, 1, 1), stream=stream)
    """
    for settings, status, certainties in [
        ("", 0, [] if os.environ["SAFECOPY_BACKEND"] == "sim" else ["possible"]),
        ('[tool.safecopy.kernels.k]\nwrites = ["x"]', 66, ["definite"]),
        ("[tool.safecopy.kernels.k]\nreads = [0]", 0, []),
    ]:
        (tmp_path / "pyproject.toml").write_text(settings)
        done = run_forked(tmp_path, program)
        assert (done.returncode, [each["certainty"] for each in done.hazards]) == (
            status,
            certainties,
        )
    for settings, complaint in [
        ("k.write = [0]", "did you mean 'writes'"),
        ("k.reads = [1.5]", "1.5"),
    ]:
        (tmp_path / "pyproject.toml").write_text(f"[tool.safecopy.kernels]\n{settings}")
        assert complaint in run_forked(tmp_path, program).stderr


@pytest.mark.sim
def test_the_summary_lists_a_kernel_whose_variable_is_not_simulated(cuda, monkeypatch):
    monkeypatch.setenv("PATH", "")
    source = "__device__ int count = 1; __global__ void bump() { ++count; }"
    import_module("pycuda.compiler").SourceModule(source).get_function("bump")
    assert session.coverage.unchecked_kernels == {"bump"}


def test_a_report_gives_a_variable_its_name(cuda):
    module = import_module("pycuda.compiler").SourceModule("__constant__ float taps[4];")
    address, _ = module.get_global("taps")
    cuda.memset_d8_async(address, 0, 16, cuda.Stream())
    with refused(sc.WriteAfterWriteError, "a memset wrote `taps` while"):
        cuda.memset_d8_async(address, 0, 16, cuda.Stream())


@pytest.fixture
def neighbours(cuda):
    """Two plain allocations, of which the second starts where the first ends."""
    blocks = sorted((cuda.mem_alloc(512) for _ in range(32)), key=int)
    return next((a, b) for a, b in pairwise(blocks) if int(a) + 512 == int(b))


@pytest.mark.parametrize("name", ["fill", "scatter"])
def test_a_pointer_for_indexes_from_1_does_not_stop_work_on_its_neighbour(
    cuda, plain, neighbours, name
):
    (before, own), s, t = neighbours, sc.Stream(), sc.Stream()
    where = sc.DeviceBuffer.from_array(np.arange(1, 33, dtype=np.int32))
    plain(name, np.uintp(int(own) - 4), *{"fill": (1, 1), "scatter": (where,)}[name], stream=s)
    for use in (lambda: cuda.memset_d8_async(before, 0, 512, t.inner), before.free):
        is_known = name == "fill"
        with nullcontext() if is_known else pytest.warns(sc.HazardWarning, match="next allocation"):
            use()
        t.synchronize()


def test_a_pointer_to_a_later_part_stays_in_its_allocation(cuda, plain, neighbours):
    (own, _), where = neighbours, sc.DeviceBuffer.zeros(32, np.int32)
    plain("scatter", np.uintp(int(own) + 256), where, stream=sc.Stream())
    with refused(sc.WriteAfterWriteError):
        cuda.memset_d8_async(own, 0, 512, cuda.Stream())
