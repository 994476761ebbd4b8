"""Replays the driver calls that record.py saw PyTorch and CuPy make on a GPU."""

import ctypes
import json
import struct
from pathlib import Path

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers.cupti.driver_calls import CALLS, split_name
from safecopy._session.state import session

pytestmark = [pytest.mark.sim, pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")]

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
SIZE = 64 * 64 * 4
# For each scenario after an upload to its buffer: the certainty of its hazard and what the report
# calls it, and whether the host has then waited for the upload.
EXPECTED = {
    "torch: sum": ("possible", "`at::native::reduce_kernel`", False),
    "torch: matrix product": ("possible", "`sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_", False),
    "torch: concatenation": ("possible", "`at::native::CatArrayBatchedCopy", False),
    "torch: copy": ("definite", "a copy by `cuMemcpyDtoDAsync`", False),
    "torch: other tensors": (None, None, False),
    "torch: wait_stream, then sum": (None, None, True),
    "torch: sum in the stream": (None, None, False),
    "torch: synchronize": (None, None, True),
    "cupy: ufunc": ("possible", "`cupy_sin__float32_float32`", False),
    "cupy: fft": ("possible", "`vector_fft_r2c`", False),
    "cupy: get in the stream": (None, None, True),
    "cupy: event": (None, None, True),
}


def replay(calls, library, buffer, stream):
    kept, handles = [], {"stream": stream.handle}
    memory = {"buffer": int(buffer), "library": library.new("cuMemAlloc_v2", 1 << 20)}

    def word(value):
        if isinstance(value, dict):
            words = [word(each) for each in value["to"]]
            kept.append(ctypes.create_string_buffer(struct.pack(f"{len(words)}Q", *words)))
            return ctypes.addressof(kept[-1])
        return memory[value[0]] + value[1] if isinstance(value, list) else handles.get(value, value)

    for call in calls:
        parameters = CALLS[split_name(call["name"])[0]].parameters
        arguments = dict(enumerate(map(word, call["arguments"])))
        if "kernel" in call:
            arguments[parameters.index("function")] = library.fake.new_kernel(**call["kernel"])
        if "context" in parameters:
            arguments[0] = 0  # the current one
        library.fake.status = call["status"]
        library.call(call["name"], *arguments.values())


@pytest.mark.parametrize("scenario", sorted(RECORDED.keys() - {"versions"}))
def test_a_recorded_scenario(library, cuda, scenario):
    certainty, noun, has_waited = EXPECTED[scenario]
    host, buffer, stream = (
        cuda.pagelocked_zeros(SIZE, np.uint8),
        cuda.mem_alloc(SIZE),
        cuda.Stream(1),
    )
    cuda.memcpy_htod_async(buffer, host, stream)
    replay(RECORDED[scenario], library, buffer, stream)
    sc.summary()
    reports = [each.report for each in session.findings.values()]
    assert [each.certainty for each in reports] == [certainty] * bool(certainty)
    for report in reports:
        assert noun in report.message and report.second.file == __file__
    assert bool(session.tracker.in_flight(host._safecopy, host._safecopy.region)) != has_waited
    sc.synchronize()
