"""Whether a launch's arguments fit its kernel's parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ArgumentError, DtypeError, LayoutError
from ..memory.buffers import Buffer
from ..ptx.arguments import Layout
from ..ptx.signatures import UNKNOWN, Parameter
from ..runtime.declared import label
from .placement import assumed_layout


class Binder:
    """Checks arguments against the C types in the source, and the sizes in the compiled kernel."""

    def __init__(
        self, noun: str, parameters: list[Parameter] | None, layout: Layout | None
    ) -> None:
        self._noun = noun
        self._layout = layout
        self._parameters = parameters if layout is None else _as_compiled(parameters, layout)

    def _label(self, position: int) -> str:
        return label(position, self._noun, self._parameters)

    def bind(self, arguments: Sequence[object], declared: Collection[int]) -> list[np.generic]:
        """Each argument as a NumPy scalar. That of a buffer is its address."""
        parameters, needed = self._parameters, max(declared, default=-1) + 1
        if parameters is None:
            parameters = [UNKNOWN] * max(len(arguments), needed)
        if len(parameters) != len(arguments):
            raise ArgumentError(
                f"{self._noun} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        if needed > len(parameters):
            raise ArgumentError(
                f"parameter {needed - 1} of {self._noun} is declared, "
                f"but it takes {len(parameters)}"
            )
        return [
            self._address(position, parameter, argument)
            if isinstance(argument, Buffer)
            else self._scalar(position, parameter, argument, position in declared)
            for position, (parameter, argument) in enumerate(
                zip(parameters, arguments, strict=True)
            )
        ]

    def place(self, values: Sequence[np.generic], is_simulated: bool) -> Layout:
        """Where each of the bound values goes."""
        if self._layout is None:
            layout, doubtful = assumed_layout(values)
            # A stand-in is given the values themselves, wherever they lie.
            if doubtful is not None and not is_simulated:
                raise ArgumentError(
                    f"the offset of {self._label(doubtful)} depends on the alignment of its C "
                    "type, which neither PTX nor the driver gave. Use a driver for CUDA 12.4 or "
                    "later, make the Kernel from source, or pass that value in a DeviceBox"
                )
            return layout
        for position, (value, field) in enumerate(zip(values, self._layout, strict=True)):
            if value.nbytes != len(field):
                is_packed = value.dtype.names and not value.dtype.isalignedstruct
                hint = "; for C's padding, make the dtype with align=True" if is_packed else ""
                raise DtypeError(
                    f"{self._label(position)} has size {len(field)}, "
                    f"but was given {value.dtype}, of size {value.nbytes}{hint}"
                )
        return self._layout

    def _address(self, position: int, parameter: Parameter, buffer: Buffer[Any]) -> np.generic:
        address = np.uintp(buffer._region.start)
        fits = self._layout is None or len(self._layout[position]) == address.nbytes
        if parameter.is_pointer is False or not fits:
            raise ArgumentError(f"{self._label(position)} takes a value, not a buffer")
        if not buffer._is_contiguous:
            raise LayoutError(
                f"{self._label(position)} takes contiguous memory, not a stepped slice"
            )
        wanted, given = parameter.dtype, buffer.dtype
        # Bytes may stand for anything, and a struct or a complex number for its parts.
        if wanted is not None and wanted.itemsize > 1 and given.kind not in "cV":
            self._require_same(position, wanted, given)
        return address

    def _scalar(
        self, position: int, parameter: Parameter, value: object, is_declared: bool
    ) -> np.generic:
        kind, wanted = type(value).__name__, parameter.dtype
        if parameter.is_pointer or is_declared:
            raise ArgumentError(f"{self._label(position)} takes a safecopy buffer, not {kind}")
        if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
            if wanted is not None:
                self._require_same(position, wanted, value.dtype)
            if not value.dtype.isnative:
                raise DtypeError(f"{self._label(position)} takes native byte order: {value.dtype}")
            return value.copy()  # since a struct is a view of its array
        if wanted is None or not isinstance(value, float | int if wanted.kind == "f" else int):
            example = wanted or "float32"
            raise ArgumentError(
                f"{self._label(position)} takes a NumPy scalar such as np.{example}(1), not {kind}"
            )
        if wanted.kind in "iu" and not np.iinfo(wanted).min <= value <= np.iinfo(wanted).max:
            raise DtypeError(f"{self._label(position)} is {wanted}, which cannot hold {value}")
        scalar: np.generic = wanted.type(value)
        return scalar

    def _require_same(self, position: int, wanted: np.dtype[Any], given: np.dtype[Any]) -> None:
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
