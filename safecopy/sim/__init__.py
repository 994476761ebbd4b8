"""A simulated CUDA driver, with PyCUDA's interface. It knows nothing of the tracker.

It holds real bytes and really defers queued work, so an unchecked race gives wrong data.
"""

from ._queues import set_schedule
from ._stand_ins import stand_in

__all__ = ["set_schedule", "stand_in"]
