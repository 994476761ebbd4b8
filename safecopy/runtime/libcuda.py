"""Read-only driver queries for which PyCUDA has no call. `sim.queries` answers the same ones.

They go straight to the library that PyCUDA has loaded, so that PyCUDA is all a user needs.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

_POINTER_CONTEXT, _POINTER_MEMORY_TYPE = 1, 2
_STREAM_NON_BLOCKING = 1
_NOT_READY = 600


class Queries:
    def __init__(self, handle_of: Callable[[Any], int], error: type[Exception]) -> None:
        self._cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self._handle_of = handle_of
        self._error = error

    def context_id(self, handle: int | None = None) -> int | None:
        """A number that no other context of this process has, or None if it is destroyed."""
        answer = ctypes.c_uint64()
        failed = self._cuda.cuCtxGetId(ctypes.c_void_p(handle), ctypes.byref(answer))
        return None if failed else answer.value

    def stream_context(self, stream: Any) -> int | None:
        handle = self._ask_of_stream(self._cuda.cuStreamGetCtx, stream)
        return self.context_id(handle) if handle else None

    def stream_is_blocking(self, stream: Any) -> bool:
        return not self._ask_of_stream(self._cuda.cuStreamGetFlags, stream) & _STREAM_NON_BLOCKING

    def default_stream_is_done(self) -> bool:
        status = self._cuda.cuStreamQuery(None)
        if status not in (0, _NOT_READY):
            raise self._error(f"cuStreamQuery failed with error {status}")
        return not status

    def memory_type(self, address: int) -> int | None:
        """1 for page-locked memory, 2 for device or managed memory, and otherwise None."""
        return self._ask_of_pointer(_POINTER_MEMORY_TYPE, address) or None

    def memory_context(self, address: int) -> int | None:
        handle = self._ask_of_pointer(_POINTER_CONTEXT, address)
        return self.context_id(handle) if handle else None

    def _ask_of_stream(self, query: Any, stream: Any) -> int:
        answer = ctypes.c_uint64()
        failed = query(ctypes.c_void_p(self._handle_of(stream)), ctypes.byref(answer))
        return 0 if failed else answer.value

    def _ask_of_pointer(self, attribute: int, address: int) -> int:
        answer, pointer = ctypes.c_uint64(), ctypes.c_uint64(address)
        failed = self._cuda.cuPointerGetAttribute(ctypes.byref(answer), attribute, pointer)
        return 0 if failed else answer.value
