"""Turns checking on in child processes: forks, `multiprocessing`'s children and xdist's workers.

Each child saves its results in a `ChildResults` folder, from which the main process collects them.
A pool kills its workers, so a child does not wait until it exits to save. It also saves at each new
hazard, before each value that it returns to a pool, and at a signal such as SIGTERM.
"""

from __future__ import annotations

import atexit
import base64
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from .._hooks import Call
from .._hooks.startup import enable_checking
from .._reports.model import Finding
from .._session.state import session
from .._system.imports import OnImport
from . import os_exit, shadowing
from .child_results import ChildResults
from .recorder import ChildRecorder, RunConfig

_PACKAGE_PARENT = str(Path(__file__).parents[2])


class _ChildHooks:
    """Hooks each way in which this process can start a child, so that the child is checked too.

    A process has at most one of these objects. A forked child inherits its parent's, and a spawned
    child makes its own in `init_child`.
    """

    def __init__(self, config: RunConfig, child_results: ChildResults) -> None:
        self.config = config
        self.child_results = child_results  # where the next child to start will save
        self._run_results = child_results  # the same, but never changed by `separate_child_results`
        self.recorder: ChildRecorder | None = None  # set if this process is itself a child
        os_exit.wrap(close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self.child_results.open(), after_in_child=self._after_fork
            )
        session.listeners.append(self._on_finding)
        OnImport("multiprocessing.spawn", self._hook_spawn)
        OnImport("multiprocessing.util", self._hook_fork_server)
        OnImport("multiprocessing.queues", self._hook_queues)
        if config.command:  # without `safecopy run`, the pytest plugin checks its workers itself
            OnImport("execnet.gateway_io", self._hook_xdist_workers)

    def _after_fork(self) -> None:
        session.reset_after_fork()
        self.recorder = ChildRecorder(self.config, self.child_results)

    def _on_finding(self, finding: Finding) -> None:
        if self.recorder:
            self.recorder.on_finding(finding)

    def _hook_spawn(self, spawn: ModuleType) -> None:
        """Check the children of `multiprocessing`'s spawn method."""
        command_line: Callable[..., list[Any]] = spawn.get_command_line

        @wraps(command_line)
        def checked_command_line(**options: Any) -> list[Any]:
            return self._with_checking(command_line(**options), self.config, self.child_results)

        vars(spawn)["get_command_line"] = checked_command_line

    def _hook_fork_server(self, util: ModuleType) -> None:
        """Check `multiprocessing`'s fork server, and thereby the children that it forks."""
        start: Callable[[Any, list[Any], Any], int] = util.spawnv_passfds

        @wraps(start)
        def start_checked(path: Any, args: list[Any], passfds: Any) -> int:
            if any("from multiprocessing.forkserver import" in str(each) for each in args):
                args = self._with_checking(args, self.config, self.child_results)
            return start(path, args, passfds)

        vars(util)["spawnv_passfds"] = start_checked

    def _hook_xdist_workers(self, gateway_io: ModuleType) -> None:
        """Check pytest-xdist's workers, which it starts through execnet."""
        command_line: Callable[[object], list[Any]] = gateway_io.popen_args
        vars(gateway_io)["popen_args"] = lambda spec: self._with_checking(
            command_line(spec), replace(self.config, in_worker=True), self._run_results
        )

    def _with_checking(
        self, command: list[Any], config: RunConfig, child_results: ChildResults
    ) -> list[Any]:
        """Return the command `python -c CODE` with a call to `init_child` inserted before CODE."""
        if os.fsdecode(command[0]) != sys.executable or "-c" not in command:
            return command  # another Python may not have safecopy
        child_results.open()
        settings = session.settings
        settings = replace(settings, backend=session.backend_in_use or settings.backend)
        state = base64.b64encode(zlib.compress(pickle.dumps((config, child_results, settings))))
        path = [each for each in sys.path if isinstance(each, str)]
        without_program = [each for each in path if each != config.path_entry]
        # The child imports safecopy without the program's folder on its path, because a module in
        # that folder may have the name of a standard one. `init_child` then restores the path.
        code = (
            f"import sys; sys.path[:] = {[*without_program, _PACKAGE_PARENT]!a}; "
            f"__import__({__name__!r}, fromlist=['init_child'])"
            f".init_child({state!r}, {path!a}); "
        )
        position = command.index("-c") + 1
        return [*command[:position], code + command[position], *command[position + 1 :]]

    def _hook_queues(self, queues: ModuleType) -> None:
        """Make a child save its results before each use of a `SimpleQueue`.

        The workers of `Pool` and `ProcessPoolExecutor` return their values with `put`. An idle
        worker of a `Pool` is blocked in `get` when the pool kills it.
        """
        for name in ("put", "get"):
            method = getattr(queues.SimpleQueue, name)
            setattr(queues.SimpleQueue, name, self._with_checkpoint(method))

    def _with_checkpoint(self, method: Call) -> Call:
        @wraps(method)
        def save_and_call(*args: Any, **kwargs: Any) -> Any:
            if self.recorder:
                self.recorder.checkpoint()
            return method(*args, **kwargs)

        return save_and_call


_child_hooks: _ChildHooks | None = None


def check_children(config: RunConfig) -> ChildResults:
    """Check this process's children from now on, and return where their results will be."""
    global _child_hooks
    _child_hooks = _child_hooks or _ChildHooks(config, ChildResults())
    return _child_hooks.child_results


def current_config() -> RunConfig | None:
    """Return the configuration of the `safecopy run` that this process is part of, or None."""
    return _child_hooks.config if _child_hooks and _child_hooks.config.command else None


@contextmanager
def separate_child_results() -> Iterator[ChildResults]:
    """Yield a `ChildResults` with only the children that start in the block.

    If an enclosing run was already collecting results, it gets those children's results too.
    """
    outer = _child_hooks.child_results if _child_hooks else None
    child_results = ChildResults(outer)
    check_children(RunConfig())
    assert _child_hooks is not None
    _child_hooks.child_results = child_results
    try:
        yield child_results
    finally:
        child_results.remove()
        _child_hooks.child_results = outer or ChildResults()


def init_child(state: bytes, path: list[str]) -> None:
    """Turn checking on in a spawned child, a fork server or an xdist worker, before its own code.

    `state` is the parent's pickled configuration and settings, and `path` is the parent's
    `sys.path`.
    """
    global _child_hooks
    config, child_results, inherited = pickle.loads(zlib.decompress(base64.b64decode(state)))
    sys.path[:] = path
    if config.path_entry is not None:
        shadowing.allow(config.path_entry)
    session.use(inherited)
    atexit.register(close)  # registered first, so that it runs last
    with shadowing.standard_modules():
        enable_checking(config.allows_uncomputed)
    _child_hooks = _ChildHooks(config, child_results)
    _child_hooks.recorder = ChildRecorder(config, child_results)


def close() -> None:
    """If this process is a child, save its results for the last time."""
    if _child_hooks and _child_hooks.recorder:
        _child_hooks.recorder.close()
