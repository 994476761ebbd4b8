"""What is known of libraries other than PyCUDA and NumPy: which read arrays, and which wait."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ..._tracking import Mode
from ..accesses import arrays, checks, extents, unknown_code
from ..state.conditions import TRUE, Condition
from ..state.frames import Node
from ..state.in_flight import DEFAULT
from ..state.machine import Machine
from ..state.resources import Waitable
from ..state.values import (
    Arguments,
    Choice,
    Container,
    External,
    Handle,
    Symbol,
    Tuple,
    Value,
    items_of,
    known,
)
from . import typed_api

TENSOR = "torch.Tensor"  # a tensor on the host, which shares an array's memory
IMAGE = "PIL.Image.Image"  # likewise
KINDS = TENSOR, IMAGE

# A function of one of these, or a method of what it returns, reads the arrays that it is given.
_READERS = set(
    """
    base64 binascii cmath cupy cv2 h5py hashlib imageio json keras librosa math matplotlib PIL pylab
    scipy skimage sklearn soundfile statistics struct tensorflow tifffile torch torchvision zlib
    """.split()
)
# These may keep the array and not read it.
_KEEPS = re.compile(
    r"from_?(array|buffer|dlpack)|as_?tensor|asarray|_matrix|_array|Dataset|Interpolator|Tree"
    r"|interp1d|Operator|^is_?[a-z]|check_|[Pp]inned|Register|[Mm]emcpy|^(set|get)$|_into|_like"
    r"|view|img_as|convert_to|shape|size|numel|flatten|squeeze|permute|transpose|split|chunk|narrow"
)
_WRITES_FIRST = set(
    """
    arrowedLine circle drawContours drawMarker ellipse fillConvexPoly fillPoly line polylines
    putText rectangle
    """.split()
)
_FILE_METHODS = {
    **dict.fromkeys("write writelines writerow writerows sendall".split(), Mode.READ),
    **dict.fromkeys("readinto recv_into".split(), Mode.WRITE),
}
# What the methods of an mpi4py communicator do to their first arguments. A broadcast writes its
# buffer on some ranks, so it counts only as the read that it is on the root.
_MPI_METHODS: dict[str, tuple[Mode | None, ...]] = {
    **dict.fromkeys(
        "Send Bsend Ssend Isend Issend Bcast Ibcast Gather Gatherv Reduce".split(), (Mode.READ,)
    ),
    **dict.fromkeys("Recv Irecv".split(), (Mode.WRITE,)),
    **dict.fromkeys("Allreduce Iallreduce Allgather Alltoall".split(), (Mode.READ, Mode.WRITE)),
    "Sendrecv": (Mode.READ, None, None, Mode.WRITE),
    "Sendrecv_replace": (Mode.UPDATE,),
}
_TENSOR_VIEWS = set(
    """
    view view_as reshape squeeze unsqueeze flatten permute transpose t detach contiguous cpu numpy
    """.split()
)
_TENSOR_NO_ACCESS = set(
    "size dim numel data_ptr is_pinned element_size stride split chunk unbind".split()
)
_TENSOR_CONVERSIONS = set("to type float half double int long".split())  # which may not copy

DERIVED = "<derived>"  # the library of what other code makes of a tensor, as a model does
GPU_LIBRARIES = {DERIVED, "torch", "torchvision", "cupy", "skcuda"}
# These give the host a result from the device, so they wait for their library's current stream.
_FETCHES = re.compile(
    r"item|tolist|cpu|numpy|asnumpy|to|cublas\w*(dot.?|nrm2|a(sum|max|min)|Get\w+)"
)
_EXECUTES = re.compile(r"execute(_v2)?|run_with_iobinding")  # TensorRT's and ONNX Runtime's wait
# Given a stream's handle, these let the program learn that its work is done.
_OBSERVES = re.compile(r"query|record|callback|host_?func", re.IGNORECASE)
_QUEUES = re.compile(r"async|enqueue", re.IGNORECASE)


def call(m: Machine, callee: Value, arguments: Arguments, node: Node) -> Value:
    name, library = getattr(callee, "name", "").rpartition(".")[2], library_of(callee)
    given = arguments.values()
    if library == "torch" and name in ("from_numpy", "as_tensor") and given:
        source = given[0] if len(given) == 1 else arrays.view_or_copy(m, given[0])
        return m.each(source, lambda array: _shared_tensor(m, known(array)))
    if (library, name) == ("PIL", "fromarray") and given:
        return m.each(arrays.view_or_copy(m, given[0]), lambda each: _shared_image(m, each))
    receiver = callee.parent if isinstance(callee, Symbol) else None
    if isinstance(receiver, Handle) and receiver.kind == TENSOR:
        return _tensor_method(m, receiver, name, arguments, node)
    if isinstance(receiver, Handle) and receiver.kind == IMAGE:
        arrays.access(m, receiver, Mode.READ, node)
    if name == "from_dlpack":
        lend(m, arguments, node)
    if mode := _FILE_METHODS.get(name):
        for each in given:
            arrays.access(m, each, mode, node, deep=True)
    elif name in _MPI_METHODS:
        _messages(m, name, arguments, node)
    elif library in _READERS and _reads(library, name, arguments):
        _accesses(m, name if library == "cv2" else "", arguments, node)
    may_fetch = _FETCHES.fullmatch(name) and (name != "to" or _is_to_the_host(arguments))
    if may_fetch and (library in GPU_LIBRARIES or "torch" in m.frame.source.text):
        fetches(m)
    handles = [each for each in map(known, given) if isinstance(each, Handle)]
    streams = [e.waitable for e in handles if e.kind == unknown_code.STREAM_HANDLE and e.waitable]
    if _EXECUTES.fullmatch(name) and given and not streams:
        fetches(m)
    for stream in streams if _OBSERVES.search(name) else ():
        m.in_flight.wait(stream, m.path)
    result = unknown_code.call(m, callee, arguments, node)
    if _QUEUES.search(name) and len(streams) == 1:
        _queues(m, streams[0], given, node)
    is_derived = any(library_of(each) in GPU_LIBRARIES for each in given)
    result.library = library if library in _READERS | GPU_LIBRARIES else DERIVED * is_derived
    return result


def library_of(value: Value | None) -> str:
    """The library that a name or a value comes from, if that is known."""
    while isinstance(value, Symbol) and not value.library:
        value = value.parent
    if isinstance(value, External):
        return value.name.partition(".")[0]
    return value.library if isinstance(value, Symbol) else ""


def fetches(m: Machine) -> None:
    """Another library waits for its current stream: the default one, or one that it was given."""
    checks.synchronize(m, DEFAULT)
    for stream in m.exposed_streams:
        m.in_flight.wait(stream, m.path)


def converts(m: Machine, value: Value) -> None:
    """The host makes a number, a truth value or text of `value`."""
    if isinstance(value, Symbol) and not value.name and library_of(value) in GPU_LIBRARIES:
        fetches(m)


def lend(m: Machine, arguments: Arguments, node: Node) -> None:
    """DLPack reads a buffer on the host, and makes a stream of the consumer wait for any other."""
    for buffer in map(known, arguments.values()):
        if getattr(buffer, "kind", "") in (typed_api.HOST, arrays.ARRAY):
            arrays.access(m, buffer, Mode.READ, node)
        else:
            unknown_code.may_wait_for_all(m)


def _reads(library: str, name: str, arguments: Arguments) -> bool:
    if library == "cv2":
        return name != "UMat"
    return not _KEEPS.search(name) and "non_blocking" not in arguments.keywords


def _is_to_the_host(arguments: Arguments) -> bool:
    return any(getattr(each, "value", None) == "cpu" for each in arguments.values())


def _accesses(m: Machine, name: str, arguments: Arguments, node: Node) -> None:
    outputs = [arguments.keywords.get(each) for each in ("out", "dst", "output")]
    for position, each in enumerate(arguments.values()):
        if name in _WRITES_FIRST and not position:
            arrays.access(m, extents.part_of(m, each, None), Mode.WRITE, node)
        elif not _is_on_the_device(known(each)):
            arrays.access(m, each, Mode.WRITE if each in outputs else Mode.READ, node, deep=True)


def _messages(m: Machine, method: str, arguments: Arguments, node: Node) -> None:
    """A message is a buffer, or a list of one with a count, an offset or a type."""
    modes, named = _MPI_METHODS[method], arguments.keywords
    messages = [*zip(arguments.positional, modes, strict=False)]
    messages += [(named[key], modes[0]) for key in ("buf", "sendbuf") if key in named]
    if "recvbuf" in named and len(modes) > 1:
        messages.append((named["recvbuf"], modes[-1]))
    for message, mode in messages:
        buffer, *details = items_of(message) or [message]
        is_whole = all(isinstance(e, External) and e.name.startswith("mpi4py.") for e in details)
        if mode:
            arrays.access(m, buffer if is_whole else extents.part_of(m, buffer, None), mode, node)


def _is_on_the_device(value: Value) -> bool:
    return isinstance(value, Handle) and not value.is_on_the_host


def _shared_tensor(m: Machine, array: Value) -> Value:
    if isinstance(array, Handle) and array.is_on_the_host:
        return replace(array, kind=TENSOR)
    tensor = m.holding([array])
    tensor.library = "torch"
    return tensor


def _shared_image(m: Machine, array: Value) -> Value:
    return replace(array, kind=IMAGE) if isinstance(array, Handle) else array


def _tensor_method(
    m: Machine, tensor: Handle, name: str, arguments: Arguments, node: Node
) -> Value:
    if name in _TENSOR_VIEWS:
        kind = arrays.ARRAY if name == "numpy" else TENSOR
        return replace(tensor, kind=kind, ndim=arrays.ANY_DIMENSIONS, is_contiguous=False)
    wanted = [getattr(each, "value", None) for each in arguments.values()]
    is_upload = name == "to" and any(str(each).startswith("cuda") for each in wanted)
    if "non_blocking" not in arguments.keywords:
        if name in _TENSOR_CONVERSIONS and not is_upload:
            return m.each(arrays.view_or_copy(m, tensor), lambda each: _shared_tensor(m, each))
        if name not in _TENSOR_NO_ACCESS:
            arrays.access(m, tensor, Mode.UPDATE if name.endswith("_") else Mode.READ, node)
    result = m.facts.symbol()
    result.library = "torch"
    return result


def _queues(m: Machine, stream: Waitable, given: list[Value], node: Node) -> None:
    """A call such as TensorRT's `execute_async` uses the addresses that it is given."""
    for when, address in list(_addresses(m, Tuple(given), TRUE, depth=3)):
        others = m.split(when)
        checks.queue(m, "library call", stream, [(address.part(None), None)], node)
        m.rejoin(others)


def _addresses(
    m: Machine, value: Value, when: Condition, depth: int
) -> Iterator[tuple[Condition, Handle]]:
    inner: list[tuple[Condition, Value]] = []
    if isinstance(value, Handle) and value.kind == "address" and value.memory:
        yield when, value
    elif isinstance(value, Choice):
        inner = value.options
    elif isinstance(value, Tuple):
        inner = [(TRUE, each) for each in value.items]
    elif isinstance(value, Container):
        inner = [(each.when, each.value) for each in value.entries if not each.count]
    for condition, each in inner if depth else ():
        yield from _addresses(m, each, m.both(when, condition), depth - 1)
