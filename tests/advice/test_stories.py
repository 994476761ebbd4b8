"""Short programs, in which a comment marks each line that must get advice, and no other may.

Each is run again with all its advice followed, and must have no race and the same results.
"""

import re
import textwrap

import pytest

SET_UP = """\
import time, numpy as np, safecopy, pycuda.driver as cuda
from pycuda.driver import memcpy_htod_async as upload, memcpy_dtoh_async as download
s0, s1, s2 = cuda.Stream(), cuda.Stream(), cuda.Stream()
h, out = cuda.pagelocked_zeros(8, np.int32), cuda.pagelocked_zeros(8, np.int32)
a, b = cuda.mem_alloc(32), cuda.mem_alloc(32)
def show(array): seen.append(array.tolist())
"""
TYPED = """\
import numpy as np, safecopy as sc
s0, s1 = sc.Stream(), sc.Stream()
h, out = sc.HostBuffer.zeros(8, np.int32), sc.HostBuffer.zeros(8, np.int32)
a, b = sc.DeviceBuffer.zeros(8, np.int32), sc.DeviceBuffer.zeros(8, np.int32)
def show(buffer): seen.append(buffer.to_array().tolist())
"""
KERNELS = '''\
from pycuda.compiler import SourceModule
module = SourceModule("""
__global__ void twice(int *to, const int *from) { to[threadIdx.x] = 2 * from[threadIdx.x]; }
__global__ void talk(int *to) { if (to[0] == 99) printf("99"); }
__global__ void follow(int **table) { if (table[0]) table[0][0] = 1; }
""")
twice, talk, follow = map(module.get_function, ["twice", "talk", "follow"])
'''
# The first wait of this is needless, unless something at `{}` may need it.
ROUND_TRIP = """
    upload(a, h, s0)
    s0.synchronize(){}
    {}
    download(out, a, s0)
    s0.synchronize()
    show(out)
"""


def check(advised, story, set_up=SET_UP):
    before = advised(set_up + textwrap.dedent(story))
    lines = enumerate(before.source.splitlines(), 1)
    expected = {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}
    assert before.advice.keys() == expected.keys(), before.advice
    for number, text in expected.items():
        assert text in before.advice[number]
    if before.advice:
        after = advised(re.sub("  # .*", "", before.followed()))
        assert after.seen == before.seen
        assert len(after.results.findings) == len(before.results.findings) - len(before.advice)
    return before


