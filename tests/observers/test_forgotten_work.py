"""Work that the tracker has forgotten may still be running, but causes no hazard."""

import errno

import pytest

import safecopy as sc
from safecopy._observers import guard_control
from safecopy._session.state import session
from tests.observers.support import PAGE, assert_clean, caught, guards


@pytest.mark.parametrize("repeats", [1, 4])
def test_forgotten_work_keeps_no_guard_and_no_checksum(api, repeats):
    (result, result_view), (source, source_view) = api.host(PAGE), api.host(2 * PAGE)
    for _ in range(repeats):
        api.download(result)
        api.upload(source[: PAGE + 8])
    session.tracker.forget_work_in_flight()
    assert guards(result_view) + guards(source_view) == "www"
    source_view[:] = result_view[0] + 1
    api.stream.synchronize()
    assert_clean()


def test_a_forgotten_download_is_not_mistaken_for_a_host_write(api):
    host, view = api.host(PAGE)
    api.download(host)
    session.tracker.forget_work_in_flight()
    api.upload(host[:8])
    api.stream.synchronize()
    assert view[0] == 7
    api.upload(host[:8])
    view[0] = 1
    with caught(sc.WriteAfterReadError):
        api.stream.synchronize()  # second


def test_a_forgotten_upload_does_not_stop_a_later_checksum(api):
    host, view = api.host(PAGE)
    api.upload(host)
    session.tracker.forget_work_in_flight()
    api.upload(host[:8])
    view[0] = 1
    with caught(sc.WriteAfterReadError):
        api.stream.synchronize()  # second


def test_later_work_on_the_same_pages_is_guarded(api):
    host, view = api.host(PAGE)
    api.download(host)
    session.tracker.forget_work_in_flight()
    api.upload(host)
    assert guards(view) == "r"
    api.stream.synchronize()
    assert guards(view) == "w"
    assert_clean()


def test_forgotten_work_is_not_blamed_for_a_failed_system_call(api):
    host, _ = api.host(PAGE)
    api.download(host)
    session.tracker.forget_work_in_flight()
    unrelated = OSError(errno.EFAULT, "bad address")
    assert guard_control.explain(unrelated) is unrelated
