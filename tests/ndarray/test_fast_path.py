"""An access that cannot be a hazard gets no full check, and behaves as it does in NumPy."""

import operator
from itertools import product

import numpy as np
import pytest

import safecopy as sc
from safecopy._ndarray import full_check, host_accesses
from tests.support import python

READS = """
    a[0]; a[np.int64(-1)]; a.reshape(2, 4)[1, 2]; a.item(3); a.argmax(); a[:4].sum(axis=0)
    np.sum(a); a * 2; 2 * a; -a; a + a; np.sqrt(a); a[::-2].max(); np.copyto(x, a); typed[0]
"""
WRITES = """
    a[0] = 1; a.reshape(2, 4)[1, 2] = 1; a[:] = x; a[:4] = a[4:]; a += 1; a.fill(0); a.sort()
    np.copyto(a, x); np.add(a, x, out=a); x.cumsum(out=a); a.cumsum(0, None, a); typed[:] = x
"""


def statements(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


@pytest.fixture(params=["idle", "beside a download", "during an upload"])
def state(request):
    return request.param


@pytest.fixture
def typed(state, stream):
    """A buffer of eight elements, which is the first half of an allocation."""
    host, device = sc.HostBuffer.zeros(16, np.float32), sc.DeviceBuffer.zeros(16, np.float32)
    if state == "beside a download":
        device[8:].copy_to_async(host[8:], stream)
    elif state == "during an upload":
        device.copy_from_async(host, stream)
    yield host[:8]
    stream.synchronize()


def test_an_access_that_passes_the_quick_test_gets_no_full_check(state, typed, monkeypatch):
    for module, name in (
        (full_check, "run"),
        (full_check, "run_ufunc"),
        (host_accesses, "regions"),
    ):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail(f"{statement} got a full check"))
    for statement in statements(READS if state == "during an upload" else READS + WRITES):
        exec(statement, {"np": np, "typed": typed, "a": typed.array, "x": np.ones(8, np.float32)})


def test_numpys_warnings_and_errors_point_at_the_program(typed):
    zeros = typed.array
    with pytest.warns(RuntimeWarning) as caught:
        np.log(zeros)
        1 / zeros
        zeros / zeros
        zeros / ([0] * 8)
        np.nanmax(zeros[:1], initial=np.nan, where=False)
    assert {each.filename for each in caught} == {__file__}
    assert [each.lineno - caught[0].lineno for each in caught] == [0, 1, 2, 3, 4]
    for fail in (lambda: zeros & 1, lambda: zeros & [1] * 99, lambda: typed.__int__()):
        with pytest.raises(TypeError) as failure:
            fail()
        assert [str(entry.path) for entry in failure.traceback].count(__file__) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
)
def test_each_form_of_an_operator_gives_what_it_does_with_a_plain_array(name):
    def outcome(prefix, array, other):
        function = getattr(operator, f"__{prefix.strip('r')}{name}__")
        try:
            result = function(other, array) if prefix == "r" else function(array, other)
        except (TypeError, ValueError) as error:
            return repr(error)
        return repr(result), result is array, array.tolist()

    data = np.array([[1, 2], [3, 4]], np.int32)
    others = [2, 2.5, np.int8(3), data.T, [1, 2], np.matrix(data), np.ma.array(data), None]
    for prefix, other in product(["", "r", "i"], others):
        tracked = sc.HostBuffer.from_array(data).array
        assert outcome(prefix, tracked, other) == outcome(prefix, data.copy(), other), (
            prefix,
            other,
        )


def test_the_base_of_a_slices_plain_view_spans_the_whole_array(cuda):
    host = cuda.pagelocked_zeros(8, np.float32)
    part = np.asarray(host[2:])
    assert host[2:][1:].base is host and part.ctypes.data - part.base.ctypes.data == 8


def test_an_array_can_be_used_with_no_python_frame(tmp_path):
    program = """if True:
        import atexit, operator, safecopy as sc
        array = sc.HostBuffer.from_array([0, 1], "u1").array
        atexit.register(array.tofile, "saved")
        atexit.register(operator.iadd, array, 1)
    """
    done = python("-c", program, cwd=tmp_path, SAFECOPY_BACKEND="sim")
    assert (tmp_path / "saved").read_bytes() == b"\1\2", done.stderr
