"""Finds CUPTI, subscribes the C callback to it, and takes the callback's records from its queue."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..._cuda import libraries, own_calls
from ..._session import library_code
from ..._system import c_libraries
from .driver_calls import CALLS, PARAMETER_NAMES, split_name

_FILES = "callback.c queue.c call_sites.c own_calls.c ../imports.c callback.h ../imports.h"
SOURCES = [Path(__file__).parent / name for name in _FILES.split()]

MAX_CALLBACK_ID = 2048  # must match callback.c
# The functions that the callback itself calls, in the order of `driver` in callback.c.
DRIVER_QUERIES = """
    cuCtxGetId cuStreamGetId cuStreamGetCtx cuStreamGetFlags cuStreamIsCapturing cuFuncGetParamInfo
    cuKernelGetParamInfo cuArray3DGetDescriptor_v2 cuPointerGetAttribute cuLaunchHostFunc
""".split()

# Values from cupti_callbacks.h and cupti_result.h.
_DRIVER_API, _HAS_A_SUBSCRIBER = 1, 39
# By CUDA's major version, the folder of the library in NVIDIA's wheel.
_WHEEL_FOLDERS = {"13": "nvidia/cu13/lib", "12": "nvidia/cuda_cupti/lib"}


class CannotListenError(Exception):
    """The error's text is a clause that gives the reason, and then what to do about it."""


@cache
def _callback_library() -> ctypes.PyDLL:
    library = c_libraries.load("callback", SOURCES, needs_python_headers=True)
    library.sc_take.restype = ctypes.c_size_t
    library.sc_text.restype = ctypes.c_wchar_p
    return library


def describe_libraries() -> None:
    """Tell call_sites.c which files are not the program's."""
    # A report shows no line of these packages.
    packages = {"numpy", "pycuda", "cupyx", "triton"}
    packages |= {each.partition(".")[0] for each in libraries.PACKAGES}
    skipped = [f"-packages/{each}/" for each in packages]
    skipped += [os.path.join(Path(__file__).parents[2], ""), "<frozen ", "/contextlib.py"]
    lists = skipped, library_code.dispatcher_paths(), library_code.library_paths()
    for bit, paths in enumerate(lists):
        texts = ctypes.create_unicode_buffer("\0".join(paths))
        _callback_library().sc_set_paths(bit, texts, ctypes.c_size_t(len(texts)))


class Subscription:
    """Makes CUPTI call the C callback for each function in `CALLS`, until `cancel`.

    Args:
        cupti: The CUPTI library.
        driver: The driver library.
        on_request: Called in the main thread, between bytecodes, when the queue should be emptied.

    Raises:
        CannotListenError: The callback cannot be built, or CUPTI refuses.
    """

    def __init__(self, cupti: Any, driver: Any, on_request: Callable[[], object]) -> None:
        try:
            self._library = library = _callback_library()
        except c_libraries.BuildError as error:
            raise CannotListenError(f"{error}; install a C compiler or set CC") from error
        describe_libraries()
        self._cupti, self._driver, self._subscriber = cupti, driver, ctypes.c_void_p()
        self._on_request = on_request  # kept alive here, since the library holds no reference
        self._taken = (ctypes.c_uint64 * ctypes.c_size_t.in_dll(library, "sc_capacity").value)()
        self._words, self._counts = memoryview(self._taken).cast("B").cast("Q"), _Counts()
        self._is_on = ctypes.c_int.in_dll(library, "sc_is_on")
        self._probes = ctypes.c_int.in_dll(library, "sc_probes")
        self.host_functions_running = ctypes.c_int.in_dll(library, "sc_host_functions_running")
        self.records_pushed = ctypes.c_uint64.in_dll(library, "sc_records_pushed")

        status = cupti.cuptiSubscribe(ctypes.byref(self._subscriber), library.sc_callback, None)
        if status == _HAS_A_SUBSCRIBER:
            raise CannotListenError("a profiler or a debugger is using CUPTI; run without it")
        if status:
            raise CannotListenError(
                f"CUPTI failed with error {status}; install the CUPTI that matches your driver"
            )
        queries = (getattr(driver, name, 0) for name in DRIVER_QUERIES)
        addresses = [ctypes.cast(each, ctypes.c_void_p) for each in queries]
        library.sc_set_driver((ctypes.c_void_p * len(addresses))(*addresses))
        library.sc_set_emptier(ctypes.py_object(on_request))
        for identity in range(1, MAX_CALLBACK_ID):
            self._enable(identity)
        own_calls.set_flag = library.sc_set_own_call

    def _enable(self, identity: int) -> None:
        """Enable the callback for the driver function with this id, if `CALLS` has the function."""
        name = ctypes.c_char_p()
        self._cupti.cuptiGetCallbackName(_DRIVER_API, identity, ctypes.byref(name))
        key, is_per_thread = split_name((name.value or b"").decode())
        if call := CALLS.get(key):
            places = {parameter: at for at, parameter in enumerate(call.parameters)}
            positions = bytes(places.get(each, -1) & 0xFF for each in PARAMETER_NAMES)
            self._library.sc_describe(
                identity, name, call.kind, call.unit, is_per_thread, positions
            )
            self._cupti.cuptiEnableCallback(1, self._subscriber, _DRIVER_API, identity)

    def ignore_calls_of(self, file: str) -> None:
        """Treat the driver calls of a native library as safecopy's own."""
        handles = ctypes.PyDLL(file)._handle, self._driver._handle
        self._library.sc_mark_calls_of(*map(ctypes.c_void_p, handles))

    def suspend_guards_with(self, suspend: object) -> None:
        """Give the callback the C function that opens the page guards."""
        self._library.sc_set_guards(suspend)

    def start(self) -> None:
        self._is_on.value = 1

    def is_alive(self) -> bool:
        """Do callbacks still arrive? A profiler can end every subscription, with no notice."""
        before = self._probes.value
        self._driver.cuCtxGetApiVersion(None, ctypes.byref(ctypes.c_uint()))
        return self._probes.value != before

    def take(self) -> tuple[list[int], int, int, int]:
        """Empty the queue.

        Returns the words of its records, the value of `records_pushed` that they go up to, how many
        records were lost after them, and how often the callback has suspended the page guards.
        """
        length = self._library.sc_take(self._taken, self._counts)
        pushed, lost, suspensions = self._counts[:]
        return self._words[:length].tolist(), pushed, lost, suspensions

    def text(self, number: int) -> str:
        """Return the text that a record refers to."""
        text: str = self._library.sc_text(ctypes.c_uint64(number))
        return text

    def pause(self) -> None:
        """Make the callback do nothing. Unlike `cancel`, this is safe in a forked child."""
        self._is_on.value = 0
        self._library.sc_set_emptier(None)

    def cancel(self) -> None:
        """Leave CUPTI to other users, such as a profiler."""
        self.pause()
        self._cupti.cuptiUnsubscribe(self._subscriber)


_Counts = ctypes.c_uint64 * 3


class _Library(ctypes.CDLL):
    """A library whose calls release the GIL, and that `libraries` does not take for the program's.

    Subscribing waits for the device, which may be waiting for a Python host function.
    """


def load_cupti() -> ctypes.CDLL:
    """Load the CUPTI that the process already has, or else the one that suits its libraries.

    Raises:
        CannotListenError: There is none.
    """
    for file in _cupti_candidates(libraries.mapped_files()):
        with suppress(OSError):
            return _Library(file)
    raise CannotListenError(
        "NVIDIA's CUPTI library was not found; "
        "install nvidia-cuda-cupti, or nvidia-cuda-cupti-cu12 if the driver is for CUDA 12"
    )


def _cupti_candidates(loaded: list[str]) -> Iterator[str]:
    yield from (file for file in loaded if "/libcupti" in file)
    in_use = re.findall(r"/libcudart\S*\.so\.(\d+)", " ".join(loaded))
    driver_version = ctypes.c_int()
    ctypes.PyDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver_version))
    supported = [each for each in _WHEEL_FOLDERS if int(each) <= driver_version.value // 1000]
    for major in sorted(supported, key=lambda each: each not in in_use):
        name = f"libcupti.so.{major}"
        yield from (os.path.join(each, _WHEEL_FOLDERS[major], name) for each in sys.path)
        yield name
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        yield os.path.join(toolkit, "extras/CUPTI/lib64", name)
