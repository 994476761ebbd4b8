"""Findings that one fix would cure are shown together, and applying that fix does cure them."""

import pytest

from safecopy._reports.json_format import read
from safecopy._reports.merging import merge
from safecopy._reports.model import grouped
from tests.support import PRELUDE, follow_fix, run_forked

SETUP = PRELUDE + "t, g, e = cuda.Stream(), cuda.pagelocked_empty_like(h), cuda.mem_alloc(32)\n"
GET_H, GET_G = "cuda.memcpy_dtoh_async(h, d, s)\n", "cuda.memcpy_dtoh_async(g, e, s)\n"
FIVE = SETUP + GET_H + GET_G + "h[0]\nh.sum()\ng.max()\ng[0] = 1\nd.free()\n"


def groups(folder, source):
    done = run_forked(folder, source, "--on-hazard", "warn")
    found = grouped(read(folder / "out.json").findings)
    return done, [[each.report.second.line for each in group] for group in found]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (FIVE, [[6, 7, 8, 9, 10]]),
        (SETUP + GET_H + "h[0]\n" + GET_G + "g[0]\n", [[5], [7]]),  # queued after the first fix
        (SETUP + GET_H + GET_G.replace(" s)", " t)") + "h[0]\ng[0]\nh[1]\n", [[6, 8], [7]]),
        # A wait by a stream cures the host's read only once the host has waited for that stream.
        (
            SETUP + "cuda.memcpy_htod_async(d, h, s)\ncuda.memcpy_dtoh_async(g, d, t)\n"
            "cuda.memcpy_dtod_async(e, d, 4, t)\nh[0] = 1\n",
            [[5, 6], [7]],
        ),
        (
            SETUP + "cuda.memcpy_htod_async(d, h, s)\ncuda.memcpy_dtoh_async(g, d, t)\n"
            "t.synchronize()\nh[0] = 1\n",
            [[5, 7]],
        ),
        (SETUP + f"for i in range(3):\n  {GET_H}  h[0]\n  h[1]\n", [[6, 7]]),
        # The first fix would run only on the first pass.
        (SETUP + f"for i in range(3):\n  {GET_H}  if i == 0:\n    h[0]\n  h[1]\n", [[7], [8]]),
    ],
)
def test_a_group_is_what_its_first_fix_cures(source, expected, tmp_path):
    done, found = groups(tmp_path, source)
    assert found == expected
    assert sum("cures this one too" in " ".join(e["notes"]) for e in done.hazards) == sum(
        len(group) - 1 for group in expected
    )
    fixed, _ = groups(tmp_path, follow_fix(source, done.hazards[0]))
    left = {each["second"]["line"] - 1 for each in fixed.hazards}
    assert left == {line for group in expected[1:] for line in group}


def test_the_summary_gives_the_fix_once_and_json_lists_every_hazard(tmp_path):
    done, _ = groups(tmp_path, FIVE)
    summary = done.stderr[done.stderr.rindex("safecopy: 5 hazards, which 1 fix would cure;") :]
    assert summary.count("Its fix cures 4 more: call s.synchronize() before line 6.") == 1
    assert [each["cured_by"] for each in done.hazards] == ["", *[done.hazards[0]["id"]] * 4]
    assert all(each["first"]["line"] and each["kind"] for each in done.hazards)


def test_a_merged_finding_stays_in_a_group_only_if_it_does_in_every_part(tmp_path):
    groups(tmp_path, FIVE)
    one, other = read(tmp_path / "out.json"), read(tmp_path / "out.json")
    other.findings[1].cured_by = ""
    assert [len(group) for group in grouped(merge([one, other]).findings)] == [4, 1]
    assert len(grouped(one.findings[1:])) == 4
