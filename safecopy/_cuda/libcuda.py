"""Read-only driver queries for which PyCUDA has no call. `sim.queries` answers the same ones.

They go straight to the library that PyCUDA has loaded, so that PyCUDA is all a user needs.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_POINTER_CONTEXT, _POINTER_MEMORY_TYPE, _RANGE_START, _RANGE_SIZE = 1, 2, 11, 12
_STREAM_NON_BLOCKING = 1
_CAPTURE_RELAXED = 2
_STACK_SIZE = 0
_INVALID_VALUE, _NOT_READY = 1, 600
# The errors that end a context. Once one has happened, any later call may give it.
_FAULTS = frozenset((226, 700, 702, 710, *range(714, 720), 721, 810, 911))
_MAX_PARAMETER_BYTES = 32_768

_Answer = ctypes.c_uint64 * 1  # which is quicker to pass than a reference to a number


class LibcudaQueries:
    def __init__(self, error: type[Exception]) -> None:
        # None of them waits, and to let go of the GIL for each would hand it to another thread.
        self._cuda = ctypes.PyDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self._get_context_id = self._cuda.cuCtxGetId
        self._error = error
        self._identities: dict[int | None, int] = {}  # by handle, for after a fault

    def context_id(self, handle: int | None = None) -> int | None:
        """A number that no other context of this process has, or None if it is destroyed."""
        answer = _Answer()
        if failed := self._get_context_id(handle and ctypes.c_void_p(handle), answer):
            # A context that has faulted is not gone, and its calls must give the driver's error.
            return self._identities.get(handle or self._current()) if failed in _FAULTS else None
        identity: int = answer[0]
        if handle:
            self._identities[handle] = identity
        return identity

    def _current(self) -> int | None:
        handle = ctypes.c_void_p()
        self._cuda.cuCtxGetCurrent(ctypes.byref(handle))
        return handle.value

    def primary_device(self, identity: int | None) -> int | None:
        """The device whose primary context has this number. It wakes no idle device."""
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
        """A number that no other stream has had, as its handle may have been."""
        return self._ask_of_stream(self._cuda.cuStreamGetId, handle) or None

    def stream_context(self, handle: int) -> int | None:
        context = self._ask_of_stream(self._cuda.cuStreamGetCtx, handle)
        return self.context_id(context) if context else None

    def stream_is_blocking(self, handle: int) -> bool:
        return not self._ask_of_stream(self._cuda.cuStreamGetFlags, handle) & _STREAM_NON_BLOCKING

    def stream_is_capturing(self, handle: int) -> bool:
        status = _Answer()
        self._cuda.cuStreamIsCapturing(ctypes.c_void_p(handle), status)
        return bool(status[0])

    def context_has_faulted(self) -> bool:
        """Has an error ended all the current context's work?"""
        return self._cuda.cuCtxGetLimit(_Answer(), _STACK_SIZE) in _FAULTS

    def default_stream_is_done(self) -> bool:
        status = self._cuda.cuStreamQuery(None)
        if status not in (0, _NOT_READY):
            words = ctypes.c_char_p()
            self._cuda.cuGetErrorString(status, ctypes.byref(words))
            raise self._error(f"cuStreamQuery failed: {(words.value or b'').decode()}")
        return not status

    def parameter_layout(
        self, stream: int, launch: Callable[[memoryview], object]
    ) -> tuple[range, ...] | None:
        """The bytes of each parameter of the kernel that `launch` queues in the idle `stream`.

        None if the driver cannot tell, as before CUDA 12.4. The kernel does not run.
        """
        if not hasattr(self._cuda, "cuFuncGetParamInfo"):
            return None
        # The driver takes too few bytes of arguments, but not too many.
        zeros = memoryview(bytes(_MAX_PARAMETER_BYTES))
        function = self._function_in(stream, lambda: launch(zeros[:1]))
        function = function or self._function_in(stream, lambda: launch(zeros[:0]))
        if not function:
            return None
        layout: list[range] = []
        offset, size = _Answer(), _Answer()
        while not (
            status := self._cuda.cuFuncGetParamInfo(
                ctypes.c_void_p(function), ctypes.c_size_t(len(layout)), offset, size
            )
        ):
            layout.append(range(offset[0], offset[0] + size[0]))
        return tuple(layout) if status == _INVALID_VALUE else None  # which is past the last

    def _function_in(self, stream: int, launch: Callable[[], object]) -> int:
        """The launched `CUfunction`, or 0. PyCUDA hides it, but a captured graph shows it."""
        cuda, handle = self._cuda, ctypes.c_void_p(stream)
        graph, node, count = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(1)
        parameters = (ctypes.c_uint64 * 9)()  # CUDA_KERNEL_NODE_PARAMS_v2, which starts with it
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
        """1 for page-locked memory, 2 for device or managed memory, and otherwise None."""
        return self._ask_of_pointer(_POINTER_MEMORY_TYPE, address) or None

    def memory_context(self, address: int) -> int | None:
        handle = self._ask_of_pointer(_POINTER_CONTEXT, address)
        return self.context_id(handle) if handle else None

    def memory_range(self, address: int) -> range:
        """All the addresses that the driver gave out together with this one."""
        start = self._ask_of_pointer(_RANGE_START, address)
        return range(start, start + self._ask_of_pointer(_RANGE_SIZE, address))

    def _ask_of_stream(self, query: Any, handle: int) -> int:
        answer = ctypes.c_uint64()
        failed = query(ctypes.c_void_p(handle), ctypes.byref(answer))
        return 0 if failed else answer.value

    def _ask_of_pointer(self, attribute: int, address: int) -> int:
        answer, pointer = ctypes.c_uint64(), ctypes.c_uint64(address)
        failed = self._cuda.cuPointerGetAttribute(ctypes.byref(answer), attribute, pointer)
        return 0 if failed else answer.value
