"""The simulator's `pycuda.driver`."""

# ruff: noqa: F401

from __future__ import annotations

import sys
from typing import Any, NoReturn

from .. import _errors, _python_helpers
from .._constants import (
    ctx_flags,
    device_attribute,
    event_flags,
    function_attribute,
    host_alloc_flags,
    mem_attach_flags,
    memory_type,
)
from .._contexts import Context, Device, init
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
from .._errors import CompileError, Error, LaunchError, LogicError, MemoryError, RuntimeError
from .._kernels import Function, Module, module_from_buffer, module_from_file
from .._memory import (
    DeviceAllocation,
    HostPointer,
    ManagedAllocation,
    PagelockedHostAllocation,
    PointerHolderBase,
    managed_empty,
    mem_alloc,
    mem_alloc_pitch,
    mem_get_address_range,
    mem_get_info,
    pagelocked_empty,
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
    aligned_empty,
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
CUDA_DEBUGGING = False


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
    Array ArrayDescriptor ArrayDescriptor3D TextureReference SurfaceReference memcpy_atoa
    memcpy_atod memcpy_dtoa py_memcpy_atoh py_memcpy_htoa matrix_to_array matrix_to_texref
    np_to_array gpuarray_to_array make_multichannel_2d_array bind_array_to_texref
    dtype_to_array_format address_mode array3d_flags array_cubemap_face array_format filter_mode
    TRSA_OVERRIDE_FORMAT TRSF_NORMALIZED_COORDINATES TRSF_READ_AS_INTEGER TR_DEFAULT
    Linker jit_fallback jit_input_type jit_option jit_target
    IPCMemoryHandle mem_get_ipc_handle ipc_mem_flags AlignedHostAllocation
    RegisteredHostMemory register_host_memory mem_host_register_flags
    initialize_profiler start_profiler stop_profiler profiler_output_mode set_debugging
    get_curand_version direction_vector_set graphics_register_flags
    compute_mode func_cache limit pointer_attribute shared_config
"""


def __getattr__(name: str) -> Any:
    if name not in _NOT_SIMULATED.split():
        raise AttributeError(f"module 'pycuda.driver' has no attribute {name!r}")
    return _NotSimulatedMeta(name, (), {})
