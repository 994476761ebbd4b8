"""The driver's functions that safecopy listens for: what each does, and what its parameters mean.

CUPTI passes a call's arguments as a C struct. Each function here has a name for every 8 bytes of
that struct, from `PARAMETER_NAMES`, or "-" for bytes that do not matter.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum, auto


class Kind(IntEnum):
    """What a call does, which is also the kind of its record. callback.c has the same list."""

    IGNORED = 0  # a call that failed, or that was only captured into a graph
    LAUNCH = auto()
    TRANSFER = auto()  # a copy or a memset
    RECORD = auto()  # of an event
    STREAM_WAITS = auto()
    WAIT = auto()  # by the host
    POLL = auto()  # a wait if it succeeds
    HOST_FUNCTION = auto()  # a wait that ends when the stream reaches the function
    WAIT_ENDED = auto()  # the second record of each of those three
    HOST_FUNCTION_ENDED = auto()
    NEW_EVENT = auto()
    DESTROY_EVENT = auto()
    ALLOCATE = auto()  # or page-lock in place
    FREE = auto()
    NEW_TEXTURE = auto()  # or surface
    DESTROY_TEXTURE = auto()
    DESTROY_ARRAY = auto()
    UNKNOWN_WORK = auto()  # queues work whose accesses are not known
    UNKNOWN_ORDER = auto()  # orders work in a way that the tracker has no terms for
    UNLOAD = auto()  # of a module
    PROBE = auto()  # called only to find out whether callbacks still arrive


# callback.c has the same list. `handle` is also an address, and a name with `new_` is an output.
PARAMETER_NAMES = """
    stream event second_event context flags dst src dst_array src_array dst_offset src_offset size
    pitch height copy_2d copy_3d config function parameters extra handle new_handle new_pitch
    resource
