"""The functions that CUDA supplies to kernels: `printf`, `assert`, `malloc` and `free`."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable
from typing import Protocol

MAX_ARGUMENTS = 5  # of any system call
MAX_FIELD = 1 << 16  # bytes of output for one conversion of `printf`

# A conversion in a format. The groups are its flags, width and precision; its length; its letter.
_CONVERSION = re.compile(
    rb"%([-+ #0]*(?:\d{1,5}|\*)?(?:\.(?:\d{1,5}|\*)?)?)(hh?|ll?|[zjt])?(.)", re.DOTALL
)


class SystemCallError(Exception):
    """The call ends the launch. The text says what the thread did, as in "fails an assertion"."""


class Heap(Protocol):
    """The memory that a kernel's `malloc` takes from."""

    def allocate(self, size: int) -> int:
        """Return an address, or 0 if there is no room."""

    def free(self, address: int) -> bool:
        """Return False if `allocate` did not give this address."""


class Caller:
    """The thread that makes a system call. `readable` gives the bytes it may read at an address."""

    def __init__(self, readable: Callable[[int], int], heap: Heap | None) -> None:
        self._readable, self.heap = readable, heap

    def read(self, address: int, size: int) -> bytes:
        if self._readable(address) < size:
            raise SystemCallError(
                f"gives `printf` too few arguments, or the bad address {address:#x}"
            )
        return ctypes.string_at(address, size)

    def string(self, address: int) -> bytes:
        """Return the C string at an address, up to the end of its allocation at most."""
        self.read(address, 1)
        size = min(self._readable(address), MAX_FIELD)
        return ctypes.string_at(address, size).partition(b"\0")[0]


def _printf(caller: Caller, template: int, values: int, *_: int) -> int:
    """Print to `sys.stdout`. Like CUDA's, it returns the number of arguments that it has used."""
    count = 0

    def next_value(code: str) -> int | float:
        nonlocal values, count
        size = struct.calcsize(code)
        values += -values % size + size
        count += 1
        value: int | float = struct.unpack(code, caller.read(values - size, size))[0]
        return value

    def convert(found: re.Match[bytes]) -> bytes:
        flags = re.sub(rb"\*", lambda _: b"%d" % next_value("i"), found[1])
        length, letter = found[2] or b"", found[3]
        argument: object
        if letter in b"aAeEfFgG":
            argument, length = ctypes.c_double(next_value("d")), b""
        elif letter == b"s":
            address = int(next_value("Q"))
            argument, length = caller.string(address) if address else b"(null)", b""
        elif letter == b"p" or (letter in b"diouxX" and length.strip(b"h")):
            argument = ctypes.c_uint64(int(next_value("Q")))
        elif letter in b"cdiouxX":
            argument, length = next_value("i"), b"" if letter == b"c" else length
        else:
            return b"%" if letter == b"%" else found[0]
        text = ctypes.create_string_buffer(MAX_FIELD)
        form = b"%" + flags + length + letter
        size = ctypes.pythonapi.PyOS_snprintf(text, ctypes.c_size_t(MAX_FIELD), form, argument)
        return ctypes.string_at(text, max(0, min(size, MAX_FIELD - 1)))

    if not template:
        return -1
    print(_CONVERSION.sub(convert, caller.string(template)).decode(errors="replace"), end="")
    return count


def _fail_assertion(caller: Caller, condition: int, *_: int) -> int:
    raise SystemCallError(
        f"fails the assertion `{caller.string(condition).decode(errors='replace')}`"
    )


def _malloc(caller: Caller, size: int, *_: int) -> int:
    return caller.heap.allocate(size) if caller.heap else 0


def _free(caller: Caller, address: int, *_: int) -> int:
    if address and not (caller.heap and caller.heap.free(address)):
        raise SystemCallError(f"frees {address:#x}, which is not a live result of `malloc`")
    return 0


SYSTEM_CALLS: dict[str, Callable[..., int]] = {
    "vprintf": _printf,
    "__assertfail": _fail_assertion,
    "malloc": _malloc,
    "free": _free,
}
