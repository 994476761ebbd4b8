"""Works out what one launch touches, in stages, and only as far as a suspected conflict needs.

A kernel is analysed at its first launch. Finding a launch's exact bytes is slow, and most launches
conflict with nothing. So the stages are:

1. Until its kernel has been in a conflict, a launch gets one conservative access to the whole of
   each allocation that its arguments point into. A history of such accesses stays short.
2. The analysis gives formulas, which cheaply turn any launch's arguments into regions.
3. Where the formulas do not apply, `_ptx` works out bounds for that one launch.
4. If the regions still overlap another access, `_verdicts` asks for the exact bytes.

An access that a later stage could shrink has `can_be_narrowed` set, and `narrowed` shrinks it.

`whole` is always the region of a whole allocation. An argument is *declared* if the program has
said how the kernel uses it. A *flag* is a word through which a kernel signals to other work.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from struct import Struct
from typing import Final

from .._ptx.analysis import Launch, Root
from .._ptx.footprints.formulas.codegen import UNBOUNDED, Entry
from .._session import foreign, operands
from .._session.state import session
from .._tracking import Access, Action, Allocation, Mode, Region
from .._tracking.mypyc_hints import mypyc_attr
from .inference import DeclaredInference, Inference
from .modules import KernelInfo
from .parts import AccessPart
from .possible import PossibleFootprint

Size = tuple[int, int, int]
# Why a launch may leave an allocation: the root and the mode of a region that does, and whether
# that region is unbounded. None means that the formulas do not apply.
Suspicion = tuple[Root, Mode, bool] | None

# Compiled code reads a `Final` name without a lookup.
_tracker: Final = session.tracker

# For each allocation, the latest launch of each kernel that was passed the allocation and that may
# use a flag. `signalling` searches these launches.
signalling_launches: Final[dict[Allocation, dict[KernelInfo, Footprint]]] = {}
_prune_threshold = 0  # above this size, `signalling_launches` drops its freed allocations
_word_unpackers: Final[dict[int, Callable[[bytes], tuple[int, ...]]]] = {}  # by word count


@mypyc_attr(acyclic=True)
class KernelPointer:
    """An address that a kernel is given. `root` is its argument offset, or a variable's name."""

    def __init__(self, root: Root, address: int, allocation: Allocation | None) -> None:
        self.root = root
        self.address = address
        self.allocation = allocation  # None for memory that is not tracked
        # A variable or a typed buffer. Any other pointer may have been moved out of its array.
        self.is_bound_to_allocation = isinstance(root, str)


