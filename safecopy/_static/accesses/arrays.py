"""What the host does to arrays, through NumPy, indexing and operators.

The rule is that NumPy reads every array that it is given, and writes `out`. The tables are the
exceptions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._ndarray.numpy_functions import ALL_UNTOUCHED, FIRST_UNTOUCHED
from ..._tracking import MemorySpace, Mode
from ..state.conditions import FALSE, TRUE
from ..state.frames import Node
from ..state.in_flight import DEFAULT
from ..state.machine import Machine
from ..state.resources import Memory
from ..state.values import (
    Arguments,
    Choice,
    Const,
    Container,
    Entry,
    External,
    Handle,
    Instance,
    Slice,
    Symbol,
    Truth,
    Tuple,
    Value,
    has_resources,
    inherited,
    integer,
    items_of,
    known,
)
from . import checks, extents, unknown_code

ARRAY, GPUARRAY = "numpy.ndarray", "pycuda.gpuarray.GPUArray"
HOST_BUFFERS = ("safecopy.HostBuffer", "safecopy.ManagedBuffer")
ANY_DIMENSIONS = 64  # so that indexing gives a view, and only a use of that is an access

RESHAPES = set("reshape ravel ascontiguousarray".split())  # a view, if the array is contiguous
VIEWS = set("view asarray asanyarray squeeze expand_dims atleast_1d atleast_2d atleast_3d".split())
REORDERINGS = set(
    """
    transpose matrix_transpose permute_dims swapaxes moveaxis rollaxis broadcast_to flip fliplr
    flipud rot90 diagonal sliding_window_view frombuffer
    """.split()
)
WRITES = {  # of the first argument
    **dict.fromkeys("copyto put place putmask fill_diagonal put_along_axis".split(), Mode.WRITE),
    **dict.fromkeys("fill itemset setfield".split(), Mode.WRITE),
    **dict.fromkeys("shuffle at".split(), Mode.UPDATE),
}
METHODS = set(
    """
    all any argmax argmin argpartition argsort astype byteswap choose clip compress conj conjugate
    copy cumprod cumsum diagonal dot dump dumps fill flatten getfield item itemset max mean min
    nonzero partition prod ptp put ravel repeat reshape round searchsorted setfield setflags sort
    squeeze std sum swapaxes take tobytes tofile tolist tostring trace transpose var view
    """.split()
)
_OUT_POSITIONS = {
    **dict.fromkeys("add subtract multiply divide maximum minimum power matmul dot".split(), 2),
    **dict.fromkeys("negative abs absolute sqrt square exp log sin cos tanh".split(), 1),
}
LIKES = set("empty_like zeros_like ones_like full_like".split())
_UNTOUCHED = {name.partition(".")[2] for name in FIRST_UNTOUCHED | ALL_UNTOUCHED}
# The other calls that read no element, or of which the source code does not show whether they do.
NO_ACCESS = (_UNTOUCHED - VIEWS - REORDERINGS - LIKES) | set(
    """
    as_array as_ctypes as_strided asfortranarray asmatrix broadcast byte_bounds conj conjugate diag
    einsum from_dlpack getfield iscomplex isfortran isreal isscalar iterable masked_array meshgrid
    min_scalar_type ndarray ndenumerate nditer real_if_close require setflags unstack
    """.split()
)
_FANCY = Handle | Container | Tuple | Truth  # as an index: an array, a list or a mask
GENERATORS = {f"numpy.random.{name}" for name in ("default_rng", "Generator", "RandomState")}
_PARTIAL = set(  # they access only some of an array's elements
    """
    at choose compress fill_diagonal item itemset place put put_along_axis putmask searchsorted take
    take_along_axis trace
    """.split()
)
_OWN_SERIALIZATION = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")
_SHAPED = set("empty zeros ones full".split())
_FRESH = set("array arange linspace copy astype flatten concatenate stack".split())


def ordinary(ndim: int | None = None) -> Handle:
    return Handle(ARRAY, Memory(MemorySpace.PAGEABLE), ndim=ndim)


def dimensions(shape: Value | None) -> int | None:
    items = items_of(shape) if shape else None
    return len(items) if items is not None else None if integer(shape) is None else 1


def access(m: Machine, value: Value, mode: Mode, node: Node, deep: bool = False) -> None:
    """The host reads or writes `value` if it is an array; if `deep`, those listed in it too."""
    value = known(value)
    if isinstance(value, Handle):
        if value.memory and value.is_checked and value.is_on_the_host:
            checks.touch(m, value, mode, node)
        elif value.kind == GPUARRAY and deep:  # printing or converting one downloads it
            checks.transfer(
                m, [(None, MemorySpace.PAGEABLE), (value, MemorySpace.DEVICE)], DEFAULT, False, node
            )
    elif isinstance(value, Choice):
        if any(isinstance(known(each), Handle | Tuple | Container) for _, each in value.options):
            m.each(value, lambda each: access(m, each, mode, node, deep))
    elif deep and isinstance(value, Tuple | Container):
        _for_items(m, value, lambda item: access(m, item, mode, node, deep))
    elif isinstance(value, Instance) and inherited(value.of.mro, "__array__"):
        unknown_code.may_wait_through(m, [value])


def show(m: Machine, value: Value, node: Node, by_repr: bool = False) -> None:
    """`value` is made into text. The `repr` of a typed buffer, as in a list, has no data."""
    value = known(value)
    if isinstance(value, Handle):
        if not (by_repr and value.kind.startswith("safecopy")):
            access(m, value, Mode.READ, node, deep=True)
    elif isinstance(value, Choice):
        if any(isinstance(known(each), Handle | Tuple | Container) for _, each in value.options):
            m.each(value, lambda each: show(m, each, node, by_repr))
    elif isinstance(value, Instance) and m.in_flight.live:
        names = ("__repr__",) if by_repr else ("__str__", "__repr__")
        found = (inherited(value.of.mro, name) for name in names)
        if method := next(filter(None, found), None):
            m.call(method, Arguments([value]), node)
    elif isinstance(value, Tuple | Container):
        _for_items(m, value, lambda item: show(m, item, node, by_repr=True))


def serialize(m: Machine, value: Value, node: Node) -> None:
    """`value` is pickled or copied deeply, which reads every array that it holds."""
    value = known(value)
    if isinstance(value, Choice):
        m.each(value, lambda each: serialize(m, each, node))
    elif isinstance(value, Tuple | Container):
        _for_items(m, value, lambda item: serialize(m, item, node))
    elif not isinstance(value, Instance):
        access(m, value, Mode.READ, node, deep=True)
    elif any(inherited(value.of.mro, name) for name in _OWN_SERIALIZATION):
        unknown_code.may_wait_through(m, [value])
    elif value not in m.opened:
        m.opened.add(value)
        serialize(m, Tuple([m.narrow(each) for each in value.attributes.values()]), node)
        m.opened.remove(value)


def _for_items(m: Machine, box: Tuple | Container, action: Callable[[Value], object]) -> None:
    """Do `action` for each item, on the paths that have it."""
    if box in m.opened or not (m.in_flight.has_any() or has_resources(box)):
        return
    entries = box.entries if isinstance(box, Container) else [Entry(TRUE, e) for e in box.items]
    m.budget -= len(entries) >> 4
    m.opened.add(box)
    for entry in entries if m.budget >= 0 else ():
        if not entry.count:
            others = m.split(entry.when)
            if m.path != FALSE:
                action(entry.value)
            m.rejoin(others)
    m.opened.remove(box)


def used_as_array(m: Machine, value: Value, is_read: bool = False) -> None:
    """`value` is used as an array. So if it came of indexing, that made a view and read nothing."""
    if isinstance(value, Symbol) and (hazard := value.tentative_read):
        still_racy = is_read and any(m.in_flight.conflicts(hazard.memory, Mode.READ, None, m.path))
        hazard.is_withdrawn |= not still_racy


def numpy_call(m: Machine, callee: External, arguments: Arguments, node: Node) -> Value:
    """A function of NumPy, or a method of ndarray with the array first."""
    if callee.name in GENERATORS:
        return External("numpy.random")  # its methods do what that module's functions do
    owner, _, name = callee.name.rpartition(".")
    positional, keywords = arguments.positional, arguments.keywords
    first = next(iter(arguments.values()), None)
    is_view = name in RESHAPES or name in VIEWS or name in REORDERINGS
    for each in positional:
        used_as_array(m, each, is_read=not is_view and name not in NO_ACCESS)
    if is_view and first:
        return m.each(first, lambda array: _view(m, name, known(array), arguments, node))
    if name in LIKES or name in _SHAPED:
        return ordinary(dimensions(first) if name in _SHAPED else None)
    if name in ("uintp", "intp", "uint64", "int64") and isinstance(first, Handle):
        return m.facts.symbol() if first.is_on_the_host else first
    may_not_copy = "copy" in keywords and getattr(keywords["copy"], "value", None) is not True
    if first and (may_not_copy or name in ("require", "asfortranarray")):
        return view_or_copy(m, first)
    if name in NO_ACCESS:
        return m.facts.symbol()

    at = _OUT_POSITIONS.get(name, len(positional))
    out, mode = keywords.get("out", positional[at] if at < len(positional) else None), Mode.WRITE
    if name in WRITES or (owner == ARRAY and name in ("sort", "partition")):
        out, mode = keywords.get("dst", first), WRITES.get(name, Mode.UPDATE)
    given = arguments.values()
    for unread in filter(None, (out, keywords.get("like"))):
        given.remove(unread)
    is_partial = name in _PARTIAL or "where" in keywords
    for each in given:
        access(
            m, extents.part_of(m, each, None) if is_partial else each, Mode.READ, node, deep=True
        )
    if out:
        access(m, extents.part_of(m, out, None) if is_partial else out, mode, node, deep=True)
        return out
    return ordinary() if name in _FRESH else unknown_code.answer(m, callee, given, node)


def _view(m: Machine, name: str, array: Value, arguments: Arguments, node: Node) -> Value:
    if not isinstance(array, Handle) or not array.is_on_the_host:
        if isinstance(array, Tuple | Container | Instance):
            access(m, array, Mode.READ, node, deep=True)
        return m.facts.symbol()
    rest = arguments.values()[1:]
    converts = name.startswith("as") and rest
    if converts or (name in RESHAPES and (not array.is_contiguous or arguments.keywords)):
        return view_or_copy(m, array)
    ndim = array.ndim if name.startswith("as") or name in ("view", "transpose") else None
    if name in ("ravel", "frombuffer"):
        ndim = 1
    elif name == "reshape":
        ndim = dimensions(rest[0]) if len(rest) == 1 else len(rest)
    is_part = name == "diagonal" or (name == "frombuffer" and len(rest) > 1)
    return replace(
        array,
        kind=ARRAY,
        ndim=ndim,
        is_whole=array.is_whole and not is_part,
        start=None if is_part else array.start,
        layout=array.layout
        if name.startswith("as")
        else (array.layout, name, *map(m.facts.key, rest)),
        is_contiguous=array.is_contiguous and name not in REORDERINGS,
    )


def view_or_copy(m: Machine, value: Value) -> Value:
    """The result of a call that may or may not copy an array.

    If the array is being written, then either the call or a read of its result is a race. So the
    result is taken to be a view. Otherwise it is unknown.
    """

    def result(array: Value) -> Value:
        array = known(array)
        if not isinstance(array, Handle) or not array.is_on_the_host or not array.memory:
            return m.facts.symbol()
        if not any(
            m.in_flight.conflicts(array.memory, Mode.READ, None, m.path, None, array.extent)
        ):
            return m.facts.symbol()
        kind = ARRAY if array.kind in HOST_BUFFERS else array.kind
        return replace(array, kind=kind, ndim=None, is_contiguous=False)

    return m.each(value, result)


def index(m: Machine, array: Handle, key: Value, node: Node) -> Value:
    """A view, which is no access, or else elements that are read."""
    assert array.memory is not None
    keys = key.items if isinstance(key, Tuple) else [key]
    if isinstance(key, Choice) and all(isinstance(each, Const) for _, each in key.options):
        return m.each(key, lambda each: index(m, array, each, node))
    part = extents.indexed(m, array, key)
    if any(isinstance(each, _FANCY) for each in keys) and array.is_on_the_host:
        access(m, Tuple([part, *keys]), Mode.READ, node, deep=True)
        return ordinary()
    taken = sum(not isinstance(each, Const) or integer(each) is not None for each in keys)
    if taken < len(keys) or taken < (array.ndim or 0) or not array.is_on_the_host:
        is_slice = isinstance(key, Slice) and key.is_contiguous
        is_run = is_slice or extents.is_one_run(keys)
        added = sum(getattr(each, "value", 0) is None for each in keys)
        is_row = taken == 1 and not isinstance(key, Tuple)
        is_buffer = is_slice or is_row or not array.is_on_the_host
        # An unknown index may be a mask, which gives a copy. A use of the result is then a race
        # only if the indexing was one.
        may_be_copy = array.is_on_the_host and not all(_is_basic(m, each) for each in keys)
        is_view = not may_be_copy or any(
            m.in_flight.conflicts(array.memory, Mode.READ, None, m.path, extent=part.extent)
        )
        return replace(
            part,
            is_checked=array.is_checked and is_view,
            kind=array.kind if is_buffer else ARRAY,
            ndim=array.ndim and array.ndim - taken + added,
            layout=(array.layout, taken, added) if taken or added else array.layout,
            is_contiguous=array.is_contiguous and is_run,
        )
    element = m.facts.derived("item", array.memory, m.facts.key(key), m.in_flight.actions)
    element.parent = replace(part, layout=(array.layout, taken, 0))
    hazard = checks.touch(m, part, Mode.READ, node) if array.is_checked else None
    if array.ndim is None or any(integer(each) is None for each in keys):
        element.tentative_read = hazard
    return element


def _is_basic(m: Machine, key: Value) -> bool:
    """Is it surely an integer, a slice or the like, and no array?"""
    if isinstance(key, Choice):
        return all(_is_basic(m, each) for _, each in key.options)
    if isinstance(key, Symbol):
        return key.term in m.facts.integers
    return isinstance(key, Const) or getattr(key, "name", "") == "numpy.newaxis"


def operate(m: Machine, operands: list[Value], node: Node, in_place: bool = False) -> Value | None:
    """An arithmetic operator or a comparison. Returns None unless an operand is a buffer."""
    handles = [each for each in map(known, operands) if isinstance(each, Handle) and each.memory]
    if not handles:
        return None
    target = handles[0] if in_place and handles[0] is known(operands[0]) else None
    if on_device := [each for each in handles if each.kind == GPUARRAY]:
        result = target or Handle(GPUARRAY, Memory(MemorySpace.DEVICE))
        uses = [(each, Mode.READ) for each in on_device if each is not result]
        checks.queue(m, "kernel", DEFAULT, [*uses, (result, Mode.UPDATE)], node)
        return result
    if (memory := handles[0].memory) and not handles[0].is_on_the_host:
        memory.has_offsets |= memory.place is MemorySpace.DEVICE
        return replace(
            handles[0].part(extents.offset(m, operands, node), is_inside=False), kind="address"
        )
    for each in handles:
        access(m, each, Mode.UPDATE if each is target else Mode.READ, node)
    return target or m.facts.symbol()
