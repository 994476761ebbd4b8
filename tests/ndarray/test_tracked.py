"""Each NumPy operation is checked against exactly the elements that it reads and writes."""

import copy
import io
import pickle
from collections import deque

import numpy as np
import pytest

import safecopy as sc
from safecopy._ndarray.roles import CHECKED_METHODS
from safecopy._ndarray.tracked import TrackedArray

ALL = range(12)
mask = np.isin(np.arange(12), [2, 9])


class ForeignIndex(list):
    """An index that behaves as another library's array does: `__index__` exists, but fails."""

    ndim = 1

    def __index__(self):
        raise TypeError


# An operation on twelve int32 in `a`, with the elements that it reads and those that it writes.
OPERATIONS = [
    ("a[3]", [3], []),
    ("a[np.int64(-1)]", [11], []),
    ("a[4:8][-1], a[::-1][1], a.reshape(3, 4)[::-1, ::-2][-1, -1]", [1, 7, 10], []),
    ("a[ForeignIndex([1, 7])]", [1, 7], []),
    ("a.reshape(3, 4)[1::-1, 2:0:-1].min()", [1, 2, 5, 6], []),
    ("9 - a[:2], np.ones(2) / (1 + a[4:6]), a[:2] - a[10:]", [0, 1, 4, 5, 10, 11], []),
    ("a[2:9:3].sum()", [2, 5, 8], []),
    ("a[::-5].tolist()", [1, 6, 11], []),
    ("a.reshape(3, 4)[:, 1].max()", [1, 5, 9], []),
    ("a.reshape(3, 4).T[2, 1]", [6], []),
    ("a.reshape(3, 4)[[0, 2], 1:3]", [1, 2, 9, 10], []),
    ("a.view(np.uint8)[17]", [4], []),
    ("a[[1, 7, 7]]", [1, 7], []),
    ("a[mask]", [2, 9], []),
    ("a[a[:2]]", [0, 1], []),
    ("a[np.array(4)]", [4], []),
    ("next(iter(a[5:]))", [5], []),
    ("list(a)", ALL, []),
    ("[row.shape for row in a.reshape(3, 4)]", [], []),
    ("a.item(4), a.reshape(3, 4).item(2, 1)", [4, 9], []),
    ("a.flat[7], next(a[2:].flat)", [2, 7], []),
    ("a.reshape(3, 4).T.flat[1:3]", [4, 8], []),
    ("np.array(a[:2].flat)", [0, 1], []),
    ("a.take([0, 5])", [0, 5], []),
    ("np.take_along_axis(a, np.array([3]), 0)", [3], []),
    ("np.compress(mask, a), a.compress(mask)", [2, 9], []),
    ("a.reshape(3, 4).trace()", [0, 5, 10], []),
    ("np.sum(a, where=mask)", [2, 9], []),
    ("int(a[1:2].reshape(())), bool(a[3:4])", [1, 3], []),
    ("5 in a", ALL, []),
    ("repr(a), str(a), f'{a}'", ALL, []),
    ("np.array2string(a[:3])", [0, 1, 2], []),
    ("a * 2, -a, a == 1, a @ a", ALL, []),
    ("np.concatenate([a[:2], a[10:]])", [0, 1, 10, 11], []),
    ("np.stack(deque([a[:1], a[5:6]]))", [0, 5], []),
    ("np.block([[a[:1], a[3:4]]])", [0, 3], []),
    ("np.sort(a), np.linalg.norm(a), np.median(a)", ALL, []),
    ("a.copy(), copy.copy(a), copy.deepcopy(a), a.astype(float)", ALL, []),
    ("pickle.loads(pickle.dumps(a))", ALL, []),
    ("np.save(io.BytesIO(), a)", ALL, []),
    ("np.asanyarray(a[:2], float).tolist()", [0, 1], []),
    ("a[:4].reshape(2, 2) * np.array([[0, 1], [1, 0]]).view(np.matrix)", [0, 1, 2, 3], []),
    ("(a[:2] + np.ma.array([1, 2], mask=[0, 1])).data", [0, 1], []),
    ("a[::2].ravel()", range(0, 12, 2), []),
    ("a.reshape(3, 4).T.reshape(-1)", ALL, []),
    ("np.einsum('i,i', a, a)", ALL, []),
    ("a.shape, a.nbytes, len(a), np.shape(a), np.zeros_like(a), np.full_like(a, 1)", [], []),
    ("[v.shape for v in (a[1:], a.ravel(), a.astype('i4', copy=False), a.real, a[None])]", [], []),
    ("[v.shape for v in (np.reshape(a, (3, 4)), np.flip(a), *np.split(a, 3))]", [], []),
    ("np.split(a, 3)[1].min(), np.flip(a)[0]", [4, 5, 6, 7, 11], []),
    ("np.broadcast_to(a[4:5], 9).sum(), a[:0].sum()", [4], []),
    ("a[3] = 0", [], [3]),
    ("a[1::5] = 0", [], [1, 6, 11]),
    ("a[[0, 4]] = 0", [], [0, 4]),
    ("a[mask] = 0", [], [2, 9]),
    ("a[:2] = a[6:8]", [6, 7], [0, 1]),
    ("a[:2] = [a[6:7].reshape(()), 1]", [6], [0, 1]),
    ("a[4:6] += 1", [4, 5], [4, 5]),
    ("v = a[4:6]; v -= a[:2]", [0, 1, 4, 5], [4, 5]),
    ("v = a[4:6]; np.add(v, a[:2], out=v)", [0, 1, 4, 5], [4, 5]),
    ("a[8:].fill(0)", [], [8, 9, 10, 11]),
    ("a[:3].sort()", [0, 1, 2], [0, 1, 2]),
    ("a[:2].byteswap(True)", [0, 1], [0, 1]),
    ("np.median(a[:3], overwrite_input=True)", [0, 1, 2], [0, 1, 2]),
    ("a.flat[5] = 0", [], [5]),
    ("a[:2].flat = 0", [], [0, 1]),
    ("a[:2].real = 0", [], [0, 1]),
    ("a[:2].setfield(0, np.int32)", [], [0, 1]),
    ("a.put([3, 8], 0)", [], [3, 8]),
    ("np.put(a, [1], v=a[5:6])", [5], [1]),
    ("np.putmask(a, mask, 0)", [], [2, 9]),
    ("np.place(a, mask, [1])", [], [2, 9]),
    ("np.fill_diagonal(a.reshape(3, 4), 0)", [], [0, 5, 10]),
    ("np.put_along_axis(a, np.array([6]), 0, 0)", [], [6]),
    ("np.copyto(a[:2], a[2:4])", [2, 3], [0, 1]),
    ("np.copyto(dst=a, src=0, where=mask)" if np.__version__ >= "2" else "a[mask] = 0", [], [2, 9]),
    ("np.add(a[:2], 1, out=a[4:6])", [0, 1], [4, 5]),
    ("np.add(a[:2], 1, a[4:6])", [0, 1], [4, 5]),
    ("np.negative(a, out=a, where=mask)", [2, 9], [2, 9]),
    ("np.divmod(a[:1], 2, out=(a[1:2], a[2:3]))", [0], [1, 2]),
    ("np.add.at(a, [1, 1, 5], 1)", [1, 5], [1, 5]),
    ("np.cumsum(a[:2], 0, None, a[6:8])", [0, 1], [6, 7]),
    ("a[:2].clip(0, 1, a[6:8])", [0, 1], [6, 7]),
    ("np.concatenate([a[:1], a[3:4]], 0, a[6:8])", [0, 3], [6, 7]),
    ("np.take(a, [0], out=a[9:10])", [0], [9]),
]


