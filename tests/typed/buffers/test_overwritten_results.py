"""A result belongs to its copy: reading a download that was overwritten is a hazard."""

import asyncio
import io
import random
import sys

import numpy as np
import pytest

import safecopy as sc
from safecopy._tracking.downloads import MAX_OVERWRITES
from tests.support import refused, run_forked

N = 8
SOURCE = """
__global__ void set_head(int *out) { out[threadIdx.x] = 2; }
__global__ void copy(int *out, const int *in) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void add(int *data) { data[threadIdx.x] += 1; }
"""


def filled(value, size=N):
    return sc.DeviceBuffer.from_array(np.full(size, value, np.int32))


def overwritten():
    return refused(sc.ReadAfterWriteError, "had overwritten it")


@pytest.fixture
def stream():
    stream = sc.Stream()
    yield stream
    sc.synchronize()


@pytest.fixture
def host():
    return sc.HostBuffer.zeros(N, np.int32)


async def awaited(work):
    return await work


WAITS = {
    "wait": lambda d, h, s: d.copy_to_async(h, s).wait,
    "copy_from": lambda d, h, s: h.copy_from_async(d, s).wait,
    "await": lambda d, h, s: (lambda p: lambda: asyncio.run(awaited(p)))(d.copy_to_async(h, s)),
    "request": lambda d, h, s: d.submit_download(s, into=h).result,
    "array": lambda d, h, s: d.submit_download(s, into=h.array).result,
}


