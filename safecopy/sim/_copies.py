"""The `memcpy_*` and `memset_*` functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from . import _errors, _transfers
from ._contexts import Context
from ._errors import unsigned
from ._memory import Pointer, address_of
from ._streams import CuStream, Stream, resolve_stream
from ._transfers import TransferOperand, operand_at

Address = Pointer | int


def _device_operand(pointer: Address, size: int) -> TransferOperand:
    return operand_at(address_of(pointer), (unsigned(size),), (1,), on_host=False)


def _host_operand(buffer: Any, writable: bool) -> TransferOperand:
    array = _transfers.buffer_as_array(buffer, writable)
    return operand_at(_transfers.data_address(array), (array.nbytes,), (1,), on_host=True)


def _upload(dest: Address, src: Any, cu_stream: CuStream, is_async: bool) -> None:
    source = _host_operand(src, writable=False)
    _transfers.copy(_device_operand(dest, source.data.size), source, cu_stream, is_async)


def _download(dest: Any, src: Address, cu_stream: CuStream, is_async: bool) -> None:
    destination = _host_operand(dest, writable=True)
    _transfers.copy(destination, _device_operand(src, destination.data.size), cu_stream, is_async)


def _copy_on_device(
    dest: Address, src: Address, size: int, cu_stream: CuStream, is_async: bool
) -> None:
    _transfers.copy(_device_operand(dest, size), _device_operand(src, size), cu_stream, is_async)


def memcpy_htod(dest: Address, src: Any) -> None:
    _upload(dest, src, resolve_stream(None), False)


def memcpy_htod_async(dest: Address, src: Any, stream: Stream | None = None) -> None:
    _upload(dest, src, resolve_stream(stream), True)


def memcpy_dtoh(dest: Any, src: Address) -> None:
    _download(dest, src, resolve_stream(None), False)


def memcpy_dtoh_async(dest: Any, src: Address, stream: Stream | None = None) -> None:
    _download(dest, src, resolve_stream(stream), True)


def memcpy_dtod(dest: Address, src: Address, size: int) -> None:
    _copy_on_device(dest, src, size, resolve_stream(None), False)


def memcpy_dtod_async(dest: Address, src: Address, size: int, stream: Stream | None = None) -> None:
    _copy_on_device(dest, src, size, resolve_stream(stream), True)


def memcpy_peer(
    dest: Address,
    src: Address,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
) -> None:
    _copy_on_device(dest, src, size, resolve_stream(None), False)


def memcpy_peer_async(
    dest: Address,
    src: Address,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
    stream: Stream | None = None,
) -> None:
    _copy_on_device(dest, src, size, resolve_stream(stream), True)


def _make_memsets(bits: int) -> tuple[Callable[..., None], ...]:
    """Return the four memsets for one element size: 1-D, 1-D async, 2-D and 2-D async."""
    element_size = bits // 8

    def fill(
        dest: Address,
        pitch: int,
        data: int,
        width: int,
        height: int,
        cu_stream: CuStream,
        is_async: bool,
    ) -> None:
        address, row_bytes = address_of(dest), element_size * unsigned(width)
        pattern = unsigned(data, bits).to_bytes(element_size, sys.byteorder)
        if address % element_size or (
            unsigned(height) > 1 and (unsigned(pitch) < row_bytes or pitch % element_size)
        ):
            raise _errors.invalid_argument("cuMemset")
        destination = operand_at(address, (height, row_bytes), (pitch, 1), on_host=False)
        _transfers.fill(destination, pattern, cu_stream, is_async)

    def flat(dest: Address, data: int, size: int) -> None:
        fill(dest, 0, data, size, 1, resolve_stream(None), False)

    def flat_async(dest: Address, data: int, size: int, stream: Stream | None = None) -> None:
        fill(dest, 0, data, size, 1, resolve_stream(stream), True)

    def rows(dest: Address, pitch: int, data: int, width: int, height: int) -> None:
        fill(dest, pitch, data, width, height, resolve_stream(None), False)

    def rows_async(
        dest: Address, pitch: int, data: int, width: int, height: int, stream: Stream | None = None
    ) -> None:
        fill(dest, pitch, data, width, height, resolve_stream(stream), True)

    return flat, flat_async, rows, rows_async


memset_d8, memset_d8_async, memset_d2d8, memset_d2d8_async = _make_memsets(8)
memset_d16, memset_d16_async, memset_d2d16, memset_d2d16_async = _make_memsets(16)
memset_d32, memset_d32_async, memset_d2d32, memset_d2d32_async = _make_memsets(32)
