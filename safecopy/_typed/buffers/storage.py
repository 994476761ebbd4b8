"""The memory behind a typed buffer and all its slices, and how that memory is freed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ..._errors import DoubleFreeError, HazardError, StaleHandleError
from ..._reports.sources import Location
from ..._session import registry
from ..._session.sites import here
from ..._session.state import session
from ..._submit import operations
from ..._tracking import (
    Access,
    Action,
    ActionKind,
    Allocation,
    Hazard,
    HazardKind,
    MemorySpace,
    Mode,
    Region,
    StreamState,
)
from ..._tracking.mypyc_hints import mypyc_attr
from ..._verdicts.policy import refusal
from ..contexts import TypedContext
from ..resources import DriverResource
from ..streams.streams import Stream, resolve


@mypyc_attr(allow_interpreted_subclasses=True)
class Storage:
    """Memory that a buffer allocated through PyCUDA, and owns."""

    is_read_only = False
    is_lent = False  # another library got the memory through DLPack, and may still hold it

    def __init__(self, inner: Any, context: TypedContext, allocation: Allocation) -> None:
        self._initialize(
            DriverResource(inner, context, allocation), context, allocation, allocation.region
        )

    def _initialize(
        self,
        resource: DriverResource,
        context: TypedContext,
        allocation: Allocation,
        region: Region,
    ) -> None:
        self.context = context
        self.allocation = allocation
        self.freed: Action | None = None
        # The streams named in `__cuda_array_interface__`, kept alive here. Each key is the stream's
        # state, or None for the extra stream that waits for several others.
        self.exported: dict[object, object] = {}
        self._region = region
        self._default_stream: Stream | None = None
        self._resource: DriverResource | None = resource

    def stream_for(self, stream: Any) -> Stream:
        """Do what `resolve` does, without checking the context: queueing the work checks it."""
        if stream is not None:
            return stream if isinstance(stream, Stream) else resolve(stream, self.context)
        if self._default_stream is None:
            self._default_stream = resolve(None, self.context)
        return self._default_stream

    def resource(self) -> DriverResource:
        """Return the owner of the PyCUDA object, or raise if the memory or its context is gone."""
        self.require_alive(self._region, Mode.READ)
        assert self._resource is not None
        return self._resource

    def require_alive(
        self,
        region: Region,
        mode: Mode,
        noun: str = "the host",
        stream_state: StreamState | None = None,
    ) -> None:
        """Raise if the memory was freed or its context is gone, even if `on_hazard` is "warn".

        The arguments describe the attempted access, for the report.
        """
        # Queueing work in one of this context's streams checks that the context is alive, so the
        # driver need not be asked here as well.
        is_checked_later = stream_state is not None and stream_state.context is self.context.state
        if not self.freed and (self.allocation.freed or not is_checked_later):
            self.context.require_alive()
        if free := self.freed or self.allocation.freed:
            kind = ActionKind.HOST_ACCESS if stream_state is None else ActionKind.CALL
            action = Action(noun, here(), stream_state, kind=kind)
            raise use_after_free(free, Access(action, self.allocation, region, mode))

    def free(self, action: Action) -> None:
        if self.freed:
            where = Location.of(self.freed.site)
            raise DoubleFreeError(f"this buffer was already freed, at {where}")
        self.context.call(self._check_and_free, action)

    def free_when_idle(self, action: Action) -> None:
        """Mark the buffer as freed now, and release its memory once nothing is in flight in it."""
        self.freed, self._resource = action, None
        self._after_free(action)

    def _check_and_free(self, action: Action) -> None:
        operations.free(action, self.allocation, self._region, partial(self._free, action))

    def _free(self, action: Action) -> None:
        # Only idle device memory is freed at once. Memory can still be in use here if the hazard
        # was only a warning, and freeing it would make that hazard real. Host memory is released
        # with its last view, so that a plain array which the program has kept can never dangle.
        # So is memory that was lent through DLPack.
        is_only_ours = self.allocation.space is MemorySpace.DEVICE and not self.is_lent
        if is_only_ours and not session.tracker.is_in_use(self.allocation):
            self.context.backend.unhooked["DeviceAllocation.free"](self.resource().inner)
            registry.release(self.allocation, action)
        self.free_when_idle(action)

    def _after_free(self, action: Action) -> None:
        session.tracker.mark_freed(self.allocation, action)


@mypyc_attr(allow_interpreted_subclasses=True)
class AdoptedStorage(Storage):
    """Memory that the program owns and may go on using. A free only drops safecopy's reference."""

    def __init__(
        self,
        resource: DriverResource,
        context: TypedContext,
        allocation: Allocation,
        region: Region,
    ):
        self._initialize(resource, context, allocation, region)

    def _free(self, action: Action) -> None:
        self.free_when_idle(action)

    def _after_free(self, action: Action) -> None:
        pass


@mypyc_attr(allow_interpreted_subclasses=True)
class BorrowedStorage(AdoptedStorage):
    """Memory for which `give_back` is called once it is freed or dropped, and nothing is in flight.

    Registered arrays are of this kind. After a free, `give_back` does not wait
    for the buffer's views to be dropped: they keep `inner` alive, and so cannot dangle. If an
    interrupt cuts `give_back` short, it is called again at once.
    """

    def __init__(
        self,
        inner: Any,
        context: TypedContext,
        allocation: Allocation,
        give_back: Callable[[], object],
    ) -> None:
        self._give_back = partial(call_once, iter([give_back]))
        resource = DriverResource(inner, context, allocation, self._give_back)
        super().__init__(resource, context, allocation, allocation.region)

    def _after_free(self, action: Action) -> None:
        end = partial(_return_memory, self.context, self.allocation, action, self._give_back)
        session.tracker.when_idle(self.allocation, end)


def use_after_free(free: Action, use: Access) -> HazardError:
    """Record a use-after-free hazard, and return the error for the caller to raise."""
    first = Access(free, use.allocation, use.allocation.region, Mode.FREE)
    return refusal([Hazard(HazardKind.USE_AFTER_FREE, first, use)])


def _return_memory(
    context: TypedContext, allocation: Allocation, free: Action, give_back: Callable[[], object]
) -> None:
    session.tracker.mark_freed(allocation, free)
    with suppress(StaleHandleError):
        context.call(give_back)


def call_once(remaining: Iterator[Callable[[], object]]) -> None:
    """Call the function left in `remaining`, if any. If it raises, call it again and re-raise."""
    # With `pop` or `next`, an interrupt just after that call would lose the function. A `for` loop
    # stores the item with no such gap.
    for function in remaining:
        try:
            function()
        except BaseException:
            function()
            raise
