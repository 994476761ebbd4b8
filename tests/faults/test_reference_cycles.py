"""No call keeps its caller's variables, and so its buffers, alive until the collector runs."""

import gc
import weakref

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers import guard_control
from tests.faults.test_injected import CALLS, WAITS, each_of

NUMPY_CALLS = {
    "method": lambda array: array.sum(),
    "function": lambda array: np.concatenate([array, array]),
    "ufunc": lambda array: np.add(array, 1, out=array),
    "operator": lambda array: array * 2,
    "index": lambda array: array[[0, 1]],
    "assignment": lambda array: array.__setitem__(slice(2), 1),
}


@pytest.fixture(autouse=True, params=[False, True], ids=["normal", "debug"])
def debug(request, cuda):
    sc.configure(debug=request.param)
    sc.declare_kernel("seven", writes=["y"])
    yield
    guard_control.stop()


def keeps_its_callers_variables(call):
    def caller():
        variable = np.zeros(1)
        call()
        return weakref.ref(variable)

    caller()  # the first call imports modules, and that can leave cycles
    gc.disable()
    try:
        return caller()() is not None
    finally:
        gc.enable()


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "beside a download"])
@pytest.mark.parametrize("name", NUMPY_CALLS)
def test_numpy_on_a_page_locked_array(cuda, name, is_busy):
    array, device, stream = cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(4), cuda.Stream()
    if is_busy:
        cuda.memcpy_dtoh_async(array[7:], device, stream)
    assert not keeps_its_callers_variables(lambda: NUMPY_CALLS[name](array[:4]))
    stream.synchronize()


@pytest.mark.sim
@each_of(CALLS)
def test_a_call_to_the_driver(cuda, front_end, scenario):
    env = front_end(cuda)
    assert not keeps_its_callers_variables(lambda: (scenario(env), sc.synchronize()))


@pytest.mark.sim
@each_of(WAITS)
def test_a_wait(cuda, front_end, scenario):
    env = front_end(cuda)
    assert not keeps_its_callers_variables(lambda: scenario(env, env.download())())
