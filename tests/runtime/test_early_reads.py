"""A small upload that only the default stream puts behind the download into its source."""

import warnings

import numpy as np
import pytest

import safecopy as sc
from safecopy.runtime import early_reads
from tests.gates import held

EARLY = "its driver reads an upload of under 32 KiB at once"


def buffers(size=64):
    sevens = sc.DeviceBuffer.from_array(np.full(size, 7, np.uint8))
    return sevens, sc.HostBuffer.zeros(size, np.uint8), sc.DeviceBuffer.zeros(size, np.uint8)


def pair(to_default):
    streams = sc.Stream(), sc.Stream.default()
    return streams if to_default else streams[::-1]


@pytest.mark.parametrize("to_default", [True, False])
@pytest.mark.parametrize("earlier_runs", [0, 4], ids=["new", "repeated"])
def test_it_is_warned_of(to_default, earlier_runs):
    (sevens, host, sink), (first, second) = buffers(), pair(to_default)
    for _ in range(earlier_runs):
        sevens.copy_to_async(host, first).wait()
        sink.copy_from_async(host, second).wait()
    sevens.copy_to_async(host, first)
    with pytest.warns(sc.HazardWarning, match=EARLY) as caught:
        sink.copy_from_async(host, second)
    (report,) = (each.message.report for each in caught)
    assert (report.kind, report.certainty) == ("read-after-write", "possible")
    assert "synchronize() before line" in report.fix and "copy_to_async" in report.first.source


@pytest.mark.parametrize("way", ["large", "busy", "event", "one stream"])
def test_what_the_driver_gets_right_is_left_alone(way):
    sevens, host, sink = buffers(early_reads.MAX_SIZE + 1 if way == "large" else 64)
    first, second = pair(to_default=False)
    sevens.copy_to_async(host, second if way == "one stream" else first)
    if way == "busy":
        sink.fill_async(0, second)
    if way == "event":
        second.wait_for(first)
    sink.copy_from_async(host, second)
    assert (sink.to_array(second) == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [4, 24 << 10, 32 << 10])
def test_stale_data_never_arrives_without_a_warning(size):
    (sevens, host, sink), (first, second) = buffers(size), pair(to_default=True)
    with warnings.catch_warnings(record=True) as caught, held(first):
        warnings.simplefilter("always")
        sevens.copy_to_async(host, first)
        sink.copy_from_async(host, second)
    assert len(caught) == (size < 32 << 10)
    assert caught or (sink.to_array() == 7).all()
