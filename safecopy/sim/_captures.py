"""Stream capture, as strict as the driver's: an illegal call fails, and ruins the capture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ._errors import LogicError
from ._queues import Queue


@dataclass(eq=False)
class Node:
    queue: Queue
    run: Callable[[], object] | None
    after: frozenset[Node]


@dataclass(eq=False)
class Recording:
    origin: Queue
    nodes: list[Node] = field(default_factory=list)
    tails: dict[Queue, set[Node]] = field(default_factory=dict)  # what the next node follows
    is_ruined: bool = False

    def join(self, queue: Queue, tail: frozenset[Node] = frozenset()) -> None:
        active[queue] = self
        self.tails.setdefault(queue, set()).update(tail)

    def add(self, queue: Queue, run: Callable[[], object] | None) -> None:
        if self.is_ruined:
            raise self.ruin("an earlier call failed")
        self.nodes.append(Node(queue, run, frozenset(self.tails[queue])))
        self.tails[queue] = {self.nodes[-1]}

    def ruin(self, why: str) -> LogicError:
        self.is_ruined = True
        return LogicError(f"operation not permitted when stream is capturing: {why}")

    def end(self) -> list[Node]:
        for queue in self.tails:
            del active[queue]
        if self.is_ruined:
            raise LogicError("cuStreamEndCapture failed: a previous error during capture")
        joined = set(self.tails[self.origin])
        for node in reversed(self.nodes):
            if node not in joined:
                raise LogicError("cuStreamEndCapture failed: capturing stream has unjoined work")
            joined |= node.after
        return self.nodes


active: dict[Queue, Recording] = {}


def refuse(queues: Callable[[Queue], bool], why: str) -> None:
    for queue, recording in list(active.items()):
        if queues(queue):
            raise recording.ruin(why)
