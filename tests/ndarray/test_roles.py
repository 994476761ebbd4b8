"""Each NumPy call is checked against what experiments on a plain array show it to touch.

A call reads an element if changing the element changes the call's outcome. It writes an element if
the element is different afterwards.
"""

import io
import os
import pickle
import warnings
from functools import cache

import numpy as np
import pytest

import safecopy as sc
from safecopy._ndarray import host_accesses, roles
from safecopy._submit import operations
from safecopy._tracking import Certainty
from tests.ndarray import calls

pytestmark = pytest.mark.sim  # a simulated copy changes no data until it is waited for

NEWEST_KNOWN = "2.6.99"
FUNCTIONS = calls.dispatched()
ALL = frozenset(range(9))
DEFINITE = Certainty.DEFINITE.value

ORDER = np.array([4, 1, 8, 0, 6, 3, 7, 2, 5])
WORDS = np.array(["ab", "B a", " 1", "a\tb", "12", "Ab", "b\na", "%%", "bb "], "U4")
RECORDS = np.array([(n, 9 - n) for n in ORDER], [("x", "f8"), ("y", "f8")])
FLOATS = [0, -70.5, 1e6, np.nan, np.inf, -np.inf, 4.5, 1.5]
# For each kind of array: its contents, and other values for an element.
KINDS = {
    "float": (ORDER + 1.5, FLOATS),
    "gaps": (np.where(ORDER % 3, ORDER, np.nan), [np.nan]),
    "square": (np.array([9.0, 1, 2, 1, 8, 3, 2, 3, 7]), FLOATS),
    "complex": (ORDER + 1.5 + 1e-20j, [0, 900j, -70.5, 900, np.nan]),
    "int": (ORDER, [0, 1, 2, 7, -90, 90]),
    "byte": (ORDER.astype("u1"), [0, 255]),
    "bool": (ORDER % 2 == 0, [False, True]),
    "date": (ORDER.astype("M8[D]"), np.arange(20, 27).astype("M8[D]")),
    "text": (WORDS, ["", "a", "b", "A", "1", " ", "ab", "bab", "zz"]),
    "bytes": (WORDS.astype("S4"), [b"", b"a", b"b", b"A", b"1", b" ", b"ab", b"bab", b"zz"]),
    "record": (RECORDS, [(90, 90), (4, 0)]),
}


class Call:
    """One call from `calls`, which can be run on a plain array or on a tracked one."""

    def __init__(self, text, function=None):
        self.text, self.function = text, function
        kind, _, code = text.partition(": ")
        self.kind, code = (kind, code) if kind in KINDS else ("float", text)
        self.code = compile(code, "<call>", "eval")
        self.data, self.others = KINDS[self.kind]
        self.usual = self.attempt(self.data.copy())

    def outcome(self, a):
        """Run the call. Return its result, and the state of every argument other than `a`."""
        b, n, file = self.data[::-1].copy(), np.roll(self.data, 4).reshape(3, 3), io.BytesIO()
        dates = np.arange(9).astype("M8[D]")
        names = dict(a=a, m=a.reshape(3, 3), b=b, n=n, same=self.data.copy(), dates=dates)
        names |= dict(f=self.function, np=np, os=os, file=file, mask=ORDER % 3 == 1)
        result = eval(self.code, names)
        if getattr(self.function, "__name__", "").startswith("empty"):
            result = result.shape
        return described([result, b, n, dates, file.getvalue()], a)

    def attempt(self, a):
        try:
            return self.outcome(a)
        except Exception as error:
            return type(error)

    def experiment(self, suspects):
        """Return the elements that the call is seen to read, and those that it is seen to write.

        `suspects` has the elements that safecopy reports as definite hazards during a download, and
        during an upload. More inputs are tried while any of those is unconfirmed.
        """
        read, written = self._experiment_on(self.data, ALL)
        # As for `any` or `sort`, an element may matter only if the rest are alike, or in order.
        starts = [np.array([each] * 9, self.data.dtype) for each in self.others[:2]]
        for start in [*starts, self.data[::-1], np.sort(self.data)[::-1]]:
            if suspects[0] - read - written or suspects[1] - written:
                more_read, more_written = self._experiment_on(start, suspects[0] - read)
                read, written = read | more_read, written | more_written
        return read, written

    def _experiment_on(self, start, elements):
        usual = self.attempt(after := start.copy())

        def matters(i, value):
            before = start.copy()
            before[i] = value
            is_same = self.attempt(varied := before.copy()) == usual
            return not is_same or changed(after, varied) - ({i} - changed(before, varied))

        if isinstance(usual, type):
            return set(), set()
        read = {i for i in elements if any(matters(i, value) for value in self.others)}
        return read, changed(start, after)


