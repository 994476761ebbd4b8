"""What only the simulator does."""

import numpy as np
import pytest

from safecopy import sim
from safecopy.sim import arenas, queues
from safecopy.sim import driver as cuda
from safecopy.sim.pycuda.compiler import SourceModule
from tests.support import python


@pytest.fixture(autouse=True)
def context():
    context = cuda.Device(1).make_context()
    yield context
    context.detach()


def winner():
    a, b, memory = cuda.Stream(), cuda.Stream(), cuda.mem_alloc(1)
    cuda.memset_d8_async(memory, 1, 1, a)
    cuda.memset_d8_async(memory, 2, 1, b)
    return cuda.from_device(memory, 1, np.uint8)[0]


def test_by_default_racing_work_runs_in_reverse():
    assert winner() == 1


def test_a_seed_picks_one_order_and_seeds_differ():
    def winners():
        return [sim.set_schedule(seed) or winner() for seed in range(20)]

    assert winners() == winners()
    assert set(winners()) == {1, 2}


def test_a_queue_that_is_never_waited_for_stays_bounded(monkeypatch):
    monkeypatch.setattr(queues, "MAX_DEPTH", 5)
    memory = cuda.managed_zeros(1, np.uint8, mem_flags=1)
    for value in range(1, 9):
        cuda.memset_d8_async(memory.base, value, 1)
    assert memory[0] == 3


def test_freed_neighbours_join_up_again():
    blocks = [cuda.mem_alloc(arenas.CAPACITY // 4) for _ in range(3)]
    for index in (0, 2, 1):
        blocks[index].free()
    assert int(cuda.mem_alloc(3 * arenas.CAPACITY // 4)) == int(blocks[0])


def test_a_launch_with_no_stand_in_is_an_error():
    kernel = SourceModule("__global__ void lonely() {}").get_function("lonely")
    with pytest.raises(NotImplementedError, match="cannot compute the kernel `lonely`"):
        kernel(block=(1, 1, 1))


def test_a_stand_in_that_fails_is_reported_at_the_wait():
    sim.stand_in("broken")(lambda: 1 / 0)
    SourceModule("__global__ void broken() {}").get_function("broken")(block=(1, 1, 1))
    with pytest.raises(cuda.LaunchError, match="broken") as caught:
        cuda.Context.synchronize()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_plain_globals_have_memory():
    module = SourceModule("__constant__ float taps[2][3]; __device__ Thing thing;")
    address, size = module.get_global("taps")
    assert size == 24 and not cuda.from_device(address, 6, np.float32).any()
    with pytest.raises(NotImplementedError, match=r"`thing`.* not simulated"):
        module.get_global("thing")


@pytest.mark.parametrize(
    "use",
    [
        "cuda.Array(None)",
        "cuda.filter_mode.POINT",
        "cuda.device_attribute.CLOCK_RATE",
        "cuda.Device(0).clock_rate",
        "cuda.Context.set_limit(0, 0)",
        "cuda.Event().ipc_handle()",
    ],
)
def test_what_is_not_simulated_says_so(use):
    with pytest.raises(NotImplementedError, match="is not simulated"):
        eval(use)


def test_it_does_not_load_the_tracker():
    done = python("-c", "import sys, safecopy.sim.driver; print(*sys.modules)")
    assert "safecopy.sim.queues" in done.stdout and "safecopy.tracking" not in done.stdout
