"""The programs whose steps are timed. Each function does its set-up, and returns one step.

All are free of races. A step repeats the previous step's arguments only where a real program would.
"""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule

SOURCE = """
__global__ void diffuse(float *after, float *before, float time, int n) {
    for (int i = 1 + blockIdx.x * blockDim.x + threadIdx.x; i < n - 1; i += gridDim.x * blockDim.x)
        after[i] = (before[i - 1] + before[i] + before[i + 1]) / 3 + 1e-9f * time;
}
__global__ void clip(float *samples, int start, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) samples[start + i] = fminf(samples[start + i], 1);
}
"""
BLOCK = 256, 1, 1
WINDOW = 1024  # elements in a small copy: 4 KiB
PERIOD = 100_003  # steps before an offset or a length repeats


@dataclass(frozen=True)
class Program:
    make: Callable
    batch: int  # steps between two waits of the whole context, which are not timed
    plain: Callable


PROGRAMS = {}


def program(batch, plain=None):
    """Register a program. For a typed one, `plain` does the same work without safecopy."""

    def register(make):
        PROGRAMS[make.__name__] = Program(make, batch, plain or make)
        return make

    return register


@cache
def module():
    return SourceModule(SOURCE)


def pinned(size):
    return cuda.pagelocked_zeros(size, np.float32)


def on_device(size):
    memory = cuda.mem_alloc(4 * size)
    cuda.memset_d32(memory, 0, size)
    cuda.Context.synchronize()
    return memory


