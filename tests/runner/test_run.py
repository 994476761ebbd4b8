"""What `safecopy run` adds to a program: the summary, the files and the status."""

import json
import signal
import sys
from pathlib import Path

import pytest

from safecopy._tracking import tracker
from tests.support import PRELUDE, RACE, ROOT, python, run


def test_an_interrupt_ends_the_run_by_sigint(tmp_path):
    done = run(tmp_path, "raise KeyboardInterrupt")
    assert done.returncode == -signal.SIGINT and done.hazards == []
    assert done.stderr.count("Traceback") == 1


DOWNLOADING = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\n"


@pytest.mark.parametrize(
    "ending",
    [
        "try: h[0]\nexcept Exception: pass",
        "import os; os.chdir('/')\ntry: h[0]\nfinally: os._exit(0)",
        "import atexit; atexit.register(lambda: h[0])",
        "import threading; threading.Timer(0.1, lambda: h[0]).start()",
        "pycuda.autoinit.context.push(); h[0]",
        "import threading; push = pycuda.autoinit.context.push\n"
        "threading.Thread(target=lambda: [push(), h[0]]).start()",
        "class Engine:\n def __del__(self): h[0]\nengine = Engine()",
        "import atexit, multiprocessing\nclass Engine:\n def __del__(self): h[0]\n"
        "engine = Engine(); atexit.register(lambda: None); 1 / 0",
        "import sys; sys.excepthook = lambda *_: sys.exit(0); h[0]",
        "import sys; sys.excepthook = None; h[0]",
        "try: h[0]\nfinally: raise KeyboardInterrupt",
        "import sys; sys.stdout = open('/dev/full', 'w'); print(1); h[0]",
    ],
)
@pytest.mark.slow
def test_a_definite_hazard_exits_66_however_the_program_ends(ending, tmp_path):
    done = run(tmp_path, DOWNLOADING + ending)
    assert done.returncode == 66, done.stderr
    assert done.version == 1 and [each["kind"] for each in done.hazards] == ["read-after-write"]


def test_a_hazard_changes_the_status_and_nothing_else(tmp_path):
    (tmp_path / "library.py").write_text("log = open('library.txt', 'w')")
    source = """\
import atexit, ctypes, library
log = open('main.txt', 'w')
atexit.register(lambda: [print('handler', file=each) for each in (log, library.log)])
ctypes.CDLL(None).printf(b'from C')
h[0]
"""
    done = run(tmp_path, DOWNLOADING + source)
    assert (done.returncode, done.stdout) == (66, "from C")
    assert [each.read_text() for each in tmp_path.glob("*.txt")] == ["handler\n"] * 2


