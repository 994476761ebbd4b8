"""An index is checked against exactly the elements that it picks, with little extra memory."""

import tracemalloc
import warnings

import numpy as np
import pytest

import safecopy as sc
from safecopy._ndarray import selections
from tests.support import run

SIZE = 400


def random_view(random, line):
    """A view of up to four dimensions, with axes that are stepped, reversed and reordered."""
    shape = random.integers(1, 5, random.integers(0, 5))
    view = line[: shape.prod()].reshape(shape)
    steps = [slice(None, None, random.choice([1, 1, -1, 2])) for _ in shape]
    return view[(*steps, ...)].transpose(random.permutation(len(shape)))


def random_integers(random, size, shape):
    found = random.integers(-size, size, shape).astype(random.choice(["i8", "i2", ">i4"]))
    return found.tolist() if random.random() < 0.3 else found


def random_key(random, shape):
    parts, axis = [], 0
    common = random.integers(0, 4, random.integers(0, 3))
    while axis < len(shape) and random.random() < 0.9:
        size, taken = shape[axis], 1
        match random.integers(9):
            case 0:
                part = int(random.integers(-size, size))
            case 1:
                part = slice(*random.integers(-5, 5, 2), random.choice([1, -1, 2]))
            case 2:
                part, taken = [None, True, False, np.True_][random.integers(4)], 0
            case 3:
                part, taken = ..., random.integers(len(shape) - axis + 1)
            case 4 | 5:
                taken = random.integers(1, 3)
                part = random.random(shape[axis : axis + taken]) < 0.5
            case _:
                part = random_integers(random, size, np.where(random.random() < 0.3, 1, common))
        parts.append(part)
        axis += taken
    return parts[0] if len(parts) == 1 else tuple(parts)


def random_cases(random, view):
    """Yield a selection, the NumPy operation that it models, and arguments for both."""
    axis = int(random.integers(-view.ndim, view.ndim)) if view.ndim and random.integers(3) else None
    size = view.size if axis is None else view.shape[axis]
    mode = random.choice(["raise", "wrap", "clip"])
    indices = random_integers(
        random, size * (1 if mode == "raise" else 3), random.integers(0, 4, 2)
    )
    mask = random.random(view.shape[random.integers(view.ndim + 1) :]) < 0.4
    along = random.integers(size, size=3 if axis is None else view.shape)
    yield selections.indexed, lambda a, key: a[key], [random_key(random, view.shape)]
    yield selections.flat, lambda a, key: a.flat[key], [random_key(random, (view.size,))]
    yield selections.taken, lambda a, i, axis, m: a.take(i, axis, mode=m), [indices, axis, mode]
    yield selections.compressed, np.ndarray.compress, [random.integers(3, size=size), axis]
    yield selections.masked, lambda a, mask: a[np.broadcast_to(mask, a.shape)], [mask]
    yield selections.along_axis, np.take_along_axis, [along, axis]


@pytest.mark.parametrize("batch", [3, selections.BATCH])
def test_random_indexes_select_what_numpy_picks(batch, monkeypatch):
    monkeypatch.setattr(selections, "BATCH", batch)
    random, line, compared = np.random.default_rng(batch), np.arange(SIZE, dtype="i2"), 0
    for _ in range(600):
        view = random_view(random, line)
        for select, pick, arguments in random_cases(random, view):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error")
                    wanted = set(np.ravel(pick(view, *arguments)).tolist())
            except (IndexError, TypeError, ValueError, DeprecationWarning):
                continue
            found = {
                (address - line.ctypes.data) / line.itemsize
                for runs in select(view, *arguments)
                for start, end in zip(*runs, strict=True)
                for address in range(start, end, line.itemsize)
            }
            assert found == wanted, (select.__name__, view.shape, view.strides, arguments)
            compared += bool(wanted)
    assert compared > 2000


