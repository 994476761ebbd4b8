"""A simulated CUDA driver with PyCUDA's interface, for running programs with no GPU. It stores real
data and runs queued work later, so a race that is not checked gives wrong results.

The simulator imports nothing from the race tracker, so tests can use it to check the tracker.

Read `_queues` (when work runs), `_arenas` (memory), `_contexts`, `_streams` and `_transfers` first.
The other modules put PyCUDA's classes and functions on those, and `_pycuda` gives them their names.
"""

from ._queues import set_schedule
from ._stand_ins import stand_in

__all__ = ["set_schedule", "stand_in"]
