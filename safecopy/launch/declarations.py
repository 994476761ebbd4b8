"""What a kernel is declared to do to each parameter, and whether some arguments fit them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, DtypeError, LayoutError
from ..memory.buffers import Buffer
from ..ptx.signatures import UNKNOWN, Parameter
from ..tracking import Mode


class Declarations:
    def __init__(
        self,
        noun: str,
        parameters: list[Parameter] | None,
        reads: Iterable[str | int],
        writes: Iterable[str | int],
        atomics: Iterable[str | int],
    ) -> None:
        self._noun = noun
        self._parameters = parameters
        self._modes: dict[int, Mode] = {}
        for keys, mode in ((reads, Mode.READ), (writes, Mode.WRITE), (atomics, Mode.ATOMIC)):
            for key in [keys] if isinstance(keys, str | int) else keys:
                position = self._position(key)
                self._modes[position] = (
                    mode if self._modes.get(position, mode) is mode else Mode.UPDATE
                )

    def _position(self, key: str | int) -> int:
        if self._parameters is None:
            if isinstance(key, int) and key >= 0:
                return key
            raise ArgumentError(
                f"the parameters of {self._noun} cannot be read from source, so declare {key!r} "
                "by its position, counting from 0"
            )
        names = [parameter.name for parameter in self._parameters]
        position = names.index(key) if isinstance(key, str) and key in names else key
        if not isinstance(position, int) or not 0 <= position < len(names):
            listed = ", ".join(name or "_" for name in names)
            raise ArgumentError(f"{self._noun} has no parameter {key!r}; it takes ({listed})")
        if self._parameters[position].is_pointer is False:
            raise ArgumentError(
                f"{self._label(position)} is not a pointer, so it cannot be declared"
            )
        return position

    def _label(self, position: int) -> str:
        name = self._parameters[position].name if self._parameters else None
        return f"parameter {f'`{name}`' if name else position} of {self._noun}"

    def bind(self, arguments: Sequence[object]) -> list[tuple[Any, Mode | None]]:
        """Each argument as a buffer with its mode, or as a NumPy scalar with none."""
        parameters = self._parameters
        if parameters is None:
            parameters = [UNKNOWN] * max(len(arguments), max(self._modes, default=-1) + 1)
        if len(parameters) != len(arguments):
            raise ArgumentError(
                f"{self._noun} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        return [
            (argument, self._mode(position, parameter, argument))
            if isinstance(argument, Buffer)
            else (self._scalar(position, parameter, argument), None)
            for position, (parameter, argument) in enumerate(
                zip(parameters, arguments, strict=True)
            )
        ]

    def _mode(self, position: int, parameter: Parameter, buffer: Buffer[Any]) -> Mode:
        if parameter.is_pointer is False:
            raise ArgumentError(f"{self._label(position)} takes a value, not a buffer")
        if position not in self._modes:
            raise ArgumentError(f"declare {self._label(position)} in reads=, writes= or atomics=")
        if not buffer._is_contiguous:
            raise LayoutError(
                f"{self._label(position)} takes contiguous memory, not a stepped slice"
            )
        wanted, given = parameter.dtype, buffer.dtype
        # Bytes may stand for anything, and a struct or a complex number for its parts.
        if wanted is not None and wanted.itemsize > 1 and given.kind not in "cV":
            self._require_same(position, wanted, given)
        return self._modes[position]

    def _scalar(self, position: int, parameter: Parameter, value: object) -> np.generic:
        kind, wanted = type(value).__name__, parameter.dtype
        if parameter.is_pointer or position in self._modes:
            raise ArgumentError(f"{self._label(position)} takes a safecopy buffer, not {kind}")
        if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
            if wanted is not None:
                self._require_same(position, wanted, value.dtype)
            return value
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
