"""Read-only driver queries for which PyCUDA has no call.

They use ctypes on the driver library that PyCUDA has loaded, so they need no other package. The
simulator answers the same queries in its `_queries` module.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import own_calls

# Values from cuda.h.
_POINTER_CONTEXT, _POINTER_MEMORY_TYPE, _RANGE_START, _RANGE_SIZE = 1, 2, 11, 12
_STREAM_NON_BLOCKING = 1
_CAPTURE_RELAXED = 2
_STACK_SIZE = 0  # a `CUlimit`
_INVALID_VALUE, _NOT_READY = 1, 600
# The "sticky" errors, which make a context unusable. After one, any later call may return it.
_STICKY_ERRORS = frozenset((226, 700, 702, 710, *range(714, 720), 721, 810, 911))
_MAX_PARAMETER_BYTES = 32_768

# An output parameter. ctypes passes an array faster than `byref` of an integer.
_Output = ctypes.c_uint64 * 1


class LibcudaQueries:
    """Implements `DriverQueries` for a real GPU."""

    def __init__(self, error: type[Exception]) -> None:
        # PyDLL keeps the GIL during a call. None of these calls blocks, and releasing the GIL would
        # let another thread take it at every query.
        self._cuda = ctypes.PyDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self._get_context_id = self._cuda.cuCtxGetId
        self._error = error  # PyCUDA's exception class for a failed driver call
        # Context ids by handle. After a sticky error, the driver cannot be asked for the id.
        self._context_ids: dict[int | None, int] = {}

    def context_id(self, handle: int | None = None) -> int | None:
        """Return the id of a context, by default the current one, or None if it is destroyed.

        Unlike a handle, an id is never reused within a process.
        """
        output = _Output()
        if failed := self._get_context_id(handle and ctypes.c_void_p(handle), output):
            # A context with a sticky error still exists. It keeps its id, so that calls in it raise
            # the driver's error and are not mistaken for calls in a destroyed context.
            return (
                self._context_ids.get(handle or self._current_context())
                if failed in _STICKY_ERRORS
                else None
            )
        identity: int = output[0]
        if handle:
            self._context_ids[handle] = identity
        return identity

    def _current_context(self) -> int | None:
        handle = ctypes.c_void_p()
        self._cuda.cuCtxGetCurrent(ctypes.byref(handle))
        return handle.value

    def primary_device(self, identity: int | None) -> int | None:
        """Return the device whose primary context has this id, or None if there is no such device.

        Only primary contexts that are already active are examined, so none is created.
        """
        cuda, count, active = self._cuda, ctypes.c_int(), ctypes.c_int()
        cuda.cuDeviceGetCount(ctypes.byref(count))
        for device in range(count.value):
            flags, context = ctypes.c_uint(), ctypes.c_void_p()
            cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
            if active.value and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
                found = self.context_id(context.value)
                cuda.cuDevicePrimaryCtxRelease_v2(device)
                if found == identity:
                    return device
        return None

    def stream_id(self, handle: int) -> int | None:
        """Return the stream's id. Unlike a handle, an id is never reused."""
        return self._query_stream(self._cuda.cuStreamGetId, handle) or None

    def stream_context(self, handle: int) -> int | None:
        """Return the id of the stream's context."""
        context = self._query_stream(self._cuda.cuStreamGetCtx, handle)
        return self.context_id(context) if context else None

    def stream_is_blocking(self, handle: int) -> bool:
        return not self._query_stream(self._cuda.cuStreamGetFlags, handle) & _STREAM_NON_BLOCKING

    def stream_is_capturing(self, handle: int) -> bool:
        status = _Output()
        self._cuda.cuStreamIsCapturing(ctypes.c_void_p(handle), status)
        return bool(status[0])

    def context_has_faulted(self) -> bool:
        """Has a sticky error ended all the current context's work?"""
        # The limit does not matter. This is just a call that returns the error and does not wait.
        return self._cuda.cuCtxGetLimit(_Output(), _STACK_SIZE) in _STICKY_ERRORS

    def default_stream_is_done(self) -> bool:
        status = own_calls.call(self._cuda.cuStreamQuery, None)
        if status not in (0, _NOT_READY):
            message = ctypes.c_char_p()
            self._cuda.cuGetErrorString(status, ctypes.byref(message))
            raise self._error(f"cuStreamQuery failed: {(message.value or b'').decode()}")
        return not status

    def parameter_layout(
        self, stream: int, launch: Callable[[memoryview], object]
    ) -> tuple[range, ...] | None:
        """Return the byte range of each parameter of a kernel, without running the kernel.

        `launch` is called with packed arguments, and must queue the kernel in `stream`, which must
        be idle. The launch is only captured. Returns None if the driver cannot give the layout, as
        before CUDA 12.4.
        """
        if not hasattr(self._cuda, "cuFuncGetParamInfo"):
            return None
        # The driver accepts too few bytes of arguments, but not too many. So try one byte, and then
        # no bytes, for a kernel that has no parameters.
        zeros = memoryview(bytes(_MAX_PARAMETER_BYTES))
        function = self._launched_function(stream, lambda: launch(zeros[:1]))
        function = function or self._launched_function(stream, lambda: launch(zeros[:0]))
        if not function:
            return None
        layout: list[range] = []
        offset, size = _Output(), _Output()
        while not (
            status := self._cuda.cuFuncGetParamInfo(
                ctypes.c_void_p(function), ctypes.c_size_t(len(layout)), offset, size
            )
        ):
            layout.append(range(offset[0], offset[0] + size[0]))
        # The driver returns INVALID_VALUE for the index after the last parameter.
        return tuple(layout) if status == _INVALID_VALUE else None

    def _launched_function(self, stream: int, launch: Callable[[], object]) -> int:
        """Return the `CUfunction` that `launch` launches, or 0 on failure.

        PyCUDA does not expose that handle. So the launch is captured into a graph, and the handle
        is read from the graph's kernel node.
        """
        cuda, handle = self._cuda, ctypes.c_void_p(stream)
        graph, node, count = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(1)
        parameters = (ctypes.c_uint64 * 9)()  # CUDA_KERNEL_NODE_PARAMS_v2; `func` is first
        if cuda.cuStreamBeginCapture_v2(handle, _CAPTURE_RELAXED):
            return 0
        try:
            with suppress(self._error):
                launch()
        finally:
            failed = cuda.cuStreamEndCapture(handle, ctypes.byref(graph))
        if not failed:
            cuda.cuGraphGetNodes(graph, ctypes.byref(node), ctypes.byref(count))
            if node:
                cuda.cuGraphKernelNodeGetParams_v2(node, parameters)
            cuda.cuGraphDestroy(graph)
        return int(parameters[0])

    def memory_type(self, address: int) -> int | None:
        """Return 1 for page-locked memory, 2 for device or managed memory, and otherwise None."""
        return self._query_pointer(_POINTER_MEMORY_TYPE, address) or None

    def memory_context(self, address: int) -> int | None:
        """Return the id of the context that owns the memory at `address`."""
        handle = self._query_pointer(_POINTER_CONTEXT, address)
        return self.context_id(handle) if handle else None

    def memory_range(self, address: int) -> range:
        """Return the whole address range of the driver allocation that contains `address`."""
        start = self._query_pointer(_RANGE_START, address)
        return range(start, start + self._query_pointer(_RANGE_SIZE, address))

    def _query_stream(self, query: Any, handle: int) -> int:
        output = ctypes.c_uint64()
        failed = query(ctypes.c_void_p(handle), ctypes.byref(output))
        return 0 if failed else output.value

    def _query_pointer(self, attribute: int, address: int) -> int:
        output, pointer = ctypes.c_uint64(), ctypes.c_uint64(address)
        failed = self._cuda.cuPointerGetAttribute(ctypes.byref(output), attribute, pointer)
        return 0 if failed else output.value