def evaluate(operation, a):
    names = {**globals(), "a": a, "copy": copy, "deque": deque, "io": io}
    try:
        code = compile(operation, "<operation>", "eval")
    except SyntaxError:
        code = compile(operation, "<operation>", "exec")
    return eval(code, names)


@pytest.mark.parametrize(("operation", "reads", "writes"), OPERATIONS)
@pytest.mark.slow
def test_exactly_the_touched_elements_are_checked(operation, reads, writes, stream):
    host = sc.HostBuffer.from_array(np.arange(12, dtype=np.int32))
    device = sc.DeviceBuffer.from_array(np.arange(12, dtype=np.int32))
    for i in ALL:
        for copy_async in (device[i : i + 1].copy_from_async, device[i : i + 1].copy_to_async):
            host[:] = ALL
            device.copy_from(host)
            copy_async(host[i : i + 1], stream)
            if copy_async.__name__ == "copy_from_async":
                expected = sc.WriteAfterReadError if i in writes else None
            else:
                written = sc.WriteAfterWriteError if i in writes else None
                expected = sc.ReadAfterWriteError if i in reads else written
            try:
                evaluate(operation, host.array)
                raised = None
            except sc.HazardError as error:
                raised = type(error)
            stream.synchronize()
            assert raised is expected, (i, copy_async.__name__)
            if raised:
                assert list(host) == list(ALL)


@pytest.mark.parametrize("operation", [each[0] for each in OPERATIONS])
def test_results_are_those_of_a_plain_array(operation):
    plain = np.arange(12, dtype=np.int32)
    host = sc.HostBuffer.from_array(plain)
    got, wanted = evaluate(operation, host.array), evaluate(operation, plain)
    assert repr(got) == repr(wanted) and np.array_equal(host, plain)
    for result in got if isinstance(got, tuple) else [got]:
        if isinstance(result, np.ndarray):
            assert (type(result) is TrackedArray) == np.shares_memory(result, host.array)


