"""A small upload that only the default stream's rules order after a download into its source."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import get_backend, session
from safecopy._submit import early_reads
from safecopy._typed.buffers import copies
from tests.gates import held
from tests.support import refused

EARLY = "its driver reads an upload of under 32 KiB at once"


def buffers(size=64):
    sevens = sc.DeviceBuffer.from_array(np.full(size, 7, np.uint8))
    return sevens, sc.HostBuffer.zeros(size, np.uint8), sc.DeviceBuffer.zeros(size, np.uint8)


def stream_pair(to_default):
    streams = sc.Stream(), sc.Stream.default()
    return streams if to_default else streams[::-1]


def pycuda_stream(stream):
    return stream._raw


@pytest.mark.parametrize("to_default", [True, False])
@pytest.mark.parametrize("earlier_runs", [0, 4], ids=["new", "repeated"])
def test_plain_pycuda_is_warned(cuda, to_default, earlier_runs):
    (sevens, host, sink), (first, second) = buffers(), stream_pair(to_default)
    array = host.array
    for _ in range(earlier_runs):
        sevens.copy_to_async(host, first).wait()
        cuda.memcpy_htod_async(sink.inner, array, pycuda_stream(second))
        sc.synchronize()
    sevens.copy_to_async(host, first)
    with pytest.warns(sc.HazardWarning, match=EARLY) as caught:
        cuda.memcpy_htod_async(sink.inner, array, pycuda_stream(second))
    (report,) = (each.message.report for each in caught)
    assert (report.kind, report.certainty) == ("read-after-write", "possible")
    assert "synchronize() before line" in report.fix and "copy_to_async" in report.first.source


@pytest.mark.parametrize("way", ["large", "busy", "event", "one stream"])
def test_an_upload_that_the_driver_orders_correctly_gets_no_warning(cuda, way):
    sevens, host, sink = buffers(early_reads.MAX_SIZE + 1 if way == "large" else 64)
    first, second = stream_pair(to_default=False)
    sevens.copy_to_async(host, second if way == "one stream" else first)
    if way == "busy":
        sink.fill_async(0, second)
    if way == "event":
        second.wait_for(first)
    cuda.memcpy_htod_async(sink.inner, host.array, pycuda_stream(second))
    assert (sink.to_array(second) == 7).all()


UPLOADS = {
    "async": lambda sink, host, stream: sink.copy_from_async(host, stream),
    "request": lambda sink, host, stream: sink.submit_upload(host, stream),
    "forgotten": lambda sink, host, stream: (
        session.tracker.forget_work_in_flight(),
        sink.copy_from_async(host, stream),
    ),
}


@pytest.mark.parametrize("size", [4, 24 << 10, 32 << 10])
@pytest.mark.parametrize("to_default", [True, False])
@pytest.mark.parametrize("earlier_runs", [0, 4], ids=["new", "repeated"])
@pytest.mark.parametrize("way", UPLOADS)
def test_a_typed_upload_gets_the_missing_order(way, earlier_runs, to_default, size):
    """The simulator never reads early, so on it only the call that adds the order is tested."""
    (sevens, host, sink), (first, second) = buffers(size), stream_pair(to_default)
    follow = copies._follow_the_default_stream
    with mock.patch.object(copies, follow.__name__, wraps=follow) as spy:
        for _ in range(earlier_runs):
            sevens.copy_to_async(host, first).wait()
            sink.copy_from_async(host, second).wait()
        host.fill(0)
        with held(first) if not get_backend().simulated else nullcontext():
            sevens.copy_to_async(host, first)
            UPLOADS[way](sink, host, second)
    assert (sink.to_array(second) == 7).all() and not session.findings
    assert spy.call_count == (size < 32 << 10)


def test_the_added_order_hides_no_race():
    (sevens, host, sink), (first, second) = buffers(), stream_pair(to_default=False)
    sevens.copy_to_async(host, first)
    sink.copy_from_async(host, second)
    with refused(sc.ReadAfterWriteError):
        host[0]
    with refused(sc.ReadAfterWriteError):
        sink.to_array(sc.Stream())
