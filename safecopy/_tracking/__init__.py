"""Tracks which accesses are in flight and what is ordered after them, and finds the hazards.
It works on plain integers, imports neither CUDA nor NumPy, and returns hazards as values.

An *action* is one call, such as a copy, and it makes *accesses* to *regions* of *allocations*. An
action in a stream is *in flight* until the host has waited for it, whether or not the GPU has
finished it. A new access is a *hazard* if it overlaps an access in flight, is not ordered after
that access, and the two are not both reads or both atomic. So is an access to freed memory, or
outside its allocation.

In reading order:

    regions         which bytes an access touches
    clocks          vector clocks: what each stream is ordered after, and what the host waited for
    accesses        actions, accesses and allocations; `call_sites` says where a call was made
    hazards         the kinds of hazard, and when two accesses conflict
    history         one allocation's accesses in flight
    checks          compares one access with a history
    step_lock       runs the tracker's updates one at a time, and lets readers skip the lock
    tracker         the class that the rest of safecopy calls

The rest can be read as needed:

    index           searches a long history quickly
    pruning         shortens a long history
    graphs          the accesses of a CUDA graph, which are indexed once for all its replays
    downloads       the writes that have overwritten a download's result
    addresses       which allocation an address belongs to
    threads         a clock for each host thread, in debug mode and for callbacks
    idle_callbacks  calls back when an allocation has no more work in flight
    observed        the tracker's steps for calls that it learns of afterwards
    journal         records of what the tracker was told, for reports and for page guards
    advice          the interface of the advisor, which is told of all calls under `--advise`
    mypyc_hints     options for the compiler

These modules are compiled with mypyc, which builds an object quickly only if its `__init__` is
written out. So the classes that every call instantiates are not dataclasses.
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
from .journal import Changes, CommittedAction, EventRecord, ThreadLabel, Wait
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
    "ThreadLabel",
    "Tracker",
    "Wait",
    "is_compiled",
]


def is_compiled() -> bool:
    """Return whether this is the build that mypyc compiled."""
    return not isinstance(Tracker.begin, FunctionType)
