"""Stream capture, as strict as the driver's: an illegal call fails, and ruins the capture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ._errors import LogicError
from ._queues import Queue


@dataclass(eq=False)
class GraphNode:
    queue: Queue
    run: Callable[[], object] | None
    after: frozenset[GraphNode]


@dataclass(eq=False)
class StreamCapture:
    origin: Queue
    nodes: list[GraphNode] = field(default_factory=list)
    dependencies: dict[Queue, set[GraphNode]] = field(
        default_factory=dict
    )  # what the next node follows
    is_invalidated: bool = False

    def join(self, queue: Queue, nodes: frozenset[GraphNode] = frozenset()) -> None:
        active[queue] = self
        self.dependencies.setdefault(queue, set()).update(nodes)

    def add(self, queue: Queue, run: Callable[[], object] | None) -> None:
        if self.is_invalidated:
            raise self.invalidate("an earlier call failed")
        self.nodes.append(GraphNode(queue, run, frozenset(self.dependencies[queue])))
        self.dependencies[queue] = {self.nodes[-1]}

    def invalidate(self, reason: str) -> LogicError:
        self.is_invalidated = True
        return LogicError(f"operation not permitted when stream is capturing: {reason}")

    def end(self) -> list[GraphNode]:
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


active: dict[Queue, StreamCapture] = {}


def forbid_while_capturing(is_affected: Callable[[Queue], bool], reason: str) -> None:
    for queue, capture in list(active.items()):
        if is_affected(queue):
            raise capture.invalidate(reason)
