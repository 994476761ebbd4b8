"""Version 3 of `__cuda_array_interface__`: exporting typed buffers, and importing other arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.format import descr_to_dtype

from ..._errors import ArgumentError, DtypeError, LayoutError, SafecopyError, UsageError
from ..._session import foreign, operands, registry
from ..._session.sites import here
from ..._session.state import session
from ..._system.locks import ForkSafeLock
from ..._tracking import Allocation, MemorySpace, Mode, Region
from .. import contexts
from ..contexts import TypedContext
from ..resources import DriverResource
from ..streams import streams
from ..streams.driver_events import BaseStream, DriverEvent
from ..streams.foreign import ForeignStream
from ..streams.foreign_handles import LEGACY
from ..streams.tracked_streams import waitable_for
from . import fields, layouts
from .base import Buffer
from .layouts import AnyDtype
from .storage import AdoptedStorage, Storage

VERSION = 3
MAX_EXPORTED = 8  # the most exported streams that one buffer keeps alive


def describe(buffer: Buffer[Any]) -> dict[str, Any]:
    """Return the buffer's `__cuda_array_interface__`."""
    storage, dtype = buffer._storage, buffer.dtype
    storage.require_alive(buffer._region, Mode.READ)
    address = fields.for_driver(buffer) if buffer.size else 0
    return {
        "version": VERSION,
        "shape": buffer.shape,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (address, storage.is_read_only),
        "strides": buffer._strides() if buffer._pitch else None,
        "stream": stream_for(storage, buffer._region),
    }


def stream_for(storage: Storage, region: Region) -> int | None:
    """Return the handle of a stream that follows all the region's work in flight, if there is any.

    If a single stream has that work, its own handle is used where possible. Otherwise an extra
    stream is made to wait for each of the streams. The storage keeps the exported stream alive.
    """
    ticks = session.tracker.ticks_to_wait_for(storage.allocation, region, with_foreign=False)
    # Work that has finished would otherwise be in `ticks`, so the consumer follows it either way.
    session.tracker.follow_other_threads(storage.allocation, region)
    if not ticks:
        return None
    sources = [waitable_for(stream_state, tick) for stream_state, tick in ticks.items()]
    single = sources[0] if len(sources) == 1 else None
    # A default stream's handle does not identify a context, and the consumer will assume the
    # primary context. So the default stream of any other context is not exported.
    is_exportable = isinstance(single, BaseStream) and (
        single._handle or single._context.is_primary()
    )
    has_room = len(storage.exported) < MAX_EXPORTED or ticks.keys() <= storage.exported.keys()
    if isinstance(single, streams.Stream | ForeignStream) and is_exportable and has_room:
        stream = storage.exported[single._safecopy] = single
    else:
        joined: Any = storage.exported.get(None) or storage.context.call(_new_stream)
        stream = storage.exported[None] = joined
        for source in sources:
            if source is None:
                raise UsageError(
                    "this buffer is in flight in a PyCUDA stream that no longer exists, so another "
                    "library cannot be told what to wait for. Keep the stream, or wait first."
                )
            joined._wait_for_event(
                source if isinstance(source, DriverEvent) else source._record_event()
            )
    for stream_state in ticks:
        registry.expose_handle(stream_state)
    return int(stream._handle or LEGACY)


def _new_stream() -> streams.Stream:
    return streams.Stream(blocking=False)


