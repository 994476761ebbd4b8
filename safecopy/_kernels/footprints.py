"""What one launch touches, worked out in steps, and only as far as a suspected conflict needs.

At first, a launch may touch the whole of any allocation that its arguments point into. Once its
kernel has been analysed, formulas give each launch its regions. Where they do not, the engine in
`ptx` works out bounds for that one launch; and only for a verdict, the bytes themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from struct import Struct
from typing import Final

from .._ptx.analysis import Launch, Root
from .._session import operands
from .._session.state import session
from .._tracking import Access, Action, Allocation, Mode, Region
from .._tracking.mypyc_hints import mypyc_attr
from .inference import DeclaredInference, Inference
from .modules import KernelInfo
from .parts import AccessPart

Size = tuple[int, int, int]

_tracker: Final = session.tracker

# For each allocation, the latest launch of each kernel that was given it and may signal.
launched: Final[dict[Allocation, dict[KernelInfo, Footprint]]] = {}
_sweep_at = 0
_readers: Final[dict[int, Callable[[bytes], tuple[int, ...]]]] = {}  # by the number of words


@mypyc_attr(acyclic=True)
class _Pointer:
    def __init__(self, root: Root, address: int, allocation: Allocation | None) -> None:
        self.root = root
        self.address = address
        self.allocation = allocation  # None for another library's memory


@mypyc_attr(acyclic=True)
class Footprint:
    """Launches that are sure to touch the same bytes have equal footprints."""

    def __init__(
        self,
        kernel_info: KernelInfo,
        grid: Size,
        block: Size,
        packed: bytes,
        extents: dict[int, Region | None],
    ) -> None:
        """`extents` has the bytes that some arguments stand for, or None for those to leave out."""
        self.kernel_info = kernel_info
        self.grid = grid
        self.block = block
        self.packed = packed
        self.extents = extents
        self.pointers: list[_Pointer] = []
        self.unknown_addresses = 0
        self._key: Hashable = None
        self._inference: Inference | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Footprint) and self.key() == other.key()

    def __hash__(self) -> int:
        return hash(self.key())

    def key(self) -> Hashable:
        if self._key is None:
            kernel, extents = self.kernel_info.analysed, tuple(self.extents.items())
            packed = kernel.essence(self.packed) if kernel else self.packed  # with no time step
            self._key = self.kernel_info, self.grid, self.block, packed, extents, len(self.pointers)
        return self._key

    def inference(self) -> Inference:
        if self._inference is None:
            self._inference = Inference(
                self.kernel_info, self.launch(), self.addresses(), self.extents
            )
        return self._inference

    def addresses(self) -> dict[Root, int]:
        return {each.root: each.address for each in self.pointers}

    def launch(self) -> Launch:
        roots = (*self.addresses(), *self.extents)
        pointers = frozenset(root for root in roots if isinstance(root, int))
        return Launch(self.grid, self.block, self.packed, pointers)

    def modes(self, whole: Region) -> set[Mode]:
        return self.inference().modes(whole)

    def parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        return self.inference().parts(whole, exact)

    def accesses(self, action: Action) -> list[Access]:
        """Find the memory that a launch which is being made points to."""
        kernel_info = self.kernel_info
        for name, address in kernel_info.module.globals.items():
            self._add_pointer(name, address)
        offset = 0
        for word in _words(self.packed):
            is_left_out = self.extents and offset in self.extents and self.extents[offset] is None
            if word < 1 << 61 and not is_left_out:
                self._add_pointer(offset, word)
            offset += 8
        for pointer in self.pointers:
            if kernel_info.may_signal and pointer.allocation is not None:
                _note_launch(pointer.allocation, self)
        return self._by_formulas(action, self.pointers)

    def _add_pointer(self, root: Root, address: int) -> None:
        allocation = _tracker.find(address)
        if allocation is not None:
            # Another library may have been given the address since: the driver has the last word.
            is_foreign = allocation.released and operands.is_known_to_the_driver(address)
            self.pointers.append(_Pointer(root, address, None if is_foreign else allocation))
        elif self._may_be_an_address(root, address) and operands.is_known_to_the_driver(address):
            self.pointers.append(_Pointer(root, address, None))
            self.unknown_addresses += 1

    def _may_be_an_address(self, root: Root, word: int) -> bool:
        if not 1 << 40 <= word < 1 << 48:
            return False
        is_two_arguments = isinstance(root, int) and root + 4 in (self.kernel_info.offsets or ())
        return not is_two_arguments

    def _by_formulas(self, action: Action, pointers: list[_Pointer]) -> list[Access]:
        kernel = self.kernel_info.analysed
        regions = None if kernel is None else kernel.regions(self.grid, self.block, self.packed)
        accesses: list[Access] = []
        for pointer in pointers:
            allocation = pointer.allocation
            if allocation is None:
                continue
            whole = allocation.region
            if regions is not None:
                for root, mode, start, end, steps in regions:
                    if root == pointer.root:
                        region = Region(pointer.address + start, pointer.address + end, steps)
                        access = Access(action, allocation, region, mode, self)
                        if not whole.covers(region):
                            access.region, access.can_be_narrowed = region.within(whole), True
                        if access.region.start < access.region.end:
                            accesses.append(access)
            elif any(each.allocation is allocation for each in accesses):
                continue
            elif kernel is None:
                accesses.append(_rough(Access(action, allocation, whole, Mode.UPDATE, self)))
            else:
                modes = self.modes(whole)
                accesses += [
                    _rough(Access(action, allocation, whole, each, self)) for each in modes
                ]
        return accesses

    def narrowed(self, access: Access) -> list[Access]:
        if access.mode is not Mode.UPDATE:
            return _by_bounds(self, access)
        pointers = [each for each in self.pointers if each.allocation is access.allocation]
        return self._by_formulas(access.action, pointers)


@mypyc_attr(acyclic=True)
class DeclaredFootprint(Footprint):
    """Of one declared argument. The declaration gives its mode, and the PTX its bytes."""

    def __init__(self, launch: Footprint, declared: Access) -> None:
        """The access is to the argument's buffer or slice, or to the rest of its allocation."""
        super().__init__(
            launch.kernel_info, launch.grid, launch.block, launch.packed, launch.extents
        )
        self._whole_launch = launch
        self._region, self._mode = declared.region, declared.mode
        start = declared.region.start.to_bytes(8, "little")
        for offset, extent in launch.extents.items():
            if extent is None and launch.packed[offset : offset + 8] == start:
                self.pointers.append(_Pointer(offset, declared.region.start, declared.allocation))

    def key(self) -> Hashable:
        return self._whole_launch.key(), self._region, self._mode

    def inference(self) -> Inference:
        if self._inference is None:
            launch, region, mode = self._whole_launch.launch(), self._region, self._mode
            self._inference = DeclaredInference(
                self.kernel_info, launch, self.addresses(), region, mode
            )
        return self._inference

    def accesses_like(self, access: Access) -> list[Access]:
        kernel = self.kernel_info.analysed
        regions = None if kernel is None else kernel.regions(self.grid, self.block, self.packed)
        declared, accesses = self._region, []
        for root, _, start, end, steps in regions or ():
            if any(each.root == root for each in self.pointers):
                region = Region(declared.start + start, declared.start + end, steps)
                if region.start >= region.end or declared.steps or not declared.covers(region):
                    return [_rough(access.over(declared, self._mode, self))]
                accesses.append(access.over(region, self._mode, self))
        return accesses or [_rough(access.over(declared, self._mode, self))]

    def narrowed(self, access: Access) -> list[Access]:
        accesses = self.accesses_like(access)
        return _by_bounds(self, access) if accesses[0].can_be_narrowed else accesses


