"""Mistakes that are planted in an asyncio pipeline, one at a time."""

import runpy
from pathlib import Path

import pytest

from tests.static.support import flagged

PIPELINE = Path(__file__).with_name("asyncio_pipeline.py")
SOURCE = PIPELINE.read_text()

# The right text, the wrong text, and the start of a line that must then be reported.
MISTAKES = {
    "a staging buffer is refilled": ("await loading", "pass", "staging.fill(layer)"),
    "a stream does not wait": ("self.download.wait_for(uploaded)", "pass", "slot.downloaded ="),
    "the consumer does not wait": ("await slot.downloaded", "pass", "await self.sink.publish(slot"),
    "the consumer awaits the upload": (
        "slot.downloaded = slot.device",
        "slot.downloaded = uploaded; slot.device",
        "await self.sink.publish(slot",
    ),
    "a frame is cleared behind a gate": (
        "await self.running.wait()",
        "await self.running.wait(); slot.frame.fill(0)",
        "await self.running.wait()",
    ),
    "a pooled buffer is read early": ("await copying", "pass", "return float(pixels[0])"),
    "a cancellation skips the wait": ("self.download.synchronize()", "pass", "scratch.fill(0)"),
    "a free follows a timeout": (
        "probe.free_when_done()\n            return False",
        "pass\n            pass",
        "probe.free()",
    ),
    "a read follows asyncio's timeout": ('return b""', "pass", "return out.array"),
    "gather lacks a copy": ("gather(first, second)", "gather(first)", "return float(np.abs"),
    "a result is overwritten": ("copy_to_async(new,", "copy_to_async(old,", "return float(np.abs"),
    "a cancelled task has no scope": ("async with stream:", "if True:", "shadow.free()"),
    "tasks share a buffer": (
        "export(weights, right)",
        "export(weights, left)",
        "return float(np.sum",
    ),
}


def test_the_pipeline_is_clean(tmp_path):
    assert flagged(tmp_path, SOURCE) == []


def test_the_pipeline_runs_with_no_hazard(capsys):
    runpy.run_path(str(PIPELINE), run_name="__main__")
    assert "4 4.0" in capsys.readouterr().out


@pytest.mark.parametrize("title", MISTAKES)
def test_a_mistake_is_found(title, tmp_path):
    right, wrong, start = MISTAKES[title]
    assert SOURCE.count(right) == 1
    source = SOURCE.replace(right, wrong)
    reported = [source.split("\n")[line - 1].strip() for line in flagged(tmp_path, source)]
    assert any(line.startswith(start) for line in reported), reported
