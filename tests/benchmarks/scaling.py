"""Programs whose cost per call must not grow. Each yields after its set-up and after each call."""

import os
import warnings
from itertools import count

import numpy as np
import pycuda.driver as cuda
from programs import BLOCK, WINDOW, module, on_device, pinned, typed, typed_pair


def mixed_calls(wait_every):
    """A PyCUDA upload, a launch and a typed upload, none with the arguments of an earlier one."""
    room, diffuse, stream = 400_000, module().get_function("diffuse"), cuda.Stream()
    host, mirror = pinned(room + WINDOW), on_device(room + WINDOW)
    (typed_host, typed_mirror), typed_stream = typed_pair(room + WINDOW), typed().Stream()
    fields, n = [on_device(WINDOW), on_device(WINDOW)], np.int32(WINDOW)
    yield
    for number in count():
        window = slice(number % room, number % room + WINDOW)
        cuda.memcpy_htod_async(int(mirror) + 4 * window.start, host[window], stream)
        yield
        diffuse(*fields, np.float32(number), n, grid=(4, 1), block=BLOCK, stream=stream)
        fields.reverse()
        yield
        typed_mirror[window].copy_from_async(typed_host[window], typed_stream)
        yield
        if wait_every and not number % wait_every:
            stream.synchronize()
            typed_stream.synchronize()


def calls_with_waits():
    return mixed_calls(wait_every=30)


def calls_with_no_wait():
    return mixed_calls(wait_every=None)


def chain_of_streams():
    """Each new stream waits for the last one's event, and writes the same memory."""
    device, event = on_device(WINDOW), cuda.Event()
    while True:
        yield
        stream = cuda.Stream()
        stream.wait_for_event(event)
        cuda.memset_d32_async(device, 1, WINDOW, stream)
        event = cuda.Event().record(stream)


def readers_of_one_source():
    """Each new stream uploads the same array to a place of its own."""
    host, device, streams = pinned(16), on_device(16 * 100_000), []
    for number in count():
        yield
        streams.append(cuda.Stream())
        cuda.memcpy_htod_async(int(device) + 64 * number, host, streams[-1])


def one_race_in_warn_mode():
    """The host reads a whole array, to which ever more downloads are in flight."""
    sc = typed()
    sc.configure(on_hazard="warn")
    warnings.simplefilter("ignore", sc.HazardWarning)
    host, device, stream = pinned(32_768), on_device(1), cuda.Stream()
    for number in count():
        yield
        cuda.memcpy_dtoh_async(host[number : number + 1], device, stream)
        host.max()


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