@dataclass(frozen=True)
class ImportedArray:
    """The parts from which to make a `DeviceBuffer` for another library's array."""

    storage: Storage | None  # None for an array with no elements
    region: Region
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def import_array(array: object, wanted: AnyDtype) -> ImportedArray:
    """Validate the array's interface, wait for the stream that it names, and track its memory."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if not isinstance(interface, Mapping):
        raise ArgumentError(f"a {type(array).__name__} has no __cuda_array_interface__")
    try:
        dtype, shape = _layout(interface)
        address, is_read_only = index(interface["data"][0] or 0), bool(interface["data"][1])
    except SafecopyError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"the array's __cuda_array_interface__ is damaged: {error!r}"
        ) from error
    if wanted is not None and layouts.checked_dtype(wanted) != dtype:
        raise DtypeError(f"the array holds {dtype}, not {layouts.checked_dtype(wanted)}")
    region = Region(address, address + prod(shape) * dtype.itemsize)
    if not region.width:
        return ImportedArray(None, region, shape, dtype)

    context = contexts.current()
    context = contexts.with_identity(context.backend.queries.memory_context(address)) or context
    segment, whole = _segment_of(array, region, context)
    if (stream := interface.get("stream")) is not None:
        context.call(ForeignStream, stream).synchronize()
    contents = registry.describe(shape, dtype)
    # The array gets an `Allocation` of its own, so that reports show its name and size. It shares
    # the segment's history, so that all wrapped views of that memory are checked against each
    # other.
    allocation = whole
    if segment or whole.is_foreign:
        allocation = Allocation(region, whole.history, whole.space, here(), contents, whole.context)
        allocation.owner, allocation.is_foreign = whole.owner, whole.is_foreign
    # The callback does nothing, but its reference keeps the segment tracked.
    resource = DriverResource(array, context, allocation, on_release=lambda: segment)
    storage = AdoptedStorage(resource, context, allocation, region)
    storage.is_read_only = is_read_only
    return ImportedArray(storage, region, shape, dtype)


def _layout(interface: Mapping[str, Any]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return the dtype and the shape in an interface, which must describe a contiguous array."""
    if index(interface["version"]) > VERSION:
        raise UsageError(
            f"the array's interface is of version {interface['version']}, above {VERSION}"
        )
    if interface.get("mask") is not None:
        raise LayoutError("a masked array cannot be wrapped")
    dtype = layouts.checked_dtype(interface["typestr"])
    if dtype.kind == "V" and interface.get("descr"):
        dtype = layouts.checked_dtype(descr_to_dtype(interface["descr"]))
    shape = layouts.checked_shape(interface["shape"], dtype)
    packed = layouts.packed_strides(shape, dtype)
    axes = zip(shape, interface.get("strides") or packed, packed, strict=True)
    if prod(shape) and any(size > 1 and stride != expected for size, stride, expected in axes):
        raise LayoutError("only a contiguous array in C order can be wrapped")
    return dtype, shape


_lock = ForkSafeLock()
# A segment is a block that another library allocated from the driver, and may have divided among
# several arrays. It is tracked for as long as any part of it is wrapped.
_segments: WeakValueDictionary[Allocation, registry.MemoryOwner] = WeakValueDictionary()


def _segment_of(
    array: Any, region: Region, context: TypedContext
) -> tuple[registry.MemoryOwner | None, Allocation]:
    """Return the tracked allocation that contains `region`, and register it if it is new.

    The first result is the object that keeps a foreign allocation tracked. It is None for an
    allocation that safecopy tracks anyway, such as that of a typed buffer.
    """
    queries = context.backend.queries
    extent = queries.memory_range(region.start) if 0 < region.start < 1 << 64 else range(0)
    if not extent or queries.memory_type(region.start) == operands.HOST_MEMORY:
        raise ArgumentError(f"the array's address, {region.start:#x}, is not in device memory")
    if region.end > extent.stop:
        raise ArgumentError(f"the array runs {region.end - extent.stop} bytes past its allocation")
    with _lock.held():
        known = foreign.adopt(region.start) or session.tracker.find(region.start)
        segment = _segments.get(known) if known else None
        if known and not known.released and (segment is None or known.region.covers(region)):
            return segment, known
        segment = registry.MemoryOwner()
        whole = registry.new_allocation(extent.start, len(extent), MemorySpace.DEVICE)
        _segments[registry.register(segment, whole)] = segment
        return segment, whole
