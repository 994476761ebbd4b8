"""`Memcpy2D` and `Memcpy3D`. The program sets such an object's fields, and calls it to copy."""

from __future__ import annotations

from typing import Any

from . import _errors, _transfers
from ._arrays import Array
from ._constants import memory_type
from ._contexts import Context
from ._memory import Pointer, address_of
from ._streams import Stream, resolve_stream


@_errors.unsimulated_methods("set_src_unified", "set_dst_unified")
class _CopyDescriptor:
    src_memory_type = dst_memory_type = 0
    src_device = dst_device = _src_host = _dst_host = 0
    src_x_in_bytes = dst_x_in_bytes = src_y = dst_y = src_pitch = dst_pitch = 0
    width_in_bytes = height = 0

    def set_src_host(self, buffer: Any) -> None:
        self._src_host = _transfers.data_address(
            _transfers.buffer_as_array(buffer, contiguous=False)
        )
        self.src_memory_type = memory_type.HOST

    def set_dst_host(self, buffer: Any) -> None:
        self._dst_host = _transfers.data_address(
            _transfers.buffer_as_array(buffer, writable=True, contiguous=False)
        )
        self.dst_memory_type = memory_type.HOST

    def set_src_device(self, pointer: Pointer | int) -> None:
        self.src_device, self.src_memory_type = address_of(pointer), memory_type.DEVICE

    def set_dst_device(self, pointer: Pointer | int) -> None:
        self.dst_device, self.dst_memory_type = address_of(pointer), memory_type.DEVICE

    def set_src_array(self, array: Array) -> None:
        self._src_array, self.src_memory_type = _errors.checked(array, Array), memory_type.ARRAY

    def set_dst_array(self, array: Array) -> None:
        self._dst_array, self.dst_memory_type = _errors.checked(array, Array), memory_type.ARRAY

    def _run(self, depth: int, stream: Stream | None) -> None:
        destination, source = self._operand("dst", depth), self._operand("src", depth)
        _transfers.copy(destination, source, resolve_stream(stream), is_async=stream is not None)

    def _operand(self, side: str, depth: int) -> _transfers.TransferOperand:
        """Return the memory that the fields describe for one `side`, which is "src" or "dst"."""
        x, y, z, pitch, rows, kind = (
            _errors.unsigned(getattr(self, f"{side}_{field}", 0))
            for field in ("x_in_bytes", "y", "z", "pitch", "height", "memory_type")
        )
        width, height = _errors.unsigned(self.width_in_bytes), _errors.unsigned(self.height)
        if kind == memory_type.ARRAY and (array := getattr(self, f"_{side}_array", None)):
            start = array._address_of_box(x, width, range(y, y + height), range(z, z + depth))
            strides = array._rows * array._pitch, array._pitch, 1
            return _transfers.operand_at(start, (depth, height, width), strides, on_host=False)
        pitch, rows = pitch or width, rows or height
        if not kind or (height > 1 and x + width > pitch) or (depth > 1 and y + height > rows):
            raise _errors.invalid_argument("cuMemcpy")
        on_host = kind == memory_type.HOST
        base = getattr(self, f"_{side}_host" if on_host else f"{side}_device")
        start = base + (z * rows + y) * pitch + x
        return _transfers.operand_at(
            start, (depth, height, width), (rows * pitch, pitch, 1), on_host
        )


class Memcpy2D(_CopyDescriptor):
    def __call__(self, aligned: Stream | int | None) -> None:
        self._run(1, aligned if isinstance(aligned, Stream) else None)


class _CopyDescriptor3D(_CopyDescriptor):
    src_z = dst_z = src_height = dst_height = src_lod = dst_lod = depth = 0

    def __call__(self, *stream: Stream) -> None:
        if stream and (len(stream) > 1 or not isinstance(stream[0], Stream)):
            raise TypeError("a 3-D copy takes a Stream, or no argument")
        self._run(_errors.unsigned(self.depth), stream[0] if stream else None)


class Memcpy3D(_CopyDescriptor3D):
    pass


class Memcpy3DPeer(_CopyDescriptor3D):
    def set_src_context(self, context: Context) -> None:
        """Do nothing: the simulator finds the context from the address."""

    set_dst_context = set_src_context
