"""The model: which accesses are in flight, and what is ordered after them.

It works on plain integers, knows neither CUDA nor NumPy, and returns hazards as values.
Read it in this order:

    regions      which bytes an access touches
    clocks       what each stream follows, and what the host has waited for
    accesses     actions, accesses and allocations
    hazards      when two accesses conflict
    grids        how nearby ranges are found
    columns      and how strided ones are
    history      one allocation's accesses in flight
    steps        what the tracker is told
    ledger       the same accesses by stream, for waits to end
    routines     actions that are repeated, and checked in full only once
    batches      a graph's accesses, which stay together
    flights      those three ways to be in flight, as one
    addresses    which allocation an address belongs to
    exclusion    one step at a time, among threads and finalizers
    tracker      all of it together

A KeyboardInterrupt may cut any step short, and the step is then made again or left to a later one.
So an access is put in its new place before it leaves the old, and may be removed twice.
"""

from .accesses import Access, Action, Allocation, Hold, Mode, Place
from .batches import Batch
from .clocks import Context, Event, Marker, Site, Timeline
from .hazards import Certainty, Doubt, Hazard, Kind
from .regions import Region
from .routines import Routine
from .steps import Changes, Completion, Done, Recorded, Wait
from .tracker import Tracker

__all__ = [
    "Access",
    "Action",
    "Allocation",
    "Batch",
    "Certainty",
    "Changes",
    "Completion",
    "Context",
    "Done",
    "Doubt",
    "Event",
    "Hazard",
    "Hold",
    "Kind",
    "Marker",
    "Mode",
    "Place",
    "Recorded",
    "Region",
    "Routine",
    "Site",
    "Timeline",
    "Tracker",
    "Wait",
]
