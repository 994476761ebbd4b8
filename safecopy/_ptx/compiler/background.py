"""Fills the cache of PTX while the program runs. Nothing but time depends on how far it has got.

The work is done by a daemon, so that the program gains no thread, and no child for `os.wait` to
find. The daemon is sent compilations through a socket, and ends when that closes.

It holds an exclusive lock on a cache entry while it makes it. A program that needs the entry waits
for a shared lock, and then compiles whatever it finds missing, as if there were no daemon.
"""

from __future__ import annotations

import atexit
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from ..._system import caches
from ..._system.locks import ForkSafeLock
from .nvcc import Compilation, NoPtxError

if sys.platform == "linux":
    import fcntl

MAX_COMPILERS = 4  # at once, for all the processes that share a cache
PATIENCE = 2  # seconds for which a daemon that does not answer may hold the program up

_START = f"""
import os, sys
if os.fork():
    os._exit(0)
sys.path.append({str(Path(__file__).parents[3])!a})
from {__name__} import serve
serve()
"""


class _Daemon:
    """The program's end of the socket."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._lock = ForkSafeLock()

    def lend_core(self, is_lent: bool) -> None:
        if self._socket:
            self.send(is_lent)

    def send(self, message: Compilation | bool) -> None:
        with self._lock.held(), suppress(OSError), ExitStack() as on_failure:
            on_failure.callback(self.close)  # after an interrupt too, which leaves half a message
            channel = self._socket or self._start()
            channel.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)
            on_failure.pop_all()

    def _start(self) -> socket.socket:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        with theirs:
            theirs.setblocking(True)  # whatever the program's default timeout is
            subprocess.call(
                [sys.executable, "-I", "-S", "-B", "-c", _START],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # out of the reach of Ctrl-C, so that it can clean up
            )
        return self._socket

    def stop(self) -> None:
        """Returns when the compilers are killed and their files removed."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.recv(1)
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()


def _leave_the_parents_daemon() -> None:
    global _daemon
    _daemon.close()
    _daemon = _Daemon()


_daemon = _Daemon()
atexit.register(lambda: _daemon.stop())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_daemon)


def start(compilation: Compilation) -> None:
    """Have its cache entry made, if there is none."""
    # Process 1 would adopt the daemon, and the executable of a frozen program is no interpreter.
    if sys.platform != "linux" or os.getpid() == 1 or not sys.executable or hasattr(sys, "frozen"):
        return
    if entry := compilation.entry:
        with suppress(OSError), caches.opened(entry) as file:
            if not file.read(1):
                _daemon.send(compilation)


@contextmanager
def excluded(compilation: Compilation) -> Iterator[None]:
    """Wait for a daemon that is making this entry, and keep the daemons from starting on it."""
    with ExitStack() as stack:
        if sys.platform == "linux" and compilation.entry:
            with suppress(OSError):
                _lock_shared(stack.enter_context(caches.opened(compilation.entry)))
        yield


def _lock_shared(file: BinaryIO) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        try:
            _daemon.lend_core(True)  # the same verdict may need the next module too
            fcntl.flock(file, fcntl.LOCK_SH)
        finally:
            _daemon.lend_core(False)


def serve() -> None:
    """The daemon. Its worker and the compilers are one process group, which one signal ends."""
    tempfile.tempdir = folder = tempfile.mkdtemp()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the program may have had it ignored
    signal.signal(signal.SIGTERM, lambda *_: None)  # a batch system sends it to every process
    if (worker := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            _work()
        finally:
            os._exit(0)
    os.setpgid(worker, worker)
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLRDHUP)
    hangup.poll()
    os.killpg(worker, signal.SIGKILL)
    os.waitpid(worker, 0)
    for _ in range(3):  # a compiler may make one more file as it dies
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _work() -> None:
    """It uses half of the cores, and all of them while the program waits for it."""
    waiting: SimpleQueue[Compilation] = SimpleQueue()
    always, while_lent, cores = threading.Event(), threading.Event(), len(os.sched_getaffinity(0))
    always.set()
    for slot in range(min(MAX_COMPILERS, cores)):
        may_run = always if slot < max(1, cores // 2) else while_lent
        threading.Thread(target=_compile_each, args=[waiting, slot, may_run]).start()
    while True:
        message = pickle.load(sys.stdin.buffer)
        if isinstance(message, Compilation):
            waiting.put(message)
        else:
            (while_lent.set if message else while_lent.clear)()


def _compile_each(waiting: SimpleQueue[Compilation], slot: int, may_run: threading.Event) -> None:
    while may_run.wait() and (entry := (compilation := waiting.get()).entry):
        with (
            suppress(OSError, NoPtxError),
            caches.opened(entry.with_name(f"compiler{slot}.lock")) as turn,
        ):
            fcntl.flock(turn, fcntl.LOCK_EX)
            with caches.opened(entry) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                compilation.ptx()