def test_every_attribute_of_ndarray_is_checked_or_known_to_touch_nothing():
    no_access = """
        T base ctypes data device diagonal dtype flags getfield itemsize mT nbytes ndim resize
        setflags shape size squeeze strides swapaxes to_device transpose view newbyteorder
    """
    public = {name for name in dir(np.ndarray) if not name.startswith("_")}
    removed = {name for name in public if not hasattr(np.zeros((1, 1)), name)}
    assert public - removed - {*CHECKED_METHODS, *vars(TrackedArray), *no_access.split()} == set()


def test_printing_a_long_array_reads_only_its_ends(stream):
    host, device = sc.HostBuffer.zeros(5000, np.int32), sc.DeviceBuffer.zeros(5000, np.int32)
    device[3:-3].copy_to_async(host[3:-3], stream)
    assert str(host) == "[0 0 0 ... 0 0 0]"
    with pytest.raises(sc.ReadAfterWriteError):
        print(host[1:])
    assert repr(host) == "<HostBuffer of int32, shape (5000,)>"


def test_an_element_of_a_structured_array_is_checked_too(stream):
    dtype = np.dtype([("x", "f4"), ("pair", [("a", "i2")]), ("v", "i4", 2)], align=True)
    host, device = sc.HostBuffer.zeros(2, dtype), sc.DeviceBuffer.empty(2, dtype)
    host[0]["x"], host[0]["pair"]["a"], host[0]["v"][1], host[1][0] = 1, 2, 3, 4
    plain = np.array([(1, (2,), (0, 3)), (4, (0,), (0, 0))], dtype)
    assert (host == plain).all() and not (host != host).any() and type(host[0]) is np.void

    device[:1].copy_from_async(host[:1], stream)
    for write in (
        "host[0]['x'] = 9",
        "host[0]['pair']['a'] = 9",
        "host[0]['v'][0] = 9",
        "host['x'] = 9",
    ):
        with pytest.raises(sc.WriteAfterReadError):
            exec(write)
    host[1]["x"] = host[0]["x"]
    assert host[0] == plain[0] and repr(host[0]) == repr(plain[0])
    assert type(pickle.loads(pickle.dumps(host[0]))) is host[0].dtype.type is np.void


def test_a_view_of_some_fields_leaves_the_others_out(cuda):
    array = cuda.pagelocked_zeros(1, [("a", "i4"), ("b", "i4"), ("c", "i4")])
    device, stream = cuda.mem_alloc(4), cuda.Stream()
    cuda.memcpy_dtoh_async(array["b"], device, stream)
    assert array[["a", "c"]].tolist() == [(0, 0)]
    with pytest.raises(sc.ReadAfterWriteError):
        array[["a", "b"]].tolist()
    stream.synchronize()


def test_a_buffer_works_with_numpy_directly(stream):
    host, device = sc.HostBuffer.from_array([1.0, 2.0]), sc.DeviceBuffer.zeros(2, np.float64)
    same = host
    host += 1
    assert host is same and type(host * 2) is np.ndarray and np.sum(host) == 5
    device.copy_to_async(host, stream)
    for use in (np.sum, np.sqrt, list, str, sc.HostBuffer.to_array, sc.DeviceBuffer.from_array):
        with pytest.raises(sc.ReadAfterWriteError):
            use(host)
    with pytest.raises(sc.ReadAfterWriteError):
        np.array(host, np.float32)
    with pytest.warns(sc.HazardWarning, match="possible.*may have read `host`"):
        np.asarray(host)  # a view, or the source of an assignment: NumPy does not say which


def test_a_buffer_converts_and_compares_as_an_array_does():
    single, grid = (
        sc.HostBuffer.from_array(np.array(2.5)),
        sc.HostBuffer.from_array([[1, 2], [3, 4]]),
    )
    assert (float(single), int(single), f"{single:.2f}") == (2.5, 2, "2.50")
    assert 3 in grid and 5 not in grid
    grid.array.flags.writeable = False  # this changes only that view, and not the buffer
    grid[0] = 0


def test_indexing_names_the_latest_conflict_of_array_and_index(stream):
    index, values = sc.HostBuffer.zeros(1, np.int64), sc.HostBuffer.zeros(1, np.int64)
    device = sc.DeviceBuffer.zeros(1, np.int64)
    device.copy_to_async(index, stream)
    device.copy_to_async(values, stream)
    with pytest.raises(sc.ReadAfterWriteError, match="the host read `values`"):
        values[index]
