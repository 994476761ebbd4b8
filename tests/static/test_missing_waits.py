"""One missing wait is one finding, and the summary says what was checked."""

import re

import pytest

from tests.static.support import PLAIN
from tests.support import RACE

DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)\n"
ENGINE = """\
import pycuda.driver as cuda
class Engine:
    def __init__(self):
        self.stream, self.device = cuda.Stream(), cuda.mem_alloc(32)
        self.host = cuda.pagelocked_empty(8, "i4")
    def infer(self):
        cuda.memcpy_dtoh_async(self.host, self.device, self.stream)
        return self.host
"""
CALLER = "from engine import Engine\nscores = Engine().infer()\nscores.max()\nscores.min()\n"

PROGRAMS = {
    "two reads": f"{DOWNLOAD}h[0]  # error\nh[1]  # note\n",
    "either branch": f"{DOWNLOAD}if flag: h[0]  # error\nelse: h[1]  # note\n",
    "a loop, from where it goes wrong first": "for i in range(n):\n    g[:] = i  # note\n"
    f"    cuda.memcpy_htod_async(d, g, s)\n    {DOWNLOAD}    h[0]  # error\n",
    "two waits in one stream": f"{DOWNLOAD}h[0]  # error\n{DOWNLOAD}h[0]  # error\n",
    "two streams": f"{DOWNLOAD}cuda.memcpy_dtoh_async(g, b, t)\nh[0]  # error\ng[0]  # error\n",
    "a wrapper of the copy": "def get(to, stream): cuda.memcpy_dtoh_async(to, d, stream)\n"
    "get(h, s)\nh[0]  # error\nget(g, t)\ng[0]  # error\n",
    "a function that gives its result": "def get(to):\n    cuda.memcpy_dtoh_async(to, d, s)\n"
    "    return to\nget(h)[0]  # error\nget(g)[0]  # note\n",
    "a stream's wait is no help": f"{DOWNLOAD}cuda.memcpy_htod_async(b, h, t)  # error\n"
    "h[0]  # error\n",
    "the host's wait helps a stream": f"{DOWNLOAD}h[0]  # error\n"
    "cuda.memcpy_htod_async(b, h, t)  # note\n",
    "one free": "d.free()\ncuda.memcpy_htod(d, h)  # error\ncuda.memcpy_dtoh(h, d)  # note\n",
    "a comment on the finding": f"{DOWNLOAD}h[0]  # safecopy: ignore\nh[1]\n",
    "mypy's comment on the finding": f"{DOWNLOAD}h[0]  # type: ignore[cuda-hazard]\nh[1]\n",
    "a comment on a note": f"{DOWNLOAD}h[0]  # error\nh[1]  # safecopy: ignore\nh[2]  # note\n",
    "a comment on one of two copies": "cuda.memcpy_dtoh_async(g, b, s)  # safecopy: ignore\n"
    f"{DOWNLOAD}g[0]\nh[0]  # error\n",
}


def reported(output):
    return re.findall(r"^(\S+):(\d+):\d+: (error|note): ", output, re.MULTILINE)


@pytest.mark.parametrize("title", PROGRAMS)
def test_which_places_are_errors_and_which_are_notes(check, title):
    lines = enumerate((PLAIN + PROGRAMS[title]).splitlines(), 1)
    marked = {
        ("a.py", str(n), m[1]) for n, line in lines if (m := re.search("# (error|note)", line))
    }
    assert set(reported(check({"a.py": PLAIN + PROGRAMS[title]})[1])) == marked


def test_the_modules_that_share_a_missing_wait_share_one_finding(check):
    status, output = check({"engine.py": ENGINE, "a.py": CALLER, "b.py": CALLER})
    assert [each[2] for each in reported(output)] == ["error", "note", "note", "note"]
    assert "b.py:3:1: note: the same wait is missing as at a.py:3: the host reads" in output
    assert (status, check.last_line) == (1, "safecopy: 1 hazard in 3 files.")
    assert check({"a.py": CALLER.replace("max()", "max()  # safecopy: ignore")}) == (0, "")
    assert "Suppressed: 1 hazard." in check.summary


