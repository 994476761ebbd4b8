"""The background threads' queue."""

import threading
from queue import Empty

import pytest

from safecopy._typed.streams.inboxes import Inbox
from tests.support import in_threads


@pytest.mark.parametrize("timeout", [0, 1e-6])
def test_a_timeout_that_is_over_at_once_still_ends_the_wait(timeout):
    inbox = Inbox()

    def drain_often():
        for number in range(3000):
            inbox.put(number)
            assert inbox.get(timeout) == number
            with pytest.raises(Empty):
                inbox.get(timeout)

    in_threads(drain_often)


@pytest.mark.parametrize("timeout", [None, threading.TIMEOUT_MAX])
def test_an_item_wakes_the_reader(timeout):
    inbox, seen = Inbox(), []
    writer = threading.Timer(0.01, inbox.put, ["item"])
    in_threads(lambda: seen.append(inbox.get(timeout)), writer.run)
    assert seen == ["item"]
