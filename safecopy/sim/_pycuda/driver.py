"""The simulator's `pycuda.driver`."""

# ruff: noqa: F401

from __future__ import annotations

import sys
from typing import Any, NoReturn

from .. import _errors, _python_helpers
from .._array_helpers import (
    dtype_to_array_format,
    gpuarray_to_array,
    make_multichannel_2d_array,
    matrix_to_array,
    np_to_array,
)
from .._arrays import (
    Array,
    ArrayDescriptor,
    ArrayDescriptor3D,
    memcpy_atoa,
    memcpy_atod,
    memcpy_dtoa,
    py_memcpy_atoh,
    py_memcpy_htoa,
)
from .._attributes import device_attribute
from .._constants import (
    TR_DEFAULT,
    TRSA_OVERRIDE_FORMAT,
    TRSF_NORMALIZED_COORDINATES,
    TRSF_READ_AS_INTEGER,
    address_mode,
    array3d_flags,
    array_cubemap_face,
    array_format,
    compute_mode,
    ctx_flags,
    direction_vector_set,
    event_flags,
    filter_mode,
    func_cache,
    function_attribute,
    graphics_register_flags,
    host_alloc_flags,
    ipc_mem_flags,
    jit_fallback,
    jit_input_type,
    jit_option,
    jit_target,
    limit,
    mem_attach_flags,
    mem_host_register_flags,
    memory_type,
    pointer_attribute,
    profiler_output_mode,
    shared_config,
)
from .._contexts import Context, Device, init
from .._contexts import current as _current
from .._copies import (
    memcpy_dtod,
    memcpy_dtod_async,
    memcpy_dtoh,
    memcpy_dtoh_async,
    memcpy_htod,
    memcpy_htod_async,
    memcpy_peer,
    memcpy_peer_async,
    memset_d2d8,
    memset_d2d8_async,
    memset_d2d16,
    memset_d2d16_async,
    memset_d2d32,
    memset_d2d32_async,
    memset_d8,
    memset_d8_async,
    memset_d16,
    memset_d16_async,
    memset_d32,
    memset_d32_async,
)
from .._curand import (
    _get_direction_vectors,
    _get_scramble_constants32,
    _get_scramble_constants64,
    get_curand_version,
)
from .._errors import CompileError, Error, LaunchError, LogicError, MemoryError, RuntimeError
from .._kernels import Function, Module, module_from_buffer, module_from_file
from .._linker import Linker
from .._memory import (
    AlignedHostAllocation,
    DeviceAllocation,
    HostPointer,
    ManagedAllocation,
    PagelockedHostAllocation,
    PointerHolderBase,
    RegisteredHostMemory,
    aligned_empty,
    managed_empty,
    mem_alloc,
    mem_alloc_pitch,
    mem_get_address_range,
    mem_get_info,
    pagelocked_empty,
    register_host_memory,
)
from .._pools import (
    DeviceMemoryPool,
    PageLockedAllocator,
    PageLockedMemoryPool,
    PooledDeviceAllocation,
    PooledHostAllocation,
    bitlog2,
)
from .._python_helpers import (
    ArgumentHandler,
    In,
    InOut,
    Out,
    aligned_empty_like,
    aligned_zeros,
    aligned_zeros_like,
    from_device,
    from_device_like,
    managed_empty_like,
    managed_zeros,
    managed_zeros_like,
    mem_alloc_like,
    pagelocked_empty_like,
    pagelocked_zeros,
    pagelocked_zeros_like,
    to_device,
)
from .._streams import Event, Stream
from .._strided_copies import Memcpy2D, Memcpy3D, Memcpy3DPeer

_python_helpers.driver = sys.modules[__name__]

HostAllocation = PagelockedHostAllocation
ManagedAllocationOrStub = ManagedAllocation
CUDA_DEBUGGING = False


def set_debugging(flag: bool = True) -> None:
    global CUDA_DEBUGGING
    CUDA_DEBUGGING = flag


def start_profiler() -> None:
    """Do nothing but require a context, as on a GPU with no profiler attached."""
    _current()


stop_profiler = start_profiler


def get_version() -> tuple[int, int, int]:
    return 13, 0, 0


def get_driver_version() -> int:
    return 13_000


def have_gl_ext() -> bool:
    return False


class _NotSimulatedMeta(type):
    """Makes the placeholder for a name that is not simulated. Importing works; any use raises."""

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise _errors.not_simulated(f"pycuda.driver.{cls.__name__}")

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _errors.not_simulated(f"pycuda.driver.{cls.__name__}.{name}")


_NOT_SIMULATED = """
    TextureReference SurfaceReference bind_array_to_texref matrix_to_texref
    IPCMemoryHandle mem_get_ipc_handle initialize_profiler
"""


def __getattr__(name: str) -> Any:
    if name not in _NOT_SIMULATED.split():
        raise AttributeError(f"module 'pycuda.driver' has no attribute {name!r}")
    return _NotSimulatedMeta(name, (), {})
