"""A kernel faults with work queued behind it. Prints each later call's outcome, as JSON lines.

The last error is not caught, so the program ends with the driver's error and with work in flight.
"""

import asyncio
import faulthandler
import gc
import json
import sys
import threading

import numpy as np

import safecopy as sc
from safecopy._session.state import get_backend

# The kernel waits up to 10 s for the host to set a flag, so that later work is queued behind it.
SOURCE = """
__global__ void fault(volatile int *open, int how) {
    if (!how) return;
    for (long long start = clock64(); !*open && clock64() - start < 20000000000LL;);
    if (how == 1) *(volatile int *)(8ULL * how) = 1;
    else __trap();
}
"""


def stand_in(_, how):
    if how:
        raise MemoryError("an illegal access")


def make_failures_sticky():
    """Make a fault fail every later call, as on a GPU.

    The simulator normally clears a failure once it is raised, so that tests can share a context.
    """
    from safecopy.sim._contexts import CuContext

    def keep(state, failure):
        vars(state)["failure"] = vars(state).get("failure") or failure

    CuContext.failure = property(lambda state: vars(state)["failure"], keep)


def attempt(must_fail, **calls):
    for name, call in calls.items():
        try:
            call()
            outcome = None
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps({"call": name, "must_fail": must_fail, "error": outcome}), flush=True)


def poll(is_done):
    while not is_done():
        pass


async def awaited(make):
    await make()


def in_a_thread(**calls):
    thread = threading.Thread(target=attempt, args=[True], kwargs=calls)
    thread.start()
    thread.join()


def typed(how):
    kernel, stream = sc.Kernel(SOURCE, "fault", stand_in=stand_in), sc.Stream()
    flag, host, *destinations = (sc.HostBuffer.zeros(1024, np.int32) for _ in range(4))
    device, idle, scoped, upload_target = (sc.DeviceBuffer.zeros(1024, np.int32) for _ in range(4))
    dropped = [sc.DeviceBuffer.zeros(1024, np.int32), sc.Stream(), sc.Event(), sc.HostPool()]
    for _ in range(4):  # load all code now, because loading it later would wait for the kernel
        kernel(flag, 0, grid=1, block=1, stream=stream)
        scoped.copy_from_async(device, stream)
        device.copy_to_async(host, stream).wait()
    upload_target.submit_upload(np.zeros(1024, np.int32), stream).result()

    kernel(flag, how, grid=1, block=1, stream=stream)
    pending, event = device.copy_to_async(host, stream), stream.record()
    requests = [device.submit_download(stream, into=each) for each in destinations]
    staged = upload_target.submit_upload(np.zeros(1024, np.int32), stream)
    dropped[0].copy_from_async(device, stream)
    scoped.copy_from_async(device, stream)
    called = threading.Event()
    pending.add_done_callback(lambda _: called.set())
    flag.inner[0] = 1

    def leave_a_block():
        with scoped:
            stream.synchronize()

    attempt(
        True,
        awaited=lambda: asyncio.run(awaited(lambda: pending)),
        wait=pending.wait,
        polled=lambda: pending.wait(sc.Polled()),
        notified=lambda: pending.wait(sc.Notified()),
        done=lambda: poll(pending.done),
        stream=stream.synchronize,
        stream_done=lambda: poll(stream.done),
        stream_awaited=lambda: asyncio.run(awaited(stream.synchronize_async)),
        default_stream=sc.Stream.default().synchronize,
        default_stream_done=lambda: poll(sc.Stream.default().done),
        event=event.synchronize,
        context=sc.synchronize,
        request=requests[0].result,
        request_awaited=lambda: asyncio.run(awaited(lambda: requests[1])),
        staged_request=staged.result,
        repeated_copy=lambda: device.copy_to_async(host, stream).wait(),
        new_request=lambda: device.submit_download(stream).result(),
        new_buffer=lambda: sc.DeviceBuffer.zeros(4, np.int32),
        to_array=idle.to_array,
        block=leave_a_block,
    )
    in_a_thread(wait_in_a_thread=pending.wait)
    attempt(
        False,
        callback=called.wait,
        repeated_launch=lambda: kernel(flag, 0, grid=1, block=1, stream=stream),
        new_stream=sc.Stream,
        free=idle.free,
        touch=lambda: host.fill(0),
        free_in_use=device.free,
        drop=dropped.clear,
        collect=gc.collect,
    )
    stream.synchronize()


def hooked(how):
    import pycuda.autoinit  # noqa: F401
    import pycuda.driver as cuda
    from pycuda.compiler import SourceModule

    kernel, stream = SourceModule(SOURCE).get_function("fault"), cuda.Stream()
    flag, host = (cuda.pagelocked_zeros(1024, np.int32) for _ in range(2))
    device, idle = cuda.mem_alloc(4096), cuda.mem_alloc(4096)
    dropped = [cuda.mem_alloc(4096), cuda.Stream(), cuda.Event(), cuda.pagelocked_zeros(4, "i4")]

    def launch(how):
        pointer = np.uintp(flag.ctypes.data)
        kernel(pointer, np.int32(how), grid=(1, 1), block=(1, 1, 1), stream=stream)

    def copy():
        cuda.memcpy_dtoh_async(host, device, stream)
        stream.synchronize()

    for _ in range(4):
        launch(0)
        cuda.memset_d8_async(dropped[0], 0, 4096, stream)
        copy()

    launch(how)
    cuda.memcpy_dtoh_async(host, device, stream)
    cuda.memset_d8_async(dropped[0], 0, 4096, stream)
    event = cuda.Event().record(stream)
    flag[0] = 1
    attempt(
        True,
        event=event.synchronize,
        query=lambda: poll(event.query),
        stream=stream.synchronize,
        is_done=lambda: poll(stream.is_done),
        context=cuda.Context.synchronize,
        repeated_copy=copy,
        blocking_copy=lambda: cuda.memcpy_dtoh(np.zeros(1024, np.int32), device),
        copy_by_address=lambda: cuda.memcpy_dtoh(host, int(device)),
    )
    in_a_thread(wait_in_a_thread=event.synchronize)
    attempt(
        False,
        repeated_launch=lambda: launch(0),
        new_buffer=lambda: cuda.mem_alloc(4096),
        new_stream=cuda.Stream,
        free=idle.free,
        touch=lambda: host.fill(0),
        free_in_use=device.free,
        drop=dropped.clear,
        collect=gc.collect,
    )
    stream.synchronize()


if __name__ == "__main__":
    faulthandler.dump_traceback_later(60, exit=True)
    sc.declare_kernel("fault", untouched=["open"])
    if get_backend().simulated:
        from safecopy import sim

        sim.stand_in("fault")(stand_in)
        make_failures_sticky()
    {"typed": typed, "hooked": hooked}[sys.argv[1]]({"store": 1, "trap": 2}[sys.argv[2]])