def test_random_indexes_are_refused_only_if_they_pick_an_element_in_flight(stream):
    random, plain = np.random.default_rng(0), np.arange(SIZE, dtype="i2")
    host, device = sc.HostBuffer.from_array(plain), sc.DeviceBuffer.from_array(plain)
    device[3:6].copy_to_async(host[3:6], stream)
    verdicts = []
    for seed in range(300):
        view, tracked = (random_view(np.random.default_rng(seed), x) for x in (plain, host.array))
        key = random_key(random, view.shape)
        try:
            picked = np.ravel(view[key])
        except IndexError as error:
            with pytest.raises(IndexError) as same:
                tracked[key]
            assert str(same.value) == str(error)
            continue
        verdicts.append(bool(np.isin(picked, [3, 4, 5]).any()))
        if verdicts[-1]:
            with pytest.raises(sc.WriteAfterWriteError):
                tracked[key] = view[key]
        else:
            tracked[key] = view[key]
    stream.synchronize()
    assert 30 < sum(verdicts) < len(verdicts) - 30


def test_put_is_checked_as_far_as_its_first_bad_index(stream):
    host, device = sc.HostBuffer.zeros(4, "i4"), sc.DeviceBuffer.zeros(4, "i4")
    device[3:].copy_from_async(host[3:], stream)
    with pytest.raises(sc.WriteAfterReadError):
        host.array.put([3, 99], 1)
    with pytest.raises(IndexError, match="99"):
        host.array.put([0, 99, 3], 1)
    stream.synchronize()


COSTLY = """
    a[few]
    a.__setitem__(few, 1)
    m[few]
    m[:, few]
    m.T[few, few]
    m[np.ix_(few, few)]
    a[sparse]
    a.__setitem__(dense, 1)
    m.__setitem__(np.arange(2000), 1)
    a.take(few)
    m.take(few, axis=1)
    a.put(few, 1)
    np.take_along_axis(a, few, 0)
    np.put_along_axis(a, few, 1, 0)
    a.compress([True, False, True])
    np.putmask(a, dense, 1)
    np.place(a, sparse, [1])
    np.copyto(a, 1, where=dense, casting="unsafe")
    np.add(a, 1, out=a, where=dense)
    np.add.at(a, few, 1)
    np.fill_diagonal(m[1:], 1)
    m.trace(1)
    a.flat[few]
    m.T.flat[5:50]
    a.flat.__setitem__(few, 1)
"""


def peak(code, array, **names):
    names |= {"np": np, "a": array, "m": array.reshape(2048, 2048), "few": np.array([1, 5, 1000])}
    tracemalloc.start()
    try:
        eval(code, names)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_checking_takes_under_a_megabyte_for_an_array_of_four_million_elements(stream):
    size = 2048 * 2048
    host, device = sc.HostBuffer.zeros(size, "u1"), sc.DeviceBuffer.zeros(1, "u1")
    sparse, dense, plain = np.zeros(size, bool), np.zeros(size, bool), np.zeros(size, "u1")
    sparse[::100_000], dense[:-1:2] = True, True
    device.copy_to_async(host[-1:], stream)
    for code in COSTLY.strip().splitlines():
        checked, usual = (
            peak(code.strip(), array, sparse=sparse, dense=dense) for array in (host.array, plain)
        )
        assert checked - usual < 1 << 20, code
    stream.synchronize()


def test_debug_mode_does_not_report_elements_that_numpy_loads_and_discards(tmp_path):
    program = """
        import numpy as np, pycuda.autoinit, pycuda.driver as cuda
        stream, host = cuda.Stream(), cuda.pagelocked_zeros((128, 1024), np.float32)
        device, ready = cuda.mem_alloc(host.nbytes), np.arange(128)[:, None] < 64
        cuda.memcpy_dtoh_async(host[64:], device, stream)
        np.where(ready, host, np.float64(0)), np.resize(host, 4), host[:, ::2].take([1])
        np.sum(host, where=ready, dtype="f8"), np.add(host, 1.0, out=None, where=ready, dtype="f8")
        stream.synchronize()
    """
    done = run(tmp_path, program, "--debug")
    assert (done.returncode, done.hazards) == (0, []), done.stderr
