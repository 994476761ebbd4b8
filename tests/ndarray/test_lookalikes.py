"""What a program saves, prints or computes is the same with tracked arrays as with plain ones."""

import copy
import io
import json
import pickle
import pprint
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import safecopy as sc

RECORD = np.dtype([("x", "f4"), ("pair", [("a", "i2"), ("b", "i2")]), ("v", "i4", 2)])
DATA = {
    "floats": np.arange(6, dtype="f4").reshape(2, 3),
    "long": np.arange(2000, dtype="i2"),
    "records": np.array([(n, (n, 1), (2, n)) for n in range(4)], RECORD),
    "text": np.array([b"ab", b"c d", b"e"]),
}
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)

# Things that a program can make from an array `a`.
THINGS = """
    a
    a[::-1]
    a.T
    a[0]
    a[0, ...]
    a[[1, 0]]
    a[0]["pair"]
    a[0]["v"]
    a["pair"]
    a[["x", "v"]]
    list(a[:2])
    {"first": a, "again": a}
    np.array(a[0])
    np.array([a[0], a[1]])
    np.asarray(a[0]).dtype
    a[0].copy()
    a[0].dtype
    a.dtype
    a.flat[1]
    a.flat[:2]
    a.flat.copy()
    a + a
    a == a
    a[0] == a[1]
    -a
    a.sum(0)
    np.asanyarray(a, "f8")
    np.array(a, subok=True)
    np.zeros_like(a)
    np.ma.array(a)
    np.ma.array(a, mask=True)[:1]
    np.ma.array(a, copy=True)
    np.ma.array(a)[0]
    np.ma.array(a).data
    np.ma.array(a).filled()
    np.ma.array(a) * 2
    np.ma.array(np.array(a)) + a
    np.ma.masked_greater(a, 2)
    np.ma.masked_invalid(a)
    np.ma.concatenate([a, a])
    np.ma.sqrt(a)
    a.view(np.ma.MaskedArray)
    a.view(np.recarray)
    a.view(np.recarray)[0]
    np.rec.array(a, copy=False)
    np.asmatrix(a)
    np.asmatrix(a) * a.T
    np.ma.array(np.asmatrix(a))
    np.char.asarray(a)
    np.char.upper(a)
    np.vectorize(str)(a[:1])
"""
# The dtype of these things may refer to safecopy's scalar type, so their pickles are compared only
# after loading.
FROM_AN_ELEMENT = {"np.array(a[0])", "np.array([a[0], a[1]])", "np.asarray(a[0]).dtype"}
RELOADED = "pickle.loads(pickle.dumps(x))"


def saved(save, thing):
    save(file := io.BytesIO(), thing)
    return file.getvalue()


def out_of_band(thing):
    buffers = []
    stream = pickle.dumps(thing, 5, buffer_callback=buffers.append)
    return stream, [bytes(each.raw()) for each in buffers], pickle.loads(stream, buffers=buffers)


def as_json(thing):
    return json.dumps(thing, default=lambda o: vars(o) if hasattr(o, "__dict__") else o.tolist())