STORIES = {
    "one stream needs no wait between its steps": ROUND_TRIP.format("  # remove", ""),
    "of two waits that stand in for each other, one stays": """
        download(out, a, s0)
        s0.synchronize()
        cuda.Context.synchronize()  # remove
        show(out)
    """,
    "a wait in a loop goes before the one after the loop": """
        for i in range(4):
            cuda.memset_d32_async(int(a) + 8 * i, i, 2, s0)
            download(out[2 * i : 2 * i + 2], int(a) + 8 * i, s0)
            s0.synchronize()  # remove
        s0.synchronize()
        show(out)
    """,
    "a line that was needed once stays": """
        for i in range(5):
            download(out, a, s0)
            s0.synchronize()
            out.sum() if i == 3 else None
            download(out[:1], a, s0)
            download(h, a, s0)
            cuda.Context.synchronize()
            out.sum(), h.sum()
    """,
    "a blocking copy does the waiting": """
        cuda.memset_d32_async(a, 7, 8, s0)
        cuda.Context.synchronize()  # remove
        show(cuda.from_device(a, 8, np.int32))
    """,
    "but not for a non-blocking stream": """
        s0 = cuda.Stream(1)
        cuda.memset_d32_async(a, 7, 8, s0)
        s0.synchronize()
        show(cuda.from_device(a, 8, np.int32))
    """,
    "events order a pipeline of three streams": """
        for i in range(3):
            h[:] = i
            upload(a, h, s0)
            s0.synchronize()  # s1.wait_for_event(cuda.Event().record(s0))
            cuda.memcpy_dtod_async(b, a, 32, s1)
            cuda.Context.synchronize()  # s2.wait_for_event(cuda.Event().record(s1))
            download(out, b, s2)
            s2.synchronize()
            show(out)
    """,
    "a stream waits for an event that the host waited for": """
        done = cuda.Event()
        upload(a, h, s0)
        done.record(s0)
        done.synchronize()  # s1.wait_for_event(done)
        download(out, a, s1)
        s1.synchronize()
        show(out)
    """,
    "one stream's wait replaces the context's": """
        class Model:
            def __init__(self):
                self.copies = [cuda.Stream()]
            def fetch(self):
                download(out, a, self.copies[0])
                cuda.Context.synchronize()  # with self.copies[0].synchronize()
                show(out)
        cuda.memset_d32(a, 1, 8)
        cuda.memset_d32_async(b, 1, 8, s1)
        Model().fetch()
        s1.synchronize()
    """,
    "a wait for the context that waits for one stream only is left alone": """
        download(out, a, s0)
        cuda.Context.synchronize()
        show(out)
    """,
    "an earlier event replaces a stream's wait": """
        for i in range(3):
            h[:] = i
            upload(a, h, s0)
            cuda.memcpy_dtod_async(b, a, 32, s0)
            s0.synchronize()  # record an event just after line 10
        show(cuda.from_device(b, 8, np.int32))
    """,
    "the last wait stays for the exit": """
        upload(a, h, s0)
        s0.synchronize()
    """,
    "a wait stays for a free": ROUND_TRIP.format("", "h.base.free()"),
    "a wait stays for a free by garbage collection": ROUND_TRIP.format("", "del h"),
    "a wait stays for a poll": ROUND_TRIP.format("", "assert s0.is_done()"),
    "a poll that succeeds by chance replaces no wait": """
        download(out, a, s0)
        while not s0.is_done(): pass
        s0.synchronize()
        show(out)
    """,
    "a wait stays for a pageable download, which will stop blocking once it is fixed": """
        import warnings; warnings.simplefilter("ignore")
        plain = np.zeros(8, np.int32)
        download(plain, a, s0)
        s0.synchronize()
        plain.sum()
        cuda.from_device(a, 8, np.int32)
    """,
    "a wait stays where a small upload could run too early": """
        download(h, a, None)
        cuda.Context.synchronize()
        upload(b, h, s0)
        s0.synchronize()
    """,
    "a wait stays for the time between two events": """
        start, end = cuda.Event().record(s1), cuda.Event()
        upload(a, h, s0)
        s0.synchronize()
        end.record(s1)
        end.synchronize()
        start.time_till(end)
        cuda.from_device(a, 8, np.int32)
    """,
    "a wait that covers nothing stays just before a timer": """
        cuda.Context.synchronize()
        time.perf_counter()
    """,
    "a wait between two timers' waits goes": """
        time.perf_counter()
        upload(a, h, s0)
        s0.synchronize()  # remove
        download(out, a, s0)
        s0.synchronize()
        time.perf_counter()
        show(out)
    """,
    "a wait for errors stays": """
        try:
            download(out, a, s0)
            s0.synchronize()
            show(out)
        finally:
            s0.synchronize()
    """,
    "a comment keeps a wait, and the advice counts on it": """
        download(out, a, s0)
        s0.synchronize()  # remove
        s0.synchronize() #safecopy: ignore[needless-wait]
        show(out)
    """,
    "a result that nothing was seen to read may have been read by C code": """
        download(out, a, s0)
        s0.synchronize()
        cuda.from_device(a, 8, np.int32)
    """,
    "a source that has changed unseen keeps its wait": """
        import ctypes
        from safecopy._session.operands import address_of
        for i in range(3):
            upload(a, h, s0)
            s0.synchronize()
            ctypes.memset(address_of(h), i + 1, 32)
        show(cuda.from_device(a, 8, np.int32))
    """,
    "a source that stays the same needs no wait": """
        for i in range(3):
            upload(a, h, s0)
            s0.synchronize()  # remove
        show(cuda.from_device(a, 8, np.int32))
    """,
    "another thread's wait stands in for none": """
        import threading
        download(out, a, s0)
        s0.synchronize()
        def read():
            cuda.Context.get_current() or context.push()
            s0.synchronize()
            show(out)
            context.pop()
        context = cuda.Context.get_current()
        thread = threading.Thread(target=read); thread.start(); thread.join()
    """,
    "another task's wait stands in for none": """
        import asyncio
        async def fetch():
            download(out, a, s0)
            await asyncio.sleep(0)
            s0.synchronize()
            show(out)
        async def other():
            cuda.Context.synchronize()
        async def main():
            await asyncio.gather(fetch(), other())
        asyncio.run(main())
    """,
    "looking for streams keeps no buffer alive": """
        import weakref
        def work():
            buffer = cuda.mem_alloc(4)
            alive = weakref.ref(buffer)
            s0.synchronize()  # remove
            del buffer
            assert alive() is None
        work()
    """,
}


