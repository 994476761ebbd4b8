"""The analysis on short programs, racy and correct."""

import pytest

from tests.static.support import flagged, marked, programs, verdict

PROGRAMS = dict(programs())


def test_no_story_hides_another_of_the_same_title():
    assert len(PROGRAMS) == len(list(programs()))


@pytest.mark.parametrize("title", PROGRAMS)
def test_exactly_the_marked_lines_are_reported(title, tmp_path):
    assert flagged(tmp_path, PROGRAMS[title]) == marked(PROGRAMS[title])


def test_the_fix_inside_a_graph_is_no_wait_by_the_host(tmp_path):
    (finding,) = verdict(tmp_path, PROGRAMS["a race inside a graph"]).findings
    assert finding.message.endswith("Fix: call graph.stream.wait_for(t) before this line.")
