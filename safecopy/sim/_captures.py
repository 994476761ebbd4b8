"""Stream capture. As in the driver, an illegal call fails and invalidates the capture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ._errors import LogicError
from ._queues import Queue


@dataclass(eq=False)
class GraphNode:
    """One captured operation, with the stream that it was captured in and its dependencies."""

    queue: Queue
    run: Callable[[], object] | None
    after: frozenset[GraphNode]


@dataclass(eq=False)
class StreamCapture:
    """A capture in progress. Streams are identified by their queues."""

    origin: Queue  # the stream in which the capture began
    nodes: list[GraphNode] = field(default_factory=list)
    # For each stream in the capture, the nodes that its next node will depend on.
    dependencies: dict[Queue, set[GraphNode]] = field(default_factory=dict)
    is_invalidated: bool = False

    def join(self, queue: Queue, nodes: frozenset[GraphNode] = frozenset()) -> None:
        """Add a stream to the capture, and make the stream's next node depend on `nodes`."""
        active[queue] = self
        self.dependencies.setdefault(queue, set()).update(nodes)

    def add(self, queue: Queue, run: Callable[[], object] | None) -> None:
        if self.is_invalidated:
            raise self.invalidate("an earlier call failed")
        self.nodes.append(GraphNode(queue, run, frozenset(self.dependencies[queue])))
        self.dependencies[queue] = {self.nodes[-1]}

    def invalidate(self, reason: str) -> LogicError:
        """Mark the capture as invalid, and return the error for the caller to raise."""
        self.is_invalidated = True
        return LogicError(f"operation not permitted when stream is capturing: {reason}")

    def end(self) -> list[GraphNode]:
        """Return the graph's nodes. All captured work must have been joined back to the origin."""
        for queue in self.dependencies:
            del active[queue]
        if self.is_invalidated:
            raise LogicError("cuStreamEndCapture failed: a previous error during capture")
        joined = set(self.dependencies[self.origin])
        for node in reversed(self.nodes):
            if node not in joined:
                raise LogicError("cuStreamEndCapture failed: capturing stream has unjoined work")
            joined |= node.after
        return self.nodes


active: dict[Queue, StreamCapture] = {}  # the capture that each capturing stream is part of


def forbid_while_capturing(is_affected: Callable[[Queue], bool], reason: str) -> None:
    """If an affected stream is capturing, invalidate its capture and raise."""
    for queue, capture in list(active.items()):
        if is_affected(queue):
            raise capture.invalidate(reason)
