"""`Memcpy2D` and `Memcpy3D`: copies that are described field by field, and then called."""

from __future__ import annotations

from typing import Any

from . import _errors, _transfers
from ._constants import memory_type
from ._contexts import Context
from ._memory import Pointer, address_of
from ._streams import Stream, resolve_stream


@_errors.absent("set_src_unified", "set_dst_unified", "set_src_array", "set_dst_array")
class _Descriptor:
    src_memory_type = dst_memory_type = 0
    src_device = dst_device = _src_host = _dst_host = 0
    src_x_in_bytes = dst_x_in_bytes = src_y = dst_y = src_pitch = dst_pitch = 0
    width_in_bytes = height = 0

    def set_src_host(self, buffer: Any) -> None:
        self._src_host = _transfers.start_of(_transfers.exported(buffer, contiguous=False))
        self.src_memory_type = memory_type.HOST

    def set_dst_host(self, buffer: Any) -> None:
        self._dst_host = _transfers.start_of(
            _transfers.exported(buffer, writable=True, contiguous=False)
        )
        self.dst_memory_type = memory_type.HOST

    def set_src_device(self, pointer: Pointer | int) -> None:
        self.src_device, self.src_memory_type = address_of(pointer), memory_type.DEVICE

    def set_dst_device(self, pointer: Pointer | int) -> None:
        self.dst_device, self.dst_memory_type = address_of(pointer), memory_type.DEVICE

    def _run(self, depth: int, stream: Stream | None) -> None:
        destination, source = self._end("dst", depth), self._end("src", depth)
        _transfers.copy(destination, source, resolve_stream(stream), is_async=stream is not None)

    def _end(self, end: str, depth: int) -> _transfers.End:
        x, y, z, pitch, rows, kind = (
            _errors.unsigned(getattr(self, f"{end}_{field}", 0))
            for field in ("x_in_bytes", "y", "z", "pitch", "height", "memory_type")
        )
        width, height = _errors.unsigned(self.width_in_bytes), _errors.unsigned(self.height)
        pitch, rows = pitch or width, rows or height
        if not kind or (height > 1 and x + width > pitch) or (depth > 1 and y + height > rows):
            raise _errors.invalid_argument("cuMemcpy")
        on_host = kind == memory_type.HOST
        base = getattr(self, f"_{end}_host" if on_host else f"{end}_device")
        start = base + (z * rows + y) * pitch + x
        return _transfers.end_at(start, (depth, height, width), (rows * pitch, pitch, 1), on_host)


class Memcpy2D(_Descriptor):
    def __call__(self, aligned: Stream | int | None) -> None:
        self._run(1, aligned if isinstance(aligned, Stream) else None)


class _Volume(_Descriptor):
    src_z = dst_z = src_height = dst_height = src_lod = dst_lod = depth = 0

    def __call__(self, *stream: Stream) -> None:
        if stream and (len(stream) > 1 or not isinstance(stream[0], Stream)):
            raise TypeError("a 3-D copy takes a Stream, or no argument")
        self._run(_errors.unsigned(self.depth), stream[0] if stream else None)


class Memcpy3D(_Volume):
    pass


class Memcpy3DPeer(_Volume):
    def set_src_context(self, context: Context) -> None:
        """An address is enough to find its context."""

    set_dst_context = set_src_context
