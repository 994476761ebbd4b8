"""Whole programs that use PyTorch and CuPy beside PyCUDA."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import PRELUDE, python, run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(find_spec, ("torch", "cupy"))), reason="needs torch and cupy"),
]

PIPELINE = Path(__file__).with_name("pipeline.py").read_text()


@pytest.mark.parametrize(
    ("flags", "allocator"),
    [
        ([], ""),
        (["--debug"], ""),
        ([], "expandable_segments:True"),
        ([], "backend:cudaMallocAsync"),
    ],
)
def test_the_correct_pipeline_gets_no_warning(tmp_path, flags, allocator):
    done = run(tmp_path, PIPELINE, *flags, PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert (done.returncode, done.stdout, done.hazards) == (0, "counted 12800\n", []), done.stderr
    assert "Not checked" not in done.stderr and "Not guarded, since" not in done.stderr


@pytest.mark.parametrize("wait", ["refill", "overwrite", "train", "download", "read"])
def test_each_missing_wait_is_found_at_its_line(tmp_path, wait):
    done = run(tmp_path, PIPELINE.replace("sys.argv[1:]", repr([wait])))
    line = PIPELINE.splitlines()[done.hazards[0]["second"]["line"] - 1]
    assert line.endswith(f"# {wait}"), done.stderr


def test_subscribing_leaves_the_driver_uninitialized(tmp_path):
    source = """
    import ctypes, pycuda.driver, torch
    from safecopy._session.state import session
    print(bool(session.cupti), ctypes.PyDLL("libcuda.so.1").cuDeviceGetCount(bytes(4)))
    """
    assert run(tmp_path, source).stdout == "True 3\n"


def test_a_forked_child_goes_on_listening(tmp_path):
    source = f"""
import os, pycuda.driver, torch
if os.fork(): os.wait(); raise SystemExit
{PRELUDE.replace("autoinit", "autoprimaryctx")}
cuda.memcpy_dtoh_async(h, d, s); torch.cuda.synchronize(); print(h[0] * 0)
"""
    done = run(tmp_path, source)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr


def test_nothing_subscribes_until_it_is_needed(tmp_path):
    check = "print('libcupti' in open('/proc/self/maps').read())\n"
    assert run(tmp_path, f"{PRELUDE}{check}s.handle\n{check}").stdout == "False\nTrue\n"


def test_subscribing_does_not_wait_for_a_kernel_that_waits_for_the_host(tmp_path):
    source = """
    import safecopy as sc
    from safecopy._session.state import session
    from tests.gates import held
    stream = sc.Stream(blocking=False)
    with held(stream):
        print(stream.handle > 0, stream.done(), bool(session.cupti))
    stream.synchronize()
    print(bool(session.cupti))
    """
    done = run(tmp_path, source)
    assert done.stdout == "True False False\nTrue\n" and "a kernel that spins" in done.stderr


def test_a_handle_can_be_read_during_a_capture(tmp_path):
    source = """
    import safecopy as sc
    device = sc.DeviceBuffer.zeros(4, "i4")
    with sc.Graph.capture() as graph:
        graph.stream.handle
        device.fill_async(7, graph.stream)
    graph.replay(sc.Stream()).wait()
    print(device.to_array()[0])
    """
    assert run(tmp_path, source).stdout == "7\n"


def test_the_setting_leaves_cupti_to_a_profiler(tmp_path):
    source = """
    import pycuda.autoprimaryctx, torch
    with torch.profiler.profile() as profile:
        torch.ones(4, device="cuda").sum().item()
    print(any(each.device_type.name == "CUDA" for each in profile.events()))
    """
    done = run(tmp_path, source, SAFECOPY_CUPTI="0")
    assert done.stdout == "True\n" and "the setting `cupti` is false" in done.stderr


def test_a_hazard_with_no_later_checked_call_is_raised_at_exit():
    source = """
import cupy, safecopy as sc
device, stream = sc.DeviceBuffer.zeros(4, "i4"), sc.Stream(blocking=False)
array = cupy.asarray(device)
device.fill_async(1, stream)
array.get()
"""
    done = python("-c", source)
    assert done.returncode == 66 and "a download by `cuMemcpyDtoH" in done.stderr


def test_memory_stays_flat_through_a_million_calls(tmp_path):
    source = """
    import resource, pycuda.autoprimaryctx, torch
    x, peaks = torch.ones(4, device="cuda"), []
    for count in (200_000, 1_000_000):
        for _ in range(count):
            x.add_(1)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(peaks[1] - peaks[0])
    """
    done = run(tmp_path, source)
    assert int(done.stdout) < 4096 and done.coverage["foreign_operations"] > 1_200_000
    assert not done.coverage["unseen_calls"]
