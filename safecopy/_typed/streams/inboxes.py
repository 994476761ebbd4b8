"""A queue for one reader, which a finalizer may write to, and whose timeout always holds.

Before Python 3.13, `SimpleQueue.get` can block for ever if its timeout ends just as it starts.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Inbox(Generic[Item]):
    def __init__(self) -> None:
        self._items: SimpleQueue[Item] = SimpleQueue()
        self._wakeup = threading.Lock()  # the reader acquires it, and each `put` releases it

    def put(self, item: Item) -> None:
        self._items.put(item)
        with suppress(RuntimeError):  # it is released already
            self._wakeup.release()

    def get(self, timeout: float | None) -> Item:
        """Raises `queue.Empty` if nothing comes within `timeout` seconds."""
        while timeout and self._items.empty() and self._wakeup.acquire(timeout=timeout):
            pass
        return self._items.get(block=timeout is None)
