"""The summary says what was not checked."""

import pytest

from tests.support import PRELUDE, run_forked


def test_the_summary_says_when_nothing_was_checked(tmp_path):
    assert run_forked(tmp_path, "pass").stderr.startswith("safecopy: nothing was checked.")


@pytest.mark.usefixtures("no_cupti")
def test_the_summary_says_what_was_not_checked(tmp_path):
    done = run_forked(
        tmp_path,
        PRELUDE + "import safecopy; from pycuda.compiler import SourceModule\n"
        "cuda.memset_d8(d, 0, 4); s.handle; s.handle\n"
        "module = SourceModule('__global__ void k(int *x) {}')\n"
        "k = module.get_function('k'); del k._safecopy_kernel  # as if loaded before the hooks\n"
        "k(d, block=(1, 1, 1))\n"
        "foreign = safecopy._session.state.get_backend().unhooked['mem_alloc'](8)\n"
        "cuda.memset_d8(int(foreign), 0, 4)\n"
        "with safecopy.unchecked(): cuda.memset_d8(d, 0, 4)",
    )
    for phrase in (
        "no hazard in the 2 operations checked",
        "1 access to memory that safecopy does not know",
        "1 launch of a kernel",
        "1 stream whose handle",
        "1 operation inside safecopy.unchecked()",
    ):
        assert phrase in done.stderr
