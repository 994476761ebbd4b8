"""Runs `python -m safecopy` in a fork of a process that has already imported NumPy and safecopy.

Importing takes most of a short program's time. The fork is still a process of its own, with its
own session, exit handlers and exit status. Tests of how a process starts must not use this.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

TIMEOUT = 300  # seconds
PRELOADED = "_cli.main _hooks.patching _typed sim._pycuda.driver".split()


def run_safecopy(arguments, cwd, environment):
    """Returns what `subprocess.run` would, with the output as text."""
    server = _server(environment["PYTHONPATH"])
    with tempfile.TemporaryDirectory() as folder:
        request = [str(each) for each in arguments], str(cwd), environment, folder
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        output = (Path(folder, name).read_text() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, status, *output)


@cache
def _server(python_path):
    server = subprocess.Popen(
        [sys.executable, "-m", __name__],
        env={**os.environ, "PYTHONPATH": python_path, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def _serve():
    """Returns in each fork, with its request. The server itself exits when its input ends."""
    for name in PRELOADED:
        import_module(f"safecopy.{name}")
    gc.freeze()  # so that the collections at the end of each fork skip the imported modules
    for line in sys.stdin:
        if os.fork() == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    arguments, cwd, environment, folder = _serve()
    signal.alarm(TIMEOUT)
    for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(os.open(Path(folder, name), os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("safecopy", run_name="__main__")
