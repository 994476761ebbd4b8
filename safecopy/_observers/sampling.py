"""Guards the chosen copies outside debug mode, where a guard cannot harm a correct program.

If safecopy sees every wait, a correct program never touches a guarded page. So a copy is guarded
only if no unseen wait is plausible, and only if a fault would end in an error for the program. The
summary names each line that was chosen but not guarded, with the reason.
"""

from __future__ import annotations

import os
import platform
import sys
from heapq import nlargest

from .._cuda import libraries
from .._reports.sources import Location
from .._session.state import session
from .._session.suppression import is_suppressed
from .._tracking import Access, Action, CallSite, FreeCheck, HazardKind, MemorySpace, Mode
from . import devices, guard_control, sample_counts, unseen_waits

MAX_LINES_LISTED = 100
MAX_COPIES_FOR_ONE_USE = 16

# libc_hooks.c works only here. Elsewhere a guard could cut an ordinary `read` or `write` short.
_HAS_LIBC_HOOKS = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")

_has_parents_work = False


def _after_fork() -> None:
    global _has_parents_work
    _has_parents_work = bool(session.tracker.unwaited_actions())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def guard(action: Action, accesses: list[Access]) -> None:
    """Guard the host memory of an action that is in flight, or else note why not."""
    if sys.is_finalizing():  # the summary has been printed, and little of Python still works
        return
    on_host = [each for each in accesses if each.allocation.space is not MemorySpace.DEVICE]
    if action.free_check is not FreeCheck.COPY:
        reason: str | None = "only copies are guarded"
    else:  # a copy that stays in flight has one end on the host, unless its memory is managed
        reason = _why_not(on_host[0]) or guard_control.add_to_sample(on_host[0])
    if reason and len(lines := session.coverage.unguarded_lines) < MAX_LINES_LISTED:
        lines.add(f"{Location.of(action.site)}, since {reason}")


def guard_for_unseen_use(site: CallSite | None, in_flight: list[Access]) -> None:
    """Guard the copies in flight on memory whose address the line `site` is handing to other code.

    That line has a sample of its own. So its first executions are always guarded, however late in
    a loop they come.
    """
    if not session.is_debug and sample_counts.is_chosen(site, None):
        checked = [each for each in in_flight if not each.action.is_unchecked]
        for access in nlargest(MAX_COPIES_FOR_ONE_USE, checked, lambda each: each.action.serial):
            guard(access.action, [access])


def _why_not(access: Access) -> str | None:
    """Return the reason not to guard the access, as a clause, or None if there is none."""
    if _has_parents_work:  # whose memory may not even be mapped in this process
        return "the process was forked with work in flight"
    if access.allocation.space is MemorySpace.MANAGED:
        return "managed memory cannot be guarded"
    if session.settings.on_hazard != "raise":
        return "hazards are only warned of"
    if reason := unseen_waits.reason():
        return reason
    if libraries.has_mpi():  # another process or a network card may access this one's memory
        return "MPI is loaded"
    if not _HAS_LIBC_HOOKS:
        return "page guards need Linux on x86-64 or ARM64"
    if devices.uses_host_page_tables():
        return "the GPU uses the host's page tables"
    kinds = [HazardKind.WRITE_AFTER_READ]
    if access.mode is not Mode.READ:
        kinds = [HazardKind.READ_AFTER_WRITE, HazardKind.WRITE_AFTER_WRITE]
    if any(is_suppressed(kind.value, Location.of(access.action.site)) for kind in kinds):
        return "hazards are ignored there"
    if session.unchecked_blocks:
        return "another thread or task was inside safecopy.unchecked()"
    return None
