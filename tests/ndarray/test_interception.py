"""The calls that NumPy tells no subclass of, checked on every execution with no page guard."""

import ctypes
import gc
import hashlib
import io
import os
import pickle
import re
import sysconfig
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import safecopy as sc
from safecopy._ndarray import interception, plain_views
from safecopy._observers import sampling
from safecopy._session.state import session
from tests.support import RACE, compiles_c, python, refused, run, run_forked

pytestmark = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="free-threaded Python has no hooks"
)

VALUES = np.array([3, 1, 2, 0])
# Each reads `h`, or writes it. `plain` is an ordinary array.
READS = """
plain[:] = h
plain[1:3] = h[1:3]
plain[None] = [h]
plain[h]
plain[h] = 0
plain.reshape(4, 1)[h, 0]
plain.view(np.recarray)[:] = h
np.ma.array(plain)[:] = h
type("Later", (np.ndarray,), {})(4, int)[:] = h
np.ndarray.__setitem__(plain, ..., h)
np.array(h)
np.array(object=h, ndmin=2)
np.array(h, subok=True)
np.array([h, h])
np.array([[plain], (h,)])
np.asarray(h, float)
np.asanyarray(h, float)
np.ascontiguousarray(h[::2])
np.asfortranarray(h.reshape(2, 2))
np.stack([plain, np.asarray(h)])
np.asarray(h)[1]
np.asarray(h[2:])[::-1][0]
np.asarray(h).sum()
np.frombuffer(h, h.dtype).copy()
np.mean([h, h])
np.sum([h, h], axis=0)
np.add(plain, [h])
plain.dot(h)
plain.take(h)
np.take(plain, h)
plain.searchsorted(h)
plain.put([0, 1, 2, 3], h)
""".strip().splitlines()
WRITES = """
plain.take([0, 1, 2, 3], out=h)
plain.cumsum(0, None, h)
np.asarray(h)[0] = 1
np.frombuffer(h, np.uint8).fill(0)
np.random.default_rng(0).random(out=h.view(float))
np.random.default_rng(0).standard_normal(None, float, h.view(float))
np.random.default_rng(0).standard_exponential(out=h.view(float))
np.random.default_rng(0).standard_gamma(2.0, out=h.view(float))
""".strip().splitlines()
# The same, for a plain view `v` that was made before the copy.
VIEW_READS = """
v[0]
v[1:][::2][0]
v[[1]]
plain[v]
plain[:] = v
v.item(2)
v.tolist()
v.max()
list(v)
v + 1
np.sum(v)
np.sqrt(v.T)
np.concatenate([plain, v])
np.where(v, 1, 0)
np.fft.fft(v)
np.linalg.det(v.reshape(2, 2))
np.array(v)
np.array([v])
repr(v)
pickle.dumps(v)
""".strip().splitlines()
VIEW_WRITES = ["v[0] = 1", "v += 1", "v.sort()", "np.copyto(v, plain)", "np.add.at(v, [0], 1)"]
# Each takes a buffer or a view for other code to use, and releases it.
BORROWS = """
io.BytesIO().write(h)
hashlib.sha256(h)
bytes(memoryview(h))
h.data.tobytes()
np.asarray(h).flat[0]
np.frombuffer(h[1:], np.uint8).flat[0]
""".strip().splitlines()


class Copies:
    """A page-locked array `h` of `VALUES`, which a download sets to the same values again."""

    def __init__(self, cuda):
        self.cuda, self.stream = cuda, cuda.Stream()
        self.h, self.device = cuda.pagelocked_empty(4, int), cuda.to_device(VALUES)
        self.h[:] = VALUES
        cuda.Context.synchronize()

    def download(self, host=None):
        self.cuda.memcpy_dtoh_async(self.h if host is None else host, self.device, self.stream)

    def upload(self):
        self.cuda.memcpy_htod_async(self.device, self.h, self.stream)


@pytest.fixture(autouse=True)
def no_guards(monkeypatch, no_other_library):
    monkeypatch.setattr(sampling, "guard", lambda *_: None)


@pytest.fixture
def copies(cuda):
    yield (made := Copies(cuda))
    made.stream.synchronize()


def outcome(statement, **arrays):
    """Run a statement, and return its value and the arrays afterwards, as lists."""
    scope = {**globals(), "plain": np.arange(4), **arrays}
    try:
        code = compile(statement, "<statement>", "eval")
    except SyntaxError:
        code = compile(statement, "<statement>", "exec")
    result = eval(code, scope)
    return [np.array(each).tolist() for each in (result, scope["plain"])]


@contextmanager
def no_finding():
    yield
    assert not session.findings, sc.summary()


