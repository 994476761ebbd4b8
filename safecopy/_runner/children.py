"""Checking follows into child processes: forks, `multiprocessing`'s children and xdist's workers.

Each child keeps its results in a private folder, the *spool*, where the first process collects
them. A pool kills its workers, so a child saves early: at each new hazard, before each result
that it hands back, and at a signal such as SIGTERM.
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
from typing import Any, NoReturn

from .._hooks import Call
from .._hooks.imports import OnImport
from .._hooks.startup import enable_checking
from .._reports.model import Finding
from .._session.state import session
from . import shadowing
from .child_results import ChildResults
from .recorder import Child, Plan

_HOME = str(Path(__file__).parents[2])


class _Family:
    """This process's part in a run. A fork inherits it, and becomes a child."""

    def __init__(self, plan: Plan, spool: ChildResults) -> None:
        self.plan, self.spool = plan, spool  # the spool is for the children that it starts
        self._first_spool = spool
        self.child: Child | None = None
        exit_now = os._exit

        @wraps(exit_now)
        def close_and_exit(status: int) -> NoReturn:
            try:
                close()
            finally:
                exit_now(status)

        vars(os)["_exit"] = close_and_exit
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lambda: self.spool.open(), after_in_child=self._after_fork)
        session.listeners.append(self._on_finding)
        OnImport("multiprocessing.spawn", self._hook_spawn)
        OnImport("multiprocessing.util", self._hook_fork_server)
        OnImport("multiprocessing.queues", self._hook_results)
        if plan.command:  # `pytest --safecopy` alone has its own way to hear from its workers
            OnImport("execnet.gateway_io", self._hook_workers)

    def _after_fork(self) -> None:
        session.start_afresh()
        self.child = Child(self.plan, self.spool)

    def _on_finding(self, finding: Finding) -> None:
        if self.child:
            self.child.on_finding(finding)

    def _hook_spawn(self, spawn: ModuleType) -> None:
        command_line: Callable[..., list[Any]] = spawn.get_command_line

        @wraps(command_line)
        def checked_command_line(**options: Any) -> list[Any]:
            return self._checked(command_line(**options), self.plan, self.spool)

        vars(spawn)["get_command_line"] = checked_command_line

    def _hook_fork_server(self, util: ModuleType) -> None:
        start: Callable[[Any, list[Any], Any], int] = util.spawnv_passfds

        @wraps(start)
        def start_checked(path: Any, args: list[Any], passfds: Any) -> int:
            if any("from multiprocessing.forkserver import" in str(each) for each in args):
                args = self._checked(args, self.plan, self.spool)
            return start(path, args, passfds)

        vars(util)["spawnv_passfds"] = start_checked

    def _hook_workers(self, gateway_io: ModuleType) -> None:
        """pytest-xdist starts its workers through execnet."""
        command_line: Callable[[object], list[Any]] = gateway_io.popen_args
        vars(gateway_io)["popen_args"] = lambda spec: self._checked(
            command_line(spec), replace(self.plan, in_worker=True), self._first_spool
        )

    def _checked(self, command: list[Any], plan: Plan, spool: ChildResults) -> list[Any]:
        """The command `python -c CODE`, with our code ahead of CODE."""
        if os.fsdecode(command[0]) != sys.executable or "-c" not in command:
            return command  # another Python may not have safecopy
        spool.open()
        ours = session.settings
        ours = replace(ours, backend=session.backend_in_use or ours.backend)
        state = base64.b64encode(zlib.compress(pickle.dumps((plan, spool, ours))))
        path = [each for each in sys.path if isinstance(each, str)]
        without_program = [each for each in path if each != plan.path_entry]
        code = (
            f"import sys; sys.path[:] = {[*without_program, _HOME]!a}; "
            f"__import__({__name__!r}, fromlist=['enter']).enter({state!r}, {path!a}); "
        )
        at = command.index("-c") + 1
        return [*command[:at], code + command[at], *command[at + 1 :]]

    def _hook_results(self, queues: ModuleType) -> None:
        """The workers of Pool and ProcessPoolExecutor answer through a SimpleQueue."""
        for name in ("put", "get"):  # a Pool's worker is in `get` when the pool kills it
            setattr(queues.SimpleQueue, name, self._saving(getattr(queues.SimpleQueue, name)))

    def _saving(self, method: Call) -> Call:
        @wraps(method)
        def save_and_call(*args: Any, **kwargs: Any) -> Any:
            if self.child:
                self.child.checkpoint()
            return method(*args, **kwargs)

        return save_and_call


_family: _Family | None = None


def follow(plan: Plan) -> ChildResults:
    """Check this process's children from now on. Returns where their results will be."""
    global _family
    _family = _family or _Family(plan, ChildResults())
    return _family.spool


def current_plan() -> Plan | None:
    """The plan of the `safecopy run` that this process is part of, if there is one."""
    return _family.plan if _family and _family.plan.command else None


@contextmanager
def following_apart() -> Iterator[ChildResults]:
    """Gives a spool with only the children that start in the block. An outer one has them too."""
    outer = _family.spool if _family else None
    spool = ChildResults(outer)
    follow(Plan())
    assert _family is not None
    _family.spool = spool
    try:
        yield spool
    finally:
        spool.remove()
        _family.spool = outer or ChildResults()


def enter(state: bytes, path: list[str]) -> None:
    """The first thing that a spawned child, a fork server or an xdist worker runs."""
    global _family
    plan, spool, inherited = pickle.loads(zlib.decompress(base64.b64decode(state)))
    sys.path[:] = path
    if plan.path_entry is not None:
        shadowing.allow(plan.path_entry)
    session.use(inherited)
    atexit.register(close)  # first, so that it runs last
    with shadowing.standard_modules():
        enable_checking(plan.allows_uncomputed)
    _family = _Family(plan, spool)
    _family.child = Child(plan, spool)


def close() -> None:
    """If this process is a child, save its results for the last time."""
    if _family and _family.child:
        _family.child.close()
