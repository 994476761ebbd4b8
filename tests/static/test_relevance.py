"""Code that cannot lead to a hazard is not analysed, and all code that can is."""

import pytest

from tests.static.support import PLAIN, flagged, marked, verdict
from tests.support import PRELUDE

ENGINE = f"""{PRELUDE}
def start():
    cuda.memcpy_dtoh_async(h, d, s)
    return h
def size(): return 8
"""
STRIDED = """\
import pycuda.driver as cuda
def download(host):
    copy = cuda.Memcpy2D()
    copy.set_src_device(cuda.mem_alloc(32)); copy.set_dst_host(host)
    copy.width_in_bytes = copy.src_pitch = copy.dst_pitch = 32; copy.height = 1
    return copy
"""
TOO_DEEP = "n" + " + n" * 2000  # analysing it makes the check incomplete


@pytest.mark.parametrize(
    ("first_line", "call"),
    [
        ("from pack.engine import size, start as go", "go()"),
        ("import pack", "pack.engine.start()"),
        ("import pack as p", "p.again()"),
        ("from pack import engine as e", "e.start()"),
        ("from starred import *", "start()"),
        ("from circle import around", "around()"),
        ("def f(): from pack.engine import start; return start", "f()()"),
    ],
)
def test_a_function_is_started_however_it_comes_by_the_copy(tmp_path, first_line, call):
    others = dict(
        pack__init="from . import engine\nagain = engine.start",
        pack__engine=ENGINE,
        starred="from pack.engine import *",
        circle="import main, pack\ndef around(): return pack.again()",
    )
    assert flagged(tmp_path, f"{first_line}\ndef run(): {call}.max()", **others) == [2]


def test_a_strided_copy_that_another_module_makes(tmp_path):
    source = "import strided, pycuda.driver as cuda\ndef run():\n"
    source += "    h = cuda.pagelocked_empty(8, 'i4')\n    strided.download(h)(cuda.Stream())\n"
    source += "    h.max()  # hazard"
    assert flagged(tmp_path, source, strided=STRIDED) == marked(source)


def test_only_the_names_that_lead_to_a_copy_make_their_users_relevant(tmp_path):
    source = f"from engine import start, size\ndef run(n):\n    # start()\n    size(), {TOO_DEEP}"
    assert not verdict(tmp_path, source, engine=ENGINE).limits
    assert verdict(tmp_path, source.replace("# ", ""), engine=ENGINE).limits


def test_a_long_call_is_left_early_only_if_it_cannot_lead_to_a_hazard(tmp_path):
    prelude = "    x = abs(1)\n" * 300
    source = f"import engine\ndef idle(n):\n{prelude}    if n: {TOO_DEEP}\n"
    source += f"def call(f):\n{prelude}    return f()\nidle(1)\ncall(engine.start).max()  # hazard"
    assert flagged(tmp_path, source, engine=ENGINE) == marked(source)


def test_a_long_call_that_only_allocates_is_followed_to_its_end(tmp_path):
    prelude = "    x = abs(1)\n" * 300
    source = f"{PLAIN}def pinned(): return cuda.pagelocked_empty(8, 'i4')\n"
    source += f"def make():\n{prelude}    return pinned()\n"
    source += "a = make()\ncuda.memcpy_dtoh_async(a, d, s)\na.max()  # hazard"
    assert flagged(tmp_path, source) == marked(source)


@pytest.mark.parametrize(("stream", "is_race"), [("s", False), ("t", True)])
def test_a_costly_call_is_repeated_if_it_sets_what_other_code_uses(tmp_path, stream, is_race):
    prelude = "    x = abs(1)\n" * 60
    source = f"{PLAIN}def reset():\n    global current\n{prelude}    current = {stream}\n"
    source += f"current = None\nreset()\ncurrent = {'s' if is_race else 't'}\nreset()\n"
    source += "cuda.memcpy_dtoh_async(h, d, s)\ncurrent.synchronize()\nh.max()"
    assert bool(flagged(tmp_path, source)) == is_race


def test_a_module_that_is_named_like_its_package_does_not_hide_the_package(check):
    files = {
        "tool/__init__.py": "",
        "tool/tool.py": "",
        "tool/deploy/engine.py": ENGINE,  # a folder with no __init__.py
        "tool/deploy/run.py": "from tool.deploy.engine import start\nstart().max()\n",
    }
    assert check(files)[1].startswith("tool/deploy/run.py:2:1: error: read-after-write")
