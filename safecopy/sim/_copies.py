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
from ._transfers import End, end_at

Address = Pointer | int


def _on_device(pointer: Address, size: int) -> End:
    return end_at(address_of(pointer), (unsigned(size),), (1,), on_host=False)


def _on_host(buffer: Any, writable: bool) -> End:
    array = _transfers.exported(buffer, writable)
    return end_at(_transfers.start_of(array), (array.nbytes,), (1,), on_host=True)


def _upload(dest: Address, src: Any, cu_stream: CuStream, is_async: bool) -> None:
    source = _on_host(src, writable=False)
    _transfers.copy(_on_device(dest, source.data.size), source, cu_stream, is_async)


def _download(dest: Any, src: Address, cu_stream: CuStream, is_async: bool) -> None:
    destination = _on_host(dest, writable=True)
    _transfers.copy(destination, _on_device(src, destination.data.size), cu_stream, is_async)


def _between(dest: Address, src: Address, size: int, cu_stream: CuStream, is_async: bool) -> None:
    _transfers.copy(_on_device(dest, size), _on_device(src, size), cu_stream, is_async)


def memcpy_htod(dest: Address, src: Any) -> None:
    _upload(dest, src, resolve_stream(None), False)


def memcpy_htod_async(dest: Address, src: Any, stream: Stream | None = None) -> None:
    _upload(dest, src, resolve_stream(stream), True)


def memcpy_dtoh(dest: Any, src: Address) -> None:
    _download(dest, src, resolve_stream(None), False)


def memcpy_dtoh_async(dest: Any, src: Address, stream: Stream | None = None) -> None:
    _download(dest, src, resolve_stream(stream), True)


def memcpy_dtod(dest: Address, src: Address, size: int) -> None:
    _between(dest, src, size, resolve_stream(None), False)


def memcpy_dtod_async(dest: Address, src: Address, size: int, stream: Stream | None = None) -> None:
    _between(dest, src, size, resolve_stream(stream), True)


def memcpy_peer(
    dest: Address,
    src: Address,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
) -> None:
    _between(dest, src, size, resolve_stream(None), False)


def memcpy_peer_async(
    dest: Address,
    src: Address,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
    stream: Stream | None = None,
) -> None:
    _between(dest, src, size, resolve_stream(stream), True)


def _memsets(bits: int) -> tuple[Callable[..., None], ...]:
    """The four memsets of one element size: flat, by rows, and the async form of each."""
    unit = bits // 8

    def fill(
        dest: Address,
        pitch: int,
        data: int,
        width: int,
        height: int,
        cu_stream: CuStream,
        is_async: bool,
    ) -> None:
        address, row = address_of(dest), unit * unsigned(width)
        pattern = unsigned(data, bits).to_bytes(unit, sys.byteorder)
        if address % unit or (unsigned(height) > 1 and (unsigned(pitch) < row or pitch % unit)):
            raise _errors.invalid_argument("cuMemset")
        destination = end_at(address, (height, row), (pitch, 1), on_host=False)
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


memset_d8, memset_d8_async, memset_d2d8, memset_d2d8_async = _memsets(8)
memset_d16, memset_d16_async, memset_d2d16, memset_d2d16_async = _memsets(16)
memset_d32, memset_d32_async, memset_d2d32, memset_d2d32_async = _memsets(32)
