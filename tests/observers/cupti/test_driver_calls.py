"""Another library's calls to the driver. On a GPU, the driver and CUPTI are the real ones."""

import ctypes
import gc
import struct
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers.cupti import listener, subscription
from safecopy._session.state import session
from tests.observers.cupti.fake_cupti import PER_THREAD, HostFunction
from tests.observers.support import PAGE
from tests.support import in_threads

SIZE = 4 * 4 * PAGE  # bytes
NON_BLOCKING, NOT_READY = 1, 600


class Program:
    """A non-blocking stream and two buffers, made with PyCUDA."""

    def __init__(self, cuda):
        self.cuda, self.stream = cuda, cuda.Stream(NON_BLOCKING)
        self.host, self.device = cuda.pagelocked_zeros(SIZE // 4, np.int32), cuda.mem_alloc(SIZE)
        self.handle, self.address = self.stream.handle, self.host.view(np.ndarray).ctypes.data

    def upload(self, to=None, size=SIZE):
        self.cuda.memcpy_htod_async(to or self.device, self.host[: size // 4], self.stream)

    def download(self, source=None, size=SIZE):
        self.cuda.memcpy_dtoh_async(self.host[: size // 4], source or self.device, self.stream)

    def in_a_thread(self, function):
        context = self.cuda.Context.get_current()

        def in_context():
            context.push()
            try:
                function()
            finally:
                context.pop()  # PyCUDA aborts if a thread ends with a context pushed

        in_threads(in_context)


@pytest.fixture
def program(cuda, library):
    program = Program(cuda)
    yield program
    sc.synchronize()


def next_line():
    return sys._getframe(1).f_lineno + 1


def possible(match=""):
    return pytest.warns(sc.HazardWarning, match=f"(?s){match}")


# Waits


def wait_through_another_stream(library, handle):
    other = library.stream()
    library.cuStreamWaitEvent(other, library.recorded(handle), 0)
    library.cuStreamSynchronize(other)


def wait_by_a_blocking_copy(library, handle):
    library.cuStreamWaitEvent(0, library.recorded(handle), 0)
    library.cuMemcpyDtoH_v2(bytes(4), library.new("cuMemAlloc_v2", 4), 4)


def poll(library, name, *arguments):
    while library.call(name, *arguments) == NOT_READY:
        pass


WAITS = {
    "stream": lambda library, handle: library.cuStreamSynchronize(handle),
    "event": lambda library, handle: library.cuEventSynchronize(library.recorded(handle)),
    "context": lambda library, handle: library.cuCtxSynchronize(),
    "stream poll": lambda library, handle: poll(library, "cuStreamQuery", handle),
    "event poll": lambda library, handle: poll(library, "cuEventQuery", library.recorded(handle)),
    "elapsed time": lambda library, handle: poll(
        library, "cuEventElapsedTime", bytes(4), library.recorded(0), library.recorded(handle)
    ),
    "another stream": wait_through_another_stream,
    "blocking copy": wait_by_a_blocking_copy,
}


@pytest.mark.parametrize("is_debug", [False, True], ids=["default", "debug"])
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_foreign_wait_gives_order_and_lifts_the_guards(library, program, wait, is_debug):
    sc.configure(debug=is_debug)
    program.download()
    assert session.observer is not None
    wait(library, program.handle)
    ctypes.memset(program.address, 0, SIZE)
    program.host[0]
    program.upload(size=100)  # which gets a checksum in debug mode
    wait(library, program.handle)
    ctypes.memset(program.address, 1, SIZE)
    program.stream.synchronize()
    assert not session.findings


def test_a_wait_for_other_work_gives_none_and_the_report_suspects_no_unseen_wait(library, program):
    early = library.recorded(program.handle)
    program.download()
    library.cuEventSynchronize(early)
    library.cuStreamSynchronize(0)
    library.cuStreamSynchronize(library.stream())
    with pytest.raises(sc.ReadAfterWriteError) as caught:
        program.host[0]
    assert "cannot see" not in str(caught.value) and "Not checked" not in sc.summary()


def test_the_guards_close_again_after_an_unrelated_wait(library, program):
    program.download()
    library.cuStreamSynchronize(library.stream())
    with pytest.raises(sc.ReadAfterWriteError, match="page guard"):
        ctypes.string_at(program.address, SIZE)
        program.stream.synchronize()


def test_the_default_streams_follow_their_own_rules(library, program, cuda):
    blocking = cuda.Stream()
    cuda.memcpy_dtoh_async(program.host, program.device, blocking)
    library.cuStreamSynchronize(PER_THREAD)
    library.cuStreamSynchronize_ptsz(0)
    with pytest.raises(sc.ReadAfterWriteError):
        program.host[0]
    library.cuStreamSynchronize(0)
    program.host[0]

    library.cuMemcpyDtoHAsync_v2_ptsz(program.address, program.device, SIZE, 0)
    with pytest.raises(sc.ReadAfterWriteError):
        program.host[0]
    library.cuStreamSynchronize(PER_THREAD)
    program.host[0]


@pytest.mark.parametrize("is_debug", [False, True], ids=["default", "debug"])
def test_a_host_function_comes_between_its_streams_work(library, program, is_debug):
    sc.configure(debug=is_debug)
    seen = []
    read = HostFunction(lambda _: seen.append(program.host[0]))
    fill = HostFunction(lambda _: seen.append(ctypes.memset(program.address, len(seen), SIZE)))
    addresses = [ctypes.cast(each, ctypes.c_void_p).value for each in (read, fill)]
    for size in (SIZE, 100):  # a guard, and in debug mode a checksum
        program.download()
        for address in addresses:
            library.cuLaunchHostFunc(program.handle, address, 0)
        program.upload(size=size)
    library.cuStreamSynchronize(program.handle)
    program.stream.synchronize()
    assert len(seen) == 4 and not session.findings
    program.download()
    with pytest.raises(sc.ReadAfterWriteError):
        program.in_a_thread(lambda: program.host[0])


def test_a_finalizers_wait_comes_before_its_own_accesses(library, program):
    def finalizer():
        library.cuStreamSynchronize(program.handle)
        program.host[0], program.device.free()

    program.download()
    session.tracker.step_lock.run(finalizer)
    sc.synchronize()
    assert not session.findings


@pytest.mark.sim
def test_a_poll_that_finds_work_unfinished_gives_no_order(library, program):
    program.download()
    library.fake.status = NOT_READY
    library.call("cuStreamQuery", program.handle)
    with pytest.raises(sc.ReadAfterWriteError):
        program.host[0]


@pytest.mark.sim
def test_a_wait_does_not_cover_work_that_another_thread_queues_during_it(library, program):
    library.fake.during = lambda: program.in_a_thread(program.download)
    library.cuStreamSynchronize(program.handle)
    with pytest.raises(sc.ReadAfterWriteError):
        program.host[0]


def test_our_own_calls_are_not_foreign(library):
    device, host = sc.DeviceBuffer.zeros(4, np.int32), sc.HostBuffer.zeros(4, np.int32)
    stream = sc.Stream()
    pending = device.copy_to_async(host, stream)
    event = sc.Event(shared=True).record(stream)
    event._driver_event.block()  # as the waiter thread does, which gives the program no order
    with pytest.raises(sc.ReadAfterWriteError):
        host[0]
    assert session.coverage.foreign_operations == 0
    library.cuEventSynchronize(event.handle)
    host[0], pending


# Copies and memsets


def test_a_foreign_copy_is_exact_and_raises_at_the_next_checked_call(library, program):
    other, stream = library.new("cuMemAlloc_v2", SIZE), library.stream()
    program.upload(size=64)
    library.cuMemcpyDtoDAsync_v2(other, int(program.device) + 64, 64, stream)
    sc.Event().record()
    line = next_line()
    library.cuMemcpyDtoDAsync_v2(other, int(program.device) + 60, 64, stream)
    with pytest.raises(sc.ReadAfterWriteError, match="a copy by `cuMemcpyDtoDAsync`") as caught:
        sc.Event().record()
    second = caught.value.report.second
    assert (second.file, second.line, second.access) == (__file__, line, "reads bytes 60-124")


def test_a_foreign_call_by_an_installed_helper_is_reported_at_the_caller(library, program):
    helpers = {}
    source = "def copy(library, *arguments):\n    library.cuMemcpyDtoDAsync_v2(*arguments)"
    exec(compile(source, "/site-packages/helpers.py", "exec"), helpers)
    other, stream = library.new("cuMemAlloc_v2", SIZE), library.stream()
    program.upload(size=64)
    line = next_line()
    helpers["copy"](library, other, int(program.device), 64, stream)
    with pytest.raises(sc.ReadAfterWriteError) as caught:
        sc.Event().record()
    second = caught.value.report.second
    assert (second.file, second.line) == (__file__, line)
    assert (second.helper.file, second.helper.line) == ("/site-packages/helpers.py", 2)


def test_a_foreign_copy_is_in_flight_for_the_host_and_for_a_free(library, program):
    stream = library.stream()
    library.cuMemcpyAsync(program.address, program.device, 8, stream)
    program.host[2]
    with pytest.raises(sc.ReadAfterWriteError, match="a download by `cuMemcpyAsync`"):
        program.host[1]
    with pytest.raises(sc.FreeInFlightError):
        program.device.free()


def test_a_foreign_memset_of_rows_leaves_the_gaps(library, program):
    library.cuMemsetD2D32Async(program.device, 512, 0, 4, 3, library.stream())
    program.download(int(program.device) + 512 + 16, size=496)
    with pytest.raises(sc.ReadAfterWriteError, match="3 runs of 16"):
        program.download(int(program.device) + 1024 + 12, size=4)


def copy_2d(source, destination, width, height):
    """A `CUDA_MEMCPY2D`. Each end is (x, y, memory type, host, device, array, pitch)."""
    return struct.pack("16Q", *source, *destination, width, height)


def new_array(library, width, height):
    return library.new("cuArray3DCreate_v2", struct.pack("3Q3I", width, height, 0, 0x20, 1, 0))


def test_a_foreign_copy_to_a_cuda_array_reads_its_rows(library, program):
    array, stream = new_array(library, 8, 8), library.stream()
    copy = copy_2d((0, 1, 1, program.address, 0, 0, 64), (0, 0, 3, 0, 0, array, 0), 32, 2)
    library.cuMemcpy2DAsync_v2(copy, stream)
    program.host[:16] = program.host[24:32] = program.host[40:] = 1
    with pytest.raises(sc.WriteAfterReadError):
        program.host[32] = 1


def test_two_foreign_accesses_are_not_judged(library, program):
    for stream in library.stream(), library.stream():
        library.cuMemsetD8Async(program.device, 0, SIZE, stream)
        library.launch(stream, program.device)
    sc.synchronize()
    assert not session.findings and "Seen through CUPTI: 4 operations" in sc.summary()


def test_a_foreign_call_in_an_unchecked_block_is_not_reported(library, program):
    stream = library.stream()
    program.upload()
    with sc.unchecked():
        library.cuMemsetD8Async(program.device, 0, SIZE, stream)
    sc.Event().record()
    library.cuMemsetD8Async(program.device, 0, SIZE, stream)
    with pytest.raises(sc.WriteAfterWriteError), sc.unchecked():
        sc.Event().record()


def test_a_fix_uses_only_names_from_the_line_of_the_foreign_call(library, program):
    def clear(target):
        library.cuMemsetD8Async(target, 0, SIZE, 0)

    program.upload()
    clear(program.device)
    with pytest.raises(sc.WriteAfterWriteError) as caught:
        sc.Event().record()
    assert "program" not in caught.value.report.fix.partition(" before ")[0].partition("call")[2]


def test_a_buffer_is_exported_without_the_librarys_own_stream(library):
    device, stream = sc.DeviceBuffer.zeros(4, np.int32), sc.Stream()
    sc.synchronize()
    theirs = library.stream()
    library.launch(theirs, device.address)
    assert device.__cuda_array_interface__["stream"] is None
    library.cuStreamSynchronize(theirs)
    device.fill_async(1, stream)
    library.cuStreamWaitEvent(theirs, library.recorded(stream.handle), 0)
    library.launch(theirs, device.address)
    assert device.__cuda_array_interface__["stream"] == stream.handle


def test_captured_work_does_not_run(library, program):
    stream = library.stream()
    program.upload()
    library.cuStreamBeginCapture_v2(stream, 2)
    library.cuMemsetD8Async(program.device, 0, SIZE, stream)
    library.launch(stream, program.device)
    library.cuStreamEndCapture(stream, bytes(8))
    sc.synchronize()
    assert not session.findings


# Memory


def test_foreign_memory_is_tracked_until_it_is_freed(library, program, cuda, monkeypatch):
    for name in ("torch", "cupy", "jax"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    memory = library.new("cuMemAlloc_v2", SIZE)
    with pytest.raises(sc.OutOfBoundsError):
        program.upload(memory + 4)
    program.upload(memory)
    with pytest.raises(sc.WriteAfterWriteError):
        cuda.memset_d8_async(memory, 0, 4, cuda.Stream())
    library.cuMemFree_v2(memory)
    with pytest.raises(sc.FreeInFlightError, match="`cuMemFree`"):
        program.stream.synchronize()
    with pytest.raises(sc.UseAfterFreeError):
        program.upload(memory)


def test_a_caching_allocators_free_is_only_an_advisory(library, program, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", sys)
    memory = library.new("cuMemAlloc_v2", SIZE)
    program.upload(memory)
    library.cuMemFree_v2(memory)
    with pytest.warns(sc.HazardWarning) as caught:
        program.stream.synchronize()
    assert caught[0].message.report.certainty == "advisory"


def test_foreign_page_locked_memory_is_checked_to_the_byte(library, program, cuda):
    address = library.new("cuMemHostAlloc", 64, 0)
    array = np.ctypeslib.as_array((ctypes.c_int32 * 16).from_address(address))
    cuda.memcpy_htod_async(program.device, array[:8], program.stream)
    array[8] = 1
    with pytest.raises(sc.WriteAfterReadError):
        array[7] = 1


def test_an_array_is_ordinary_again_once_it_is_unregistered(library, program, cuda):
    array = np.zeros(SIZE, np.uint8)
    library.cuMemHostRegister_v2(array.ctypes.data, SIZE, 0)
    cuda.memcpy_htod_async(program.device, array, program.stream)
    with pytest.raises(sc.WriteAfterReadError):
        array[0] = 1
    program.stream.synchronize()
    library.cuMemHostUnregister(array.ctypes.data)
    array[0] = 1
    cuda.memcpy_htod(program.device, array)


@pytest.mark.sim
def test_a_free_does_not_touch_another_threads_new_allocation(library, program, cuda):
    address, later = library.new("cuMemAlloc_v2", SIZE), []

    def allocate_the_same_address():
        while len(later) < 1000 and address not in map(int, later[-1:]):
            later.append(cuda.mem_alloc(SIZE))

    library.fake.during = lambda: program.in_a_thread(allocate_the_same_address)
    library.cuMemFree_v2(address)
    assert int(later[-1]) == address
    program.upload(later[-1])
    sc.synchronize()


@pytest.mark.sim
def test_an_arrays_handle_may_be_reused_unseen(library, program):
    array = new_array(library, 8, 8)
    for side in (8, 16):
        library.fake.arrays[array] = struct.pack("3Q3I", side, side, 0, 0x20, 1, 0)
        ends = (0, 0, 2, 0, int(program.device), 0, 0), (0, 0, 3, 0, 0, array, 0)
        library.cuMemcpy2DAsync_v2(copy_2d(*ends, 4 * side, side), 0)
        sc.synchronize()
    assert not session.findings


# Kernels


def test_a_foreign_kernel_is_a_possible_hazard_at_its_first_line(library, program):
    stream = library.stream()
    program.upload()
    line = next_line()
    library.launch(stream, 0, program.device)
    library.launch(stream, program.device)
    with possible("kernel `example::scale` may have updated.*declare_access") as caught:
        program.stream.synchronize()
    [report] = (each.message.report for each in caught)
    assert (report.kind, report.certainty) == ("read-after-write", "possible")
    assert report.second.line == line


def test_a_foreign_kernel_is_in_flight_from_its_address_on(library, program):
    stream = library.stream()
    library.launch(stream, int(program.device) + 64)
    line = next_line()
    library.launch(stream, int(program.device) + 64)
    program.download(size=64)
    with possible() as caught:
        program.download(int(program.device) + 128, size=4)
    assert caught[0].message.report.first.line == line
    program.stream.synchronize()
    with possible("may have freed"):
        program.device.free()


def test_an_ordered_foreign_kernel_is_no_hazard(library, program):
    stream = library.stream()
    for _ in range(3):
        program.upload()
        library.cuStreamWaitEvent(stream, library.recorded(program.handle), 0)
        library.launch(stream, program.device)
        library.cuStreamWaitEvent(program.handle, library.recorded(stream), 0)
        program.download()
    program.stream.synchronize()
    assert not session.findings


def test_other_arrays_in_a_librarys_block_are_no_hazard(library, program):
    block, stream = library.new("cuMemAlloc_v2", 2 * SIZE), library.stream()
    program.upload(block + 512)
    library.launch(stream, block, block + 512 + SIZE)
    sc.Event().record()
    library.launch(stream, block + 1024)
    with possible():
        sc.Event().record()


@pytest.mark.sim
@pytest.mark.parametrize(("layout", "expected"), [("D-H-H", 1), ("H-HD-", 1), ("-HD-H", 0)])
def test_an_old_address_in_an_unused_part_of_a_struct_is_skipped(
    library, program, layout, expected
):
    words = {"D": int(program.device), "H": (1 << 47) - 4096, "-": 7}
    value = (ctypes.c_uint64 * 5)(*map(words.get, layout))
    kernel = library.fake.new_kernel("with_a_struct", [ctypes.sizeof(value)])
    program.upload()
    library.cuLaunchKernel(kernel, 0, 0, 0, 0, 0, struct.pack("Q", ctypes.addressof(value)), 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sc.synchronize()
    assert len(session.findings) == expected


@pytest.mark.sim
@pytest.mark.parametrize(("words", "expected"), [(4, 1), (200, 0)])
def test_a_page_locked_address_counts_only_in_a_short_struct(library, program, words, expected):
    value = (ctypes.c_uint64 * words)(7, program.host.ctypes.data)
    kernel = library.fake.new_kernel("with_a_struct", [ctypes.sizeof(value)])
    program.upload()
    library.cuLaunchKernel(kernel, 0, 0, 0, 0, 0, struct.pack("Q", ctypes.addressof(value)), 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sc.synchronize()
    assert len(session.findings) == expected


def test_a_declaration_replaces_the_guess(library, program, cuda):
    stream = cuda.Stream()
    sc.declare_access(stream, reads=[program.device])
    library.launch(stream.handle, program.device)
    program.download()
    with pytest.raises(sc.WriteAfterReadError):
        program.upload()
    assert len(session.findings) == 1


@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("body", "expected"), [("*out = tex1Dfetch<float>(image, 0);", 1), ("*out = image;", 0)]
)
def test_a_kernel_may_read_the_memory_behind_its_texture(library, program, cuda, body, expected):
    from pycuda.compiler import SourceModule

    source = f"__global__ void k(float *out, cudaTextureObject_t image) {{ {body} }}"
    if library.fake:
        sc.sim.stand_in("k")(lambda *_, **__: None)
    kernel, out = SourceModule(source).get_function("k"), cuda.mem_alloc(4)
    resource = struct.pack("2Q2IQ", 2, int(program.device), 0x20, 1, SIZE).ljust(144, b"\0")
    texture = library.new("cuTexObjectCreate", resource, bytes(128), 0)
    kernel(out, np.uint64(texture), block=(1, 1, 1), stream=cuda.Stream())
    program.upload()
    library.cuTexObjectDestroy(texture)
    sc.synchronize()
    assert [each.report.certainty for each in session.findings.values()] == ["possible"] * expected


@pytest.mark.gpu
def test_pycudas_cuda_arrays_are_the_librarys_too(library, program, cuda):
    shape = cuda.ArrayDescriptor()
    shape.width = shape.height = 8
    shape.format, shape.num_channels = cuda.array_format.FLOAT, 1
    array = cuda.Array(shape)
    theirs = copy_2d(
        (0, 0, 2, 0, int(program.device), 0, 32), (0, 4, 3, 0, 0, array.handle, 0), 32, 4
    )
    library.cuMemcpy2DAsync_v2(theirs, library.stream())
    copy = cuda.Memcpy2D()
    copy.set_src_array(array)
    copy.set_dst_host(program.host)
    copy.width_in_bytes, copy.dst_pitch, copy.height = 32, 32, 4
    copy(program.stream)
    copy.src_y = 1
    with pytest.raises(sc.ReadAfterWriteError, match="a CUDA array of 256 bytes"):
        copy(program.stream)
    sc.synchronize()


# What cannot be seen


@pytest.mark.sim
def test_after_an_overflow_no_claim_rests_on_the_lost_records(library, program):
    def fill_the_queue():
        addresses = (ctypes.c_uint64 * 500)(*[library.new("cuMemAlloc_v2", 8)] * 500)
        kernel = library.fake.new_kernel("many", [ctypes.sizeof(addresses)])
        parameters = struct.pack("Q", ctypes.addressof(addresses))
        for _ in range(2**21 // 500):
            library.cuLaunchKernel(kernel, 0, 0, 0, 0, 0, parameters, 0)
        library.cuStreamSynchronize(program.handle)

    program.download()
    # The main thread would empty the queue in time, if it were not waiting for this one.
    program.in_a_thread(fill_the_queue)
    ctypes.memset(program.address, 0, SIZE)
    program.host[0]
    assert "the queue for them overflowed" in sc.summary() and not session.findings
    program.download()
    with pytest.raises(sc.ReadAfterWriteError):
        program.host[0]


def wait_for_a_value(library, program):
    library.cuStreamWaitValue32_v2(library.stream(), program.device, 1)


def capture_an_external_event(library, program):
    stream = library.stream()
    library.cuStreamBeginCapture_v2(stream, 2)
    library.cuEventRecordWithFlags(library.new("cuEventCreate", 0), stream, 1)
    library.cuStreamEndCapture(stream, bytes(8))


@pytest.mark.sim
@pytest.mark.parametrize("order", [wait_for_a_value, capture_an_external_event])
def test_after_order_that_cannot_be_followed_a_race_is_only_possible(library, program, order):
    order(library, program)
    program.download()
    library.cuGraphLaunch(1, 0)
    with possible("may be ordered in a way that safecopy cannot follow"):
        program.host[0]
    assert "so later races are only possible" in sc.summary()
    assert "accesses of another library's `cuGraphLaunch`" in sc.summary()
    assert session.coverage.guarded_transfers == 0


@pytest.mark.slow
def test_memory_stays_flat(library, program):
    stream, block = library.stream(), library.new("cuMemAlloc_v2", SIZE)

    def use_after(passes):
        for count in range(passes):
            library.launch(stream, program.device, block + count % 64)
            library.cuEventDestroy_v2(library.recorded(stream))
            library.cuMemsetD8Async(block, 0, 4, stream)
        sc.summary(), gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = use_after(2_000), use_after(8_000)
    finally:
        tracemalloc.stop()
    assert late - early < 500_000 and "overflowed" not in sc.summary()


@pytest.mark.sim
@pytest.mark.parametrize(
    ("end", "remedy"),
    [
        (lambda library: sc.configure(cupti=False), "`cupti` is false; set it to true"),
        (lambda library: library.fake.cuptiUnsubscribe(None), "a profiler has ended"),
    ],
)
def test_without_cupti_the_report_says_how_to_get_it(library, program, end, remedy):
    end(library)
    assert remedy in sc.summary()
    program.download()
    with pytest.raises(sc.ReadAfterWriteError, match=f"through CUPTI, but .*{remedy}"):
        program.host[0]
    assert session.coverage.guarded_transfers == 0
    assert library.fake.callback is None


@pytest.mark.sim
def test_cupti_has_only_one_subscriber(library):
    with pytest.raises(subscription.CannotListenError, match="a profiler"):
        listener.Listener(library.fake, library.fake)
