"""A system call on a guarded page causes no fault. It must complete, and still be reported."""

import ctypes
import errno
import os
import socket
import threading
from contextlib import suppress

import numpy as np
import pytest

import safecopy as sc
from safecopy._observers import guard_control
from safecopy._session.state import session
from tests.gates import eventually
from tests.observers.support import (
    PAGE,
    address,
    assert_clean,
    caught,
    checked_call,
    guards,
    unhooked_libc,
)

SIZE = 12 * PAGE  # three pages, in bytes
READS = {
    "write": lambda view, file, _: file.write(view),
    "pwrite": lambda view, file, _: os.pwrite(file.fileno(), view, 0),
    "writev": lambda view, file, _: os.writev(file.fileno(), [view[:5], view[5:]]),
    "pwritev": lambda view, file, _: os.pwritev(file.fileno(), [view], 0),
    "fwrite": lambda view, file, _: view.tofile(file) or file.tell(),
    "send": lambda view, _, pair: pair.send(view),
    "sendmsg": lambda view, _, pair: pair.sendmsg([view[:5], view[5:]]),
}
WRITES = {
    "read": lambda view, file, _: file.readinto(view),
    "readv": lambda view, file, _: os.readv(file.fileno(), [view[:5], view[5:]]),
    "preadv": lambda view, file, _: os.preadv(file.fileno(), [view], 0),
    "recv": lambda view, _, pair: pair.recv_into(view),
    "recvfrom": lambda view, _, pair: pair.recvfrom_into(view)[0],
    "recvmsg": lambda view, _, pair: pair.recvmsg_into([view])[0],
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(bytes(64 * PAGE))
    with open(tmp_path / "data", "r+b", buffering=0) as opened:
        yield opened


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    with near, far:
        far.sendall(bytes(SIZE))
        yield near


@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
@pytest.mark.parametrize("first", [0, PAGE], ids=["all guarded", "the first page unguarded"])
@pytest.mark.parametrize("name", [*READS, *WRITES])
def test_in_warn_mode_a_racy_call_transfers_all_its_bytes(plain, file, pair, name, first):
    sc.configure(on_hazard="warn")
    host, view = plain.host(3 * PAGE)
    (plain.download if name in READS else plain.upload)(host[first:])
    before = guards(view)
    assert (READS | WRITES)[name](view, file, pair) == SIZE
    checked_call()
    (finding,) = session.findings.values()
    assert finding.report.kind == ("read-after-write" if name in READS else "write-after-read")
    assert finding.report.second.line == (READS | WRITES)[name].__code__.co_firstlineno
    assert guards(view) == before


def test_a_program_that_catches_os_errors_is_still_caught(api, file):
    scores, view = api.host(PAGE)
    api.download(scores)
    with caught(sc.ReadAfterWriteError) as raised, suppress(OSError):
        file.write(view)  # second
    assert raised.value.report.message.startswith("a system call read `scores` while a download")


def test_a_source_may_be_read(api, file, pair):
    host, view = api.host(3 * PAGE)
    api.upload(host)
    for call in READS.values():
        file.seek(0)
        assert call(view, file, pair) == SIZE
    assert_clean()


def test_the_part_of_a_buffer_that_a_call_does_not_fill_is_not_reported(api, pair):
    host, view = api.host(4 * PAGE)
    api.upload(host[3 * PAGE :])
    assert pair.recv_into(view) == SIZE
    assert_clean()


def test_a_call_that_fails_keeps_its_own_error(api, file):
    host, view = api.host(PAGE)
    api.download(host)
    with pytest.raises(OSError) as failed:
        os.write(-1, view)  # safecopy: ignore
    assert failed.value.errno == errno.EBADF


def test_an_ignored_line_makes_its_call(api, file):
    host, view = api.host(3 * PAGE)
    api.download(host)
    assert file.write(view) == SIZE  # safecopy: ignore
    assert_clean()
    assert guards(view) == "---"


def test_guards_stay_open_for_a_blocked_call_while_other_threads_make_calls(api):
    (host, view), (other, other_view) = api.host(3 * PAGE), api.host(PAGE)
    api.upload(host)
    api.download(other)
    near, far = socket.socketpair()
    received = []

    def receive():
        with sc.unchecked():
            received.append(near.recv_into(view, 0, socket.MSG_WAITALL))

    thread = threading.Thread(target=receive)
    with near, far:
        thread.start()
        eventually(lambda: guards(view) == "www")
        with caught(sc.ReadAfterWriteError):
            other_view[0]  # second
        far.sendall(bytes(SIZE))
        thread.join()
    assert received == [SIZE] and guards(view) + guards(other_view) == "rrr-"
    assert len(session.findings) == 1


def unhooked(name, file, view):
    if unhooked_libc(name)(file.fileno(), address(view), ctypes.c_size_t(view.nbytes)) < 0:
        raise OSError(ctypes.get_errno(), name)


def explained(error):
    """Call `guard_control.explain` as if `unhooked` were written in C, and so had no frame."""
    error.__traceback__.tb_next = None
    return guard_control.explain(error)


def test_the_failure_of_an_unhooked_call_is_explained(api, file):
    scores, view = api.host(PAGE)
    api.download(scores)
    with pytest.raises(OSError) as failed:
        unhooked("write", file, view)
    found = explained(failed.value)
    assert isinstance(found, sc.ReadAfterWriteError) and found.__cause__ is failed.value
    assert found.report.message.startswith("a system call read `scores` while a download")
    assert found.report.second.source == 'unhooked("write", file, view)'


def test_the_buffer_that_the_line_names_is_blamed_before_the_latest(api, file):
    (result, view), (source, _) = api.host(PAGE), api.host(PAGE)
    raw = {"result": memoryview(view)}
    api.download(result)
    api.upload(source)
    with pytest.raises(OSError) as failed:
        unhooked("write", file, np.asarray(raw["result"]))
    assert "read `result` while a download" in str(explained(failed.value))


def test_with_no_name_the_latest_access_that_is_still_guarded_is_blamed(api, file):
    (source, view), (result, _), other = api.host(PAGE), api.host(PAGE), api.new_stream()
    unnamed = [view].pop
    api.upload(source)
    api.download(result, other)
    other.synchronize()
    with pytest.raises(OSError) as failed:
        unhooked("read", file, unnamed())
    assert "wrote `source` while an upload" in str(explained(failed.value))


def test_a_wait_in_a_finally_block_does_not_hide_the_hazard(api, file):
    host, view = api.host(PAGE)
    unnamed = [view].pop
    api.download(host)
    with pytest.raises(OSError) as failed:
        try:
            unhooked("write", file, unnamed())
        finally:
            api.stream.synchronize()
    assert isinstance(explained(failed.value), sc.ReadAfterWriteError)


def test_other_errors_are_left_as_they_are(api):
    host, _ = api.host(PAGE)
    api.download(host)
    other = OSError(errno.ENOSPC, "full")
    assert guard_control.explain(other) is other
    api.stream.synchronize()
    unrelated = OSError(errno.EFAULT, "bad address")
    assert guard_control.explain(unrelated) is unrelated


def test_legal_calls_work_beside_bytes_in_flight(api, file, pair):
    host, view = api.host(3 * PAGE)
    api.download(host[10 : 2 * PAGE + 10])
    for part in (view[:10], view[2 * PAGE + 10 :]):
        assert file.write(part) == file.readinto(part) == pair.recv_into(part) == part.nbytes
    api.stream.synchronize()
    assert file.write(view) == view.nbytes and np.count_nonzero(view) == 2 * PAGE
    assert_clean()
