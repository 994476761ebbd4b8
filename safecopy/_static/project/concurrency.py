"""What kinds of unordered work a file and its imports can have, judged by their text."""

from __future__ import annotations

import re

from .modules import Project

# Without one of these, each call is in the default stream and is done with host memory on return.
_ASYNC = re.compile(r"_async\b(?!_call)|\basync_\b|\bStream\(|\bmanaged_|safecopy")
# Without one of these, every stream waits for the default stream.
_NON_BLOCKING = re.compile(r"\bStream\((?!\))|NON_BLOCKING|safecopy")


def has_async_work(project: Project, path: str) -> bool:
    return project.finds(_ASYNC, path)


def has_non_blocking_stream(project: Project, path: str) -> bool:
    return project.finds(_NON_BLOCKING, path)
