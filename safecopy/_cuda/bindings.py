"""The driver calls that PyCUDA lacks, made through the `cuda-bindings` package.

Streams, events and graphs are integer handles here, and failures raise PyCUDA's exceptions. The
simulator implements the same calls in its `_extras` module.
"""

from __future__ import annotations

import ctypes
import sys
from importlib import import_module
from typing import Any

from .._errors import BackendError
from . import own_calls

IPC_HANDLE_SIZE = 64

# Values from cuda.h.
_OUT_OF_MEMORY, _NOT_READY = 2, 600  # `CUresult`
_DISABLE_TIMING, _INTERPROCESS = 2, 4  # flags of `cuEventCreate`
_PORTABLE_AND_MAPPED = 3  # flags of `cuMemHostRegister`

# CUDA libraries that safecopy imported itself. A report normally notes that an imported CUDA
# library may have made a wait that safecopy cannot see. The libraries in this set are left out of
# that note.
imported_by_safecopy: set[str] = set()


class ExtraCalls:
    """Thin wrappers of the `cuda-bindings` functions that safecopy uses."""

    def __init__(self, pycuda: Any) -> None:
        self._pycuda = pycuda
        if "cuda.bindings" not in sys.modules:
            imported_by_safecopy.add("cuda.bindings")
        try:
            self._cuda: Any = import_module("cuda.bindings.driver")
        except ImportError as error:
            raise BackendError(
                f"PyCUDA has no call for this, so it needs cuda-bindings ({error}). "
                "Install safecopy-cuda[cuda]."
            ) from error

    def _call(self, name: str, *arguments: Any) -> Any:
        """Call a driver function and return its first result, or True if it has no result.

        Returns False for `CUDA_ERROR_NOT_READY`, and raises for any other error.
        """
        status, *results = own_calls.call(getattr(self._cuda, name), *arguments)
        if int(status) == _NOT_READY:
            return False
        if int(status):
            error = (
                self._pycuda.MemoryError if int(status) == _OUT_OF_MEMORY else self._pycuda.Error
            )
            _, reason = self._cuda.cuGetErrorString(status)
            raise error(f"{name} failed: {reason.decode() if reason else status}")
        return results[0] if results else True

    def new_event(self, interprocess: bool) -> int:
        return int(self._call("cuEventCreate", _DISABLE_TIMING | interprocess * _INTERPROCESS))

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy", event)

    def record(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def wait_in(self, stream: int, event: int) -> None:
        """Make the stream's later work wait for the event."""
        self._call("cuStreamWaitEvent", stream, event, 0)

    def synchronize(self, event: int) -> None:
        self._call("cuEventSynchronize", event)

    def query(self, event: int) -> bool:
        return bool(self._call("cuEventQuery", event))

    def export_event(self, event: int) -> bytes:
        handle = self._call("cuIpcGetEventHandle", event)
        return ctypes.string_at(handle.getPtr(), IPC_HANDLE_SIZE)

    def import_event(self, exported: bytes) -> int:
        handle = self._cuda.CUipcEventHandle()
        ctypes.memmove(handle.getPtr(), exported, IPC_HANDLE_SIZE)
        return int(self._call("cuIpcOpenEventHandle", handle))

    def set_priority(self, stream: int, priority: int) -> None:
        """Give a stream the nearest priority that exists. PyCUDA's constructor takes none."""
        _, least, greatest = own_calls.call(self._cuda.cuCtxGetStreamPriorityRange)
        value = self._cuda.CUstreamAttrValue()
        value.priority = max(greatest, min(least, priority))
        attribute = self._cuda.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY
        self._call("cuStreamSetAttribute", stream, attribute, value)

    def priority(self, stream: int) -> int:
        return int(self._call("cuStreamGetPriority", stream))

    def register(self, address: int, size: int) -> None:
        self._call("cuMemHostRegister", address, size, _PORTABLE_AND_MAPPED)

    def unregister(self, address: int) -> None:
        self._call("cuMemHostUnregister", address)

    def copy_rows(
        self,
        destination: tuple[int, int, bool],
        source: tuple[int, int, bool],
        width: int,
        height: int,
        stream: int,
    ) -> None:
        """Queue a 2-D copy. `destination` and `source` are each (address, pitch, is on the host).

        PyCUDA's `Memcpy2D` cannot queue a copy in the default stream without waiting for it.
        """
        copy, types = self._cuda.CUDA_MEMCPY2D(), self._cuda.CUmemorytype
        copy.WidthInBytes, copy.Height = width, height
        for end, (address, pitch, on_host) in (("dst", destination), ("src", source)):
            kind = "Host" if on_host else "Device"
            setattr(copy, f"{end}MemoryType", getattr(types, f"CU_MEMORYTYPE_{kind.upper()}"))
            setattr(copy, f"{end}{kind}", address)
            setattr(copy, f"{end}Pitch", pitch)
        self._call("cuMemcpy2DAsync", copy, stream)

    def begin_capture(self, stream: int) -> None:
        # In a stricter mode, a free by the garbage collector would invalidate the capture.
        relaxed = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call("cuStreamBeginCapture", stream, relaxed)

    def end_capture(self, stream: int) -> int:
        """End the stream's capture, and return the handle of an executable graph."""
        graph = self._call("cuStreamEndCapture", stream)
        try:
            return int(self._call("cuGraphInstantiate", graph, 0))
        finally:
            self._call("cuGraphDestroy", graph)

    def launch_graph(self, graph: int, stream: int) -> None:
        self._call("cuGraphLaunch", graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self._call("cuGraphExecDestroy", graph)