@pytest.mark.parametrize("start", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("is_finished", [False, True])
def test_only_the_latest_download_can_be_read(host, stream, start, is_finished):
    first, second = start(filled(1), host, stream), start(filled(2), host, stream)
    if is_finished:
        stream.synchronize()
    result = first()
    with overwritten():
        result[0]
    assert second()[0] == host[0] == 2 and result.shape == (N,)


def test_the_report_names_both_copies(host, stream):
    line = sys._getframe().f_lineno
    first = filled(1).copy_to_async(host, stream)
    filled(2).copy_to_async(host, stream).wait()
    with overwritten() as caught:
        first.wait()[0]
    report = caught.value.report
    assert report.message == (
        f"the host read the result of the download at line {line + 1}, "
        f"but a download at line {line + 2} had overwritten it"
    )
    assert (report.first.line, report.second.line) == (line + 2, line + 4) and report.is_definite
    assert "`first = filled(1).copy_to_async(host, stream)`" in report.notes[-1]
    assert "`host`" in report.notes[0] and "synchronize" not in report.fix


def replay(host):
    device = filled(2, 2)
    with sc.Graph.capture() as graph:
        device.copy_to_async(host[:2], graph.stream)
    graph.replay().wait()


WRITERS = {
    "part": lambda h: filled(2, 2).copy_to_async(h[:2], sc.Stream()).wait(),
    "blocking": lambda h: filled(2, 2).copy_to(h[:2]),
    "graph": replay,
    "fill": lambda h: h[:2].fill_async(2).wait(),
    "kernel": lambda h: sc.Kernel(SOURCE, "set_head")(h, block=2, grid=1).wait(),
    "host slice": lambda h: h[:2].fill(2),
    "host elements": lambda h: [h.array.__setitem__(i, 2) for i in range(2)],
    "host indices": lambda h: h.__setitem__([1, 0], 2),
    "host ufunc": lambda h: np.add(h[:2], 1, out=h[:2]),
    "plain view": lambda h: np.asarray(h).__setitem__(slice(2), 2),
    "file": lambda h: io.BytesIO(np.int32([2, 2]).tobytes()).readinto(h[:2]),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_exactly_the_overwritten_bytes_are_refused(stream, write):
    host = sc.ManagedBuffer.zeros(N, np.int32)
    first = filled(1).copy_to_async(host, stream)
    stream.synchronize()
    write(host)
    result = first.wait()
    assert result[2] == 1 and result[2:].sum() == N - 2 and host[1] == 2
    with overwritten():
        result[1]


READERS = {
    "array": lambda r: r.array.sum(),
    "numpy": np.sum,
    "copy": np.array,
    "plain view": lambda r: np.asarray(r)[0],
    "slice": lambda r: r[1:][0],
    "row": lambda r: r.reshape(2, -1)[1].view(np.uint8)[0],
    "iteration": list,
    "printing": str,
    "to_array": lambda r: r.to_array(),
    "update": lambda r: r.__iadd__(1),
    "file": lambda r: io.BytesIO().write(r),
    "file from the array": lambda r: io.BytesIO().write(r.array),
    "upload": lambda r: filled(0).copy_from_async(r),
    "from_array": sc.DeviceBuffer.from_array,
    "adopted": lambda r: sc.HostBuffer.adopt(r.array)[0],
    "dlpack": np.from_dlpack,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_way_to_read_is_refused(host, stream, read):
    first = filled(1).copy_to_async(host, stream)
    filled(2).copy_to_async(host, stream).wait()
    with overwritten():
        read(first.wait())


def test_an_overwritten_result_can_be_reused_and_freed(host, stream):
    first = filled(1).copy_to_async(host, stream)
    filled(2).copy_to_async(host, stream).wait()
    reused = first.wait()
    reused[0] = 5
    assert reused[0] == 5
    with overwritten():
        reused[1]
    assert filled(3).copy_to_async(reused, stream).wait() is reused and reused.sum() == 3 * N
    array = reused.array
    reused.free()
    for view in host, array, first.wait():
        with refused(sc.UseAfterFreeError):
            view[0]


def test_correct_programs_get_the_buffer_itself(host, stream):
    device = filled(1)
    upload = device.copy_from_async(host, stream)
    request = device.submit_upload(host, stream)
    device.fill_async(4, stream)
    download = device.copy_to_async(host, stream)
    device.copy_from_async(host, stream).wait()
    assert upload.wait().to_array()[0] == 4 and request.result() is host
    download.wait()[0] = 9
    host[1:] += 1
    assert download.wait() is host and host[:2].tolist() == [9, 5]
    halves = host[:4], host[4:]
    both = [filled(i, 4).copy_to_async(half, stream) for i, half in enumerate(halves)]
    both[0].wait().fill(7)
    assert both[1].wait() is halves[1] and both[0].wait() is halves[0]
    with overwritten():
        download.wait()[0]


def test_a_kernel_that_reads_or_edits_a_result_does_not_overwrite_it(stream):
    host = sc.ManagedBuffer.zeros(N, np.int32)
    tail = host[4:]
    download = filled(1, 4).copy_to_async(tail, stream)
    sc.Kernel(SOURCE, "copy")(host, tail, block=4, grid=1, stream=stream).wait()
    assert download.wait() is tail
    sc.Kernel(SOURCE, "add")(tail, block=4, grid=1, stream=stream).wait()
    assert download.wait() is tail and tail[0] == 2


@pytest.mark.parametrize("roles", [{}, {"writes": [0], "reads": [1]}])
def test_a_kernel_cannot_read_an_overwritten_result_but_can_reuse_it(stream, roles):
    host, copy = sc.ManagedBuffer.zeros(N, np.int32), sc.Kernel(SOURCE, "copy", **roles)
    first = filled(1).copy_to_async(host, stream)
    filled(2).copy_to_async(host, stream).wait()
    result = first.wait()
    with overwritten():
        copy(filled(0), result, block=N, grid=1, stream=stream)
    copy(result, filled(3), block=N, grid=1, stream=stream).wait()
    assert result.sum() == 3 * N


def test_random_downloads_and_writes_agree_with_a_model(stream):
    rng, size = random.Random(1), 24
    host, device = sc.HostBuffer.zeros(size, np.int32), filled(1, size)
    writer, waiting = [None] * size, []
    for step in range(200):
        start, stop = sorted(rng.sample(range(size + 1), 2))
        stop = min(stop, start + rng.choice([2, 5, size]))
        writer[start:stop] = [step] * (stop - start)
        if rng.random() < 0.7:
            waiting.append(
                (step, start, device[start:stop].copy_to_async(host[start:stop], stream))
            )
        stream.synchronize()
        if not waiting or waiting[-1][0] != step:
            host[start:stop] = 0
        if len(waiting) > 4:
            own, offset, pending = waiting.pop(rng.randrange(len(waiting)))
            result = pending.wait()
            if writer[offset + (at := rng.randrange(len(result)))] == own:
                assert result[at] == 1
            else:
                with overwritten():
                    result[at]


def test_a_loop_of_writes_keeps_a_bounded_record(stream):
    size = 8 * MAX_OVERWRITES
    host = sc.HostBuffer.zeros(size, np.int32)
    first = filled(1, size).copy_to_async(host, stream)
    stream.synchronize()
    for i in range(size // 4):
        host[i] = 0
    assert len(first._download.overwrites) == 1
    for i in range(size // 4, size, 2):
        host[i] = 0
    assert len(first._download.overwrites) <= MAX_OVERWRITES + 1
    with overwritten():
        first.wait()[size - 2]


def test_the_fixes_for_races_warn_that_a_wait_would_lose_data(host, stream):
    advice = "Fix: give the download at line .* a buffer of its own.*not needed, call "
    filled(1).copy_to_async(host, stream)
    with refused(sc.ReadAfterWriteError, "Fix: call "):
        host[0]
    with refused(sc.WriteAfterWriteError, advice):
        filled(2).copy_to_async(host, sc.Stream())
    filled(2).copy_to_async(host, stream)
    with refused(sc.ReadAfterWriteError, advice):
        host[0]


@pytest.mark.parametrize("is_taken_again", [False, True])
def test_no_view_of_a_pools_block_outlives_its_return(stream, is_taken_again):
    pool = sc.HostPool(max_buffers=1)
    request = filled(1).reshape(2, -1).submit_download(stream, into=pool)
    result = request.result()
    views = [result[:1], result[0], result.view("u1"), result.array, np.asarray(result)]
    result.free()
    if is_taken_again:
        assert filled(2).submit_download(stream, into=pool).result()[0] == 2
    for view in [*views, request.result()]:
        for read in np.sum, np.array, io.BytesIO().write:
            with refused(sc.UseAfterFreeError):
                read(view)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--debug",)])
def test_a_run_reports_it_with_a_picture(tmp_path, flags):
    source = """
        import safecopy as sc
        s, h, d = sc.Stream(), sc.HostBuffer.zeros(4, int), sc.DeviceBuffer.zeros(4, int)
        first = d.copy_to_async(h, s)
        s.synchronize()
        h[:] = 1
        print(first.wait()[0])
    """
    done = run_forked(tmp_path, source, "--html", "out.html", *flags)
    (hazard,) = done.hazards
    assert done.returncode == 66 and "the host at line 6 had overwritten" in hazard["message"]
    assert "had overwritten" in (tmp_path / "out.html").read_text()
