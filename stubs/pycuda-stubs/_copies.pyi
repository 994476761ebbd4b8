# mypy: disable-error-code="type-var"
"""Copies and memsets. The destination always comes first."""

from typing import Any, overload, type_check_only

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar

from ._constants import memory_type
from ._contexts import Context, Stream
from ._memory import DeviceAllocation
from ._textures import Array
from ._types import BoostObject, DevicePointer, DeviceShape, HostMemory, KnownDType, NoResult

_T = TypeVar("_T", bound=np.generic, default=Any)

def memcpy_htod(dest: DevicePointer, src: HostMemory) -> NoResult: ...
def memcpy_htod_async(
    dest: DevicePointer, src: HostMemory, stream: Stream | None = None
) -> NoResult: ...
def memcpy_dtoh(dest: HostMemory, src: DevicePointer) -> NoResult: ...
def memcpy_dtoh_async(
    dest: HostMemory, src: DevicePointer, stream: Stream | None = None
) -> NoResult: ...
def memcpy_dtod(dest: DevicePointer, src: DevicePointer, size: int) -> NoResult: ...
def memcpy_dtod_async(
    dest: DevicePointer, src: DevicePointer, size: int, stream: Stream | None = None
) -> NoResult: ...
def memcpy_peer(
    dest: DevicePointer,
    src: DevicePointer,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
) -> NoResult: ...
def memcpy_peer_async(
    dest: DevicePointer,
    src: DevicePointer,
    size: int,
    dest_context: Context | None = None,
    src_context: Context | None = None,
    stream: Stream | None = None,
) -> NoResult: ...

# Copies that allocate their destination

def to_device(bf_obj: HostMemory) -> DeviceAllocation: ...
@overload
def from_device(
    devptr: DevicePointer, shape: DeviceShape, dtype: KnownDType[_T], order: str = "C"
) -> NDArray[_T]: ...
@overload
def from_device(
    devptr: DevicePointer, shape: DeviceShape, dtype: DTypeLike, order: str = "C"
) -> NDArray[Any]: ...
def from_device_like(devptr: DevicePointer, other_ary: NDArray[_T]) -> NDArray[_T]: ...

# Copies to and from a texture array. PyCUDA's names for the host copies do start with `py_`.

def memcpy_dtoa(ary: Array, index: int, src: DevicePointer, len: int) -> NoResult: ...
def memcpy_atod(dest: DevicePointer, ary: Array, index: int, len: int) -> NoResult: ...
def memcpy_atoa(dest: Array, dest_index: int, src: Array, src_index: int, len: int) -> NoResult: ...
def py_memcpy_htoa(ary: Array, index: int, src: HostMemory) -> NoResult: ...
def py_memcpy_atoh(dest: HostMemory, ary: Array, index: int) -> NoResult: ...

# Memsets. `size` and `width` count elements, and `pitch` counts bytes.

def memset_d8(dest: DevicePointer, data: int, size: int) -> NoResult: ...
def memset_d8_async(
    dest: DevicePointer, data: int, size: int, stream: Stream | None = None
) -> NoResult: ...
def memset_d16(dest: DevicePointer, data: int, size: int) -> NoResult: ...
def memset_d16_async(
    dest: DevicePointer, data: int, size: int, stream: Stream | None = None
) -> NoResult: ...
def memset_d32(dest: DevicePointer, data: int, size: int) -> NoResult: ...
def memset_d32_async(
    dest: DevicePointer, data: int, size: int, stream: Stream | None = None
) -> NoResult: ...
def memset_d2d8(
    dest: DevicePointer, pitch: int, data: int, width: int, height: int
) -> NoResult: ...
def memset_d2d8_async(
    dest: DevicePointer,
    pitch: int,
    data: int,
    width: int,
    height: int,
    stream: Stream | None = None,
) -> NoResult: ...
def memset_d2d16(
    dest: DevicePointer, pitch: int, data: int, width: int, height: int
) -> NoResult: ...
def memset_d2d16_async(
    dest: DevicePointer,
    pitch: int,
    data: int,
    width: int,
    height: int,
    stream: Stream | None = None,
) -> NoResult: ...
def memset_d2d32(
    dest: DevicePointer, pitch: int, data: int, width: int, height: int
) -> NoResult: ...
def memset_d2d32_async(
    dest: DevicePointer,
    pitch: int,
    data: int,
    width: int,
    height: int,
    stream: Stream | None = None,
) -> NoResult: ...

# Strided copies

@type_check_only
class _Rows(BoostObject):
    width_in_bytes: int
    height: int

    src_x_in_bytes: int
    src_y: int
    src_pitch: int
    src_memory_type: memory_type
    src_device: int | Any  # any device pointer may be assigned
    def set_src_host(self, buffer: HostMemory, /) -> NoResult: ...
    def set_src_unified(self, buffer: HostMemory, /) -> NoResult: ...
    def set_src_device(self, pointer: DevicePointer, /) -> NoResult: ...
    def set_src_array(self, array: Array, /) -> NoResult: ...

    dst_x_in_bytes: int
    dst_y: int
    dst_pitch: int
    dst_memory_type: memory_type
    dst_device: int | Any  # any device pointer may be assigned
    def set_dst_host(self, buffer: HostMemory, /) -> NoResult: ...
    def set_dst_unified(self, buffer: HostMemory, /) -> NoResult: ...
    def set_dst_device(self, pointer: DevicePointer, /) -> NoResult: ...
    def set_dst_array(self, array: Array, /) -> NoResult: ...

@type_check_only
class _Planes(_Rows):
    depth: int
    src_z: int
    src_lod: int
    src_height: int
    dst_z: int
    dst_lod: int
    dst_height: int
    def __call__(self, stream: Stream = ..., /) -> NoResult: ...

class Memcpy2D(_Rows):
    def __init__(self) -> None: ...
    # PyCUDA takes None or any int as the `aligned` flag, so passing a stream's handle would make a
    # blocking copy.
    @overload
    def __call__(self, aligned: bool | None) -> NoResult: ...
    @overload
    def __call__(self, stream: Stream, /) -> NoResult: ...

class Memcpy3D(_Planes):
    def __init__(self) -> None: ...

class Memcpy3DPeer(_Planes):
    def __init__(self) -> None: ...
    def set_src_context(self, context: Context, /) -> NoResult: ...
    def set_dst_context(self, context: Context, /) -> NoResult: ...