@pytest.mark.parametrize("statement", READS + WRITES)
def test_a_use_during_a_download_is_refused_and_is_right_after_the_wait(copies, statement):
    copies.download()
    plain = np.arange(4)
    with refused(sc.ReadAfterWriteError if statement in READS else sc.WriteAfterWriteError):
        outcome(statement, h=copies.h, plain=plain)
    copies.stream.synchronize()
    assert list(plain) == [0, 1, 2, 3] and list(copies.h) == list(VALUES)
    expected = VALUES.copy()
    assert outcome(statement, h=copies.h) == outcome(statement, h=expected)
    assert list(copies.h) == list(expected) and len(session.findings) == 1


@pytest.mark.parametrize("statement", READS + WRITES)
def test_an_upload_allows_reads_and_refuses_writes(copies, statement):
    copies.upload()
    if statement in WRITES:
        with refused(sc.WriteAfterReadError):
            outcome(statement, h=copies.h)
    else:
        with no_finding():
            assert outcome(statement, h=copies.h) == outcome(statement, h=VALUES.copy())
    assert list(copies.h) == list(VALUES)


@pytest.mark.parametrize("statement", READS + WRITES + BORROWS)
def test_the_bytes_beside_a_download_may_be_used(copies, statement):
    both = copies.cuda.pagelocked_zeros(8, int)
    both[4:] = expected = VALUES.copy()
    copies.download(both[:4])
    with no_finding():
        if statement in BORROWS:
            outcome(statement, h=both[4:])
        else:
            assert outcome(statement, h=both[4:]) == outcome(statement, h=expected)
    assert list(both[4:]) == list(expected)
    copies.stream.synchronize()


@pytest.fixture(params=["asarray", "of a slice", "frombuffer", "typed", "registered", "of a part"])
def early_view(request, copies):
    """A plain view of `VALUES`, and a function that queues a download into them, or an upload."""
    device, stream = sc.DeviceBuffer.from_array(VALUES), sc.Stream()
    if request.param == "typed":
        view = np.asarray(host := sc.HostBuffer.from_array(VALUES))
    elif request.param == "registered":
        host = sc.HostBuffer.register(view := VALUES.copy())
    elif request.param == "of a part":
        owner = np.tile(VALUES, 3)
        host, view = sc.HostBuffer.register(owner[4:8]), owner[4:8]
    else:
        h = copies.h[:] if request.param == "of a slice" else copies.h
        view = np.frombuffer(h, int) if request.param == "frombuffer" else np.asarray(h)
        host = sc.HostBuffer.adopt(h)
    assert type(view) is np.ndarray
    yield view, lambda up: (device.copy_from_async if up else device.copy_to_async)(host, stream)
    stream.synchronize()
    host.free()


@pytest.mark.parametrize("statement", VIEW_READS + VIEW_WRITES)
def test_a_view_that_was_made_earlier_is_checked(early_view, statement):
    view, copy = early_view
    pending = copy(up=True)
    if statement in VIEW_WRITES:
        with refused(sc.WriteAfterReadError):
            outcome(statement, v=view)
    else:
        assert outcome(statement, v=view) == outcome(statement, v=VALUES.copy())
    pending = copy(up=False)
    with refused(sc.HazardError):
        outcome(statement, v=view)
    pending.wait()
    expected = VALUES.copy()
    assert outcome(statement, v=view) == outcome(statement, v=expected)
    assert list(view) == list(expected)


def test_a_view_stays_plain_and_is_used_once_while_other_bytes_are_in_flight(copies):
    both = copies.cuda.pagelocked_zeros(8, int)
    view, other = np.asarray(both), copies.h
    copies.download(both[:4])
    with no_finding():
        assert type(view[2:]) is np.ndarray and view[2:].base is view and np.asarray(view) is view
        view[4:] += 1
        assert np.add(view, other.repeat(2), out=view, where=np.arange(8) > 6) is view
        assert np.add(view[4:], other, out=other) is other
    assert list(view[4:]) == [1, 1, 1, 1] and list(other) == [4, 2, 3, 1]
    copies.stream.synchronize()


def test_a_host_buffer_is_copied_with_an_error_and_viewed_with_no_warning(ends, stream):
    device, host = ends
    device.copy_to_async(host, stream)
    with no_finding():
        view = np.asarray(host)
    with refused(sc.ReadAfterWriteError):
        np.zeros(2)[:] = host
    stream.synchronize()
    assert list(view) == [1, 2]


def test_a_view_outlives_its_typed_buffer_and_an_array_its_registration():
    host, array = sc.HostBuffer.from_array(VALUES), VALUES.copy()
    view = np.asarray(host)
    host.free()
    sc.HostBuffer.register(array).free()
    assert list(view) == list(array) == list(VALUES) and id(array) not in plain_views.watched