def changed(before, after):
    differs = before.copy().view("u1") != after.view("u1")
    return set((differs.nonzero()[0] // before.itemsize).tolist())


def described(result, a):
    if isinstance(result, list | tuple):
        return [described(each, a) for each in result]
    if not isinstance(result, np.ndarray | np.generic):
        return None if callable(result) else pickle.dumps(result)
    if np.shares_memory(result, a):
        return (
            "a view",
            result.dtype,
            result.shape,
            result.strides,
            result.ctypes.data - a.ctypes.data,
        )
    return result.shape, repr(result.tolist())


@pytest.fixture
def verdicts(cuda, monkeypatch):
    """A function that returns the certainty of a call's hazard while elements are in flight."""
    stream, hazards = cuda.Stream(), []
    for module in (operations, host_accesses):
        monkeypatch.setattr(module, "judge", hazards.extend)  # writing each report would be slow

    @cache
    def in_flight(kind, start, stop, is_download):
        data = KINDS[kind][0]
        array = cuda.pagelocked_empty(9, data.dtype)
        array[:] = data
        part = array[start:stop].view("u1")
        device = cuda.mem_alloc(part.nbytes)
        if is_download:
            cuda.memcpy_dtoh_async(part, device, stream)
        else:
            cuda.memcpy_htod_async(device, part, stream)
        return array, device

    def verdict(call, start, stop, is_download):
        array, _ = in_flight(call.kind, start, stop, is_download)
        np.asarray(array)[:] = call.data
        hazards.clear()
        assert call.outcome(array) == call.usual, call.text
        return min((each.certainty.value for each in hazards), default=None)

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield verdict
    stream.synchronize()


def disagreements(call, verdict):
    """Yield each disagreement between safecopy's verdicts on a call and the experiments."""
    whole = [verdict(call, 0, 9, is_download) for is_download in (True, False)]
    single = [
        {i: verdict(call, i, i + 1, is_download) for i in ALL} if reported else {}
        for is_download, reported in zip((True, False), whole, strict=True)
    ]
    definite = [{i for i in each if each[i] == DEFINITE} for each in single]
    read, written = call.experiment(definite)
    for n, (copy, touched) in enumerate([("a download", read | written), ("an upload", written)]):
        if missed := {i for i in touched if not single[n].get(i)}:
            yield f"{call.text} misses {copy} of {missed}"
        if false := definite[n] - touched:
            yield f"{call.text} is wrongly definite for {copy} of {false}"
        if whole[n] != (DEFINITE if touched else None):
            yield f"{call.text} is {whole[n]} for {copy} of all nine"


def test_each_dispatched_function_is_classified():
    if np.lib.NumpyVersion(np.__version__) > NEWEST_KNOWN:
        pytest.skip("this NumPy is newer than the catalog")
    unknown = [name for name, each in FUNCTIONS.items() if not is_known(each)]
    assert len(FUNCTIONS) > 300 and not unknown


def is_known(function):
    return roles.NumpyFunction.of(function, False).is_known


@pytest.mark.slow
@pytest.mark.parametrize("module", sorted({name.partition(".")[0] for name in FUNCTIONS}))
def test_functions_are_checked_against_what_they_touch(module, verdicts):
    found = []
    for name, function in FUNCTIONS.items():
        if name.startswith(f"{module}.") and is_known(function):
            texts, are_particular = calls.calls_of(name)
            candidates = [Call(text, function) for text in texts]
            accepted = [each for each in candidates if not isinstance(each.usual, type)]
            if len(accepted) < (len(candidates) if are_particular else 1):
                found.append(f"{name}: NumPy accepts only {[each.text for each in accepted]}")
            found += (
                f"{name}: {disagreement}"
                for call in accepted
                for disagreement in disagreements(call, verdicts)
            )
    assert not found, "\n".join(found)


@pytest.mark.parametrize("texts", [calls.METHODS, calls.UFUNCS], ids=["methods", "ufuncs"])
@pytest.mark.slow
def test_methods_and_ufuncs_are_checked_against_what_they_touch(texts, verdicts):
    found = [
        disagreement
        for text in calls.split(texts)
        for disagreement in disagreements(Call(text), verdicts)
    ]
    assert not found, "\n".join(found)


@pytest.fixture
def half_downloaded(stream):
    host, device = sc.HostBuffer.zeros(8, np.float32), sc.DeviceBuffer.zeros(8, np.float32)
    device[4:].copy_to_async(host[4:], stream)
    yield host.array, lambda: device[:4].copy_to_async(host[:4], stream)
    stream.synchronize()


def test_a_search_is_a_possible_hazard_until_copies_cover_the_whole_table(half_downloaded):
    table, download_the_rest = half_downloaded
    with pytest.warns(sc.HazardWarning, match="(?s)possible.*`searchsorted` may skip"):
        np.searchsorted(table, 1)
    download_the_rest()
    for view in (table, table[1::3]):
        with pytest.raises(sc.ReadAfterWriteError):
            np.searchsorted(view, 1)


def test_a_definite_hazard_is_raised_beside_a_possible_one(half_downloaded):
    table, _ = half_downloaded
    with pytest.raises(sc.ReadAfterWriteError):
        np.searchsorted(table, table[5:6])


def test_a_function_that_the_catalog_lacks_is_a_possible_hazard(half_downloaded):
    def sum(a, out=None):  # NumPy's name, in another module
        return a.shape

    array, _ = half_downloaded
    assert array.__array_function__(sum, (), (array[:4],), {}) == (4,)
    with pytest.warns(sc.HazardWarning, match="(?s)possible.*does not know which elements `sum`"):
        assert array.__array_function__(sum, (), (array[4:],), {}) == (4,)
    with pytest.warns(sc.HazardWarning, match="write-after-write .possible"):
        array.__array_function__(sum, (), (array[:4],), {"out": array[4:]})


def test_put_into_a_stepped_view_would_undo_a_download_into_the_rest_of_it(half_downloaded):
    array, _ = half_downloaded
    np.put(array, [0], 1)
    with pytest.raises(sc.ReadAfterWriteError):
        np.put(array[::2], [0], 1)


@pytest.mark.nvcc
@pytest.mark.parametrize(("threads", "error"), [(8, sc.ReadAfterWriteError), (4, sc.HazardWarning)])
def test_a_kernels_footprint_decides_whether_a_selection_conflicts(threads, error, stream):
    source = "__global__ void fill(float *x) { x[threadIdx.x] = 1; }"
    managed = sc.ManagedBuffer.zeros(9, np.float32)
    sc.Kernel(source, "fill", stand_in=lambda x: None)(
        managed, grid=1, block=threads, stream=stream
    )
    table = managed.array
    np.where(np.arange(9) == 8, table, 0)
    with pytest.raises(sc.ReadAfterWriteError):
        np.where(np.arange(9) == 3, table, 0)
    with warnings.catch_warnings(), pytest.raises(error):
        warnings.simplefilter("error")
        np.searchsorted(table[:8], 1)
    stream.synchronize()
