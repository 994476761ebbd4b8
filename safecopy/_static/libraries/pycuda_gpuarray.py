"""The common calls of PyCUDA's `gpuarray` and `cumath`."""

from __future__ import annotations

from dataclasses import replace

from ..._tracking import MemorySpace, Mode
from ..accesses import checks, unknown_code
from ..accesses.arrays import ARRAY, GPUARRAY
from ..state.in_flight import DEFAULT
from ..state.values import Const, Handle, Value, is_none, known
from .pycuda_driver import ALLOCATION, copies
from .steps import Call, Row, Step, allocates, gives, recast, row, rows


def _computes(*writes: str) -> Step:
    """One of PyCUDA's own kernels, which reads the GPUArrays that it is given."""

    def step(call: Call) -> None:
        written = [call.buffer(name) for name in (*writes, "out")]
        given = [*map(known, call.given.values()), *map(known, call.rest)]
        read = [e for e in given if isinstance(e, Handle) and e.kind == GPUARRAY]
        uses: list[checks.Use] = [(each, Mode.READ) for each in read if each not in written]
        uses += [(each, Mode.WRITE) for each in written]
        # Where the stream may have been given by position, which one it is cannot be told.
        unknown_code.may_wait_through(call.m, call.rest)
        checks.queue(call.m, "kernel", call.waitable("stream"), uses, call.node)

    return step


def _array_copy(name: str, dest: str, src: str) -> Step:
    """`get` or `set`, whose `async_` argument says which of two copies it is."""

    def step(call: Call) -> None:
        flag = call["async_"]
        if isinstance(flag, Const):
            copies(f"{name}_async" if flag.value else name, dest, src)(call)
        else:
            checks.synchronize(call.m, DEFAULT)
            checks.synchronize(call.m, call.waitable("stream"))

    return step


def _download_target(call: Call) -> Value:
    if not is_none(call["ary"]):
        return call.given.get("ary", call.absent)
    is_locked = getattr(call["pagelocked"], "value", False)
    return allocates(ARRAY, MemorySpace.PAGE_LOCKED if is_locked else MemorySpace.PAGEABLE)(call)


_gpuarray = allocates(GPUARRAY, MemorySpace.DEVICE)
_kernel = _gpuarray, _computes("result")


_GPUARRAY = {
    "empty": row("shape dtype allocator", _gpuarray),
    "empty_like": row("", _gpuarray),
    "zeros": row("shape dtype allocator", _gpuarray, copies("memset_d8", "result", "")),
    "to_gpu": row("ary allocator", _gpuarray, copies("memcpy_htod", "result", "ary")),
    "to_gpu_async": row(
        "ary allocator stream", _gpuarray, copies("memcpy_htod_async", "result", "ary")
    ),
    "zeros_like ones_like": row("", _gpuarray, lambda c: _computes("result")(replace(c, rest=[]))),
    "ones arange sum dot max min maximum minimum if_positive take": row("", *_kernel),
    "GPUArray.set": row("self ary async_ stream", _array_copy("memcpy_htod", "self", "ary")),
    "GPUArray.set_async": row("self ary stream", copies("memcpy_htod_async", "self", "ary")),
    "GPUArray.get": row(
        "self ary pagelocked async_ stream",
        _download_target,
        _array_copy("memcpy_dtoh", "result", "self"),
    ),
    "GPUArray.get_async": row(
        "self stream ary", _download_target, copies("memcpy_dtoh_async", "result", "self")
    ),
    "GPUArray.copy": row("self", _gpuarray, copies("memcpy_dtod", "result", "self")),
    "GPUArray.fill": row("self value stream", _computes("self"), gives("self")),
    "GPUArray.mul_add": row("self selffac other otherfac add_timer stream", *_kernel),
    "GPUArray.reshape GPUArray.ravel GPUArray.view GPUArray.squeeze": row("self", gives("self")),
}


_MATH = "fabs ceil floor exp log log10 sqrt sin cos tan asin acos atan sinh cosh tanh"

CALLS: dict[str, Row] = {
    **rows("", _GPUARRAY, "pycuda.gpuarray"),
    **rows("", {_MATH: row("", *_kernel)}, "pycuda.cumath"),
}
PROPERTIES: dict[str, Step] = {
    f"{GPUARRAY}.gpudata": recast("self", ALLOCATION),
    f"{GPUARRAY}.ptr": recast("self", "address"),
}
