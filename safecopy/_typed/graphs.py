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
from .._submit.replays import CapturedWork
from .._system.locks import ForkSafeLock
from .._tracking import Access, Allocation
from . import contexts
from .buffers.copies import run_async
from .buffers.storage import Storage, use_after_free
from .resources import DriverResource
from .streams.pending import Pending
from .streams.streams import Stream, resolve

_freed = attrgetter("freed")


class Graph:
    """Work that is captured once, and then replayed by a single driver call.

    Make one with `with Graph.capture() as graph:`. A capture takes async copies between device,
    managed and page-locked memory, async fills and kernel launches. If the hooks are installed, it
    takes PyCUDA's own calls too. On a GPU, graphs need `cuda-bindings`, which the extra `cuda`
    installs.

    Scalars, shapes and addresses are fixed at capture, and the buffers' contents are read at each
    replay. The graph keeps its buffers alive. A race inside the graph is raised at capture, by the
    second of the two calls. A race with other work is raised at the replay, or at the later access.
    Work captured inside `unchecked()` is unchecked at every replay.

    Args:
        stream: As for `capture`.

    Attributes:
        stream: The `Stream` whose work is captured.

    Example:
        >>> device, host = sc.DeviceBuffer.empty(2, np.int32), sc.HostBuffer.zeros(2, np.int32)
        >>> with sc.Graph.capture() as graph:
        ...     _ = device.fill_async(7, graph.stream)
        ...     _ = device.copy_to_async(host, graph.stream)
        >>> print(host)
        [0 0]
        >>> graph.replay().wait()
        >>> print(host)
        [7 7]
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
        self._replayable: tuple[DriverResource, CapturedWork] | None = None
        self._kept: DriverResource | None = None  # keeps alive all that the captured work uses
        # The first captured access to each piece of memory, to name in a use-after-free report.
        self._first_uses: dict[Storage | Allocation, Access] = {}

    @classmethod
    def capture(cls, stream: Stream | None = None) -> Self:
        """Return a graph for a `with` block, in which work in `graph.stream` is captured, not run.

        Another stream joins the capture by waiting for a captured stream, and `graph.stream` must
        wait for that stream in turn before the block ends. Work in any other stream runs as usual.
        The `Pending` of a captured copy serves only for `Stream.wait_for` within the capture.

        During the capture, these raise `CaptureError` in any thread:

        - waiting for or polling a captured stream, an event recorded in one, or the whole context;
        - blocking copies, pageable copies, requests and replays in a captured stream;
        - making a captured stream wait for work outside the graph;
        - freeing a buffer that the graph uses;
        - using the default stream while a blocking stream is captured.

        Args:
            stream: The stream to capture. None makes a new non-blocking stream.

        Raises:
            CaptureError: `stream` is the default stream. It is also raised at the end of the block
                if a stream was never joined, or if another library made an illegal call. The
                streams stay usable.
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
        accesses = [access for call in capture.calls.values() for access in call.accesses]
        kept, unjoined = capture.kept, capture.unjoined_action()
        work, extras = capture.end(), context.backend.extras
        try:
            handle = context.call(extras.end_capture, self.stream._handle)
        except (DriverError, StaleHandleError) as error:
            if kind is None and (isinstance(error, StaleHandleError) or not unjoined):
                _raise_capture_failure(error)
        else:
            resource = DriverResource(
                handle, context, on_release=partial(extras.destroy_graph, handle)
            )
            if kind is None and not unjoined:
                kept_alive = DriverResource(kept, context)
                self._replayable, self._kept = (resource, work), kept_alive
                firsts = {each.allocation: each for each in reversed(accesses)}
                self._first_uses = {each: use for each, use in firsts.items() if not each.freed}
                for each in kept:
                    if isinstance(each, Storage) and each.allocation in firsts:
                        self._first_uses[each] = firsts[each.allocation]
        if kind is None and unjoined:
            raise CaptureError(
                f"{unjoined.noun} at {Location.of(unjoined.site)} was captured in a stream that "
                "was never joined. Call graph.stream.wait_for(that stream) before the block ends."
            )

    def replay(self, stream: Stream | None = None) -> Pending[None]:
        """Queue all the captured work.

        Replays of one graph run one after another, even in different streams.

        Args:
            stream: The stream to run in. None means the default stream.

        Returns:
            A `Pending` for the whole replay, whose `wait` returns None.

        Raises:
            HazardError: The graph's work races with work in flight.
            UseAfterFreeError: One of the graph's buffers was freed.
            CaptureError: The capture is unfinished or failed, or `stream` is being captured.
            ContextError: `stream` belongs to another context.
        """
        context = self._context
        context.require_alive()
        if self._replayable is None:
            raise CaptureError(
                "a graph can be replayed only after its `with` block has ended without an error"
            )
        stream = resolve(stream, context)
        if stream._context.state is not context.state:
            raise ContextError("a graph can be replayed only in a stream of its own context")
        stream_state, (resource, work) = stream._safecopy, self._replayable
        captures.refuse_stream(stream_state, "replay a graph in a captured stream")
        # As for any use of a freed buffer, the error is raised even if `on_hazard` is "warn".
        for memory in filter(_freed, self._first_uses):
            action, use = operations.replay_action(stream_state), self._first_uses[memory]
            raise use_after_free(_freed(memory), use.replayed_by(action))
        launch = partial(context.backend.extras.launch_graph, resource.inner, stream._handle)
        with self._lock.held():
            return run_async(None, stream, partial(operations.replay, work, stream_state, launch))

    def __repr__(self) -> str:
        return f"<Graph captured at {self._capture.began}>" if self._capture else "<Graph>"


def _raise_capture_failure(error: DriverError | StaleHandleError) -> NoReturn:
    """Raise the error for a capture that the driver could not end."""
    if isinstance(error, StaleHandleError):
        raise error
    raise CaptureError(
        f"the driver abandoned the capture ({error}). A call that safecopy does not see was "
        "illegal in it, such as another library's synchronize. The streams are usable again."
    ) from error.__cause__
