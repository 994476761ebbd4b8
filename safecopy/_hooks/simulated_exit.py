"""Ends a program on the simulator, whose work runs only when something waits for it."""

from __future__ import annotations

from .._session.state import session


def finish_simulated_work() -> None:
    """At the program's end, run the work that a GPU would have run though nothing waited for it.

    A kernel's fault that no wait has raised then makes the check incomplete.
    """
    if session.backend_in_use == "sim":
        from ..sim import _contexts, _recording

        _recording.run_all_that_can_run()
        for fault in list(_contexts.unraised_faults):
            session.coverage.incomplete.add(f"no wait reported that {str(fault).rstrip('.')}")
