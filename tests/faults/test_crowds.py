"""Many threads, forks among busy threads, and an exit with work in flight."""

from pathlib import Path

import pytest

from tests.support import python

pytestmark = pytest.mark.sim


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["0", "1"], ids=["normal", "debug"])
@pytest.mark.parametrize("scene", ["threads", "forks", "exit"])
def test_the_program_ends_with_no_error(scene, debug):
    done = python(Path(__file__).parent / "scenes" / "crowd.py", scene, SAFECOPY_DEBUG=debug)
    assert (done.returncode, done.stdout) == (0, "ended\n"), done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr
