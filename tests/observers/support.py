"""Helpers for the tests of debug mode."""

import ctypes
import linecache
import os
from contextlib import contextmanager
from mmap import PAGESIZE

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session

PAGE = PAGESIZE // 4  # the number of int32 elements in a page
MAX_ELEMENTS = 16 * PAGE


class PyCudaApi:
    """Copies through PyCUDA's own API. A download fills its destination with sevens."""

    def __init__(self, cuda):
        self.cuda, self.stream, self.kept = cuda, cuda.Stream(), []
        self.sevens, self.sink = cuda.mem_alloc(4 * MAX_ELEMENTS), cuda.mem_alloc(4 * MAX_ELEMENTS)
        cuda.memset_d32(self.sevens, 7, MAX_ELEMENTS)
        cuda.Context.synchronize()

    def host(self, size):
        """Return a page-locked buffer of zeros, and a view of it as a plain, unchecked ndarray."""
        array = self.cuda.pagelocked_zeros(size, np.int32)
        self.kept.append(array)
        return array, array.view(np.ndarray)

    def download(self, host, stream=None):
        self.cuda.memcpy_dtoh_async(host, self.sevens, stream or self.stream)

    def upload(self, host, stream=None):
        self.cuda.memcpy_htod_async(self.sink, host, stream or self.stream)

    def new_stream(self):
        return self.cuda.Stream()

    def record(self):
        return self.cuda.Event().record(self.stream)


class TypedApi:
    """The methods of `PyCudaApi`, through the typed API."""

    def __init__(self):
        self.stream = sc.Stream()
        self.sevens = sc.DeviceBuffer.from_array(np.full(MAX_ELEMENTS, 7, np.int32))
        self.sink = sc.DeviceBuffer.empty(MAX_ELEMENTS, np.int32)

    def host(self, size):
        buffer = sc.HostBuffer.zeros(size, np.int32)
        return buffer, buffer.array.view(np.ndarray)

    def download(self, host, stream=None):
        self.sevens[: len(host)].copy_to_async(host, stream or self.stream)

    def upload(self, host, stream=None):
        self.sink[: len(host)].copy_from_async(host, stream or self.stream)

    def new_stream(self):
        return sc.Stream()

    def record(self):
        return self.stream.record()


def checked_call():
    """Make a call that raises any hazard that debug mode has detected."""
    sc.Event().record(sc.Stream())


@contextmanager
def caught(error):
    """Expect `error` in the block or from the next checked call, for a line marked `# second`."""
    with pytest.raises(error) as raised:
        try:
            yield raised
        finally:
            checked_call()
    second = raised.value.report.second
    assert "# second" in linecache.getline(second.file, second.line), raised.value


def address(view, index=0):
    return ctypes.c_void_p(view.ctypes.data + 4 * index)


def unhooked_libc(name):
    """Return one of libc's I/O functions. ctypes' own search for it would find safecopy's hook."""
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(
        ("dlsym", ctypes.CDLL(None))
    )
    parameters = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
    prototype = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *parameters, use_errno=True)
    return prototype(find(None, name.encode()))


def guards(view):
    """Return a character for each page: `-` for no access, `r` for read-only, `w` for writable.

    The pages are probed with unhooked system calls, which fail on a guard and cause no fault.
    """
    read, write, (out, into) = unhooked_libc("read"), unhooked_libc("write"), os.pipe()
    seen = ""
    for index in range(0, view.size, PAGE):
        byte, one = address(view, index), ctypes.c_size_t(1)
        if write(into, byte, one) < 0:
            seen += "-"
        else:  # reading from the pipe writes the same byte back
            seen += "r" if read(out, byte, one) < 0 else "w"
            if seen[-1] == "r":
                os.close(out), os.close(into)
                out, into = os.pipe()
    os.close(out), os.close(into)
    return seen


def assert_clean():
    checked_call()
    assert not session.findings, sc.summary()
