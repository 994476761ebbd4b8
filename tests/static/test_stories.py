"""The analysis on short programs, racy and correct."""

import pytest

from tests.static.support import flagged, marked, programs

PROGRAMS = dict(programs())


@pytest.mark.parametrize("title", PROGRAMS)
def test_exactly_the_marked_lines_are_reported(title, tmp_path):
    assert flagged(tmp_path, PROGRAMS[title]) == marked(PROGRAMS[title])
