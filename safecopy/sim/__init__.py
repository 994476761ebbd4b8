"""A simulated CUDA driver with PyCUDA's interface, for running programs with no GPU. It stores real
data and runs queued work later, so a race that is not checked gives wrong results.

The simulator imports nothing from the race tracker, so tests can use it to check the tracker.
"""

from ._queues import set_schedule
from ._stand_ins import stand_in

__all__ = ["set_schedule", "stand_in"]
