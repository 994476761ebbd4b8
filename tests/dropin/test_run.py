"""`safecopy run`, beside plain Python."""

import json
import signal
import zipfile

import pytest

from tests.support import PRELUDE, RACE, ROOT, python, run

SHOW = """\
import sys, __main__
print(sys.argv, sys.path[0], __name__, __file__, __package__, __main__.__dict__ is globals())
print(sorted(globals()), __spec__ and __spec__.name, input())
"""


def both(folder, *arguments, **options):
    plain = python(*arguments, cwd=folder, **options)
    checked = python("-m", "safecopy", "run", *arguments, cwd=folder, **options)
    checked.stderr = checked.stderr.rpartition("safecopy: ")[0]
    return [(each.returncode, each.stdout, each.stderr) for each in (plain, checked)]


@pytest.mark.parametrize(
    "start", [["app/__main__.py"], ["-m", "app"], ["app"], ["app.zip"]], ids=str
)
def test_the_program_sees_what_it_would_under_python(start, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(SHOW)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as bundle:
        bundle.writestr("__main__.py", SHOW)
    plain, checked = both(tmp_path, *start, "--json", "--", "-m", "-h", stdin="typed\n")
    assert plain == checked and "typed" in plain[1]


@pytest.mark.parametrize(
    "source",
    [
        b"raise SystemExit(3)",
        b"raise SystemExit('a message')",
        b"raise SystemExit",
        b"def f(): 1 / 0\ntry: f()\nexcept Exception as e: raise KeyError from e",
        b"def (",
        b"import os; os._exit(4)",
        b"import atexit, threading as t; atexit.register(print); t.Timer(0.1, print, [1]).start()",
        b"import sys; sys.excepthook = lambda *a: print('mine'); 1 / 0",
        b"class A:\n def __del__(self, p=print): p('bye')\na = A()",
        b"\xef\xbb\xbfprint('bom')\r\n",
        b"# coding: latin-1\nprint(ascii('\xe9'))",
    ],
)
def test_it_ends_as_it_would_under_python(source, tmp_path):
    (tmp_path / "main.py").write_bytes(source)
    plain, checked = both(tmp_path, "main.py")
    assert plain == checked


def test_an_interrupt_ends_it_by_the_signal(tmp_path):
    done = run(tmp_path, "raise KeyboardInterrupt")
    assert done.returncode == -signal.SIGINT and done.hazards == []
    assert done.stderr.count("Traceback") == 1


CAUGHT = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\n"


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
    ],
)
def test_a_definite_hazard_exits_66_however_it_ends(ending, tmp_path):
    done = run(tmp_path, CAUGHT + ending)
    assert done.returncode == 66, done.stderr
    assert done.version == 1 and [each["kind"] for each in done.hazards] == ["read-after-write"]


def test_the_report_survives_a_crash(tmp_path):
    done = run(tmp_path, CAUGHT + "import os\ntry: h[0]\nfinally: os.kill(os.getpid(), 9)")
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
        (["--json", "main.py", "data.txt"], "would overwrite main.py"),
        (["--html", "main.py", "data.txt"], "would overwrite main.py"),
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
    done = run(tmp_path, source, "--backend", "sim")
    assert done.returncode == 0 and "the kernel `k` was not computed" in done.stderr
    assert done.coverage["uncomputed_kernels"] == ["k"]
    done = python("-c", "from safecopy import driver\n" + source, SAFECOPY_BACKEND="sim")
    assert done.returncode == 1 and "cannot compute the kernel `k`" in done.stderr


@pytest.mark.parametrize(
    "start", ["from safecopy import driver as cuda", "import safecopy; safecopy.install()"]
)
def test_the_other_ways_in(start):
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
    }
    assert document["version"] == 1 and document["coverage"]["operations"] == 1
    assert hazard["processes"] == [process["label"]] and process["ended"]

    manual = (ROOT / "docs/reports.md").read_text().partition("## The JSON format")[2]
    picture = hazard["picture"]
    objects = document, hazard, hazard["first"], process, picture, picture["steps"][0]
    fields = {name for each in (*objects, document["coverage"]) for name in each}
    assert {name for name in fields if f"`{name}`" not in manual} == set()


def test_the_swap_installs_again_after_an_undo():
    again = "from safecopy import driver\nimport safecopy; safecopy.uninstall()\n"
    assert (
        "ReadAfterWriteError" in python("-c", f"{again}from safecopy import driver\n{RACE}").stderr
    )


def test_calls_during_the_interpreters_own_exit_go_through():
    engine = (
        "class Engine:\n def __del__(self, copy=cuda.memcpy_dtoh_async):\n"
        "  copy(h, d, s); h[0]; s.synchronize(); print('done')\nengine = Engine()"
    )
    done = python("-c", f"from safecopy import driver\n{PRELUDE}{engine}")
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