def test_the_finding_is_in_the_module_of_the_wait_if_it_can_be(check):
    files = {"engine.py": ENGINE + "Engine().infer()[0]\n", "a.py": CALLER}
    assert reported(check(files)[1])[0] == ("engine.py", "9", "error")
    assert check({}, "a.py")[0] == 1


@pytest.mark.parametrize(
    ("setting", "errors"),
    [
        ("files = ['a.py']", ["b.py"]),
        ("files = ['engine.py']", []),
        ("files = ['*.py']\nkinds = ['free-in-flight']", ["a.py"]),
    ],
)
def test_the_ignore_setting_covers_either_access_and_no_other_file(check, setting, errors):
    check({"engine.py": ENGINE, "a.py": CALLER, "b.py": CALLER})
    check({"pyproject.toml": f"[[tool.safecopy.ignore]]\n{setting}"})
    assert [file for file, _, kind in reported(check({})[1]) if kind == "error"] == errors


def test_the_settings_are_those_of_the_folder_that_is_checked(check):
    files = {"app/a.py": RACE, "app/pyproject.toml": "[[tool.safecopy.ignore]]\nfiles = ['a.py']"}
    assert check(files, "app") == check({}, "app/a.py") == (0, "")


def test_the_summary_names_the_copies_that_were_not_followed(check):
    lost = "import elsewhere\ncuda.memcpy_dtoh_async(elsewhere.get(), d, s)\n"
    lost += "elsewhere.array().set_async(h)\ncuda.memcpy_dtoh(h, d)\n"
    assert check({"a.py": RACE.replace("h[0]\n", lost)})[0] == 0
    assert check.summary.splitlines() == [
        "safecopy: Checked: 1 of 3 async copies.",
        "safecopy: Not checked, since a buffer could not be followed: a.py:5, a.py:6.",
        "safecopy: no hazard found in 1 file.",
    ]


def test_a_copy_counts_as_checked_if_any_file_gives_it_known_buffers(check):
    helper = "import pycuda.driver as cuda\ndef get(h, d, s):\n    " + DOWNLOAD
    check({"helper.py": helper})
    assert "0 of 1 async copy." in check.summary
    check({"a.py": PLAIN + "import helper\nhelper.get(h, d, s)\n"})
    assert "1 of 1 async copy." in check.summary


def test_two_missing_waits_behind_one_call_are_two_findings(check):
    two = f"def run():\n    {DOWNLOAD}    h[0]\n    cuda.memcpy_dtoh_async(g, b, t)\n    g[0]\n"
    output = check({"two.py": PLAIN + two, "a.py": "import two\ntwo.run()\n"})[1]
    assert [each[:2] for each in reported(output) if each[2] == "error"] == [
        ("two.py", "10"),
        ("two.py", "12"),
    ]


@pytest.mark.parametrize("library", ["pack", "pack.gpu"])
def test_a_finding_names_the_line_that_called_a_library(check, library):
    main = "from pack import gpu\nhosts, streams = [h], [s]\ngpu.get(hosts[0], d, streams[0])\n"
    files = {
        "pack/__init__.py": "",
        "pack/gpu.py": f"import pycuda.driver as cuda\ndef get(h, d, s): {DOWNLOAD}",
        "a.py": f"{PLAIN}{main}h = s = None\nhosts[0].max()\n",
    }
    assert "the download at pack/gpu.py:2 " in check(files)[1]
    output = check({"pyproject.toml": f"[tool.safecopy]\nlibraries = ['{library}']"})[1]
    assert "reads `hosts[0]` while the download at line 10 " in output
    assert "the stream `streams[0]` of line 10" in output
