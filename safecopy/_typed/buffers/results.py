"""What a wait for a download returns. `_tracking/downloads.py` follows the writes to its bytes."""

from __future__ import annotations

from typing import Any

from ..._ndarray.tracked import track
from ..._submit import operations
from ..._tracking import Access, Hazard, HazardKind, Mode
from ..._tracking.downloads import Download, overwritten_view
from ..._verdicts import kernel_conflicts
from . import fields
from .fields import BufferFields


def after_overwrites(buffer: BufferFields, download: Download) -> Any:
    """Return the buffer, or a view of it that refuses reads of the download's overwritten bytes."""
    if buffer._storage.freed:  # any use of the buffer is refused already
        return buffer
    read = Access(operations.host_action(), buffer._allocation, buffer._region, Mode.READ)
    writes = [each for each in download.overwrites.copy() if _touches(each, read)]
    if not writes:
        return buffer
    allocation = overwritten_view(buffer._allocation, download.action, writes)
    view: BufferFields = fields.host_view(buffer, buffer._array)
    view._allocation, view._root = allocation, track(buffer._root.view(), allocation)
    view._is_slice = buffer._is_slice  # so that the result can be freed if the buffer can
    return view


def _touches(write: Access, read: Access) -> bool:
    """May the write change the bytes? A kernel's region can hold bytes that it does not write."""
    remaining, _ = kernel_conflicts.resolve([Hazard(HazardKind.READ_AFTER_WRITE, write, read)])
    return bool(remaining) and write.region.overlaps(read.region)
