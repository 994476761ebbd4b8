"""What the checker needs from the simulator in order to record a launch at the time of its call."""

from __future__ import annotations

from . import _queues, _stand_ins
from ._kernels import Arguments
from ._queues import QueuePoint


def has_stand_in(kernel: str | None, arguments: Arguments) -> bool:
    return arguments.compute is not None or kernel in _stand_ins._by_name


def run_all_that_can_run() -> None:
    """Run all the queued work, except kernels that wait for a flag and the work after them."""
    with _queues.atomically():
        _queues.finish([queue.end() for queue in list(_queues._busy)], may_block=False)
        # That stops at the first kernel that waits, but other queues may be able to go on.
        has_advanced = True
        while has_advanced:
            busy = [queue for queue in _queues._busy if queue.operations]
            heads = [QueuePoint(queue, queue.finished + 1) for queue in busy]
            for head in heads:
                _queues.finish([head], may_block=False)
            has_advanced = any(head.reached for head in heads)
