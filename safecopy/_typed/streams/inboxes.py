"""A queue for one reader, which is safe to write to from a finalizer and honors its timeout.

`SimpleQueue` alone is not enough: before Python 3.13, its `get` can block for ever if the timeout
ends just as the wait starts.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Inbox(Generic[Item]):
    """A `SimpleQueue` whose timed waits are made on a separate lock."""

    def __init__(self) -> None:
        self._items: SimpleQueue[Item] = SimpleQueue()
        self._wakeup = threading.Lock()  # the reader acquires it, and each `put` releases it

    def put(self, item: Item) -> None:
        self._items.put(item)
        with suppress(RuntimeError):  # the lock is released already
            self._wakeup.release()

    def get(self, timeout: float | None) -> Item:
        """Return the next item, or raise `queue.Empty` if none arrives within `timeout` seconds."""
        while timeout and self._items.empty() and self._wakeup.acquire(timeout=timeout):
            pass
        return self._items.get(block=timeout is None)
