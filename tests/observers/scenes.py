"""What the tests of debug mode share."""

import ctypes
import linecache
import os
from contextlib import contextmanager
from mmap import PAGESIZE

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session

PAGE = PAGESIZE // 4  # elements
MOST = 16 * PAGE


class Plain:
    """PyCUDA's calls. A download brings sevens."""

    def __init__(self, cuda):
        self.cuda, self.stream, self.kept = cuda, cuda.Stream(), []
        self.sevens, self.sink = cuda.mem_alloc(4 * MOST), cuda.mem_alloc(4 * MOST)
        cuda.memset_d32(self.sevens, 7, MOST)
        cuda.Context.synchronize()

    def host(self, size):
        """A page-locked buffer of zeros, and a view of it that no subclass sees."""
        array = self.cuda.pagelocked_zeros(size, np.int32)
        self.kept.append(array)
        return array, np.asarray(array)

    def download(self, host, stream=None):
        self.cuda.memcpy_dtoh_async(host, self.sevens, stream or self.stream)

    def upload(self, host, stream=None):
        self.cuda.memcpy_htod_async(self.sink, host, stream or self.stream)

    def new_stream(self):
        return self.cuda.Stream()

    def record(self):
        return self.cuda.Event().record(self.stream)


class Typed:
    """The same, in the typed API."""

    def __init__(self):
        self.stream = sc.Stream()
        self.sevens = sc.DeviceBuffer.from_array(np.full(MOST, 7, np.int32))
        self.sink = sc.DeviceBuffer.empty(MOST, np.int32)

    def host(self, size):
        buffer = sc.HostBuffer.zeros(size, np.int32)
        return buffer, np.asarray(buffer)

    def download(self, host, stream=None):
        self.sevens[: len(host)].copy_to_async(host, stream or self.stream)

    def upload(self, host, stream=None):
        self.sink[: len(host)].copy_from_async(host, stream or self.stream)

    def new_stream(self):
        return sc.Stream()

    def record(self):
        return self.stream.record()


def next_call():
    sc.Event().record(sc.Stream())


@contextmanager
def caught(error):
    """The block makes the access that is marked `# second`, and it is raised by the next call."""
    with pytest.raises(error) as raised:
        try:
            yield raised
        finally:
            next_call()
    second = raised.value.report.second
    assert "# second" in linecache.getline(second.file, second.line), raised.value


def address(view, index=0):
    return ctypes.c_void_p(view.ctypes.data + 4 * index)


def guards(view):
    """For each page of an array, as the system sees it: `-`, `r` or `w`. It makes no fault."""
    libc, (out, into) = ctypes.CDLL(None), os.pipe()
    seen = ""
    for index in range(0, view.size, PAGE):
        byte, one = address(view, index), ctypes.c_size_t(1)
        if libc.write(into, byte, one) < 0:
            seen += "-"
        else:  # it puts the same byte back
            seen += "r" if libc.read(out, byte, one) < 0 else "w"
            if seen[-1] == "r":
                os.close(out), os.close(into)
                out, into = os.pipe()
    os.close(out), os.close(into)
    return seen


def assert_clean():
    next_call()
    assert not session.findings, sc.summary()
