"""Runs one launch of a translated kernel, and reports its fault or its recorded accesses.

The calling thread runs the kernel in short slices, so Ctrl-C and signal handlers work as usual. If
a launch outlasts its first slice and its blocks are independent, helper threads take blocks too.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_int32, c_int64, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._system.finalizers import when_dropped
from .kernels import CpuKernel, runtime
from .operands import Point
from .system_calls import MAX_ARGUMENTS, SYSTEM_CALLS, Caller, Heap, SystemCallError

FIRST_SLICE, SLICE = 500_000, 20_000_000  # nanoseconds
MAX_BITMAP_BYTES = 512 << 20  # in one launch's recording, which has a bit for each byte
MAX_RECORDING_WORKERS = 4  # each has its own bitmaps until the launch ends

Size = tuple[int, int, int]
# The next four are as in `launch.h` and `blocks.c`.
_CHUNK = 256
_MODES = ("read", "write", "atomic")
_Outcome = IntEnum("_Outcome", "FINISHED OUT_OF_TIME WAITING HAS_SYSTEM_CALL FAULTED", start=0)
_FAULTS = (
    "{access} at {address}, outside {memory}",
    "{access} at {address}, which is not aligned to that size",
    "reaches a `trap` instruction",
    "waits at a barrier or a warp-wide instruction that other threads can never reach",
    "overflows its stack",
    "calls or jumps to {address}, which is no valid target",
    "cannot start, since the host is out of memory",
)


class _CLaunch(ctypes.Structure):
    _fields_ = (
        ("run_lanes", c_void_p),
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        *((name, c_uint32) for name in ("shared_size", "dynamic_shared_size", "local_size")),
        *((name, c_uint32) for name in ("register_count", "cache_count", "parameters_size")),
        *((name, c_void_p) for name in ("parameters", "variables", "allocations")),
        *((name, c_uint64) for name in ("allocation_count", "stop_at", "next_block")),
        ("recording_left", c_int64),
        ("bitmaps", c_void_p),
    )


class _CReport(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("block", "address")),
        *((name, c_uint32) for name in ("thread", "point", "fault")),
    )


@dataclass(frozen=True)
class KernelFault:
    """What ended a launch early."""

    block: Size
    thread: Size
    what: str  # a clause whose subject is the thread
    point: Point | None
    stray_address: int | None  # the address, if the thread accessed memory in no allocation


@dataclass(frozen=True)
class Touched:
    """The bytes of one allocation that a launch accessed in one mode."""

    start: int
    size: int
    mode: str  # "read", "write" or "atomic"
    # A bit for each byte of the allocation, lowest bit first, padded to a whole number of chunks.
    bits: NDArray[np.uint8]
    marks: NDArray[np.uint8]  # for each chunk of `bits`, whether any of its bits is set


@dataclass(frozen=True)
class Recording:
    touched: list[Touched]
    overflowed: bool  # it needed over `MAX_BITMAP_BYTES`, so `touched` is empty
    # The address and the mode of an access outside every allocation. `touched` is then empty too.
    stray: tuple[int, str] | None = None


@dataclass(frozen=True)
class LaunchSettings:
    grid: Size
    block: Size
    dynamic_shared_size: int
    parameters: bytes
    variables: Sequence[int]  # the address of each of `CpuKernel.variables`
    allocations: NDArray[np.uint64]  # a row of (start, size) for each, sorted by start
    heap: Heap | None  # needed only if `CpuKernel.uses_heap`
    is_recorded: bool
    # Runs a helper thread's work, as `run_in_helper(work)`.
    run_in_helper: Callable[[Callable[[], object]], object]


class CpuLaunch:
    """One launch in progress. Call `advance` until it returns True."""

    def __init__(self, kernel: CpuKernel, settings: LaunchSettings) -> None:
        self._kernel, self._settings = kernel, settings
        self._process = os.getpid()
        self._faults: list[KernelFault] = []
        self._helpers: list[_thread.LockType] = []  # each is held until its thread ends
        self._outcome = _Outcome.OUT_OF_TIME  # of the calling thread's latest slice
        # C refers to these arrays. The parameters are copied to be aligned for any load.
        size = len(settings.parameters)
        self._parameters = np.zeros(size // 16 + 1, "V16")
        self._parameters.view(np.uint8)[:size] = np.frombuffer(settings.parameters, np.uint8)
        self._variables = np.array(settings.variables, np.uint64)
        slots = settings.is_recorded * len(settings.allocations) * len(_MODES)
        self._bitmaps = np.zeros(slots, np.uint64)
        self._launch = _CLaunch(
            kernel.compile(),
            settings.grid,
            settings.block,
            kernel.shared_size + settings.dynamic_shared_size,
            settings.dynamic_shared_size,
            kernel.local_size,
            kernel.register_count,
            kernel.cache_count,
            size,
            *map(_address, (self._parameters, self._variables, settings.allocations)),
            allocation_count=len(settings.allocations),
            stop_at=prod(settings.grid),
            recording_left=MAX_BITMAP_BYTES,
            bitmaps=_address(self._bitmaps) if slots else None,
        )
        self._workers: list[int] = []  # the calling thread's is the first
        self._token = when_dropped(
            _free, self._workers, self._bitmaps, self._launch, settings.allocations
        )
        self._add_worker()

    def advance(self) -> bool:
        """Run the kernel. Return True if it has ended, or False if it seems to wait for other work.

        After an exception such as `KeyboardInterrupt`, call `cancel`.
        """
        if self._process != os.getpid():  # a forked child has none of the helper threads
            return True
        duration = FIRST_SLICE
        while self._outcome not in (_Outcome.FINISHED, _Outcome.FAULTED):
            self._outcome = self._run_slice(self._workers[0], duration)
            if self._outcome is _Outcome.WAITING and self._kernel.needs_block_order:
                return False
            if duration == FIRST_SLICE and self._outcome is _Outcome.OUT_OF_TIME:
                duration = SLICE
                self._start_helpers()
        self._join_helpers()
        return True

    def cancel(self) -> None:
        self._outcome = _Outcome.FINISHED
        _functions().sc_cancel(ctypes.addressof(self._launch))
        self._join_helpers()

    def fault(self) -> KernelFault | None:
        """Return the fault in the earliest block, once the launch has ended."""
        return min(self._faults, key=lambda each: each.block[::-1], default=None)

    def take_recording(self) -> Recording | None:
        """Return the accesses of a recorded launch that has ended. Call this only once.

        After a fault, only a stray access is returned, since the others depend on timing.
        """
        if fault := self.fault():
            if fault.stray_address is None or fault.point is None:
                return None
            return Recording([], False, (fault.stray_address, fault.point.mode))
        if self._launch.recording_left < 0:
            return Recording([], overflowed=True)
        for worker in self._workers:
            _functions().sc_merge_bitmaps(worker)
        touched = []
        for slot in np.flatnonzero(self._bitmaps).tolist():
            start, size = self._settings.allocations[slot // len(_MODES)].tolist()
            address, self._bitmaps[slot] = int(self._bitmaps[slot]), 0
            chunks, mode = -(-size // (8 * _CHUNK)), _MODES[slot % len(_MODES)]
            memory = np.asarray(_Bitmap(address, chunks * (_CHUNK + 1)))
            touched.append(Touched(start, size, mode, memory[:-chunks], memory[-chunks:]))
        return Recording(touched, overflowed=False)

    def _add_worker(self) -> int:
        if not (worker := _functions().sc_new_worker(ctypes.addressof(self._launch))):
            raise MemoryError
        self._workers.append(worker)
        return int(worker)

    def _run_slice(self, worker: int, duration: int) -> _Outcome:
        outcome = _Outcome(_functions().sc_run(worker, duration))
        report = _CReport.from_address(worker)
        if outcome is _Outcome.FAULTED:
            self._faults.append(self._fault_from(report))
        elif outcome is _Outcome.HAS_SYSTEM_CALL:
            words = (c_uint64 * MAX_ARGUMENTS).from_address(report.address)
            caller = Caller(partial(_functions().sc_readable, worker), self._settings.heap)
            point = self._kernel.points[report.point]
            try:
                words[0] = SYSTEM_CALLS[point.system_call](caller, *words)
            except SystemCallError as error:
                self._faults.append(KernelFault(*self._position(report), str(error), point, None))
                return _Outcome.FAULTED
        return outcome

    def _fault_from(self, report: _CReport) -> KernelFault:
        template = _FAULTS[report.fault]
        if template is _FAULTS[-1]:
            return KernelFault(*self._position(report), template, None, None)
        point, size = self._kernel.points[report.point], self._launch.shared_size
        what = template.format(
            access=point.access,
            address=f"offset {c_int32(report.address).value:,}"
            if point.is_shared
            else hex(report.address),
            memory=f"the block's {size:,} bytes of shared memory"
            if point.is_shared
            else "every allocation",
        )
        is_stray = template is _FAULTS[0] and not point.is_shared
        return KernelFault(
            *self._position(report), what, point, report.address if is_stray else None
        )

    def _position(self, report: _CReport) -> tuple[Size, Size]:
        """Return the reported `blockIdx` and `threadIdx`."""
        settings = self._settings
        return _coordinates(report.block, settings.grid), _coordinates(
            report.thread, settings.block
        )

    def _start_helpers(self) -> None:
        if self._kernel.needs_block_order or self._helpers or sys.is_finalizing():
            return
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        limit = MAX_RECORDING_WORKERS if self._settings.is_recorded else cores
        # `threading` is avoided, so that the program and its tools see no new thread. A thread
        # cannot be started while Python exits, or past the system's limit.
        with suppress(RuntimeError):
            for _ in range(min(cores, limit, prod(self._settings.grid)) - 1):
                (running := _thread.allocate_lock()).acquire()
                work = partial(self._help, self._add_worker())
                _thread.start_new_thread(self._run_helper, (work, running))
                self._helpers.append(running)

    def _run_helper(self, work: Callable[[], None], running: _thread.LockType) -> None:
        try:
            self._settings.run_in_helper(work)
        finally:
            running.release()

    def _help(self, worker: int) -> None:
        while self._run_slice(worker, SLICE) not in (_Outcome.FINISHED, _Outcome.FAULTED):
            pass

    def _join_helpers(self) -> None:
        for running in self._helpers:
            with running:
                pass


class _Bitmap:
    """Owns a bitmap that C has allocated, and shows it to NumPy."""

    def __init__(self, address: int, size: int) -> None:
        self._token = when_dropped(_functions().sc_free, address)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }


def _free(workers: list[int], bitmaps: NDArray[np.uint64], *in_use: object) -> None:
    """Free a launch's memory in C. `in_use` are the objects that C reads while doing so."""
    for worker in workers:
        _functions().sc_merge_bitmaps(worker)
        _functions().sc_free_worker(worker)
    for address in bitmaps[bitmaps != 0].tolist():
        _functions().sc_free(address)


@cache
def _functions() -> Any:
    """Return the scheduler's functions. A call of one releases the GIL."""
    library = ctypes.CDLL(runtime()._name, handle=runtime()._handle)
    library.sc_new_worker.restype, library.sc_readable.restype = c_void_p, c_uint64
    library.sc_run.argtypes = library.sc_readable.argtypes = c_void_p, c_uint64
    for name in ("sc_new_worker", "sc_cancel", "sc_merge_bitmaps", "sc_free_worker", "sc_free"):
        getattr(library, name).argtypes = (c_void_p,)
    return library


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _coordinates(linear: int, size: Size) -> Size:
    return linear % size[0], linear // size[0] % size[1], linear // size[0] // size[1]
