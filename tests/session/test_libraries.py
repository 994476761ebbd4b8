"""A report shows the line that called a library, and has the library's line as a note."""

import json
import os
import sysconfig
from pathlib import Path

import pytest

import safecopy as sc
from tests.support import python, refused, run_forked

HELPERS = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
stream = cuda.Stream()
def download(host):
    cuda.memcpy_dtoh_async(host, device, stream)
def total(host):
    return host.sum()
def race(host):
    download(host)
    return host.max()
def new(size=8):
    return cuda.pagelocked_zeros(size, np.int32)
device = cuda.mem_alloc(1 << 16)
"""
TWO_BUGS = """\
from gpu import helpers
a, b = helpers.new(), helpers.new()
helpers.download(a)
helpers.total(a)
helpers.download(b)
helpers.total(b)
"""
CALLERS = [(("main.py", 3), ("main.py", 4)), (("main.py", 5), ("main.py", 6))]


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {"__init__": "", **files}.items():
        (folder / f"{name}.py").write_text(text)


def place(side):
    return Path(side["file"]).name, side["line"]


def places(hazards):
    definite = [each for each in hazards if each["certainty"] == "definite"]
    return [(place(each["first"]), place(each["second"])) for each in definite]


def run(folder, source, settings="", *flags, **environment):
    (folder / "pyproject.toml").write_text(f"[tool.safecopy]\non-hazard = 'warn'\n{settings}")
    return run_forked(
        folder, source, *flags, PYTHONPATH=str(folder / "site-packages"), **environment
    )


def test_helpers_that_are_not_marked_are_the_program(tmp_path):
    write(tmp_path / "gpu", helpers=HELPERS)
    done = run(tmp_path, TWO_BUGS, "libraries = ['gp', 'gpu.help']")
    assert places(done.hazards) == [(("helpers.py", 4), ("helpers.py", 6))]
    assert done.hazards[0]["first"]["helper"] is None


@pytest.mark.parametrize(
    ("folder", "settings", "environment"),
    [
        ("gpu", "libraries = ['gpu']", {}),
        ("gpu", "", {"SAFECOPY_LIBRARIES": "other, gpu.helpers"}),
        ("site-packages/gpu", "", {}),
    ],
)
def test_each_caller_of_a_library_gets_its_own_report(folder, settings, environment, tmp_path):
    write(tmp_path / folder, helpers=HELPERS)
    done = run(tmp_path, TWO_BUGS, settings, **environment)
    assert places(done.hazards) == CALLERS
    hazard = done.hazards[0]
    assert place(hazard["first"]["helper"]) == ("helpers.py", 4)
    assert hazard["notes"][1] == (
        "The second access is made in a library, at gpu/helpers.py:6: `return host.sum()`."
    )


def test_two_bugs_behind_one_pair_of_lines_stay_apart(tmp_path):
    write(tmp_path / "site-packages/gpu", helpers=HELPERS + "def both(h): race(h); total(h)\n")
    done = run(tmp_path, "from gpu import helpers\nh = helpers.new()\nhelpers.both(h)\n")
    assert [each["second"]["helper"]["line"] for each in done.hazards] == [9, 6]


def test_the_standard_library_is_a_library(tmp_path):
    write(tmp_path / "gpu", helpers=HELPERS)
    source = TWO_BUGS.replace("helpers.total(a)", "__import__('copy').copy(a)")
    second = run(tmp_path, source).hazards[0]["second"]
    assert (place(second), place(second["helper"])[0]) == (("main.py", 4), "copy.py")


def test_a_page_guard_shows_the_caller_and_the_whole_stack(tmp_path):
    peek = "import ctypes\ndef peek(address):\n    return ctypes.string_at(address, 4)\n"
    write(tmp_path / "gpu", helpers=HELPERS + peek)
    source = (
        "from gpu.helpers import *\nh = new(4096)\nat = h.ctypes.data\ndownload(h)\npeek(at)\n"
        "stream.synchronize()\n"
    )
    (hazard,) = run(tmp_path, source, "libraries = ['gpu']", "--debug").hazards
    assert places([hazard]) == [(("main.py", 4), ("main.py", 5))]
    assert place(hazard["second"]["helper"]) == ("helpers.py", 15)
    assert [frame.split(",")[0] for frame in hazard["first"]["stack"]] == [
        "gpu/helpers.py:4",
        "main.py:4",
    ]


@pytest.mark.parametrize(
    ("folder", "ignored", "comment_in", "left"),
    [
        ("gpu", "gpu/", "", 0),
        ("site-packages/gpu", "*/site-packages/gpu/*", "", 0),
        ("gpu", "main.py", "", 0),
        ("site-packages/gpu", "main.py", "", 2),  # as before the package counted as a library
        ("site-packages/gpu", "", "host.sum()", 0),
        ("site-packages/gpu", "", "helpers.total(a)", 1),
    ],
)
def test_ignores_cover_the_library_or_the_caller(folder, ignored, comment_in, left, tmp_path):
    def commented(source):
        return source.replace(comment_in or "\0", f"{comment_in}  # safecopy: ignore")

    write(tmp_path / folder, helpers=commented(HELPERS))
    settings = "libraries = ['gpu']\n" if folder == "gpu" else ""
    settings += f"[[tool.safecopy.ignore]]\nfiles = ['{ignored}']" if ignored else ""
    done = run(tmp_path, commented(TWO_BUGS), settings)
    assert (len(done.hazards), done.coverage["suppressed_hazards"]) == (left, 2 - left)


def test_a_thread_with_no_frame_of_the_program_shows_the_library(tmp_path):
    write(tmp_path / "site-packages/gpu", helpers=HELPERS)
    source = (
        "import asyncio, threading\nfrom gpu.helpers import *\n"
        "async def main():\n"
        "    asyncio.get_running_loop().call_soon(race, new())\n"
        "    await asyncio.sleep(0)\n"
        "asyncio.run(main())\nh = new()\ndownload(h)\n"
        "threading.Thread(target=total, args=[h]).start()\n"
    )
    assert places(run(tmp_path, source).hazards) == [
        (("helpers.py", 4), ("helpers.py", 9)),
        (("main.py", 8), ("helpers.py", 6)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["module", "console script", "pytest"])
def test_a_program_that_is_itself_installed_shows_its_own_lines(start, tmp_path):
    write(tmp_path / "site-packages/gpu", helpers=HELPERS)
    body = "".join(f"    {line}\n" for line in TWO_BUGS.splitlines()[1:])
    write(
        tmp_path / "site-packages/app",
        main=f"from gpu import helpers\ndef test_main():\n{body}",
        __main__="from .main import test_main\ntest_main()\n",
    )
    base = {"userbase": str(tmp_path)}
    script = Path(sysconfig.get_path("scripts", f"{os.name}_user", base), "app")
    script.parent.mkdir(parents=True)
    script.write_text("from app.main import test_main\ntest_main()\n")
    program = {
        "module": ["-m", "app"],
        "console script": [script],
        "pytest": ["-m", "pytest", "--pyargs", "app.main"],
    }[start]
    python(
        *("-m", "safecopy", "run", "--on-hazard", "warn", "--json", "out.json", *program),
        cwd=tmp_path,
        PYTHONPATH=str(tmp_path / "site-packages"),
        PYTHONUSERBASE=str(tmp_path),
        SAFECOPY_LIBRARIES="gpu" if start == "pytest" else "",
    )
    assert places(json.loads((tmp_path / "out.json").read_text())["hazards"]) == [
        (("main.py", 4), ("main.py", 5)),
        (("main.py", 6), ("main.py", 7)),
    ]


@pytest.mark.parametrize("value", ["gpu", ["src/gpu"], ["gpu.py"], [""], [1], ["my-gpu"]])
def test_a_library_must_be_named_as_it_is_imported(value):
    with refused(sc.ConfigError, "libraries (is a list|has the bad value .*as you would import)"):
        sc.configure(libraries=value)
