"""Turns checking on in a Python program that a run has started. `standby` calls this."""

from __future__ import annotations

from dataclasses import replace

from .._hooks.startup import enable_checking
from .._session.state import session
from . import children, ranks, shadowing
from .inheritance import Inheritance
from .supervisor import Supervisor


def join(state: str, folders: list[str]) -> None:
    """Join the run that `state` describes. `folders` are the program's own, on `sys.path`."""
    inherited = Inheritance.decode(state)
    config = inherited.config
    if inherited.joins_at_start and config.path_entry is not None:
        folders = [config.path_entry]  # the program has not put its folder on the path yet
    shadowing.allow(folders)
    session.use(inherited.settings)
    with shadowing.standard_modules():
        if inherited.is_main_process and inherited.child_results.is_owner():
            Supervisor(config, inherited.child_results).resume()
            return
        rank = ranks.rank()
        if rank not in (None, config.rank):  # the run has started a launcher, such as torchrun
            config = replace(config, rank=rank, is_new_rank=True)
            if session.settings.debug:
                ranks.disable_single_copy()
        enable_checking(config.allows_uncomputed)
        children.become_child(config, inherited.child_results)
