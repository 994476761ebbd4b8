"""The memory behind a typed buffer and all its slices, and the end of its life."""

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
    """Memory that the buffer got from PyCUDA for itself."""

    is_read_only = False

    def __init__(self, inner: Any, context: TypedContext, allocation: Allocation) -> None:
        self._hold(
            DriverResource(inner, context, allocation), context, allocation, allocation.region
        )

    def _hold(
        self,
        resource: DriverResource,
        context: TypedContext,
        allocation: Allocation,
        region: Region,
    ) -> None:
        self.context = context
        self.allocation = allocation
        self.freed: Action | None = None
        self.exported: dict[object, object] = {}  # streams that other libraries were told of
        self._region = region
        self._default_stream: Stream | None = None
        self._resource: DriverResource | None = resource

    def stream_for(self, stream: Any) -> Stream:
        """As `resolve`, but it is for the work that is queued to ask if the context is alive."""
        if stream is not None:
            return stream if isinstance(stream, Stream) else resolve(stream, self.context)
        if self._default_stream is None:
            self._default_stream = resolve(None, self.context)
        return self._default_stream

    def resource(self) -> DriverResource:
        """The hold on the PyCUDA object, which has to be alive."""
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
        """Refuse a use of memory that is gone, whatever the policy: there is no going on."""
        # Work in one of the context's own streams asks whether that is alive, as it is queued.
        is_asked_later = stream_state is not None and stream_state.context is self.context.state
        if not self.freed and (self.allocation.freed or not is_asked_later):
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

    def give_up(self, action: Action) -> None:
        """End the buffer's use now, and let its memory go once nothing is in flight in it."""
        self.freed, self._resource = action, None
        self._after_giving_up(action)

    def _check_and_free(self, action: Action) -> None:
        operations.free(action, self.allocation, self._region, partial(self._free, action))

    def _free(self, action: Action) -> None:
        # A hazard that was only warned of must not become real. Host memory goes with its last
        # view, so that a plain array which the program has kept can never dangle.
        if self.allocation.space is MemorySpace.DEVICE and not session.tracker.is_in_use(
            self.allocation
        ):
            self.context.backend.unhooked["DeviceAllocation.free"](self.resource().inner)
            registry.release(self.allocation, action)
        self.give_up(action)

    def _after_giving_up(self, action: Action) -> None:
        session.tracker.mark_freed(self.allocation, action)


@mypyc_attr(allow_interpreted_subclasses=True)
class Adopted(Storage):
    """Memory that the program may go on using, so we only ever let go of it."""

    def __init__(
        self,
        resource: DriverResource,
        context: TypedContext,
        allocation: Allocation,
        region: Region,
    ):
        self._hold(resource, context, allocation, region)

    def _free(self, action: Action) -> None:
        self.give_up(action)

    def _after_giving_up(self, action: Action) -> None:
        pass


@mypyc_attr(allow_interpreted_subclasses=True)
class Loan(Adopted):
    """Memory that is given back as soon as it is freed or dropped, and nothing is in flight.

    It does not wait for the buffer's views, which keep `inner` and so can never dangle.
    If an interrupt cuts `give_back` short, it is called again at once.
    """

    def __init__(
        self,
        inner: Any,
        context: TypedContext,
        allocation: Allocation,
        give_back: Callable[[], object],
    ) -> None:
        self._give_back = partial(_call_once, iter([give_back]))
        resource = DriverResource(inner, context, allocation, self._give_back)
        super().__init__(resource, context, allocation, allocation.region)

    def _after_giving_up(self, action: Action) -> None:
        end = partial(_end_loan, self.context, self.allocation, action, self._give_back)
        session.tracker.when_idle(self.allocation, end)


def use_after_free(free: Action, use: Access) -> HazardError:
    first = Access(free, use.allocation, use.allocation.region, Mode.FREE)
    return refusal([Hazard(HazardKind.USE_AFTER_FREE, first, use)])


def _end_loan(
    context: TypedContext, allocation: Allocation, free: Action, give_back: Callable[[], object]
) -> None:
    session.tracker.mark_freed(allocation, free)
    with suppress(StaleHandleError):
        context.call(give_back)


def _call_once(duties: Iterator[Callable[[], object]]) -> None:
    for duty in duties:  # an interrupt could lose the result of `pop` or `next`
        try:
            duty()
        except BaseException:
            duty()
            raise
