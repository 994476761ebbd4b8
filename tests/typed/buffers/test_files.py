"""The buffer protocol of host buffers, as files and sockets use it."""

import gzip
import hashlib
import io
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import safecopy as sc
from tests.support import refused

BYTES = bytes(range(16))


@pytest.fixture(params=[sc.HostBuffer, sc.ManagedBuffer])
def host(request):
    return request.param.zeros((2, 2), np.float32)


@pytest.fixture(params=["buffered", "raw", "memory", "gzip"])
def file(request, tmp_path):
    path = tmp_path / "data"
    path.write_bytes(gzip.compress(BYTES) if request.param == "gzip" else BYTES)
    openers = {
        "buffered": lambda: path.open("rb"),
        "raw": lambda: path.open("rb", buffering=0),
        "memory": lambda: io.BytesIO(BYTES),
        "gzip": lambda: gzip.open(path),  # noqa: SIM115
    }
    with openers[request.param]() as opened:
        yield opened


def upload(host):
    return sc.DeviceBuffer.empty_like(host).copy_from_async(host, sc.Stream())


def test_a_refused_readinto_takes_nothing_from_the_file(host, file):
    pending = upload(host)
    with refused(sc.WriteAfterReadError) as caught:
        file.readinto(host)
    assert type(caught.value) is sc.WriteAfterReadError
    assert caught.value.report.second.source == "file.readinto(host)"
    assert not pending.wait().to_array().any()
    assert file.readinto(host) == 16 and bytes(host) == BYTES


def test_one_row_is_read_while_another_is_in_flight(host, file):
    pending = upload(host[0])
    assert file.readinto(host[1]) == 8 and host.tobytes() == bytes(8) + BYTES[:8]
    pending.wait()


def test_the_error_is_raised_in_the_thread_that_reads(host):
    pending, (near, far) = upload(host), socket.socketpair()
    with near, far, ThreadPoolExecutor(1) as pool:
        far.sendall(BYTES)
        assert type(pool.submit(near.recv_into, host).exception()) is sc.WriteAfterReadError
        pending.wait()
        assert near.recv_into(host) == 16


def test_writing_a_buffer_out_is_a_read(host):
    file, reading = io.BytesIO(), upload(host)
    assert file.write(host) == 16
    writing = reading.wait().copy_to_async(host, sc.Stream())
    for use in file.write, hashlib.sha256:
        with refused(sc.ReadAfterWriteError):
            use(host)
    assert memoryview(writing.wait()).tolist() == [[0, 0], [0, 0]]


def test_a_freed_buffer_is_refused(host, file):
    host.free()
    with refused(sc.UseAfterFreeError):
        file.readinto(host)
    assert file.read() == BYTES


def test_taking_a_view_of_the_bytes_is_no_access(host):
    pending = upload(host)
    plain, view = np.frombuffer(host, np.uint8), memoryview(host)
    with refused(sc.WriteAfterReadError):
        plain[0] = 1
    pending.wait()
    plain[0] = 1
    assert view.tobytes()[0] == 1


def test_the_error_is_raised_while_another_is_handled(host):
    pending = upload(host)
    with refused(sc.WriteAfterReadError) as caught:
        try:
            raise KeyError
        except KeyError:
            io.BytesIO(BYTES).readinto(host)
    assert type(caught.value.__context__) is KeyError
    pending.wait()
