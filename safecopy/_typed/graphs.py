"""Work that is captured once, and replayed as one CUDA graph."""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from typing import Final, NoReturn

from typing_extensions import Self

from .._errors import CaptureError, ContextError, DriverError, StaleHandleError
from .._reports.sources import Location
from .._submit import captures, operations
from .._submit.captures import Capture
from .._system.locks import ForkSafeLock
from .._tracking import Access, Allocation, GraphAccesses
from . import contexts
from .buffers.copies import pending
from .buffers.storage import Storage, use_after_free
from .resources import DriverResource
from .streams.pending import Pending
from .streams.streams import Stream, resolve

_freed = attrgetter("freed")


class Graph:
    """Copies, fills and launches, captured by `with Graph.capture() as graph:` and then replayed.

    It keeps its buffers alive. Scalars, shapes and addresses are fixed at capture, and the buffers'
    contents are read at each replay.
    """

    def __init__(self, stream: Stream | None = None) -> None:
        if stream is None:
            stream = Stream(blocking=False)
        self.stream: Final = resolve(stream, contexts.current())
        if stream._safecopy.is_default:
            raise CaptureError("CUDA cannot capture the default stream; use Graph.capture()")
        self._context = stream._context
        self._lock = ForkSafeLock()
        self._capture: Capture | None = None
        self._replayable: tuple[DriverResource, GraphAccesses] | None = None
        self._kept: DriverResource | None = None
        self._first_uses: dict[Storage | Allocation, Access] = {}

    @classmethod
    def capture(cls, stream: Stream | None = None) -> Self:
        """For a `with` block, in which work in `graph.stream` is captured and not queued.

        That is `stream`, or a new one. Another stream joins in when it waits for a captured one,
        and `graph.stream` has to wait for it in turn before the block ends.
        """
        return cls(stream)

    def __enter__(self) -> Self:
        if self._capture:
            raise CaptureError("a graph is captured only once: make another with Graph.capture()")
        stream_state, context = self.stream._safecopy, self._context
        captures.refuse_stream(stream_state, "begin another capture in the same stream")
        context.call(context.backend.extras.begin_capture, self.stream._handle)
        self._capture = Capture(stream_state)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        capture, context = self._capture, self._context
        assert capture is not None
        kept, accesses, loose_end = capture.kept, capture.accesses, capture.loose_end()
        graph_accesses, extras = capture.end(), context.backend.extras
        try:
            handle = context.call(extras.end_capture, self.stream._handle)
        except (DriverError, StaleHandleError) as error:
            if kind is None and (isinstance(error, StaleHandleError) or not loose_end):
                _explain(error)
        else:
            resource = DriverResource(handle, context, on_end=partial(extras.destroy_graph, handle))
            if kind is None and not loose_end:
                kept_alive = DriverResource(kept, context)
                self._replayable, self._kept = (resource, graph_accesses), kept_alive
                firsts = {each.allocation: each for each in reversed(accesses)}
                self._first_uses = {each: use for each, use in firsts.items() if not each.freed}
                for each in kept:
                    if isinstance(each, Storage) and each.allocation in firsts:
                        self._first_uses[each] = firsts[each.allocation]
        if kind is None and loose_end:
            raise CaptureError(
                f"{loose_end.noun} at {Location.of(loose_end.site)} was captured in a stream that "
                "was never joined. Call graph.stream.wait_for(that stream) before the block ends."
            )

    def replay(self, stream: Stream | None = None) -> Pending[None]:
        """Queue all the captured work. Replays of one graph run in turn, whatever their streams."""
        context = self._context
        context.require_alive()
        if self._replayable is None:
            raise CaptureError("a graph can be replayed only once its `with` block has ended well")
        stream = resolve(stream, context)
        if stream._context.state is not context.state:
            raise ContextError("a graph can be replayed only in a stream of its own context")
        stream_state, (resource, graph_accesses) = stream._safecopy, self._replayable
        captures.refuse_stream(stream_state, "replay a graph in a captured stream")
        for memory in filter(_freed, self._first_uses):  # whatever the policy, as for any use of it
            action, use = operations.replay_action(stream_state), self._first_uses[memory]
            raise use_after_free(_freed(memory), use.replayed_by(action))
        launch = partial(context.backend.extras.launch_graph, resource.inner, stream._handle)
        with self._lock.held():
            return pending(
                None, stream, partial(operations.replay, graph_accesses, stream_state, launch)
            )

    def __repr__(self) -> str:
        return f"<Graph captured at {self._capture.began}>" if self._capture else "<Graph>"


def _explain(error: DriverError | StaleHandleError) -> NoReturn:
    if isinstance(error, StaleHandleError):
        raise error
    raise CaptureError(
        f"the driver gave the capture up ({error}). A call that safecopy does not see was illegal "
        "in it, such as another library's synchronize. The streams are usable again."
    ) from error.__cause__