@pytest.mark.parametrize("statement", BORROWS)
def test_what_is_taken_and_released_before_the_wait_is_a_possible_hazard(copies, statement):
    copies.download()
    with pytest.warns(sc.HazardWarning, match="released again before any wait") as warned:
        exec(statement, {**globals(), "h": copies.h})
    (report,) = (each.message.report for each in warned)
    assert (report.kind, report.certainty) == ("read-after-write", "possible")
    assert (report.second.file, report.second.line) == ("<string>", 1)


def test_a_buffer_of_a_source_is_suspected_only_if_it_is_taken_for_writing(copies, tmp_path):
    (tmp_path / "data").write_bytes(VALUES.tobytes())
    copies.upload()
    with no_finding():
        hashlib.sha256(copies.h), io.BytesIO().write(copies.h), memoryview(copies.h)
    with open(tmp_path / "data", "rb") as file:
        with pytest.warns(sc.HazardWarning, match="write-after-read .possible"):
            file.readinto(copies.h)
        with pytest.warns(sc.HazardWarning, match="write-after-read .possible"):
            os.preadv(file.fileno(), [copies.h], 0)


def test_a_use_on_a_later_line_is_definite_and_the_line_that_took_the_view_is_named_too(copies):
    copies.download()
    view = np.asarray(copies.h)
    with refused(sc.ReadAfterWriteError):
        view.sum()
    definite, possible = (each.report for each in session.findings.values())
    assert (definite.second.source, definite.certainty) == ("view.sum()", "definite")
    assert (possible.second.source[:6], possible.certainty) == ("view =", "possible")


@pytest.mark.nvcc
def test_a_buffer_that_is_borrowed_during_a_kernel_is_only_a_possible_hazard(stream):
    managed = sc.ManagedBuffer.zeros(4, np.int32)
    source = "__global__ void fill(int *x) { x[threadIdx.x] = 1; }"
    sc.Kernel(source, "fill", stand_in=lambda x: x.fill(1))(managed, grid=1, block=4, stream=stream)
    with pytest.warns(sc.HazardWarning, match=r"possible(.|\n)*released again"):
        hashlib.sha256(managed.array)
    stream.synchronize()


def test_views_that_are_kept_until_after_the_wait_are_no_hazard(copies):
    h = copies.h
    for _ in range(3):
        copies.download()
        views = np.asarray(h)[:].T, np.frombuffer(h[:], int)[:], memoryview(h)[:], np.asanyarray(h)
        views += np.ndarray(4, int, buffer=h), np.array(h[:], copy=False, ndmin=2)[0]
        copies.stream.synchronize()
        assert all(list(each) == list(VALUES) for each in views)
    assert not session.findings


def test_a_view_that_is_taken_for_a_copy_or_to_index_other_bytes_is_no_hazard(copies):
    both = copies.cuda.pagelocked_zeros((2, 4), int)
    with no_finding():
        copies.download(both[0])
        assert np.asarray(both)[1].sum() == np.frombuffer(both, int).reshape(2, 4)[1, 0] == 0
        assert np.asarray(both).item(4) == np.asarray(both).take([5]).sum() == 0
        copies.download(np.asarray(both[0]))
        copies.cuda.memcpy_htod_async(copies.device, np.ascontiguousarray(both[0]), copies.stream)
    copies.stream.synchronize()


def test_an_array_of_objects_holds_an_array_without_reading_it(copies):
    h = copies.h
    copies.download()
    with no_finding():
        slots = np.array([h, h[1:]], object)
        slots[1] = h
        assert slots[0] is slots[1] is h


def test_a_list_that_contains_itself_gets_numpys_error(copies):
    (endless := [copies.h]).append(endless)
    with pytest.raises(ValueError):
        np.array(endless)


# The flags with which PyCUDA asks for a buffer, in its copies and in `Memcpy2D.set_dst_host`.
@pytest.mark.parametrize("flags", [0x99, 0x19], ids=["any contiguous", "strided"])
def test_a_buffer_that_is_taken_only_for_its_address_is_no_hazard(copies, flags):
    buffer = ctypes.create_string_buffer(128)  # room for a `Py_buffer`
    copies.download()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(copies.h), buffer, flags)
    ctypes.pythonapi.PyBuffer_Release(buffer)
    copies.stream.synchronize()
    assert not session.findings


@pytest.mark.usefixtures("no_cupti")
def test_a_plain_view_is_not_checked_if_other_code_may_have_waited(copies):
    view = np.asarray(copies.h)
    copies.download()
    assert copies.stream.handle
    with no_finding():
        view.sum()
    assert "Not checked: NumPy's calls on plain views, since a stream" in sc.summary()