def narrowed(access: Access) -> list[Access]:
    """Accesses that hold all that a rough one touches. It takes two rounds at most."""
    footprint = access.footprint
    assert isinstance(footprint, Footprint)
    if footprint.kernel_info.kernel_if_known() is None:
        return [access.over(access.region, access.mode, footprint)]
    return footprint.narrowed(access)


def _by_bounds(footprint: Footprint, access: Access) -> list[Access]:
    if access.region.steps:
        return [access.over(access.region, access.mode, footprint)]
    hulls = {
        (part.may.span.within(access.region), part.mode): None
        for part in footprint.parts(access.allocation.region, False)
        if access.mode in (Mode.UPDATE, part.mode)
    }
    return [access.over(hull, mode, footprint) for hull, mode in hulls if hull.start < hull.end]


def _words(packed: bytes) -> tuple[int, ...]:
    count = len(packed) >> 3
    if (read := _readers.get(count)) is None:
        read = _readers[count] = Struct(f"{count}Q").unpack_from
    return read(packed)


def _rough(access: Access) -> Access:
    access.can_be_narrowed = True
    return access


def _note_launch(allocation: Allocation, footprint: Footprint) -> None:
    global _sweep_at
    is_new = allocation not in launched
    launched.setdefault(allocation, {})[footprint.kernel_info] = footprint
    if is_new and len(launched) > _sweep_at:
        for each in list(launched):
            if each.freed is not None:
                launched.pop(each, None)
        _sweep_at = 2 * len(launched) + 16
