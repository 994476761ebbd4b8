"""A program has the same output, files and status under `safecopy run` as under `python`."""

import py_compile
import re
import shutil
import sys
import sysconfig
import zipfile

import pytest

from tests.support import python

SUMMARY = re.compile(r"^safecopy: .*\n(  .*\n|safecopy: .*\n)*", re.MULTILINE)


def compare(project, *arguments, options=(), **more):
    """Assert that `python` and `safecopy run` have the same outcome, and return that outcome.

    Each runs in a fresh copy of the project, at the same path.
    """
    outcomes, folder = [], project.with_name(f"{project.name}-copy")
    for command in (), ("-m", "safecopy", "run"):
        shutil.copytree(project, folder, symlinks=True)
        done = python(*options, *command, *arguments, cwd=folder, **more)
        files = {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}
        errors = re.sub(r"0x[0-9a-f]+|(?<=stopped |started )\d+", "", SUMMARY.sub("", done.stderr))
        outcomes.append(dict(status=done.returncode, output=done.stdout, errors=errors, **files))
        shutil.rmtree(folder)
    assert outcomes[1] == outcomes[0]
    return outcomes[0]


SHOW = """\
import sys, __main__
print(sys.argv, ''.join(sys.orig_argv), sys.path, __main__.__dict__ is globals(), sys.stdin.read())
print(list(globals()), __name__, __file__, __package__, __spec__ and __spec__.name)
print(getattr(__loader__, '__name__', type(__loader__)), globals().get('__cached__'))
size: int = 1
print(__main__.__annotations__, sys.excepthook is sys.__excepthook__)
raise ValueError('the end')
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        *("app/__main__.py", "./app/../app/__main__.py", "link.py", "compiled.pyc", "compiled"),
        *("-m app", "-mapp", "app", "app/", "app.zip", "app.zip/inner", "-"),
    ],
)
def test_a_program_starts_the_same(start, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(SHOW)
    (tmp_path / "link.py").symlink_to("app/__main__.py")
    for name in "compiled.pyc", "compiled":
        py_compile.compile(tmp_path / "link.py", tmp_path / name)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as bundle:
        bundle.writestr("__main__.py", SHOW)
        bundle.writestr("inner/__main__.py", SHOW)
    outcome = compare(tmp_path, *start.split(), "--json", "--", "-m", "-mx", "-h", stdin=SHOW)
    assert outcome["errors"].endswith("ValueError: the end\n")


@pytest.mark.parametrize("start", ["-m absent", "empty"])
def test_a_program_fails_to_start_the_same(start, tmp_path):
    (tmp_path / "empty").mkdir()
    assert compare(tmp_path, *start.split())["status"] == 1


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs python -P")
def test_a_safe_path_stays_safe(tmp_path):
    (tmp_path / "main.py").write_text("import sys; print(sys.path, sys.orig_argv)")
    assert "'-P'" in compare(tmp_path, "main.py", options=["-P"])["output"]


LOG = "log = open('log.txt', 'w'); log.write('first')\ndef step(): pass\n"
NOISY = """\
class Noisy:
    def __init__(self, name): self.name = name
    def __del__(self): print(self.name); log.write(self.name)