def test_an_array_of_which_rows_are_registered_is_checked_row_by_row(stream):
    grid, device = np.zeros((3, 4), int), sc.DeviceBuffer.from_array(VALUES)
    with sc.HostBuffer.register(grid[0]) as first, sc.HostBuffer.register(grid[1]) as second:
        device.copy_to_async(second, stream)
        device.copy_from_async(first, stream)
        grid[2] = grid[2, 0] + 1
        for statement in "grid[1, 0]", "grid[:, 0].sum()", "grid.copy()", "grid[:] = 0", "grid + 1":
            with refused(sc.HazardError):
                outcome(statement, grid=grid)
        stream.synchronize()
    assert grid.tolist() == [[0] * 4, list(VALUES), [1] * 4]


def test_nothing_is_kept_of_a_view_that_is_gone(copies):
    gc.collect()
    before = len(plain_views.watched)
    copies.upload()
    views = [np.asarray(copies.h), np.asarray(copies.h[1:])[1:], memoryview(copies.h)]
    assert len(plain_views.watched) == before + 3
    views.clear()
    assert len(plain_views.watched) == before


def test_numpys_functions_stay_the_same_objects_and_warn_at_the_programs_line(copies):
    assert pickle.loads(pickle.dumps(np.array)) is np.array and np.array.__name__ == "array"
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        np.array(copies.h.view(complex), float)
    assert [each.filename for each in warned] == [__file__]


def test_uninstall_restores_every_entry_point(copies):
    h, view = copies.h, np.asarray(copies.h)
    later = type("Later", (np.ndarray,), {})(4, int)
    np.random.default_rng()
    calls = ctypes.c_ulong.in_dll(interception.load(), "sc_handler_calls")
    sc.uninstall()
    before = calls.value
    later[:] = h
    for statement in READS + WRITES + BORROWS + VIEW_READS + VIEW_WRITES:
        h[:] = VALUES
        outcome(statement, h=h, v=view)
    assert calls.value == before


def test_the_typed_api_hooks_numpy_again_after_uninstall(cuda, ends, stream):
    sc.uninstall()
    ends[0].copy_to_async(ends[1], stream)
    with refused(sc.ReadAfterWriteError):
        np.array(ends[1].array)


def test_if_the_self_test_fails_numpy_is_left_alone_and_the_summary_says_so(copies, monkeypatch):
    interception.stop()
    monkeypatch.setattr(interception, "_CONVERSIONS", [])
    interception.start()
    copies.download()
    np.zeros(4)[:] = copies.h
    assert "Not checked: calls such as `np.array(pinned)`" in sc.summary()
    assert "the hook on functions failed its test" in sc.summary() and not session.findings


@pytest.mark.slow
def test_numpys_own_tests_have_the_same_outcomes_with_the_hooks(tmp_path):
    """A watched array exists meanwhile, so that the hooks take their longer path."""
    (tmp_path / "hooked.py").write_text(
        "import numpy as np, safecopy as sc\n"
        "view = np.asarray(sc.HostBuffer.zeros(1, int))\n"
        "assert id(view) in sc._ndarray.plain_views.watched and 'Not checked' not in sc.summary()"
    )
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    names = "indexing array_coercion item_selection indexerrors array_interface".split()
    targets = [f"{core}.tests.test_{name}" for name in names]
    for name in "Creation", "Assignment", "FancyIndexing", "NewBufferProtocol", "FromBuffer":
        targets.append(f"{core}.tests.test_multiarray::Test{name}")

    def outcomes(*flags):
        done = python("-m", "pytest", "-v", *flags, "--pyargs", *targets, cwd=tmp_path)
        return re.findall(r"(::.*) (PASSED|FAILED|ERROR|XFAIL|SKIPPED)", done.stdout)

    plain = outcomes()
    assert outcomes("-p", "hooked") == plain
    assert sum(outcome == "PASSED" for _, outcome in plain) > 500


@compiles_c
def test_with_no_compiler_the_summary_says_what_is_not_checked(tmp_path):
    done = run(tmp_path, RACE.replace("h[0]", "np.array(h)"), CC="no-such-compiler")
    assert done.returncode == 0 and len(done.coverage["unintercepted"]) == 1
    assert "`plain[:] = pinned`, since the C compiler `no-such-compiler`" in done.stderr
    assert "Not guarded, since the C compiler `no-such-compiler`" in done.stderr


def test_a_generator_is_hooked_when_numpy_random_is_first_imported(tmp_path):
    source = RACE.replace("h[0]", "np.random.default_rng().random(out=h.view(float))")
    (hazard,) = run_forked(tmp_path, source).hazards
    assert hazard["message"].startswith("the host wrote `h`")
