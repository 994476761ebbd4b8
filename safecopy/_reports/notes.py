"""Writes a report's notes: the sentences between its two accesses and its fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._tracking import ActionKind, Certainty, Doubt, DoubtKind, Hazard, MemorySpace, Wait
from .names import Names
from .near_misses import explain_near_miss
from .sources import Location

_MEMORY_NAMES = {
    MemorySpace.DEVICE: "device memory",
    MemorySpace.PAGE_LOCKED: "page-locked",
    MemorySpace.MANAGED: "managed memory",
    MemorySpace.PAGEABLE: "pageable",
}

_CAUGHT_BY_GUARD = (
    "A page guard caught this access, and then let it finish. "
    "The byte shown is the first one that the access touched."
)
# A note for each kind of host access that the program's line does not plainly show.
_ACCESS_NOTES = {
    ActionKind.ARGUMENT_BY_VALUE: (
        "The launch was given this array itself, and PyCUDA passes an array by value: the host "
        "copies its bytes into the kernel's arguments at once, and does not wait for the stream."
    ),
    ActionKind.PAGE_FAULT: _CAUGHT_BY_GUARD,
    ActionKind.PAGE_FAULT_IN_THREAD: _CAUGHT_BY_GUARD,
    ActionKind.CHANGED_CHECKSUM: (
        "A checksum shows that the write happened at some point between these two lines."
    ),
    ActionKind.SYSTEM_CALL: (
        "The system call touched a guarded page. If the call failed, safecopy cannot tell which "
        "buffer it used, and shows the most likely one."
    ),
}


class UnseenCalls(NamedTuple):
    """What a report says of other code, whose waits safecopy may not see."""

    libraries: Sequence[str]  # the names of the other CUDA libraries that are loaded
    cupti_problem: str | None  # why CUPTI is not in use, and what to do about it


def general_notes(hazard: Hazard, names: Names) -> Iterator[str]:
    """Yield the notes that any hazard may have: on its buffer, on graphs, and on page guards."""
    yield _buffer_note(hazard, names)
    yield from _graph_notes(hazard)
    if note := _ACCESS_NOTES.get(hazard.second.origin.kind):
        yield note


def free_notes(hazard: Hazard) -> Iterator[str]:
    """Yield the notes for a race in which memory is freed, or reused by a pool."""
    first, second = hazard.first, hazard.second
    if first.allocation is not second.allocation and first.allocation.freed:
        yield "A pool handed this block out again while its previous owner's work was in flight."
    if hazard.certainty is Certainty.ADVISORY:
        yield (
            "Today's driver waits for work in flight before it frees memory, "
            "but CUDA does not promise that."
        )


def ordering_notes(
    hazard: Hazard, near_miss: Wait | None, names: Names, unseen: UnseenCalls | None
) -> Iterator[str]:
    """Yield the notes on why a race's accesses are not ordered, and on waits that may be unseen."""
    earlier, later = hazard.first.action.stream, hazard.second.action.stream
    assert earlier is not None
    if near_miss:
        yield _sentence(explain_near_miss(hazard, near_miss, names))
    if later and (earlier.is_default or later.is_default) and earlier.context is later.context:
        other = names.stream(later if earlier.is_default else earlier)
        yield _sentence(f"{other} is non-blocking, so it is not ordered with the default stream")

    exposed = [each for each in (earlier, later) if each and each.is_handle_exposed]
    if unseen and (exposed or unseen.libraries or unseen.cupti_problem):
        cause = (
            f"The handle of {names.stream(exposed[0])} was given to other code"
            if exposed
            else f"{unseen.libraries[0]} is loaded"
            if unseen.libraries
            else "Other code can call the driver"
        )
        name = names.in_scope(earlier)
        source = "None" if earlier.is_default else name.text if name else "stream"
        waiter = names.in_scope(later)
        by = f", by={waiter.text}" if waiter else ""
        yield (
            f"{cause}, so there may be a wait that safecopy cannot see. "
            f"If so, declare it: {names.library}.declare_wait({source}{by})."
        )
        if unseen.cupti_problem:
            yield f"safecopy would see such a wait through CUPTI, but {unseen.cupti_problem}."


def doubt_notes(doubt: Doubt, names: Names) -> Iterator[str]:
    """Yield the notes on why a hazard is only possible."""
    if doubt.kind is DoubtKind.SIGNALLING:
        yield (
            "The two accesses may be ordered by signalling through a flag in memory, "
            f"which safecopy cannot verify: {doubt.reason}."
        )
        return
    if doubt.kind is DoubtKind.PLAIN_VIEW:
        yield f"That line took a plain view or a buffer of the memory, {doubt.reason}."
        yield (
            "If the bytes in flight were not used, slice the array before taking the view or "
            "buffer, or end either line with `# safecopy: ignore`."
        )
        return
    if doubt.kind is DoubtKind.UNKNOWN_ORDER:
        yield (
            f"The accesses may be ordered in a way that safecopy cannot follow: {doubt.reason}. "
            f"If so, call {names.library}.declare_wait."
        )
        return
    if doubt.kind is DoubtKind.OTHER_THREAD:
        yield (
            "If the threads hand over in a way that safecopy cannot see, such as a plain flag or "
            "C code, end either line with `# safecopy: ignore`."
        )
        return
    if doubt.kind is DoubtKind.FOREIGN_KERNEL:
        yield (
            "That kernel is given an address in this memory, "
            "but safecopy cannot tell which bytes it reads or writes."
        )
        yield (
            f"To remove the doubt, call {names.library}.declare_access(stream, reads=[...], "
            "writes=[...]) just before the library's call. Or, if both sides only read, "
            "end either line with `# safecopy: ignore`."
        )
        return
    kernel = f"`{doubt.kernel}`" if doubt.kernel else "the call"
    yield f"What {kernel} touches is not certain: {doubt.reason}."
    declare = f'{names.library}.declare_kernel("{doubt.kernel}", reads=[...], writes=[...])'
    remedy = f"call {declare}" if doubt.kernel else "order the two accesses with a wait"
    yield (
        f"To remove the doubt, {remedy}. Or, if the accesses never touch the same bytes, "
        "end either line with `# safecopy: ignore`."
    )


def _buffer_note(hazard: Hazard, names: Names) -> str:
    allocation = hazard.second.allocation
    contents = allocation.contents or f"{allocation.region.width} bytes"
    facts = f"{contents}, {_MEMORY_NAMES[allocation.space]}"
    if allocation.is_foreign and not allocation.contents:
        return f"It is in a block of {facts}, that another library has from the driver."
    if allocation not in names.of:
        return f"That buffer is {facts}."
    origin = f", allocated at {Location.of(allocation.created)}" if allocation.created else ""
    return _sentence(f"{names.buffer(allocation)} is {facts}{origin}")


def _graph_notes(hazard: Hazard) -> Iterator[str]:
    if hazard.second.captured is hazard.second.action:
        yield "A graph is being captured, and this would happen at every replay."
        return
    origin = Location.of(hazard.second.action.site)
    for access in (hazard.first, hazard.second):
        if access.captured:
            captured, replayed = (
                Location.of(each.site).seen_from(origin)
                for each in (access.captured, access.action)
            )
            yield f"The work of {captured} was captured in a graph, which {replayed} replays."


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