""".split()


@dataclass(frozen=True)
class DriverCall:
    kind: Kind
    parameters: tuple[str, ...]
    unit: int = 1  # the bytes in each unit of `size`


_SIZES = "- - - -"  # a launch's seven 4-byte sizes
# Each key lists functions, without the prefix "cu".
_CALLS = {
    "LaunchKernel": (Kind.LAUNCH, f"function {_SIZES} stream parameters extra"),
    "LaunchCooperativeKernel": (Kind.LAUNCH, f"function {_SIZES} stream parameters"),
    "LaunchKernelEx": (Kind.LAUNCH, "config function parameters extra"),
    "MemcpyWithAttributesAsync": (Kind.TRANSFER, "dst src size - stream"),
    "EventRecord": (Kind.RECORD, "event stream"),
    "EventRecordWithFlags": (Kind.RECORD, "event stream flags"),
    "StreamWaitEvent": (Kind.STREAM_WAITS, "stream event flags"),
    "StreamSynchronize": (Kind.WAIT, "stream"),
    "EventSynchronize": (Kind.WAIT, "event"),
    "CtxSynchronize": (Kind.WAIT, ""),
    "CtxSynchronize_v2": (Kind.WAIT, "context"),
    "StreamQuery": (Kind.POLL, "stream"),
    "EventQuery": (Kind.POLL, "event"),
    "EventElapsedTime EventElapsedTime_v2": (Kind.POLL, "- event second_event"),
    "LaunchHostFunc LaunchHostFunc_v2 StreamAddCallback": (Kind.HOST_FUNCTION, "stream"),
    "EventCreate": (Kind.NEW_EVENT, "new_handle flags"),
    "EventDestroy_v2": (Kind.DESTROY_EVENT, "event"),
    """MemAlloc_v2 MemAllocHost_v2 MemHostAlloc MemAllocManaged MemAllocAsync
    MemAllocFromPoolAsync""": (Kind.ALLOCATE, "new_handle size"),
    "MemAllocPitch_v2": (Kind.ALLOCATE, "new_handle new_pitch - height"),
    "MemHostRegister_v2": (Kind.ALLOCATE, "handle size"),
    "MemFree_v2 MemFreeHost MemHostUnregister MemAddressFree IpcCloseMemHandle": (
        Kind.FREE,
        "handle",
    ),
    "MemFreeAsync": (Kind.FREE, "handle stream"),
    "TexObjectCreate SurfObjectCreate": (Kind.NEW_TEXTURE, "new_handle resource"),
    "TexObjectDestroy SurfObjectDestroy": (Kind.DESTROY_TEXTURE, "handle"),
    "ArrayDestroy": (Kind.DESTROY_ARRAY, "handle"),
    "GraphLaunch": (Kind.UNKNOWN_WORK, "- stream"),
    "MemcpyBatchAsync": (Kind.UNKNOWN_WORK, "- - - - - - - - stream"),
    "MemcpyBatchAsync_v2": (Kind.UNKNOWN_WORK, "- - - - - - - stream"),
    "Memcpy3DBatchAsync": (Kind.UNKNOWN_WORK, "- - - - stream"),
    "Memcpy3DBatchAsync_v2": (Kind.UNKNOWN_WORK, "- - - stream"),
    "Memcpy3DWithAttributesAsync": (Kind.UNKNOWN_WORK, "- - stream"),
    """StreamWaitValue32_v2 StreamWaitValue64_v2 StreamWriteValue32_v2 StreamWriteValue64_v2
    StreamBatchMemOp_v2 CtxRecordEvent CtxWaitEvent GreenCtxRecordEvent GreenCtxWaitEvent
    SignalExternalSemaphoresAsync WaitExternalSemaphoresAsync""": (Kind.UNKNOWN_ORDER, ""),
    "ModuleUnload LibraryUnload CtxDestroy_v2 DevicePrimaryCtxReset_v2": (Kind.UNLOAD, ""),
    "CtxGetApiVersion": (Kind.PROBE, ""),
}
# These have a second form with "Async" in its name, and a stream as one more parameter.
_TRANSFERS = {
    "Memcpy MemcpyHtoD_v2 MemcpyDtoH_v2 MemcpyDtoD_v2": "dst src size",
    "MemcpyPeer": "dst - src - size",
    "MemcpyHtoA_v2 MemcpyDtoA_v2": "dst_array dst_offset src size",
    "MemcpyAtoH_v2 MemcpyAtoD_v2": "dst src_array src_offset size",
    "MemcpyAtoA_v2": "dst_array dst_offset src_array src_offset size",
    "Memcpy2D_v2 Memcpy2DUnaligned_v2": "copy_2d",
    "Memcpy3D_v2 Memcpy3DPeer": "copy_3d",
    "MemsetD8_v2 MemsetD16_v2 MemsetD32_v2": "dst - size",
    "MemsetD2D8_v2 MemsetD2D16_v2 MemsetD2D32_v2": "dst pitch - size height",
}


def _by_name() -> dict[str, DriverCall]:
    calls = {
        f"cu{name}": DriverCall(kind, tuple(parameters.split()))
        for names, (kind, parameters) in _CALLS.items()
        for name in names.split()
    }
    for names, text in _TRANSFERS.items():
        for name in names.split():
            bits = re.match(r"Memset.*D(\d+)_", name)
            parameters, unit = tuple(text.split()), int(bits[1]) // 8 if bits else 1
            stem, underscore, version = name.partition("_")
            queued = f"cu{stem}Async" + ("" if bits else underscore + version)
            calls[f"cu{name}"] = DriverCall(Kind.TRANSFER, parameters, unit)
            calls[queued] = DriverCall(Kind.TRANSFER, (*parameters, "stream"), unit)
    return calls


CALLS = _by_name()


def split_name(name: str) -> tuple[str, bool]:
    """Return a function's key in `CALLS`, and whether its stream 0 is the per-thread stream."""
    plain = re.sub("_ptsz|_ptds", "", name)
    return plain, plain != name
