"""Warnings of hazards: when they are issued, and how repeats are counted."""

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from safecopy._verdicts import kernel_conflicts
from tests.support import PRELUDE, run_forked


def test_warn_mode_reports_each_pair_of_lines_once_with_a_count(tmp_path):
    download = "cuda.memcpy_dtoh_async(h, d, s)"
    source = PRELUDE + f"{download}\nfor i in range(5): h[i]\nh[0] = 1\nprint('went on')"
    done = run_forked(tmp_path, source, "--on-hazard", "warn")
    assert (done.returncode, done.stdout) == (66, "went on\n")
    assert [(each["kind"], each["count"]) for each in done.hazards] == [
        ("read-after-write", 5),
        ("write-after-write", 1),
    ]
    assert (
        done.stderr.count("Fix:") == 2
        and "(definite, 5 times) at main.py:3 and main.py:4" in done.stderr
    )


def test_a_pageable_async_copy_is_one_advisory_for_each_line(tmp_path):
    done = run_forked(
        tmp_path,
        PRELUDE + "for _ in range(3): cuda.memcpy_htod_async(d, bytes(8), s)\ns.synchronize()",
    )
    assert done.returncode == 0
    assert [(each["kind"], each["certainty"], each["count"]) for each in done.hazards] == [
        ("pageable-copy", "advisory", 3)
    ]


@pytest.mark.parametrize("hazard", ["advisory", "warned of"])
def test_a_warning_that_is_an_error_refuses_every_time(cuda, hazard):
    sc.configure(on_hazard="warn")
    stream, device = cuda.Stream(), cuda.to_device(np.int32([7]))
    host = np.int32([0]) if hazard == "advisory" else cuda.pagelocked_zeros(1, np.int32)
    if hazard == "warned of":
        cuda.memset_d32_async(device, 7, 1, cuda.Stream())

    def attempt():
        cuda.memcpy_dtoh_async(host, device, stream)

    def is_refused_three_times():
        for _ in range(3):
            with pytest.raises(sc.HazardWarning):
                attempt()

    is_refused_three_times()
    stream.synchronize()
    assert host[0] == 0
    with pytest.warns(sc.HazardWarning) as caught:
        attempt(), attempt()
    assert len(caught) == 1
    is_refused_three_times()
    cuda.Context.synchronize()
    assert [each.count for each in session.findings.values()] == [8]


@pytest.mark.parametrize("second", ["host", pytest.param("kernel", marks=pytest.mark.nvcc)])
@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
@pytest.mark.slow
def test_a_repeated_warning_looks_at_only_a_few_earlier_accesses(second, stream, monkeypatch):
    sc.configure(on_hazard="warn")
    host, device = sc.HostBuffer.zeros(300, np.int32), sc.DeviceBuffer.zeros(1, np.int32)
    source = "__global__ void total(int *x, int n) { for (int i = 1; i < n; i++) x[0] += x[i]; }"
    total, other = sc.Kernel(source, "total", stand_in=lambda *_: None), sc.Stream()
    sizes, resolve = [], kernel_conflicts.resolve
    monkeypatch.setattr(
        kernel_conflicts, "resolve", lambda some: sizes.append(len(some)) or resolve(some)
    )
    for i in range(1, 300):
        device.copy_to_async(host[i : i + 1], stream)
        np.max(host) if second == "host" else total(host, 300, grid=1, block=1, stream=other)
    assert max(sizes) < 100 and sum(each.count for each in session.findings.values()) >= 299