@mypyc_attr(acyclic=True)
class Footprint:
    """One launch of a kernel, from which the bytes that it touches can be worked out on demand.

    Two footprints are equal only if their launches are sure to touch the same bytes, so a footprint
    can serve as a cache key.
    """

    def __init__(
        self,
        kernel_info: KernelInfo,
        grid: Size,
        block: Size,
        packed: bytes,
        extents: dict[int, Region | None],
    ) -> None:
        """Describe a launch whose arguments, as the driver receives them, are `packed`.

        `extents` maps an argument's offset in `packed` to the region of the buffer or slice that
        was passed there. It maps to None for an argument to skip, such as a declared one.
        """
        self.kernel_info = kernel_info
        self.grid = grid
        self.block = block
        self.packed = packed
        self.extents = extents
        self.pointers: list[KernelPointer] = []  # filled by `accesses`
        self.declared_pointers: list[KernelPointer] = []  # those that `extents` says to skip
        self.suspicions: list[Suspicion] = []  # filled by `accesses`, for `overruns`
        self.unknown_addresses = 0  # how many of the pointers are to memory that was never tracked
        # Set before `key` is used. The simulator records the launch, which settles what this
        # footprint leaves in doubt.
        self.is_recorded = False
        self.why_unrecorded: str | None = None  # if the simulator tried to record it, and could not
        # By offset, the arguments that are overwritten results, which an address does not show.
        self.overwritten_views: dict[Root, Allocation] | None = None
        self.is_exact = False  # it comes from a recording
        self._key: Hashable = None  # the cached result of `key`
        self._inference: Inference | None = None  # the cached result of `inference`

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Footprint) and self.key() == other.key()

    def __hash__(self) -> int:
        return hash(self.key())

    def key(self) -> Hashable:
        """Return everything that decides which bytes the launch touches."""
        if self._key is None:
            kernel, extents = self.kernel_info.cached_analysis, tuple(self.extents.items())
            # Ignore scalars that no address or branch depends on, such as a scale factor.
            packed = kernel.essence(self.packed) if kernel else self.packed
            launch = self.kernel_info, self.grid, self.block, packed, extents
            self._key = launch, len(self.pointers), self.is_recorded
        return self._key

    def inference(self) -> Inference:
        if self._inference is None:
            self._inference = Inference(
                self.kernel_info, self.launch(), self.addresses(), self.extents
            )
        return self._inference

    def with_inference(self, inference: Inference, key: Hashable) -> Footprint:
        """Return a footprint of the same launch, whose parts come from a recording."""
        other = self._copy()
        other._inference, other._key, other.is_exact = inference, key, True
        return other

    def unrecorded(self, reason: str) -> Footprint:
        """Return a footprint of the same launch, for when it could not be recorded."""
        other = self._copy()
        other.why_unrecorded = reason
        return other

    def _copy(self) -> Footprint:
        other = Footprint(self.kernel_info, self.grid, self.block, self.packed, self.extents)
        other.pointers, other.declared_pointers = self.pointers, self.declared_pointers
        return other

    def is_declared(self, allocation: Allocation) -> bool:
        """Does a declared argument point into the allocation? A recording does not override it."""
        return any(each.allocation is allocation for each in self.declared_pointers)

    def settles(self, access: Access) -> bool:
        """Is this an access of this footprint, whose doubts a recording of the launch removes?"""
        is_own = access.footprint is self
        return self.is_recorded and is_own and not self.is_declared(access.allocation)

    def addresses(self) -> dict[Root, int]:
        return {each.root: each.address for each in self.pointers}

    def launch(self) -> Launch:
        """Return the launch in the form that the PTX analysis takes."""
        roots = (*self.addresses(), *self.extents)
        pointers = frozenset(root for root in roots if isinstance(root, int))
        return Launch(self.grid, self.block, self.packed, pointers)

    def regions(self) -> Sequence[Entry] | None:
        """Return the formulas' regions for the launch, or None if they are not to be used."""
        kernel = self.kernel_info.cached_analysis
        if kernel is None or kernel.wild or not self.kernel_info.has_had_conflict:
            return None
        return kernel.regions(self.grid, self.block, self.packed)

    def modes(self, whole: Region) -> set[Mode]:
        return self.inference().modes(whole)

    def parts(self, whole: Region, exact: bool) -> list[AccessPart]:
        return self.inference().parts(whole, exact)

    def accesses(self, action: Action) -> list[Access]:
        """Find the launch's pointers, and return its accesses. Call this once, at launch time.

        The arguments' types may be unknown, so every aligned 8-byte word is tried as an address.
        The module's variables count as pointers too.
        """
        kernel_info = self.kernel_info
        for name, address in kernel_info.module.globals.items():
            self._add_pointer(name, address)
        offset = 0
        for word in _words(self.packed):
            if word < 1 << 61:  # no address is as large as that
                self._add_pointer(offset, word)
            offset += 8
        for pointer in self.pointers:
            if kernel_info.may_signal and pointer.allocation is not None:
                _note_signalling_launch(pointer.allocation, self)
        kernel = kernel_info.try_analyse() if self.pointers or self.declared_pointers else None
        regions = None if kernel is None else kernel.regions(self.grid, self.block, self.packed)
        if kernel is not None:
            self._find_suspicions(regions)
        accesses = self._accesses_through(self.pointers, action, regions)
        if foreign.textures:
            accesses += self._texture_accesses(action)
        return accesses

    def _texture_accesses(self, action: Action) -> list[Access]:
        """Return an access to the memory behind each texture or surface that may be an argument."""
        footprint = PossibleFootprint(self.kernel_info)
        found = [foreign.textures.get(word) for word in set(_words(self.packed))]
        return [
            Access(action, allocation, region, mode, footprint)
            for allocation, region, mode in filter(None, found)
        ]

    def _add_pointer(self, root: Root, address: int) -> None:
        """Add `address` as a pointer, if the tracker or the driver knows memory there."""
        allocation = _tracker.find(address)
        if self.overwritten_views is not None:
            allocation = self.overwritten_views.get(root, allocation)
        is_typed = is_skipped = False
        if self.extents and isinstance(root, int) and root in self.extents:
            is_skipped = self.extents[root] is None
            is_typed = not is_skipped
        if is_skipped:
            if allocation is not None:
                self.declared_pointers.append(KernelPointer(root, address, allocation))
            return
        if allocation is not None:
            # Another library may have been given a freed address, so ask the driver.
            if allocation.released and operands.is_known_to_the_driver(address):
                allocation = foreign.adopt(address)
        elif self._may_be_an_address(root, address) and operands.is_known_to_the_driver(address):
            allocation = foreign.adopt(address)
            self.unknown_addresses += int(allocation is None)
        else:
            return
        pointer = KernelPointer(root, address, allocation)
        pointer.is_bound_to_allocation |= is_typed
        self.pointers.append(pointer)

    def _may_be_an_address(self, root: Root, word: int) -> bool:
        """Is an untracked value enough like an address to be worth a driver query?"""
        if not 1 << 40 <= word < 1 << 48:  # the usual range of the driver's addresses
            return False
        # If another argument starts halfway through the word, the word is not one pointer.
        is_two_arguments = isinstance(root, int) and root + 4 in (self.kernel_info.offsets or ())
        return not is_two_arguments

    def _find_suspicions(self, regions: Sequence[Entry] | None) -> None:
        """Note each of the formulas' regions that leaves its allocation."""
        if regions is None:
            self.suspicions.append(None)
            return
        declared = self.declared_pointers
        for pointer in self.pointers + declared if declared else self.pointers:
            if (allocation := pointer.allocation) is None:
                continue
            low = allocation.region.start - pointer.address
            high = allocation.region.end - pointer.address
            for root, mode, start, end, _ in regions:
                if (start < low or end > high) and start < end and root == pointer.root:
                    is_unbounded = end == UNBOUNDED
                    if not (is_unbounded and (root, mode) in self.kernel_info.indexed_by_data):
                        self.suspicions.append((root, mode, is_unbounded))

    def _accesses_through(
        self, pointers: list[KernelPointer], action: Action, regions: Sequence[Entry] | None
    ) -> list[Access]:
        """Return accesses to the formulas' `regions`, or else to whole allocations."""
        kernel_info = self.kernel_info
        kernel = kernel_info.cached_analysis if kernel_info.has_had_conflict else None
        accesses: list[Access] = []
        for pointer in pointers:
            allocation = pointer.allocation
            if allocation is None:
                continue
            whole = allocation.region
            if kernel is not None and regions is not None and not kernel.wild:
                for root, mode, start, end, steps in regions:
                    if root == pointer.root:
                        region = Region(pointer.address + start, pointer.address + end, steps)
                        access = Access(action, allocation, region, mode, self)
                        if not whole.covers(region):  # clip it; a later stage may do better
                            access.region, access.can_be_narrowed = region.within(whole), True
                        if access.region.start < access.region.end:
                            accesses.append(access)
            elif any(each.allocation is allocation for each in accesses):
                continue  # an earlier pointer has already covered the whole allocation
            elif kernel is None:
                accesses.append(_narrowable(Access(action, allocation, whole, Mode.UPDATE, self)))
            else:
                modes = self.modes(whole)
                accesses += [
                    _narrowable(Access(action, allocation, whole, each, self)) for each in modes
                ]
        return accesses

    def narrowed(self, access: Access) -> list[Access]:
        """Return the accesses that replace `access` at the next stage.

        An access from stage 1 is recognised by its mode, `Mode.UPDATE`, and goes to the formulas.
        Any other goes to the bounds.
        """
        if access.mode is not Mode.UPDATE:
            return _accesses_from_bounds(self, access)
        pointers = [each for each in self.pointers if each.allocation is access.allocation]
        return self._accesses_through(pointers, access.action, self.regions())


