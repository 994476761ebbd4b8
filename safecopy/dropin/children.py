"""Checking follows into child processes: any fork, and whatever `multiprocessing` starts.

Each child keeps its results in a private folder, the *spool*, where the first process collects
them. A pool kills its workers, so a child saves early: at each new hazard, and before each result
that it hands back.
"""

from __future__ import annotations

import atexit
import base64
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ..reports.model import Finding
from ..runtime import policy, settings
from .arming import arm
from .imports import OnImport
from .recorder import Child, Plan
from .spool import Spool

_HOME = str(Path(__file__).parents[2])
_STARTERS = ("from multiprocessing.spawn import", "from multiprocessing.forkserver import")


class _Family:
    """This process's part in a run. A fork inherits it, and becomes a child."""

    def __init__(self, plan: Plan, spool: Spool) -> None:
        self.plan, self.spool = plan, spool
        self.child: Child | None = None
        exit_now = os._exit

        @wraps(exit_now)
        def close_and_exit(status: int) -> NoReturn:
            try:
                close()
            finally:
                exit_now(status)

        vars(os)["_exit"] = close_and_exit
        os.register_at_fork(before=spool.open, after_in_child=self._after_fork)
        policy.listeners.append(self._on_finding)
        OnImport("multiprocessing.util", self._hook_starts)
        OnImport("multiprocessing.queues", self._hook_results)

    def _after_fork(self) -> None:
        policy.start_afresh()
        self.child = Child(self.plan, self.spool)

    def _on_finding(self, finding: Finding) -> None:
        if self.child:
            self.child.on_finding(finding)

    def _hook_starts(self, util: ModuleType) -> None:
        start: Callable[[Any, list[Any], Any], int] = util.spawnv_passfds

        @wraps(start)
        def start_checked(path: Any, args: list[Any], passfds: Any) -> int:
            if os.fsdecode(path) == sys.executable:  # another Python may not have safecopy
                args = [self._prefixed(each) for each in args]
            return start(path, args, passfds)

        vars(util)["spawnv_passfds"] = start_checked

    def _prefixed(self, argument: object) -> object:
        """The code that starts a child or a fork server, with ours ahead of it."""
        if not (isinstance(argument, str) and any(each in argument for each in _STARTERS)):
            return argument
        self.spool.open()
        ours = settings.current()
        ours = replace(ours, backend=settings.backend_in_use or ours.backend)
        state = pickle.dumps((self.plan, self.spool, ours))
        path = [*(each for each in sys.path if isinstance(each, str)), _HOME]
        return (
            f"import sys; sys.path[:] = {path!a}; from {__name__} import enter; "
            f"enter({base64.b64encode(zlib.compress(state))!r}); {argument}"
        )

    def _hook_results(self, queues: ModuleType) -> None:
        """The workers of both Pool and ProcessPoolExecutor answer through a SimpleQueue."""
        put: Callable[[object, object], None] = queues.SimpleQueue.put

        @wraps(put)
        def save_and_put(queue: object, obj: object) -> None:
            if self.child:
                self.child.checkpoint()
            put(queue, obj)

        queues.SimpleQueue.put = save_and_put


_family: _Family | None = None


def follow(plan: Plan) -> Spool:
    """Check this process's children from now on. Returns where their results will be."""
    global _family
    _family = _family or _Family(plan, Spool())
    return _family.spool


def enter(state: bytes) -> None:
    """The first thing that a spawned child, or a fork server, runs."""
    global _family
    plan, spool, inherited = pickle.loads(zlib.decompress(base64.b64decode(state)))
    settings.use(inherited)
    atexit.register(close)  # first, so that it runs last
    arm(plan.allows_uncomputed)
    _family = _Family(plan, spool)
    _family.child = Child(plan, spool)


def close() -> None:
    """If this process is a child, save its results for the last time."""
    if _family and _family.child:
        _family.child.close()
