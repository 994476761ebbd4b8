"""The model: which accesses are in flight, and what is ordered after them.

It works on plain integers, knows neither CUDA nor NumPy, and returns hazards as values.
Read it in this order:

    regions      which bytes an access touches
    clocks       what each stream follows, and what the host has waited for
    accesses     actions, accesses and allocations
    hazards      when two accesses conflict
    index        how the accesses near a region are found among many
    history      one allocation's accesses in flight
    pruning      which of them a history can do without
    batches      a graph's accesses, which are indexed once
    steps        what the tracker is told
    addresses    which allocation an address belongs to
    exclusion    one step at a time, among threads and finalizers
    tracker      all of it together

These modules are compiled with mypyc, which builds an object quickly only if its `__init__` is
written out. So the classes that every call makes are not dataclasses.

A KeyboardInterrupt may cut a step short. Only two steps then need care, and both are simply made
again: a commit, since to log an access twice does no harm, and the host's wait.
"""

from types import FunctionType

from .accesses import (
    Access,
    Action,
    ActionKind,
    Allocation,
    Completion,
    FreeCheck,
    MemorySpace,
    Mode,
)
from .call_sites import CallSite
from .clocks import ContextState, EventState, StreamState, SyncPoint
from .graphs import GraphAccesses
from .hazards import Certainty, Doubt, DoubtKind, Hazard, HazardKind
from .history import History
from .journal import Changes, CommittedAction, EventRecord, Wait
from .regions import Region
from .tracker import Tracker

__all__ = [
    "Access",
    "Action",
    "ActionKind",
    "Allocation",
    "CallSite",
    "Certainty",
    "Changes",
    "CommittedAction",
    "Completion",
    "ContextState",
    "Doubt",
    "DoubtKind",
    "EventRecord",
    "EventState",
    "FreeCheck",
    "GraphAccesses",
    "Hazard",
    "HazardKind",
    "History",
    "MemorySpace",
    "Mode",
    "Region",
    "StreamState",
    "SyncPoint",
    "Tracker",
    "Wait",
    "is_compiled",
]


def is_compiled() -> bool:
    return not isinstance(Tracker.begin, FunctionType)
