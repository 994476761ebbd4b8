"""The interpreter's state.

solver       whether several conditions can hold at once
conditions   conditions on the program's path
resources    allocations, streams, events and graphs
hazards      what the analysis finds
values       what a name can stand for
facts        what the program's tests say of unknown values
frames       running calls, and the jumps that leave them
in_flight    the accesses in flight, and what is ordered after each
tasks        asyncio's tasks, and what each leaves in flight
paths        the current path, and values that depend on it
jumps        the paths that have left, and how their conditions are kept small
machine      all of these together; the other packages pass it around as `m`
"""
