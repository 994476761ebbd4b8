"""Fills the PTX cache while the program runs. Its progress affects only speed, never results.

The work is done by a daemon process, so that the program gains no thread, and no child that
`os.wait` could return. The program sends compilations to the daemon through a socket, which is the
daemon's standard input. The daemon exits when the socket closes.

A cache *entry* is the file for one compilation's PTX. The daemon holds an exclusive lock on an
entry while it compiles that entry. A program that needs the entry waits for a shared lock. If the
entry is then still empty, the program compiles it, as it would without a daemon.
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

MAX_COMPILERS = 4  # the most that run at once, across all processes that share a cache
DAEMON_TIMEOUT = 2  # the most seconds for which an unresponsive daemon can block the program

# The fork orphans the daemon, so that it is not a child of the program.
_START_SCRIPT = f"""
import os, sys
if os.fork():
    os._exit(0)
sys.path.append({str(Path(__file__).parents[3])!a})
from {__name__} import serve
serve()
"""


class _DaemonClient:
    """The program's connection to the daemon, which is started by the first message."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._lock = ForkSafeLock()

    def set_program_waiting(self, *, is_waiting: bool) -> None:
        """Tell the daemon whether the program is waiting for it, which leaves a core idle."""
        if self._socket:
            self.send(is_waiting)

    def send(self, message: Compilation | bool) -> None:
        """Send a compilation to run, or whether the program is waiting.

        After one failure the socket stays closed, so all later messages are dropped.
        """
        with self._lock.held(), suppress(OSError), ExitStack() as on_failure:
            # Close on any exception: even an interrupt can leave half a message in the socket.
            on_failure.callback(self.close)
            channel = self._socket or self._start()
            channel.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)
            on_failure.pop_all()

    def _start(self) -> socket.socket:
        self._socket, daemon_end = socket.socketpair()
        self._socket.settimeout(DAEMON_TIMEOUT)
        with daemon_end:
            daemon_end.setblocking(True)  # overrides any `socket.setdefaulttimeout`
            subprocess.call(
                [sys.executable, "-I", "-S", "-B", "-c", _START_SCRIPT],
                stdin=daemon_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # so that Ctrl-C cannot kill it before it cleans up
            )
        return self._socket

    def stop(self) -> None:
        """Stop the daemon, and wait until it has killed its compilers and removed their files."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.recv(1)  # the daemon sends nothing, so this returns when it exits
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()


def _reset_after_fork() -> None:
    """Close a child's copy of the socket, which would keep its parent's daemon running."""
    global _daemon
    _daemon.close()
    _daemon = _DaemonClient()


_daemon = _DaemonClient()
atexit.register(lambda: _daemon.stop())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def start(compilation: Compilation) -> None:
    """Ask the daemon to fill the compilation's cache entry, unless it is already filled."""
    # Process 1 would adopt the daemon as its child, and a frozen program's `sys.executable` is not
    # a Python interpreter.
    if sys.platform != "linux" or os.getpid() == 1 or not sys.executable or hasattr(sys, "frozen"):
        return
    if entry := compilation.entry:
        with suppress(OSError), caches.opened(entry) as file:
            if not file.read(1):
                _daemon.send(compilation)


@contextmanager
def locked_against_daemons(compilation: Compilation) -> Iterator[None]:
    """Wait for any daemon that is compiling this entry, and keep daemons from starting on it."""
    with ExitStack() as stack:
        if sys.platform == "linux" and compilation.entry:
            with suppress(OSError):
                _lock_shared(stack.enter_context(caches.opened(compilation.entry)))
        yield


def _lock_shared(file: BinaryIO) -> None:
    """Take a shared lock on a cache entry. If that means waiting, tell the daemon first."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        try:
            # The daemon can use the idle core for the next module. A race between two kernels may
            # need that module's PTX too.
            _daemon.set_program_waiting(is_waiting=True)
            fcntl.flock(file, fcntl.LOCK_SH)
        finally:
            _daemon.set_program_waiting(is_waiting=False)


def serve() -> None:
    """Run the daemon: fork a worker, wait for the socket to close, and clean up.

    The worker and its compilers form one process group, so that one signal kills them all.
    """
    tempfile.tempdir = folder = tempfile.mkdtemp()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the program may have set it to be ignored
    # A batch system sends SIGTERM to every process, and the daemon must survive to clean up.
    signal.signal(signal.SIGTERM, lambda *_: None)
    if (worker := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            _run_worker()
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


def _run_worker() -> None:
    """Compile what the program sends, on half of the cores, or on all while the program waits."""
    queue: SimpleQueue[Compilation] = SimpleQueue()
    cores = len(os.sched_getaffinity(0))
    always, while_program_waits = threading.Event(), threading.Event()  # when a thread may compile
    always.set()
    for slot in range(min(MAX_COMPILERS, cores)):
        may_run = always if slot < max(1, cores // 2) else while_program_waits
        threading.Thread(target=_compile_each, args=[queue, slot, may_run]).start()
    while True:
        message = pickle.load(sys.stdin.buffer)
        if isinstance(message, Compilation):
            queue.put(message)
        elif message:  # a bool, from `set_program_waiting`
            while_program_waits.set()
        else:
            while_program_waits.clear()


def _compile_each(queue: SimpleQueue[Compilation], slot: int, may_run: threading.Event) -> None:
    """Run one compiler thread, whose number is `slot`.

    The threads that have this number in all daemons take turns, through one lock file. So at most
    `MAX_COMPILERS` compilers run at once.
    """
    while may_run.wait() and (entry := (compilation := queue.get()).entry):
        with (
            suppress(OSError, NoPtxError),
            caches.opened(entry.with_name(f"compiler{slot}.lock")) as slot_lock,
        ):
            fcntl.flock(slot_lock, fcntl.LOCK_EX)
            with caches.opened(entry) as file:
                # If the entry is locked, another process is dealing with it. This then raises
                # `OSError`, and the compilation is skipped.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                compilation.ptx()
