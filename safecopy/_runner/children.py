"""Extends a run to this process's children: its forks, and the programs that it starts.

Each child saves its results in a `ChildResults` folder, from which the main process collects them.
A pool kills its workers, so a child does not wait until it exits to save. It also saves at each new
hazard, before each value that it returns to a pool, and at a signal such as SIGTERM.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from .._reports.model import Finding
from .._session.state import session
from .._system.imports import OnImport
from . import os_exit, shutdown, starters, worker_threads
from .child_results import ChildResults
from .inheritance import Inheritance
from .recorder import ChildRecorder, RunConfig

# Called with the command, just before `exec` replaces the main process of `safecopy run`.
OnExec = Callable[[list[str]], str]


class _ChildHooks:
    """Hooks each way in which this process can start a child, so that the child is checked too.

    A process has at most one of these objects. A forked child inherits its parent's, and a new
    program makes its own in `become_child`.
    """

    def __init__(self, config: RunConfig, child_results: ChildResults) -> None:
        self.config = config
        self.child_results = child_results  # where the next child to start will save
        self._run_results = child_results  # the same, but never changed by `separate_child_results`
        self.recorder: ChildRecorder | None = None  # set if this process is itself a child
        self.on_exec: OnExec | None = None
        os_exit.wrap(close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self.child_results.open(), after_in_child=self._after_fork
            )
        session.listeners.append(self._on_finding)
        OnImport("multiprocessing.queues", self._hook_queues)

    def _after_fork(self) -> None:
        session.reset_results()
        self.recorder = ChildRecorder(self.config, self.child_results)

    def _on_finding(self, finding: Finding) -> None:
        if self.recorder:
            self.recorder.on_finding(finding)

    def describe_run(self, command: list[str], replaces_process: bool) -> str:
        """Return the description of the run for a program that is about to start."""
        if replaces_process and self.recorder:
            self.recorder.checkpoint()
        elif replaces_process and self.on_exec:
            return self.on_exec(command)
        # pytest-xdist starts its workers through execnet.
        worker_code = getattr(sys.modules.get("execnet.gateway_io"), "popen_bootstrapline", None)
        if worker_code in command and self.config.command:
            config = replace(self.config, in_worker=True)
            return Inheritance(config, self._run_results, joins_at_start=True).encode()
        if worker_code in command and not self.recorder:
            return f"{starters.NEVER}::"  # `pytest --safecopy` checks its workers itself
        return Inheritance(self.config, self.child_results).encode()

    def _hook_queues(self, queues: ModuleType) -> None:
        """Make a child save its results before each use of a `SimpleQueue`.

        The workers of `Pool`, `ProcessPoolExecutor` and joblib return their values with `put`. An
        idle worker of a `Pool` is blocked in `get` when the pool kills it. The hooks are on the
        locks that these methods start with, because joblib overrides `put`, and because a worker
        may have looked both methods up before it joined the run.
        """
        for name in ("_rlock", "_wlock"):
            setattr(queues.SimpleQueue, name, self._attribute_with_checkpoint(name))

    def _attribute_with_checkpoint(self, name: str) -> property:
        def save_and_get(queue: object) -> Any:
            if self.recorder:
                self.recorder.checkpoint()
            return vars(queue)[name]

        return property(save_and_get, lambda queue, value: vars(queue).update({name: value}))


_child_hooks: _ChildHooks | None = None


def check_children(
    config: RunConfig, child_results: ChildResults, on_exec: OnExec | None = None
) -> _ChildHooks:
    """Check this process's children from now on, and have them save in `child_results`."""
    global _child_hooks
    _child_hooks = _child_hooks or _ChildHooks(config, child_results)
    _child_hooks.child_results = child_results
    _child_hooks.on_exec = on_exec or _child_hooks.on_exec
    starters.follow(_child_hooks.describe_run)
    return _child_hooks


def become_child(config: RunConfig, child_results: ChildResults) -> None:
    """Make this new program save its results, and its children's, in `child_results`."""
    check_children(config, child_results).recorder = ChildRecorder(config, child_results)
    worker_threads.watch_process()
    shutdown.after_exit_handlers(close)


def current_config() -> RunConfig | None:
    """Return the configuration of the `safecopy run` that this process is part of, or None."""
    return _child_hooks.config if _child_hooks and _child_hooks.config.command else None


@contextmanager
def separate_child_results() -> Iterator[ChildResults]:
    """Yield a `ChildResults` with only the children that start in the block.

    If an enclosing run was already collecting results, it gets those children's results too.
    """
    outer = _child_hooks.child_results if _child_hooks and starters.is_following() else None
    child_results = ChildResults(outer)
    hooks = check_children(RunConfig(), child_results)
    try:
        yield child_results
    finally:
        child_results.remove()
        hooks.child_results = outer or ChildResults()
        if not outer:
            starters.stop()


def close() -> None:
    """If this process is a child, save its results for the last time."""
    if _child_hooks and _child_hooks.recorder:
        _child_hooks.recorder.close()