def clip_launcher():
    clip = module().get_function("clip")

    def launch(samples, start, count, stream=None):
        grid = -(-count // BLOCK[0]), 1
        clip(samples, np.int32(start), np.int32(count), grid=grid, block=BLOCK, stream=stream)

    return launch


@program(200)
def same_upload():
    """One 4 KiB upload, the same each time."""
    host, device, stream = pinned(WINDOW), on_device(WINDOW), cuda.Stream()
    return lambda _: cuda.memcpy_htod_async(device, host, stream)


@program(200)
def sliding_upload():
    """A 4 KiB window that moves along a signal, uploaded to the same place in a mirror of it."""
    host, mirror, stream = pinned(PERIOD + WINDOW), on_device(PERIOD + WINDOW), cuda.Stream()

    def step(number):
        at = number * 7 % PERIOD
        cuda.memcpy_htod_async(int(mirror) + 4 * at, host[at : at + WINDOW], stream)

    return step


@program(100)
def heat_equation():
    """A stencil from one field to the other, with the time as an argument."""
    n, diffuse, stream = 50_000, module().get_function("diffuse"), cuda.Stream()
    fields = on_device(n), on_device(n)

    def step(number):
        after, before = fields[number % 2], fields[1 - number % 2]
        time = np.float32(number)
        diffuse(after, before, time, np.int32(n), grid=(64, 1), block=BLOCK, stream=stream)

    return step


@program(100)
def prepared_launch():
    """The same stencil through `prepared_async_call`, which is PyCUDA's quickest launch."""
    n, diffuse, stream = 50_000, module().get_function("diffuse").prepare("PPfi"), cuda.Stream()
    fields = on_device(n), on_device(n)

    def step(number):
        after, before = fields[number % 2], fields[1 - number % 2]
        diffuse.prepared_async_call((64, 1), BLOCK, stream, after, before, number, n)

    return step


@program(100)
def sliding_launch():
    """A launch on a new part of an array, of a new length."""
    samples, stream, clip = on_device(PERIOD + 2 * WINDOW), cuda.Stream(), clip_launcher()
    return lambda number: clip(samples, number * 7 % PERIOD, WINDOW + number % 997, stream)


@program(30)
def serving():
    """Copy a 512 KiB request into page-locked memory, upload, launch, download, wait and read."""
    request, stream, clip = np.ones(1 << 17, np.float32), cuda.Stream(), clip_launcher()
    staging, reply, device = pinned(request.size), pinned(WINDOW), on_device(request.size)

    def step(_):
        staging[:] = request
        cuda.memcpy_htod_async(device, staging, stream)
        clip(device, 0, request.size, stream)
        cuda.memcpy_dtoh_async(reply, device, stream)
        stream.synchronize()
        reply.max()

    return step


@program(10)
def power_iteration():
    """GPUArray arithmetic with temporaries from a pool, and a norm that the host reads."""
    from pycuda import gpuarray, tools

    allocate = tools.DeviceMemoryPool().allocate
    diagonal = gpuarray.to_gpu(np.linspace(1, 2, 50_000, dtype=np.float32), allocator=allocate)
    vector = diagonal.copy()

    def step(number):
        nonlocal vector
        image = diagonal * vector + vector * np.float32(1 / (1 + number))
        square = float(gpuarray.dot(image, image, allocator=allocate).get())
        vector = image * np.float32((1 + abs(square)) ** -0.5)

    return step


@program(30)
def uneven_batches():
    """Four streams share two arrays. A batch, of 80 to 470 KiB, makes a round trip."""
    share, streams, clip = 1 << 17, [cuda.Stream() for _ in range(4)], clip_launcher()
    host, device = pinned(4 * share), on_device(4 * share)

    def step(number):
        stream, start = streams[number % 4], number % 4 * share
        batch = host[start : start + batch_length(number)]
        stream.synchronize()
        batch.fill(number)
        cuda.memcpy_htod_async(int(device) + 4 * start, batch, stream)
        clip(device, start, batch.size, stream)
        cuda.memcpy_dtoh_async(batch, int(device) + 4 * start, stream)

    return step


def batch_length(number):
    return 20_000 + number * 7919 % PERIOD


@program(20)
def video_frames():
    """1 MiB frames pass through three streams, with new events between. Two are in flight."""
    size, clip = 1 << 18, clip_launcher()
    upload, compute, download = cuda.Stream(), cuda.Stream(), cuda.Stream()
    frames, devices = [pinned(size) for _ in "ab"], [on_device(size) for _ in "ab"]
    arrivals = [cuda.Event(), cuda.Event()]

    def step(number):
        frame, device = frames[number % 2], devices[number % 2]
        arrivals[number % 2].synchronize()
        frame[:] = frame[0] + 1
        cuda.memcpy_htod_async(device, frame, upload)
        compute.wait_for_event(cuda.Event().record(upload))
        clip(device, 0, size, compute)
        download.wait_for_event(cuda.Event().record(compute))
        cuda.memcpy_dtoh_async(frame, device, download)
        arrivals[number % 2] = cuda.Event().record(download)

    return step


@program(60)
def image_tiles():
    """2-D copies of 32 x 32 tiles, at new places. Two streams take half of the columns each."""
    side, streams = 1024, (cuda.Stream(), cuda.Stream())
    image, device = pinned((side, side)), on_device(side * side)

    def step(number):
        copy = cuda.Memcpy2D()
        copy.set_src_host(image)
        copy.set_dst_device(device)
        copy.src_pitch = copy.dst_pitch = 4 * side
        copy.src_x_in_bytes = copy.dst_x_in_bytes = 4 * (number % 2 * 512 + number * 13 % 479)
        copy.src_y = copy.dst_y = number * 29 % 991
        copy.width_in_bytes, copy.height = 4 * 32, 32
        copy(streams[number % 2])

    return step


@program(30)
def default_stream():
    """No streams and ordinary arrays: a blocking upload, a launch and a blocking download."""
    data, device, clip = np.ones(4 * WINDOW, np.float32), on_device(4 * WINDOW), clip_launcher()

    def step(number):
        cuda.memcpy_htod(device, data)
        clip(device, number % WINDOW, 3 * WINDOW)
        cuda.memcpy_dtoh(data, device)

    return step


@program(20)
def allocation_churn():
    """Allocate a new size, clear it, launch on it, wait and free it."""
    stream, clip = cuda.Stream(), clip_launcher()
    resident = on_device(WINDOW)  # without this, the driver maps and unmaps pages at every step

    def step(number, resident=resident):
        count = WINDOW + number % 9973
        scratch = cuda.mem_alloc(4 * count)
        cuda.memset_d32_async(scratch, 0, count, stream)
        clip(scratch, 0, count, stream)
        stream.synchronize()
        scratch.free()

    return step


@program(2)
def four_threads():
    """Each thread has a stream, in which it makes ten uploads and ten launches, and then waits."""
    pool, clip = ThreadPoolExecutor(4), clip_launcher()
    owned = [(pinned(2 * WINDOW), on_device(WINDOW), cuda.Stream()) for _ in range(4)]

    def work(number, host, device, stream):
        pycuda.autoinit.context.push()
        try:
            for each in range(10 * number, 10 * number + 10):
                cuda.memcpy_htod_async(device, host[each % WINDOW :][:WINDOW], stream)
                clip(device, 0, 1 + each % WINDOW, stream)
            stream.synchronize()
        finally:
            cuda.Context.pop()

    def step(number):
        for task in [pool.submit(work, number, *each) for each in owned]:
            task.result()

    return step


@program(1000)
def element_beside_a_download():
    """`host[0]`, while a download writes the other half of the array."""
    host, device, stream = pinned(8 * WINDOW), on_device(4 * WINDOW), cuda.Stream()

    def step(number):
        if not number % 1000:
            cuda.memcpy_dtoh_async(host[4 * WINDOW :], device, stream)
        host[0]

    return step


@program(1000)
def idle_slice():
    """`host[a:b]`, with nothing in flight."""
    host = pinned(WINDOW)
    return lambda number: host[number & 511 : 600]


@program(1000)
def idle_ufunc():
    """`host + 1` on 16 elements, with nothing in flight."""
    host = pinned(16)
    return lambda _: host + 1


@program(1000)
def idle_assignment():
    """`plain[:] = host` on 16 elements, with nothing in flight."""
    host, plain = pinned(16), np.zeros(16, np.float32)
    return lambda _: operator.setitem(plain, slice(None), host)


@program(1000)
def idle_conversion():
    """`np.asarray(host)`, with nothing in flight."""
    host = pinned(16)
    return lambda _: np.asarray(host)


@program(1000)
def idle_view():
    """`view[0]` on the result of `np.asarray(host)`, with nothing in flight."""
    view = np.asarray(pinned(16))
    return lambda _: view[0]


@program(1000)
def unrelated_store():
    """`plain[0] = 1` on an ordinary array, in a program that has such a view."""
    plain, view = np.zeros(16, np.float32), np.asarray(pinned(16))

    def step(_, keep_alive=view):
        plain[0] = 1

    return step


def typed():
    """Import safecopy on demand, so that the plain figures come from a process without it."""
    import safecopy

    return safecopy


def typed_kernel(name):
    return typed().Kernel(SOURCE, name, stand_in=lambda *_: None)


def typed_pair(size):
    sc = typed()
    return sc.HostBuffer.zeros(size, np.float32), sc.DeviceBuffer.zeros(size, np.float32)


@program(200, plain=same_upload)
def typed_same_upload():
    (host, device), stream = typed_pair(WINDOW), typed().Stream()
    return lambda _: device.copy_from_async(host, stream)


@program(200, plain=sliding_upload)
def typed_sliding_upload():
    """The time includes that of making both slices."""
    (host, mirror), stream = typed_pair(PERIOD + WINDOW), typed().Stream()

    def step(number):
        at = number * 7 % PERIOD
        mirror[at : at + WINDOW].copy_from_async(host[at : at + WINDOW], stream)

    return step


@program(100, plain=sliding_launch)
def typed_sliding_launch():
    _, samples = typed_pair(PERIOD + 2 * WINDOW)
    stream, clip = typed().Stream(), typed_kernel("clip")

    def step(number):
        count = WINDOW + number % 997
        clip(samples, number * 7 % PERIOD, count, grid=-(-count // 256), block=256, stream=stream)

    return step


@program(30, plain=uneven_batches)
def typed_uneven_batches():
    share, streams, clip = 1 << 17, [typed().Stream() for _ in range(4)], typed_kernel("clip")
    host, device = typed_pair(4 * share)

    def step(number):
        stream, start, count = streams[number % 4], number % 4 * share, batch_length(number)
        batch, mirror = host[start : start + count], device[start : start + count]
        stream.synchronize()
        batch.fill(number)
        mirror.copy_from_async(batch, stream)
        clip(mirror, 0, count, grid=-(-count // 256), block=256, stream=stream)
        mirror.copy_to_async(batch, stream)

    return step


def unchecked_graph_replay():
    """PyCUDA has no graphs. Work that is captured unchecked is unchecked at each replay."""
    return graph_replay(typed().unchecked())


@program(20, plain=unchecked_graph_replay)
def graph_replay(capturing=None):
    """Fill an input, replay an upload, ten launches and a download, wait, and read the result."""
    sc, diffuse = typed(), typed_kernel("diffuse")
    (host, one), (result, other), stream = typed_pair(WINDOW), typed_pair(WINDOW), sc.Stream()
    with capturing or nullcontext(), sc.Graph.capture(stream) as graph:
        one.copy_from_async(host, stream)
        for after, before in [(other, one), (one, other)] * 5:
            diffuse(after, before, 0.0, WINDOW, grid=4, block=256, stream=stream)
        one.copy_to_async(result, stream)

    def step(number):
        host.fill(number)
        graph.replay(stream).wait()
        result[0]

    return step