@pytest.mark.parametrize("name", STORIES)
def test_pycuda(advised, name):
    check(
        advised,
        "cuda.memset_d32(a, 0, 8); cuda.from_device(a, 1, int)" + textwrap.dedent(STORIES[name]),
    )


@pytest.mark.parametrize(
    "line",
    [
        "time.perf_counter()",
        "time.time_ns()",
        "import datetime; datetime.datetime.now()",
        "import timeit; timeit.default_timer()",
        "import asyncio; loop = asyncio.new_event_loop(); loop.time(); loop.close()",
        "np.asarray(h)",
        "h.view(np.ndarray)",
        "h[2:].ctypes.data",
        "h.__array_interface__",
        "memoryview(h)",
        "h.data",
        "np.frombuffer(h, np.uint8)",
        "np.ndarray(8, np.int32, buffer=h)",
        "np.lib.stride_tricks.as_strided(h)",
        "np.from_dlpack(h)",
        "h.base.get_device_pointer()",
        "s1.handle",
        "safecopy.declare_access(s1, reads=[b])",
        "a.as_buffer(4)",
        pytest.param("cuda.mem_get_ipc_handle(a)", marks=pytest.mark.gpu),
        pytest.param("cuda.Event(6).ipc_handle()", marks=pytest.mark.gpu),
    ],
)
def test_a_wait_stays_for_a_timer_or_for_what_is_not_seen(advised, line):
    check(advised, ROUND_TRIP.format("", line))


def test_a_view_that_is_still_checked_keeps_no_wait(advised):
    check(advised, ROUND_TRIP.format("  # remove", "h.view(np.uint8).sum(), h.reshape(2, 4)[1]"))


def test_the_summary_says_why_there_is_no_advice(advised, monkeypatch):
    monkeypatch.setattr("safecopy._cuda.libraries.first_loaded", lambda: "torch")
    outcome = check(advised, ROUND_TRIP.format("", ""))
    assert outcome.results.coverage.unadvised == {"torch is loaded"}


def test_a_program_with_a_hazard_gets_no_advice(advised):
    race = "download(out, a, s1)\n    try: out[0]\n    except Exception: s1.synchronize()"
    outcome = check(advised, ROUND_TRIP.format("", race))
    assert outcome.results.coverage.unadvised == {"there is a hazard to fix first"}


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("kernel", "advice"), [("twice(b, a", "  # remove"), ("talk(b", ""), ("follow(b", "")]
)
def test_a_wait_stays_after_a_kernel_that_prints_or_has_an_unknown_footprint(
    advised, kernel, advice
):
    story = f"""
        cuda.memset_d32(a, 0, 8); cuda.memset_d32(b, 0, 8)
        {kernel}, block=(8, 1, 1), stream=s0)
        s0.synchronize(){advice}
        show(cuda.from_device(b, 8, np.int32))
    """
    check(advised, story, SET_UP + KERNELS)