@mypyc_attr(acyclic=True)
class DeclaredFootprint(Footprint):
    """One declared argument of a launch. The declaration gives the mode, and the PTX the bytes."""

    def __init__(self, launch: Footprint, declared: Access) -> None:
        """`declared` covers a typed buffer or slice, or the rest of a pointer's allocation."""
        super().__init__(
            launch.kernel_info, launch.grid, launch.block, launch.packed, launch.extents
        )
        self._whole_launch = launch
        self._region, self._mode = declared.region, declared.mode
        # Find the roots for this argument: the declared arguments that hold its start address.
        start = declared.region.start.to_bytes(8, "little")
        for offset, extent in launch.extents.items():
            if extent is None and launch.packed[offset : offset + 8] == start:
                self.pointers.append(
                    KernelPointer(offset, declared.region.start, declared.allocation)
                )

    def key(self) -> Hashable:
        return self._whole_launch.key(), self._region, self._mode

    def inference(self) -> Inference:
        if self._inference is None:
            launch, region, mode = self._whole_launch.launch(), self._region, self._mode
            self._inference = DeclaredInference(
                self.kernel_info, launch, self.addresses(), region, mode
            )
        return self._inference

    def declared_accesses(self, access: Access) -> list[Access]:
        """Return accesses in the declared mode, by the same action as `access`.

        They cover the regions that the formulas give, if those lie within the declared region.
        Otherwise, or if that region is strided, there is one narrowable access to all of it.
        """
        declared, accesses = self._region, []
        for root, _, start, end, steps in self.regions() or ():
            if any(each.root == root for each in self.pointers):
                region = Region(declared.start + start, declared.start + end, steps)
                if region.start >= region.end or declared.steps or not declared.covers(region):
                    return [_narrowable(access.with_region(declared, self._mode, self))]
                accesses.append(access.with_region(region, self._mode, self))
        return accesses or [_narrowable(access.with_region(declared, self._mode, self))]

    def narrowed(self, access: Access) -> list[Access]:
        accesses = self.declared_accesses(access)
        return _accesses_from_bounds(self, access) if accesses[0].can_be_narrowed else accesses


