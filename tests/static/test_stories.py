"""The analysis on short programs, racy and correct."""

import pytest

from tests.static.support import PLAIN, flagged, marked, programs, verdict

PROGRAMS = dict(programs())


def test_no_story_hides_another_of_the_same_title():
    assert len(PROGRAMS) == len(list(programs()))


@pytest.mark.parametrize("title", PROGRAMS)
def test_exactly_the_marked_lines_are_reported(title, tmp_path):
    assert flagged(tmp_path, PROGRAMS[title]) == marked(PROGRAMS[title])


def test_the_fix_inside_a_graph_is_no_wait_by_the_host(tmp_path):
    (finding,) = verdict(tmp_path, PROGRAMS["a race inside a graph"]).findings
    assert finding.message.endswith("Fix: call graph.stream.wait_for(t) before this line.")


def test_a_buffer_in_a_list_of_records_is_named_as_the_code_has_it(tmp_path):
    finding = verdict(tmp_path, PROGRAMS["lists that a set-up method fills"]).findings[0]
    assert "`each['host']`" in finding.message
    assert finding.message.endswith("Fix: call self.stream.synchronize() before this line.")


def test_records_are_followed_from_module_to_module(tmp_path):
    common, _, main = PROGRAMS[
        "records in lists, made in one function and used in another"
    ].partition("def main")
    main = f"from common import *\ndef main{main}"
    assert flagged(tmp_path, main, common=common) == marked(main) != []


def test_a_wait_in_a_table_that_is_too_long_to_follow(tmp_path):
    table = "".join(f"{each}: 'text', " for each in range(200))
    source = (
        f"{PLAIN}table = {{{table} 'stream': s}}\ncuda.memcpy_dtoh_async(h, d, s)\nWAIT\nh[0]\n"
    )
    assert flagged(tmp_path, source.replace("WAIT", "elsewhere.run(table['stream'])")) == []
    assert flagged(tmp_path, source.replace("WAIT", "table[0]")) == [source.count("\n")]
