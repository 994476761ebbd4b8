"""Whether a launch's arguments fit its kernel's parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, DtypeError, LayoutError
from ..memory.buffers import Buffer
from ..ptx.signatures import UNKNOWN, Parameter
from ..runtime.declared import label


class Binder:
    def __init__(self, noun: str, parameters: list[Parameter] | None) -> None:
        self._noun = noun
        self._parameters = parameters

    def _label(self, position: int) -> str:
        return label(position, self._noun, self._parameters)

    def bind(self, arguments: Sequence[object], declared: Collection[int]) -> list[Any]:
        """Each argument as a buffer, or as a NumPy scalar."""
        parameters = self._parameters
        if parameters is None:
            parameters = [UNKNOWN] * max(len(arguments), max(declared, default=-1) + 1)
        if len(parameters) != len(arguments):
            raise ArgumentError(
                f"{self._noun} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        return [
            self._buffer(position, parameter, argument)
            if isinstance(argument, Buffer)
            else self._scalar(position, parameter, argument, position in declared)
            for position, (parameter, argument) in enumerate(
                zip(parameters, arguments, strict=True)
            )
        ]

    def _buffer(self, position: int, parameter: Parameter, buffer: Buffer[Any]) -> Buffer[Any]:
        if parameter.is_pointer is False:
            raise ArgumentError(f"{self._label(position)} takes a value, not a buffer")
        if not buffer._is_contiguous:
            raise LayoutError(
                f"{self._label(position)} takes contiguous memory, not a stepped slice"
            )
        wanted, given = parameter.dtype, buffer.dtype
        # Bytes may stand for anything, and a struct or a complex number for its parts.
        if wanted is not None and wanted.itemsize > 1 and given.kind not in "cV":
            self._require_same(position, wanted, given)
        return buffer

    def _scalar(
        self, position: int, parameter: Parameter, value: object, is_declared: bool
    ) -> np.generic:
        kind, wanted = type(value).__name__, parameter.dtype
        if parameter.is_pointer or is_declared:
            raise ArgumentError(f"{self._label(position)} takes a safecopy buffer, not {kind}")
        if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
            if wanted is not None:
                self._require_same(position, wanted, value.dtype)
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