@pytest.mark.nvcc
def test_two_kernels_that_read_the_same_memory_need_no_order(advised):
    story = """
        h[:] = 3; cuda.memcpy_htod(a, h)
        twice(b, a, block=(4, 1, 1), stream=s0)
        s0.synchronize()  # remove
        twice(np.intp(int(b) + 16), a, block=(4, 1, 1), stream=s1)
        show(cuda.from_device(b, 8, np.int32))
    """
    check(advised, story, SET_UP + KERNELS)


TYPED_STORIES = {
    "a wait whose result is not used goes": """
        pending = h.copy_to_async(a, s0)
        pending.wait()  # remove
        show(a.copy_to_async(out, s0).wait())
    """,
    "a stream waits for a pending copy": """
        pending = h.copy_to_async(a, s0)
        pending.wait()  # s1.wait_for(pending)
        with s1:
            a.copy_to_async(out, s1)
        show(out)
    """,
    "a stream waits for another": """
        a.fill_async(5, s0)
        s0.synchronize()  # s1.wait_for(s0)
        a.copy_to_async(out, s1)
        s1.synchronize()
        sc.synchronize()  # remove
        show(out)
    """,
    "a wait that lets dropped buffers be freed stays": """
        for i in range(3):
            sc.DeviceBuffer.empty(8, np.int32).fill_async(i, s0)
            s0.synchronize()
        a.to_array(s0)
    """,
    "a wait that lets a pool reuse its blocks stays": """
        pool = sc.HostPool()
        for i in range(3):
            pool.take(8, np.int32).copy_to_async(a, s0)
            s0.synchronize()
        a.to_array(s0)
    """,
    "a wait with a timeout stays": """
        a.fill_async(5, s0)
        s0.synchronize(sc.Polled(timeout=60))
        a.to_array(s0)
    """,
    "timing two events leaves the other waits open to advice": """
        start = s0.record()
        a.fill_async(5, s0)
        s0.synchronize()  # remove
        b.fill_async(5, s0)
        s0.record().milliseconds_since(start)
    """,
}


@pytest.mark.parametrize("name", TYPED_STORIES)
def test_typed(advised, name):
    check(advised, TYPED_STORIES[name], TYPED)


@pytest.mark.parametrize(
    "line",
    ["h.inner", "np.asarray(h)", "memoryview(h)", "h.array.ctypes", "h[2:].inner", "h[0] = 1"],
)
def test_a_typed_wait_stays_for_any_use_of_the_source(advised, line):
    story = "h.copy_to_async(a, s0)\ns0.synchronize(){}\n{}\na.to_array(s0)"
    check(advised, story.format("  # remove", ""), TYPED)
    check(advised, story.format("", line), TYPED)


def test_a_graphs_replays_need_no_wait_between_them(advised):
    story = """
        with sc.Graph.capture(s0) as graph:
            h.copy_to_async(a, s0)
            a.copy_to_async(b, s0)
        for i in range(3):
            h[:] = i
            graph.replay(s0)
            s0.synchronize()  # remove
            show(b.copy_to_async(out, s0).wait())
    """
    check(advised, story, TYPED)


@pytest.mark.slow
def test_the_memory_does_not_grow_with_the_run(advised):
    story = """
        import gc
        ring = cuda.pagelocked_zeros(1200, np.int32)
        for i in range(1200):
            stream, scratch = cuda.Stream(), cuda.mem_alloc(4)
            upload(scratch, ring[i : i + 1], stream)
            stream.synchronize()  # remove
            download(ring[i : i + 1], scratch, stream)
            cuda.Event().record(stream).synchronize()
            ring[i]
            if i % 100 == 99:
                gc.collect()
                seen.append(len(gc.get_objects()))
    """
    outcome = advised(SET_UP + textwrap.dedent(story))
    assert len(outcome.advice) == 1
    assert max(outcome.seen[8:]) - max(outcome.seen[:6]) < 400  # under one object for each step