def narrowed(access: Access) -> list[Access]:
    """Return smaller accesses that still cover every byte that a narrowable access touches.

    The results may be narrowable in turn, but the results of a second call never are.
    """
    footprint = access.footprint
    assert isinstance(footprint, Footprint)
    footprint.kernel_info.has_had_conflict = True
    if footprint.kernel_info.cached_analysis is None:  # return a copy that is not narrowable
        return [access.with_region(access.region, access.mode, footprint)]
    return footprint.narrowed(access)


def narrow_logged(access: Access) -> None:
    """Replace an access in its history with smaller ones, if it can still be narrowed."""
    if access.can_be_narrowed:
        access.can_be_narrowed = False
        _tracker.narrow(access, narrowed(access))


def _accesses_from_bounds(footprint: Footprint, access: Access) -> list[Access]:
    """Narrow an access to the bounds that the analysis finds for this one launch."""
    if access.region.steps:  # it is strided, and a contiguous span would add the gaps
        return [access.with_region(access.region, access.mode, footprint)]
    spans = {  # a dictionary, to drop duplicates and keep the order
        (part.may.span.within(access.region), part.mode): None
        for part in footprint.parts(access.allocation.region, exact=False)
        if access.mode in (Mode.UPDATE, part.mode)
    }
    return [
        access.with_region(span, mode, footprint) for span, mode in spans if span.start < span.end
    ]


def _words(packed: bytes) -> tuple[int, ...]:
    """Return the packed arguments as unsigned 8-byte integers, ignoring any bytes left over."""
    count = len(packed) >> 3
    if (read := _word_unpackers.get(count)) is None:
        read = _word_unpackers[count] = Struct(f"{count}Q").unpack_from
    return read(packed)


def _narrowable(access: Access) -> Access:
    access.can_be_narrowed = True
    return access


def _note_signalling_launch(allocation: Allocation, footprint: Footprint) -> None:
    """Add a launch to `signalling_launches`, and prune that whenever its size has doubled."""
    global _prune_threshold
    is_new = allocation not in signalling_launches
    signalling_launches.setdefault(allocation, {})[footprint.kernel_info] = footprint
    if is_new and len(signalling_launches) > _prune_threshold:
        for each in list(signalling_launches):
            if each.freed is not None:
                signalling_launches.pop(each, None)
        _prune_threshold = 2 * len(signalling_launches) + 16
