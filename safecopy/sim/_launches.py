"""Runs a queued launch on the CPU, and turns a kernel's fault into the driver's `LaunchError`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from .._ptx.cpu.kernels import CpuKernel
from .._ptx.cpu.launches import CpuLaunch, KernelFault, LaunchSettings, Recording, Size
from . import _arenas, _errors, _queues
from ._constants import limit
from ._contexts import CuContext
from ._modules import CuModule

HEAP_ALIGNMENT = 16
MAX_NULL_OFFSET = 1 << 20  # a smaller address is taken to come from a null pointer

OnRecorded = Callable[[Recording | None], object]


class DeviceHeap:
    """The memory of one context from which a kernel's `malloc` takes."""

    def __init__(self, cu_context: CuContext) -> None:
        size = cu_context.limits[limit.MALLOC_HEAP_SIZE] or HEAP_ALIGNMENT
        self._mapping = _arenas.Mapping(size)
        self._sizes: dict[int, int] = {}  # of each live allocation, by address
        _arenas.register(self._mapping.addresses.start, size, cu_context, "device")

    def allocate(self, size: int) -> int:
        size = max(size + -size % HEAP_ALIGNMENT, HEAP_ALIGNMENT)
        if address := self._mapping.allocate(size, HEAP_ALIGNMENT):
            self._sizes[address] = size
        return address or 0

    def free(self, address: int) -> bool:
        if size := self._sizes.pop(address, 0):
            self._mapping.free(address, size)
        return size > 0


_heaps: WeakKeyDictionary[CuContext, DeviceHeap] = WeakKeyDictionary()


@dataclass(frozen=True)
class QueuedLaunch:
    """A launch as it was queued. A graph may start it many times."""

    module: CuModule
    name: str
    kernel: CpuKernel
    grid: Size
    block: Size
    dynamic_shared_size: int
    parameters: bytes
    variables: list[int]
    on_recorded: OnRecorded | None

    def start(self) -> _RunningLaunch:
        return _RunningLaunch(self)


class _RunningLaunch(_queues.LongWork):
    def __init__(self, queued: QueuedLaunch) -> None:
        self._queued = queued
        self._cu_context = queued.module.cu_context
        self._launch: CpuLaunch | None = None
        self._has_ended = False

    def resume(self) -> bool:
        if self._has_ended:
            return True
        if self._cu_context.failure:  # as on a GPU, no kernel runs after a fault
            self._end(None)
            return True
        launch = self._launch = self._launch or self._begin()
        if not launch.advance():
            return False
        fault = launch.fault()
        self._end(self._describe(fault) if fault else None, launch)
        return True

    def cancel(self) -> None:
        self._end("was interrupted, so its results are incomplete")

    def _begin(self) -> CpuLaunch:
        queued, cu_context = self._queued, self._cu_context
        if queued.kernel.uses_heap and cu_context not in _heaps:
            _heaps[cu_context] = DeviceHeap(cu_context)
        settings = LaunchSettings(
            queued.grid,
            queued.block,
            queued.dynamic_shared_size,
            queued.parameters,
            queued.variables,
            _arenas.table(),
            _heaps.get(cu_context),
            is_recorded=queued.on_recorded is not None,
            run_in_helper=_queues.run_as_device,
        )
        return CpuLaunch(queued.kernel, settings)

    def _end(self, problem: str | None, completed: CpuLaunch | None = None) -> None:
        if self._has_ended:  # a signal handler's wait may have ended it
            return
        self._has_ended, queued = True, self._queued
        if self._launch:
            self._launch.cancel()
        if problem:
            self._cu_context.fail(_errors.LaunchError(f"the kernel `{queued.name}` {problem}"))
        if queued.on_recorded:
            queued.on_recorded(completed.take_recording() if completed else None)

    def _describe(self, fault: KernelFault) -> str:
        source = self._queued.module.source_of(fault.point.statement if fault.point else None)
        nearest = "" if fault.stray_address is None else _describe_nearest(fault.stray_address)
        return (
            f"failed: thread {fault.thread} of block {fault.block} {fault.what}{source}.{nearest}"
        )


def _describe_nearest(address: int) -> str:
    """Return a sentence that relates an address to the nearest allocation."""
    if address < MAX_NULL_OFFSET:
        return " The pointer seems to be null."
    if (block := _arenas.nearest(address)) is None:
        return " Nothing is allocated."
    return (
        f" The nearest is the {block.kind} allocation of {block.size:,} bytes at {block.start:#x}, "
        f"from whose start the address is at offset {address - block.start:,}."
    )
