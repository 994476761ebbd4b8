"""A table of what each PyCUDA call reads, writes and waits for.

The hooks and the static analysis are both built from `EFFECTS`. `PYTHON_WRAPPERS` and `HARMLESS`
list every other public name, so that a test can show that none has been overlooked.

Names are those of `pycuda.driver`, with a method as "Class.method". Parameter names are PyCUDA's
own, since callers may use them as keywords.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from ._tracking import MemorySpace


class Addressing(Enum):
    """The kind of argument that gives the source or the destination of a transfer."""

    POINTER = auto()  # an allocation, or an integer address
    BUFFER = auto()  # a Python buffer, which also gives the length
    ARRAY = auto()  # a CUDA array, followed by an offset into it


@dataclass(frozen=True)
class TransferEnd:
    """The source or the destination of a transfer."""

    parameter: str
    side: Addressing


@dataclass(frozen=True)
class Transfer:
    """A copy, or a memset if `source` is None.

    Attributes:
        parameters: The names of the call's parameters, in order. If they include `height` and
            `pitch`, the call writes `height` rows of `count` elements, `pitch` bytes apart.
        count: The parameter that gives the number of elements. If None, the call copies the whole
            of its Python buffer.
        unit: The size of an element, in bytes.
    """

    parameters: tuple[str, ...]
    destination: TransferEnd
    source: TransferEnd | None = None
    count: str | None = None
    unit: int = 1

    @property
    def is_async(self) -> bool:
        return "stream" in self.parameters


@dataclass(frozen=True)
class Allocate:
    """A call that returns a new allocation."""

    space: MemorySpace
    pooled: bool = False
    in_place: bool = False  # it page-locks an existing array, which stays valid after the free


class Effect(Enum):
    """What a call does, if it is neither a `Transfer` nor an `Allocate`."""

    INITIALIZE = auto()
    NEW_STREAM = auto()
    NEW_EVENT = auto()
    EXPOSE_STREAM = auto()  # given the handle, other code can queue work and wait, unseen
    RECORD = auto()
    STREAM_WAITS = auto()  # the stream waits for an event, and the host does not
    # The host waits. For the next three, a call that returns False found the work unfinished.
    WAIT_FOR_STREAM = auto()
    WAIT_FOR_EVENT = auto()
    WAIT_FOR_CONTEXT = auto()
    WAIT_FOR_BOTH_EVENTS = auto()
    DESTROY_CONTEXT = auto()
    ALLOCATE_PITCHED = auto()
    EXPOSE_GLOBAL = auto()  # returns the address of a module's variable
    FREE = auto()
    RETURN_TO_POOL = auto()
    EMPTY_POOL = auto()
    SET_SOURCE_BUFFER = auto()  # hooked because a descriptor's host pointers cannot be read back
    SET_DESTINATION_BUFFER = auto()
    SET_SOURCE_ARRAY = auto()
    SET_DESTINATION_ARRAY = auto()
    DESCRIBED_COPY = auto()  # runs a copy descriptor, such as a `Memcpy2D`
    READ_BUFFER = auto()  # the host reads a buffer, to copy it before uploading the copy
    PACK_ARGUMENTS = auto()  # packs a kernel's arguments into bytes, and then launches
    LAUNCH = auto()
    ATTACH = auto()  # attaches managed memory to a stream


def _transfers() -> dict[str, Transfer]:
    to_pointer = TransferEnd("dest", Addressing.POINTER)
    from_pointer = TransferEnd("src", Addressing.POINTER)
    to_buffer = TransferEnd("dest", Addressing.BUFFER)
    from_buffer = TransferEnd("src", Addressing.BUFFER)
    array = TransferEnd("ary", Addressing.ARRAY)
    peer = ("dest", "src", "size", "dest_context", "src_context")
    table = {
        "memcpy_htod": Transfer(("dest", "src"), to_pointer, from_buffer),
        "memcpy_dtoh": Transfer(("dest", "src"), to_buffer, from_pointer),
        "memcpy_dtod": Transfer(("dest", "src", "size"), to_pointer, from_pointer, "size"),
        "memcpy_peer": Transfer(peer, to_pointer, from_pointer, "size"),
    }
    for bits in (8, 16, 32):
        flat, rows = ("dest", "data", "size"), ("dest", "pitch", "data", "width", "height")
        table[f"memset_d{bits}"] = Transfer(flat, to_pointer, count="size", unit=bits // 8)
        table[f"memset_d2d{bits}"] = Transfer(rows, to_pointer, count="width", unit=bits // 8)
    for name, blocking in list(table.items()):
        table[f"{name}_async"] = replace(blocking, parameters=(*blocking.parameters, "stream"))
    return table | {
        "memcpy_dtoa": Transfer(("ary", "index", "src", "len"), array, from_pointer, "len"),
        "memcpy_atod": Transfer(("dest", "ary", "index", "len"), to_pointer, array, "len"),
        "py_memcpy_htoa": Transfer(("ary", "index", "src"), array, from_buffer),
        "py_memcpy_atoh": Transfer(("dest", "ary", "index"), to_buffer, array),
        "memcpy_atoa": Transfer(
            ("dest", "dest_index", "src", "src_index", "len"),
            TransferEnd("dest", Addressing.ARRAY),
            TransferEnd("src", Addressing.ARRAY),
            "len",
        ),
    }


_DESCRIPTORS = ("Memcpy2D", "Memcpy3D", "Memcpy3DPeer")

EFFECTS: dict[str, Transfer | Allocate | Effect] = {
    **_transfers(),
    "init": Effect.INITIALIZE,
    "Context.synchronize": Effect.WAIT_FOR_CONTEXT,
    "Context.detach": Effect.DESTROY_CONTEXT,
    "Stream.__init__": Effect.NEW_STREAM,
    "Stream.handle": Effect.EXPOSE_STREAM,
    "Stream.synchronize": Effect.WAIT_FOR_STREAM,
    "Stream.is_done": Effect.WAIT_FOR_STREAM,
    "Stream.wait_for_event": Effect.STREAM_WAITS,
    "Event.__init__": Effect.NEW_EVENT,
    "Event.record": Effect.RECORD,
    "Event.synchronize": Effect.WAIT_FOR_EVENT,
    "Event.query": Effect.WAIT_FOR_EVENT,
    "Event.time_since": Effect.WAIT_FOR_BOTH_EVENTS,
    "Event.time_till": Effect.WAIT_FOR_BOTH_EVENTS,
    "mem_alloc": Allocate(MemorySpace.DEVICE),
    "mem_alloc_pitch": Effect.ALLOCATE_PITCHED,
    "pagelocked_empty": Allocate(MemorySpace.PAGE_LOCKED),
    "register_host_memory": Allocate(MemorySpace.PAGE_LOCKED, in_place=True),
    "managed_empty": Allocate(MemorySpace.MANAGED),
    "DeviceMemoryPool.allocate": Allocate(MemorySpace.DEVICE, pooled=True),
    "PageLockedMemoryPool.allocate": Allocate(MemorySpace.PAGE_LOCKED, pooled=True),
    "Module.get_global": Effect.EXPOSE_GLOBAL,
    "DeviceAllocation.free": Effect.FREE,
    "PagelockedHostAllocation.free": Effect.FREE,
    "RegisteredHostMemory.unregister": Effect.FREE,
    "PooledDeviceAllocation.free": Effect.RETURN_TO_POOL,
    "PooledHostAllocation.free": Effect.RETURN_TO_POOL,
    **{
        f"{pool}.{method}": Effect.EMPTY_POOL
        for pool in ("DeviceMemoryPool", "PageLockedMemoryPool")
        for method in ("free_held", "stop_holding")
    },
    **{f"{copy}.set_src_host": Effect.SET_SOURCE_BUFFER for copy in _DESCRIPTORS},
    **{f"{copy}.set_dst_host": Effect.SET_DESTINATION_BUFFER for copy in _DESCRIPTORS},
    **{f"{copy}.set_src_array": Effect.SET_SOURCE_ARRAY for copy in _DESCRIPTORS},
    **{f"{copy}.set_dst_array": Effect.SET_DESTINATION_ARRAY for copy in _DESCRIPTORS},
    **{f"{copy}.__call__": Effect.DESCRIBED_COPY for copy in _DESCRIPTORS},
    "to_device": Effect.READ_BUFFER,
    "Function.__call__": Effect.PACK_ARGUMENTS,
    "Function._launch_kernel": Effect.LAUNCH,
    "ManagedAllocation.attach": Effect.ATTACH,
}

# These need no hook, because PyCUDA implements them in Python on top of the calls above.
PYTHON_WRAPPERS = frozenset(
    """
    ArgumentHandler In Out InOut from_device from_device_like mem_alloc_like
    pagelocked_zeros pagelocked_empty_like pagelocked_zeros_like
    managed_zeros managed_empty_like managed_zeros_like
    matrix_to_array np_to_array gpuarray_to_array make_multichannel_2d_array matrix_to_texref
    Function.prepare Function.prepared_call Function.prepared_timed_call
    Function.prepared_async_call
    """.split()
)

# Every other public name, grouped by why it needs no hook. A class stands for all its members.
_HARMLESS = {
    "is another name for a class above": "HostAllocation ManagedAllocationOrStub",
    "gives ordinary pageable memory": """
        aligned_empty aligned_zeros aligned_empty_like aligned_zeros_like AlignedHostAllocation
    """,
    "gives an address, and memory is known by address": """
        PointerHolderBase HostPointer IPCMemoryHandle mem_get_ipc_handle mem_get_address_range
        DeviceAllocation.as_buffer ManagedAllocation.get_device_pointer
    """,
    "only describes a copy, which is checked when it is called": " ".join(
        f"{copy}.{field}"
        for copy in _DESCRIPTORS
        for end in ("src", "dst")
        for field in (
            "width_in_bytes",
            "height",
            "depth",
            *(f"set_{end}_{kind}" for kind in ("device", "unified", "context")),
            *(f"{end}_{part}" for part in ("x_in_bytes", "y", "z", "lod", "pitch", "height")),
            *(f"{end}_{part}" for part in ("memory_type", "device")),
        )
    ),
    "changes the current context, which is asked for at each use": """
        Device Context.attach Context.push Context.pop
    """,
    "concerns code, textures or CUDA arrays, and queues nothing": """
        module_from_buffer module_from_file Linker Module.get_function Module.get_texref
        Module.get_surfref Function.param_set_texref Function.get_attribute Function.set_attribute
        Function.set_cache_config Array ArrayDescriptor ArrayDescriptor3D TextureReference
        SurfaceReference bind_array_to_texref dtype_to_array_format
    """,
    "shares an event with another process, whose work is not seen": """
        Event.ipc_handle Event.from_ipc_handle
    """,
    "is a query or a setting": """
        get_version get_driver_version get_curand_version have_gl_ext mem_get_info bitlog2
        set_debugging initialize_profiler start_profiler stop_profiler PageLockedAllocator
        PagelockedHostAllocation.get_flags Context.handle Context.get_current Context.get_device
        Context.get_api_version Context.get_limit Context.set_limit Context.get_cache_config
        Context.set_cache_config Context.get_shared_config Context.set_shared_config
        Context.enable_peer_access Context.disable_peer_access
    """
    + " ".join(
        f"{pool}.{query}"
        for pool in ("DeviceMemoryPool", "PageLockedMemoryPool")
        for query in (
            *("held_blocks", "active_blocks", "managed_bytes", "active_bytes"),
            *("bin_number", "alloc_size"),
        )
    ),
    "is a constant, an exception or an import": """
        Error LogicError LaunchError MemoryError RuntimeError CompileError annotations np os
        CUDA_DEBUGGING TRSA_OVERRIDE_FORMAT TRSF_NORMALIZED_COORDINATES TRSF_READ_AS_INTEGER
        TR_DEFAULT address_mode array3d_flags array_cubemap_face array_format compute_mode ctx_flags
        device_attribute direction_vector_set event_flags filter_mode func_cache function_attribute
        graphics_register_flags host_alloc_flags ipc_mem_flags jit_fallback jit_input_type
        jit_option jit_target limit mem_attach_flags mem_host_register_flags memory_type
        pointer_attribute profiler_output_mode shared_config
    """,
}

HARMLESS = frozenset(name for names in _HARMLESS.values() for name in names.split())
