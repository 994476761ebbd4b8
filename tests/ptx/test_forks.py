"""A child that is forked while another thread is analysing a kernel can still analyse kernels."""

import os
import textwrap

import pytest

from tests.support import python

PROGRAM = """
    import os, signal, threading
    from safecopy._ptx import analysis
    from safecopy._ptx.footprints import launch_analysis

    PTX = '''.entry k(.param .u64 a) { .reg .b64 %r<3>; ld.param.u64 %r1, [a];
        ld.global.u8 %r2, [%r1]; add.u64 %r1, %r1, %r2; st.global.u8 [%r1], 1; }'''
    LAUNCH = analysis.Launch((1, 1, 1), (1, 1, 1), bytes([1] * 8), frozenset([0]))

    def analyse():
        kernel = analysis.ModuleAnalysis(PTX).kernel("k")
        kernel.essence(LAUNCH.arguments)
        return kernel.footprint(LAUNCH)

    def pause(*arguments):
        if threading.current_thread() is not threading.main_thread():
            is_paused.set()
            threading.Event().wait()
        return original(*arguments)

    is_paused, original = threading.Event(), PLACE
    PLACE = pause
    threading.Thread(target=analyse, daemon=True).start()
    assert is_paused.wait(60)
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(len(analyse()))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "place",
    [
        "analysis.promote_to_registers",
        "launch_analysis.IntervalAnalysis",
        "analysis.answers._entries.pop",
    ],
)
def test_a_fork_during_an_analysis(place):
    done = python("-c", textwrap.dedent(PROGRAM).replace("PLACE", place))
    assert done.stdout == "2\n", done.stderr
