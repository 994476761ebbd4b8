"""One thread reads a container of safecopy's or the program's while another changes it."""

import sys
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import safecopy as sc
from safecopy._hooks import aborts, allocations
from safecopy._observers import guard_control
from safecopy._session import quarantine
from safecopy._tracking import Allocation, Region
from safecopy._tracking.history import History
from safecopy._verdicts import variable_names
from tests.support import in_threads

pytestmark = pytest.mark.sim


def read_while_changing(read, change, times):
    ended = threading.Event()

    def keep_changing():
        while not ended.is_set():
            change()

    def keep_reading():
        try:
            for _ in range(times):
                read()
        finally:
            ended.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        in_threads(keep_changing, keep_reading)
    finally:
        sys.setswitchinterval(interval)


def test_an_allocation_while_another_thread_frees(request):
    sc.configure(debug=True)
    request.addfinalizer(guard_control.stop)
    freed = Allocation(Region(8, 16), History())

    def allocate():
        assert not quarantine.holds(sc.DeviceBuffer.empty(2, np.int32).address)

    read_while_changing(allocate, lambda: quarantine.add_freed(freed), 500)


def grow_and_shrink(items):
    if len(items) < 100:
        items[f"item{len(items)}"] = None
    else:
        items.clear()


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: deque(maxlen=100), lambda jobs: jobs.append(None)),
        (dict, grow_and_shrink),
        (SimpleNamespace, lambda jobs: grow_and_shrink(vars(jobs))),
    ],
    ids=["deque", "dict", "attributes"],
)
@pytest.mark.slow
def test_the_search_for_names_while_another_thread_changes_a_variable(make, change):
    jobs, host = make(), object()

    def search():
        assert host in variable_names.mentioned({"jobs": jobs, "hosts": [host]}, {"jobs", "hosts"})

    read_while_changing(search, lambda: change(jobs), 3000)


class Pool:
    managed_bytes = active_blocks = 0


def test_the_exit_handler_while_another_thread_makes_pools():
    pools = deque(maxlen=100)

    def use_a_new_pool():
        pools.append(Pool())
        allocations._Blocks.of(pools[-1])

    read_while_changing(aborts.at_exit, use_a_new_pool, 3000)
    assert set(pools) <= set(allocations.all_pools())
