"""A system call makes no fault on a guarded page. It fails, and the failure is explained."""

import errno
import socket

import numpy as np
import pytest

import safecopy as sc
from safecopy.runtime.debug import watch
from tests.runtime.debug.scenes import PAGE, assert_clean


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(bytes(64 * PAGE))
    with open(tmp_path / "data", "r+b", buffering=0) as opened:
        yield opened


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    with near, far:
        far.sendall(bytes(4 * PAGE))
        yield near


def test_a_write_to_a_file_reads_a_destination(api, file):
    scores, view = api.host(PAGE)
    api.download(scores)
    with pytest.raises(OSError) as failed:
        file.write(view)
    found = watch.explain(failed.value)
    assert isinstance(found, sc.ReadAfterWriteError) and found.__cause__ is failed.value
    assert found.report.message.startswith("a system call read `scores` while a download")
    assert found.report.second.source == "file.write(view)"


def test_reading_into_a_source(api, file, pair):
    host, view = api.host(PAGE)
    api.upload(host)
    assert file.write(view) == pair.send(view) == view.nbytes
    for call in (file.readinto, pair.recv_into):
        with pytest.raises(OSError) as failed:
            call(view)
        assert isinstance(watch.explain(failed.value), sc.WriteAfterReadError)


def test_the_buffer_that_the_line_names_comes_before_the_latest(api, pair):
    (result, view), (source, _) = api.host(PAGE), api.host(PAGE)
    raw = {"result": memoryview(view)}
    api.download(result)
    api.upload(source)
    with pytest.raises(OSError) as failed:
        pair.send(raw["result"])
    assert "read `result` while a download" in str(watch.explain(failed.value))


def test_with_no_name_it_is_the_latest_that_is_still_guarded(api, file):
    (source, view), (result, _), other = api.host(PAGE), api.host(PAGE), api.new_stream()
    unnamed = [view].pop
    api.upload(source)
    api.download(result, other)
    other.synchronize()
    with pytest.raises(OSError) as failed:
        file.readinto(unnamed())
    assert "wrote `source` while an upload" in str(watch.explain(failed.value))


def test_a_wait_on_the_errors_way_out_does_not_hide_it(api, file):
    host, view = api.host(PAGE)
    unnamed = [view].pop
    api.download(host)
    with pytest.raises(OSError) as failed:
        try:
            file.write(unnamed())
        finally:
            api.stream.synchronize()
    assert isinstance(watch.explain(failed.value), sc.ReadAfterWriteError)


def test_numpys_own_error_for_a_failed_write(api, tmp_path):
    host, view = api.host(16 * PAGE)
    api.download(host)
    with pytest.raises(OSError) as failed:
        view.tofile(tmp_path / "out")
    assert isinstance(watch.explain(failed.value), sc.ReadAfterWriteError)


def test_other_errors_are_left_as_they_are(api):
    host, _ = api.host(PAGE)
    api.download(host)
    other = OSError(errno.ENOSPC, "full")
    assert watch.explain(other) is other
    api.stream.synchronize()
    unrelated = OSError(errno.EFAULT, "bad address")
    assert watch.explain(unrelated) is unrelated


def test_legal_calls_work_beside_bytes_in_flight(api, file, pair):
    host, view = api.host(3 * PAGE)
    api.download(host[10 : 2 * PAGE + 10])
    for part in (view[:10], view[2 * PAGE + 10 :]):
        assert file.write(part) == file.readinto(part) == pair.recv_into(part) == part.nbytes
    api.stream.synchronize()
    assert file.write(view) == view.nbytes and np.count_nonzero(view) == 2 * PAGE
    assert_clean()
