"""Whether a launch's arguments fit its kernel's parameters, and the bytes that they become."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from struct import Struct
from typing import Any, Final

import numpy as np

from ..._errors import ArgumentError, DtypeError, LayoutError
from ..._ptx.syntax.arguments import Layout, offsets
from ..._ptx.syntax.signatures import UNKNOWN, Parameter
from ..._session.declarations import label
from ..._tracking import Mode
from ..buffers.fields import BufferFields
from .placement import assumed_layout

_generic: Final = np.generic
_ADDRESS: Final = np.dtype(np.uintp)
_pack_address: Final = Struct("P").pack
_name_of: Final = attrgetter("__name__")  # compiled code would skip a tracked array's metaclass


class Places:
    """Where each argument goes in the block of bytes that the driver is given."""

    def __init__(self, layout: Layout) -> None:
        self.offsets = offsets(layout)
        self.sizes = [len(field) for field in layout]
        ends = [0, *[field.stop for field in layout]]
        self._padding = [bytes(start - ends[at]) for at, start in enumerate(self.offsets)]

    def pack(self, values: list[Any]) -> bytes:
        """A NumPy scalar gives its exact bytes through the buffer protocol."""
        pieces: list[Any] = []
        for position, value in enumerate(values):
            if self._padding[position]:
                pieces.append(self._padding[position])
            pieces.append(value)
        return b"".join(pieces)


class _Slot:
    """What one parameter accepts."""

    def __init__(self, parameter: Parameter, size: int | None) -> None:
        self.takes_value = not parameter.is_pointer
        self.takes_buffer = parameter.is_pointer is not False and size in (None, _ADDRESS.itemsize)
        self.dtype: Any = parameter.dtype
        self.is_float = self.dtype is not None and self.dtype.kind == "f"
        self.pack_integer: Any = None
        self.least = self.most = 0
        if self.dtype is not None and self.dtype.kind in "iu":
            self.pack_integer = Struct(self.dtype.char).pack
            self.least, self.most = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


class Binder:
    """Checks arguments against the C types in the source, and the sizes in the compiled kernel."""

    def __init__(
        self, noun: str, parameters: list[Parameter] | None, layout: Layout | None
    ) -> None:
        self.noun = noun
        self._places = None if layout is None else Places(layout)
        self._parameters = parameters if layout is None else _as_compiled(parameters, layout)
        self._slots = [
            _Slot(each, None if layout is None else len(layout[position]))
            for position, each in enumerate(self._parameters or [])
        ]

    def _label(self, position: int) -> str:
        return label(position, self.noun, self._parameters)

    def bind(self, arguments: tuple[Any, ...], declared: dict[int, Mode | None]) -> list[Any]:
        """Each argument as a NumPy scalar; or as bytes, for an address or a Python integer."""
        slots, needed = self._slots, max(declared) + 1 if declared else 0
        if self._parameters is None:
            slots = [_Slot(UNKNOWN, None)] * max(len(arguments), needed)
        if len(slots) != len(arguments):
            raise ArgumentError(f"{self.noun} takes {len(slots)} arguments, not {len(arguments)}")
        if needed > len(slots):
            raise ArgumentError(
                f"parameter {needed - 1} of {self.noun} is declared, but it takes {len(slots)}"
            )
        return [
            self._address(position, slots[position], argument)
            if isinstance(argument, BufferFields)
            else self._scalar(position, slots[position], argument, position in declared)
            for position, argument in enumerate(arguments)
        ]

    def as_scalars(self, arguments: tuple[Any, ...], values: list[Any]) -> list[Any]:
        """The bound values, with a NumPy scalar in place of any bytes."""
        scalars = list(values)
        for position, value in enumerate(values):
            if isinstance(value, bytes):
                is_buffer = isinstance(arguments[position], BufferFields)
                dtype = _ADDRESS if is_buffer else self._slots[position].dtype
                scalars[position] = np.frombuffer(value, dtype)[0]
        return scalars

    def place(self, arguments: tuple[Any, ...], values: list[Any], is_simulated: bool) -> Places:
        """Where each of the bound values goes."""
        places = self._places
        if places is None:
            layout, doubtful = assumed_layout(self.as_scalars(arguments, values))
            # A stand-in is given the values themselves, wherever they lie.
            if doubtful is not None and not is_simulated:
                raise ArgumentError(
                    f"the offset of {self._label(doubtful)} depends on the alignment of its C "
                    "type, which neither PTX nor the driver gave. Use a driver for CUDA 12.4 or "
                    "later, make the Kernel from source, or pass that value in a DeviceBox"
                )
            return Places(layout)
        for position, value in enumerate(values):
            if not isinstance(value, bytes) and value.nbytes != places.sizes[position]:
                is_packed = value.dtype.names and not value.dtype.isalignedstruct
                hint = "; for C's padding, make the dtype with align=True" if is_packed else ""
                raise DtypeError(
                    f"{self._label(position)} has size {places.sizes[position]}, "
                    f"but was given {value.dtype}, of size {value.nbytes}{hint}"
                )
        return places

    def _address(self, position: int, slot: _Slot, buffer: BufferFields) -> Any:
        if not slot.takes_buffer:
            raise ArgumentError(f"{self._label(position)} takes a value, not a buffer")
        if not buffer._is_contiguous:
            raise LayoutError(
                f"{self._label(position)} takes contiguous memory, not a stepped slice"
            )
        wanted, given = slot.dtype, buffer._dtype
        # Bytes may stand for anything, and a struct or a complex number for its parts.
        fits = given is wanted or wanted is None or wanted.itemsize == 1 or given.kind in "cV"
        if not fits:
            self._require_same(position, wanted, given)
        return _pack_address(buffer._region.start)

    def _scalar(self, position: int, slot: _Slot, value: Any, is_declared: bool) -> Any:
        wanted = slot.dtype
        if is_declared or not slot.takes_value:
            kind = _name_of(type(value))
            raise ArgumentError(f"{self._label(position)} takes a safecopy buffer, not {kind}")
        given = value.dtype if issubclass(type(value), _generic) else None
        if given is not None and given is wanted:
            return value
        if given is not None and given.kind in "biufcV":
            if wanted is not None:
                self._require_same(position, wanted, given)
            if not given.isnative:
                raise DtypeError(f"{self._label(position)} takes native byte order: {given}")
            return value.copy() if given.kind == "V" else value  # a struct is a view of its array
        is_number = isinstance(value, int) or (slot.is_float and isinstance(value, float))
        if wanted is None or not is_number:
            example, kind = wanted or "float32", _name_of(type(value))
            raise ArgumentError(
                f"{self._label(position)} takes a NumPy scalar such as np.{example}(1), not {kind}"
            )
        if slot.pack_integer is None:
            return wanted.type(value)
        number: int = value
        if not slot.least <= number <= slot.most:
            raise DtypeError(f"{self._label(position)} is {wanted}, which cannot hold {value}")
        return slot.pack_integer(value)

    def _require_same(self, position: int, wanted: Any, given: Any) -> None:
        is_alike = wanted.itemsize == given.itemsize and (wanted.kind == "f") == (given.kind == "f")
        if not (is_alike and given.isnative):
            raise DtypeError(f"{self._label(position)} is {wanted}, but was given {given}")


def _as_compiled(parameters: list[Parameter] | None, layout: Layout) -> list[Parameter]:
    """Drop what the compiled kernel contradicts, as it can when a header redefines a type."""
    if parameters is None or len(parameters) != len(layout):
        return [UNKNOWN] * len(layout)
    return [
        replace(each, dtype=None)
        if not each.is_pointer and each.dtype is not None and each.dtype.itemsize != len(field)
        else each
        for each, field in zip(parameters, layout, strict=True)
    ]