# What a program can do with each thing `x`.
USES = """
    repr(x), str(x), f"{x}", pprint.pformat(x)
    f"{x:.2f}"
    np.array2string(x), np.array_repr(x), np.array_str(x)
    type(x), type(x).__name__, type(x).__qualname__, type(x).__module__, x.__class__
    type(x) == np.ndarray, type(x) in (np.void, list), type(x) != np.ndarray
    type(x) in {np.ndarray}
    x.__class__ is np.ndarray, isinstance(x, np.ndarray), isinstance(x, np.void)
    [pickle.dumps(x, protocol) for protocol in PROTOCOLS]
    out_of_band(x)
    copy.copy(x), copy.deepcopy(x), pickle.dumps(copy.deepcopy(x))
    saved(np.save, x)
    np.load(io.BytesIO(saved(np.savez, x)))["arr_0"]
    saved(np.savetxt, x)
    as_json(x) if type(x) == np.ndarray else json.dumps(x)
    x.no_such_attribute
    hash(x) and None
    x + None
    None + x
    x()
    range(x)
    x[99, 99]
    x[[9999]]
    x.take([9999])
    x["no such field"]
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def outcome(code, **names):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", sc.HazardWarning)
        try:
            return eval(code, {**globals(), "copy": copy, "pprint": pprint, **names})
        except Exception as error:
            return error


@pytest.fixture(params=["idle", "beside a download", "during an upload"])
def pinned(request, cuda):
    """Makes a page-locked copy of an array."""
    stream, device, kept = cuda.Stream(), cuda.mem_alloc(8000), []

    def pinned(data):
        whole = cuda.pagelocked_zeros((len(data) + 1, *data.shape[1:]), data.dtype)
        whole[:-1] = data
        kept.append(whole)
        if request.param == "beside a download":
            cuda.memcpy_dtoh_async(whole[-1:], device, stream)
        elif request.param == "during an upload":
            cuda.memcpy_htod_async(device, whole, stream)
        return whole[:-1]

    yield pinned
    stream.synchronize()


@pytest.mark.parametrize("kind", DATA)
def test_each_use_of_each_thing_gives_what_it_does_with_a_plain_array(kind, pinned):
    plain, tracked = DATA[kind].copy()[:], pinned(DATA[kind])
    uses = {use: compile(use, "<use>", "eval") for use in lines(USES)}
    differences, compared = [], 0
    for thing in lines(THINGS)[: 4 if kind == "long" else None]:
        wanted, got = outcome(thing, a=plain), outcome(thing, a=tracked)
        for use in ["x"] if isinstance(wanted, Exception) else uses:
            pair = [repr(outcome(uses.get(use, use), x=each)) for each in (wanted, got)]
            if thing in FROM_AN_ELEMENT and re.search("pickle|out_of_band|save", use):
                pair = [repr(outcome(RELOADED, x=each)) for each in (wanted, got)]
            compared += 1
            if len({re.sub("0x[0-9a-f]+", "", each) for each in pair}) > 1:
                differences.append((thing, use, *(each[:300] for each in pair)))
    assert not differences and compared > 80, "\n".join(map(str, differences))


@pytest.mark.filterwarnings("ignore:The chararray class")
def test_pickles_load_with_no_safecopy(pinned):
    arrays = [pinned(each) for each in DATA.values()]
    things = [outcome(thing, a=array) for array in arrays for thing in lines(THINGS)]
    things = [each for each in things if not isinstance(each, Exception)]
    array = pinned(DATA["records"])
    things += [type(array), type(array[0])]
    program = """if True:
        import pickle, sys
        sys.modules["safecopy"] = None
        things = pickle.load(sys.stdin.buffer)
        print(len(things), *things[-2:])
    """
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(things), capture_output=True
    )
    wanted = f"{len(things)} <class 'numpy.ndarray'> <class 'numpy.void'>"
    assert done.stdout.decode().strip() == wanted, done.stderr


def test_a_flat_iterator_looks_like_numpys(pinned):
    flat = pinned(DATA["floats"]).flat
    assert isinstance(flat, np.flatiter) and repr(flat).startswith("<numpy.flatiter object at")


def test_a_subclass_of_an_arrays_type_is_the_programs_own(pinned):
    class Image(type(pinned(DATA["floats"]))):
        pass

    assert Image.__mro__[1] is np.ndarray and repr(np.zeros(1).view(Image)) == "Image([0.])"


def test_a_copy_of_a_masked_array_is_not_taken_for_the_page_locked_original(cuda):
    host, device, stream = cuda.pagelocked_zeros(4, "i4"), cuda.mem_alloc(16), cuda.Stream()
    total = np.ma.array(host).copy()
    total += 1
    cuda.memcpy_htod(device, total)
    cuda.memcpy_dtoh_async(host, device, stream)
    stream.synchronize()
    assert host.tolist() == [1] * 4


def test_a_tracked_operand_is_checked_although_its_type_equals_ndarray(cuda):
    idle, busy = cuda.pagelocked_zeros(4, "i4"), cuda.pagelocked_zeros(4, "i4")
    device, stream = cuda.mem_alloc(16), cuda.Stream()
    cuda.memcpy_dtoh_async(busy, device, stream)
    for use in ("idle[:] = busy", "idle + busy", "idle[None] = [busy]", "np.add(idle, [n, busy])"):
        with pytest.raises(sc.ReadAfterWriteError):
            exec(use, {"idle": idle, "busy": busy, "np": np, "n": np.zeros(4)})
    stream.synchronize()


@pytest.mark.parametrize("convert", [np.asarray, np.ascontiguousarray, np.require, np.atleast_1d])
def test_the_allocation_is_found_through_a_conversion_that_copies_nothing(convert, cuda):
    mapped = cuda.host_alloc_flags.DEVICEMAP
    host = cuda.pagelocked_zeros(4, "i4", mem_flags=mapped)
    assert convert(host).base.get_device_pointer() == host.base.get_device_pointer()
    assert convert(host).base.get_flags() & mapped
    assert not hasattr(host[1:], "get_device_pointer") and not hasattr(host, "free")