def test_the_summary_follows_every_exit_handler_and_all_output(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import atexit; atexit.register(print, 'earliest')")
    source = "import atexit, os; os.dup2(2, 1); atexit.register(print, 'latest')"
    done = run(tmp_path, source, PYTHONPATH=str(tmp_path))
    assert done.stderr.startswith("latest\nearliest\nsafecopy: ")


INCOMPLETE = (
    "from safecopy._session.state import session; "
    "session.coverage.incomplete.add('a test reason')\n"
)


@pytest.mark.parametrize(
    ("ending", "flags", "status"),
    [
        ("", [], 67),
        ("", ["--allow-incomplete"], 0),
        ("raise SystemExit(256)", [], 67),
        ("raise SystemExit(3)", [], 3),
        ("raise SystemExit('0')", [], 1),
        ("import os; os._exit(0)", [], 67),
        ("import sys; sys.excepthook = lambda *_: sys.exit(); 1 / 0", [], 67),
        (RACE, [], 66),
    ],
)
@pytest.mark.slow
def test_an_incomplete_run_does_not_exit_0(ending, flags, status, tmp_path):
    done = run(tmp_path, INCOMPLETE + ending, *flags)
    assert done.returncode == status and "a test reason" in done.stderr.splitlines()[-1]


def test_a_report_that_cannot_be_written_makes_the_run_incomplete(tmp_path):
    (tmp_path / "pages").mkdir()
    done = run(tmp_path, "import shutil; shutil.rmtree('pages')", "--html", "pages/out.html")
    assert done.returncode == 67 and "pages/out.html" in done.stderr.splitlines()[-1]
    assert "pages/out.html" in done.coverage["incomplete"][0]


def test_an_interrupt_during_the_report_makes_the_run_incomplete(tmp_path):
    source = "import os\ndef interrupt(*_): raise KeyboardInterrupt\nos.fsync = interrupt"
    done = run(tmp_path, source)
    assert done.returncode == 67 and "KeyboardInterrupt" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("flag", ["--json", "--html"])
def test_a_script_given_as_the_report_file_is_not_overwritten(flag, tmp_path):
    for name in "train", "data.csv":
        (tmp_path / name).write_text("print('started')")
    done = python("-m", "safecopy", "run", flag, "train", "data.csv", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and "train" in done.stderr
    assert (tmp_path / "train").read_text() == "print('started')"


@pytest.mark.parametrize("command", [["check", "."], ["report", "out.json"]])
def test_a_bad_setting_is_one_line_from_any_command(command, tmp_path):
    done = python("-m", "safecopy", *command, cwd=tmp_path, SAFECOPY_ALLOW_INCOMPLETE="maybe")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "'maybe'" in done.stderr


def test_run_works_on_a_system_without_fork(tmp_path):
    (tmp_path / "main.py").write_text(RACE)
    launcher = "import logging, os, random, runpy; del os.register_at_fork, os.fork; "
    launcher += "runpy.run_module('safecopy', run_name='__main__')"
    assert python("-c", launcher, "run", "main.py", cwd=tmp_path).returncode == 66


@pytest.mark.sim
@pytest.mark.parametrize("flags", [[], ["--debug"]])
def test_safecopy_takes_no_standard_module_from_the_programs_folder(flags, tmp_path):
    (tmp_path / "main.py").write_text(RACE)
    # Python itself needs these, to load NumPy and to read the source of a traceback.
    needed = python("-c", "import numpy, sys, tokenize; print(*sys.modules)").stdout.split()
    for name in sys.stdlib_module_names.difference(needed):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(f'imported {__name__}')")
    files = "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"
    done = python("-m", "safecopy", "run", *files, *flags, tmp_path / "main.py")
    assert done.returncode == 66 and "ReadAfterWriteError" in done.stderr, done.stderr
    assert "imported" not in done.stderr and "1 hazard" in done.stderr


def test_the_report_survives_a_crash(tmp_path):
    done = run(tmp_path, DOWNLOADING + "import os\ntry: h[0]\nfinally: os.kill(os.getpid(), 9)")
    assert done.returncode == -9 and len(done.hazards) == 1


def test_a_forked_child_leaves_the_report_alone(tmp_path):
    done = run(tmp_path, "import os\nif not os.fork(): raise SystemExit\nos.wait()")
    assert done.stderr.count("safecopy:") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot open 'absent.py'"),
        (["--backend", "gpu", "main.py"], "invalid choice"),
        (["--json", "out", "--html", "./out", "main.py"], "both name out"),
        (["--json", "no/such/folder.json", "main.py"], "cannot write"),
    ],
)
def test_a_bad_command_line(arguments, message, tmp_path):
    (tmp_path / "main.py").write_text("print('started')")
    done = python("-m", "safecopy", "run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_only_an_explicit_simulator_lets_a_kernel_go_uncomputed(tmp_path):
    source = PRELUDE + "from pycuda.compiler import SourceModule\n"
    source += "SourceModule('__global__ void k() {}').get_function('k')(block=(1, 1, 1))"
    done = run(tmp_path, source, "--backend", "sim", PATH="")
    assert done.returncode == 67 and "the kernel `k` was not computed" in done.stderr
    assert "incomplete: kernels were not computed, because nvcc is not" in done.stderr
    assert done.coverage["uncomputed_kernels"] == ["k"]
    done = python("-c", "from safecopy import driver\n" + source, SAFECOPY_BACKEND="sim", PATH="")
    assert done.returncode == 1 and "cannot compute the kernel `k`" in done.stderr
    assert "safecopy-cuda[sim]" in done.stderr


@pytest.mark.parametrize(
    "start", ["from safecopy import driver as cuda", "import safecopy; safecopy.install()"]
)
def test_the_hooks_can_be_installed_without_the_command(start):
    done = python("-c", f"{start}\n{RACE}")
    assert "ReadAfterWriteError" in done.stderr and done.stderr.count("safecopy: 1 hazard") == 1


@pytest.mark.gpu
def test_nothing_is_imported_ahead_of_the_program(tmp_path):
    done = run(
        tmp_path, "import sys; print('numpy' in sys.modules, 'pycuda' in sys.modules)\n" + RACE
    )
    assert (done.returncode, done.stdout) == (66, "False False\n")


def test_the_json_format(tmp_path):
    run(tmp_path, RACE, "--html", "out.html")
    document = json.loads((tmp_path / "out.json").read_text())
    (hazard,), (process,) = document["hazards"], document["processes"]
    assert hazard["second"] == {
        "file": str(tmp_path / "main.py"),
        "line": 4,
        "source": "h[0]",
        "access": "reads bytes 0-4",
        "where": "on the host",
        "stack": [],
        "helper": None,
        "cell": None,
    }
    assert document["version"] == 1 and document["coverage"]["operations"] == 1
    assert hazard["processes"] == [process["label"]] and process["ended"]

    manual = (ROOT / "docs/reports.md").read_text().partition("## The JSON format")[2]
    picture = hazard["picture"]
    objects = document, hazard, hazard["first"], process, picture, picture["steps"][0]
    fields = {name for each in (*objects, document["coverage"]) for name in each}
    assert {name for name in fields if f"`{name}`" not in manual} == set()


def test_importing_driver_after_uninstall_installs_again():
    again = "from safecopy import driver\nimport safecopy; safecopy.uninstall()\n"
    assert (
        "ReadAfterWriteError" in python("-c", f"{again}from safecopy import driver\n{RACE}").stderr
    )


def test_calls_during_the_interpreters_own_exit_succeed():
    engine = (
        "class Engine:\n def __del__(self, copy=cuda.memcpy_dtoh_async):\n"
        "  copy(h, d, s); h[0]; s.synchronize(); print('done')\nengine = Engine()"
    )
    done = python("-c", f"from safecopy import driver\n{PRELUDE}{engine}")
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_a_hook_may_be_called_from_c_with_no_frame_beneath_it(tmp_path):
    source = "import atexit\natexit.register(s.synchronize)\n"
    done = run(tmp_path, PRELUDE + source + "atexit.register(cuda.memcpy_dtoh_async, h, d, s)")
    assert (done.returncode, done.coverage["operations"]) == (0, 1), done.stderr
    assert "Error" not in done.stderr


def test_the_version_says_which_build_it_is():
    done, kind = python("-m", "safecopy", "--version"), Path(tracker.__file__).suffix
    assert done.stdout.startswith("safecopy ") and done.returncode == 0
    assert done.stdout.endswith("(pure Python)\n" if kind == ".py" else "(compiled)\n")