"""
LEFT_OPEN = {
    "file": LOG,
    "files of each kind": LOG
    + "import csv; raw = open('raw', 'wb'); raw.write(b'x')\n"
    + "table = csv.writer(open('table.csv', 'w')); table.writerow('ab')",
    "file in an object": "class Run:\n def __init__(self): self.log = open('log.txt', 'w')\n"
    "run = Run(); run.log.write('first')",
    "file after an error": LOG + "def fail(file): 1 / 0\nfail(log)",
    "file after sys.exit": LOG + "raise SystemExit(3)",
    "file held by a handler": LOG + "import signal; signal.signal(signal.SIGTERM, step)",
    "file held by a library": LOG + "import os, sys; os.main = sys.modules[__name__]",
    "file beside multiprocessing": LOG + "import multiprocessing",
    "file as stdout": LOG + "import sys; sys.stdout = log; print('second')",
    "finalizers": NOISY + "b, a = Noisy('b'), Noisy('a'); a.cycle = a\n" + LOG,
    "generator": "def lines():\n try: yield\n finally: print('closed')\n"
    "each = lines(); next(each)\n" + LOG,
    "daemon thread": NOISY
    + f"import threading, time; a = Noisy('a')\n{LOG}"
    + "threading.Thread(target=time.sleep, args=[100], daemon=True).start()",
}


@pytest.mark.slow
@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="free-threaded Python finalizes in order of address, and can itself lose the text",
)
@pytest.mark.parametrize("uses_cuda", [False, True])
@pytest.mark.parametrize("name", LEFT_OPEN)
def test_objects_left_open_are_finalized_the_same(name, uses_cuda, tmp_path):
    cuda = "import safecopy; safecopy.DeviceBuffer.from_array([1]).to_array()\n" * uses_cuda
    (tmp_path / "main.py").write_text(cuda + LEFT_OPEN[name])
    assert compare(tmp_path, "main.py")["log.txt"].startswith(b"first")


CODES = "", "0", "3", "256", "-1", "True", "2**70", "'text'", "1.5", "(1, 2)"
ENDINGS = {
    **{f"sys.exit({code})": f"sys.exit({code})" for code in CODES},
    "os._exit": "print('lost'); atexit.register(print, 'not run'); os._exit(4)",
    "chained errors": "def f(): 1 / 0\ntry: f()\nexcept Exception as e: raise KeyError from e",
    "output before a traceback": "os.dup2(2, 1); print('before'); 1 / 0",
    "syntax error": "def (",
    "last error": "atexit.register(lambda: traceback.print_last()); 1 / 0",
    "excepthook": "sys.excepthook = lambda *a: print(traceback.format_tb(a[2]), sys.exc_info())\n"
    "1 / 0",
    "excepthook that exits": "sys.excepthook = lambda *a: sys.exit(5); 1 / 0",
    "excepthook that fails": "sys.excepthook = lambda *a: [][0]; 1 / 0",
    "exit handlers": "for each in print, sys.exit, int: atexit.register(each, 'x')",
    "weakref.finalize": "import weakref; weakref.finalize(sys, print, 'finalized')",
    "logging": "import logging.handlers as h, logging as g\n"
    "g.getLogger().addHandler(h.MemoryHandler(9, target=g.FileHandler('log'))); g.warning('x')",
    "thread": "atexit.register(print, 2); threading.Timer(0.1, print, [1]).start(); sys.exit(3)",
    "thread that joins main": "main = threading.main_thread()\n"
    "threading.Thread(target=lambda: [main.join(), print('joined')]).start()",
    "thread in an exit handler": "atexit.register(threading.Thread(target=int).start)",
    "executor": "from concurrent.futures import ThreadPoolExecutor as E; pool = E(1)\n"
    "atexit.register(print, 2); pool.submit(time.sleep, 0.1); pool.submit(print, 1)",
    "is_finalizing": "class A:\n def __del__(self): print(sys.is_finalizing())\na = A()",
    "pickle": "import pickle\nclass A: pass\n"
    "atexit.register(lambda: print(pickle.dumps(A()), type(pickle.loads(pickle.dumps(A())))))",
    "pickle from a child": "import multiprocessing as m\nclass A: pass\n"
    "if __name__ == '__main__':\n"
    " with m.get_context('spawn').Pool(1) as pool: print(type(pool.apply(A)))",
    "fork": "if os.fork(): print(os.wait()[1])\nelse: atexit.register(print, 1); sys.exit(3)",
    "closed stdout": "print('x'); sys.stdout.close()",
    "closed descriptor": "print('x'); os.close(1)",
    "no streams": "sys.stdout = sys.stderr = None; 1 / 0",
    "interrupt": "atexit.register(print, 1); signal.raise_signal(signal.SIGINT)",
    "interrupted join": "def stop():\n threading.main_thread().join(); time.sleep(0.2)\n"
    " signal.pthread_kill(threading.main_thread().ident, signal.SIGINT); time.sleep(100)\n"
    "threading.Thread(target=stop).start()",
    "SIGTERM": "atexit.register(print, 1); print(2); os.kill(os.getpid(), 15); os.write(1, b'3')",
    "SIGTERM handler": "print(signal.getsignal(15), signal.signal(15, lambda *_: sys.exit(7)))\n"
    "os.kill(os.getpid(), 15)",
    "ignored SIGHUP": "signal.signal(1, signal.SIG_IGN); os.kill(os.getpid(), 1); print('alive')",
    "SIGTERM in a fork": "if os.fork(): print(os.wait()[1])\nelse: os.kill(os.getpid(), 15)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDINGS)
def test_a_program_ends_the_same(name, tmp_path):
    imports = "import atexit, os, signal, sys, threading, time, traceback\n"
    (tmp_path / "main.py").write_text(imports + ENDINGS[name])
    compare(tmp_path, "main.py")


@pytest.mark.parametrize(
    "source",
    [b"\xef\xbb\xbfprint(ascii('\xc3\xa9'))\r\n", b"# coding: latin-1\nprint(ascii('\xe9'))"],
)
def test_source_is_decoded_the_same(source, tmp_path):
    (tmp_path / "main.py").write_bytes(source)
    assert compare(tmp_path, "main.py")["output"] == "'\\xe9'\n"


@pytest.mark.parametrize("start", ["main.py", "-m main"])
def test_a_programs_own_modules_shadow_standard_ones(start, tmp_path):
    for name in "random", "queue", "token", "code", "argparse", "json/__init__", "json/decoder":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text("is_local = True")
    (tmp_path / "main.py").write_text(
        "import random, queue, token, code, argparse, json.decoder\n"
        "modules = random, queue, token, code, argparse, json.decoder\n"
        "print([hasattr(each, 'is_local') for each in modules])"
    )
    # An interpreter whose `site` imports one of these keeps the standard module, in both runs.
    assert "True" in compare(tmp_path, *start.split())["output"]


def test_a_programs_own_modules_shadow_standard_ones_in_a_spawned_child(tmp_path):
    (tmp_path / "difflib.py").write_text("is_local = True")
    (tmp_path / "main.py").write_text(
        "import difflib, multiprocessing\nprint(difflib.is_local, flush=True)\n"
        "if __name__ == '__main__': multiprocessing.get_context('spawn').Process().start()"
    )
    assert compare(tmp_path, "main.py")["output"] == "True\nTrue\n"
