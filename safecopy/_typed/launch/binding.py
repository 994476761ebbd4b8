"""Checks a launch's arguments against the kernel's parameters, and packs them into bytes."""

from __future__ import annotations

from operator import attrgetter
from struct import Struct
from typing import Any, Final

import numpy as np

from ..._errors import ArgumentError, DtypeError, LayoutError
from ..._ptx.syntax.arguments import Layout, offsets
from ..._ptx.syntax.signatures import UNKNOWN, Parameter, as_compiled
from ..._session.declarations import label
from ..._tracking import Mode
from ..buffers.fields import BufferFields
from .placement import assumed_layout
from .signatures import ParameterType, Role

_generic: Final = np.generic
_ADDRESS: Final = np.dtype(np.uintp)
_pack_address: Final = Struct("P").pack
_NULL: Final = _pack_address(0)
# Compiled code reads `type(x).__name__` directly, which would bypass a tracked array's metaclass.
_name_of: Final = attrgetter("__name__")


class ArgumentPacker:
    """Packs arguments at their offsets, in the block of bytes that the driver is given.

    This is a faster `arguments.pack` for the launch path: it is compiled, works out the padding
    once, and accepts values that are bytes already.
    """

    def __init__(self, layout: Layout) -> None:
        self.offsets = offsets(layout)
        self.sizes = [len(field) for field in layout]
        ends = [0, *[field.stop for field in layout]]
        self._padding = [bytes(start - ends[at]) for at, start in enumerate(self.offsets)]

    def pack(self, values: list[Any]) -> bytes:
        """Join the values and their padding. A NumPy scalar's buffer has its exact bytes."""
        pieces: list[Any] = []
        for position, value in enumerate(values):
            if self._padding[position]:
                pieces.append(self._padding[position])
            pieces.append(value)
        return b"".join(pieces)


class _ParameterRule:
    """The arguments that one kernel parameter accepts."""

    def __init__(self, parameter: Parameter, size: int | None, given: ParameterType | None) -> None:
        self.in_signature = given
        self.takes_value = not parameter.is_pointer
        self.takes_buffer = parameter.is_pointer is not False and size in (None, _ADDRESS.itemsize)
        self.takes_null = self.takes_buffer and (given is None or given.is_optional)
        self.is_output = given is not None and given.role in (Role.Out, Role.InOut)
        self.dtype: Any = parameter.dtype
        if given is not None and given.role is not None:
            # A buffer of just this dtype needs no further check.
            self.dtype = next(iter(given.dtypes()), self.dtype)
        self.is_float = self.dtype is not None and self.dtype.kind == "f"
        self.pack_integer: Any = None
        self.least = self.most = 0
        if self.dtype is not None and self.dtype.kind in "iu":
            self.pack_integer = Struct(self.dtype.char).pack
            self.least, self.most = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


class ArgumentBinder:
    """Checks arguments against the signature, the source's C types and the compiled sizes."""

    def __init__(
        self,
        noun: str,
        parameters: list[Parameter] | None,
        layout: Layout | None,
        signature: list[ParameterType] | None = None,
    ) -> None:
        self.noun = noun
        self._packer = None if layout is None else ArgumentPacker(layout)
        self._parameters = as_compiled(parameters, layout)
        self._rules = [
            _ParameterRule(
                each,
                None if layout is None else len(layout[position]),
                signature[position] if signature else None,
            )
            for position, each in enumerate(self._parameters or [])
        ]

    def _label(self, position: int) -> str:
        return label(position, self.noun, self._parameters)

    def least_mode(self, position: int) -> Mode:
        """Return the mode that the buffer must allow, where its parameter is not declared."""
        return Mode.WRITE if self._rules and self._rules[position].is_output else Mode.READ

    def bind(self, arguments: tuple[Any, ...], declared: dict[int, Mode | None]) -> list[Any]:
        """Check the arguments, and convert each to a NumPy scalar, or to bytes.

        A buffer or None becomes the bytes of an address, and a Python integer for an integer
        parameter becomes bytes too. `declared` has the positions that are declared as pointers.
        """
        rules, needed = self._rules, max(declared) + 1 if declared else 0
        if self._parameters is None:
            rules = [_ParameterRule(UNKNOWN, None, None)] * max(len(arguments), needed)
        if len(rules) != len(arguments):
            raise ArgumentError(f"{self.noun} takes {len(rules)} arguments, not {len(arguments)}")
        if needed > len(rules):
            raise ArgumentError(
                f"parameter {needed - 1} of {self.noun} is declared, but it takes {len(rules)}"
            )
        return [
            self._address(position, rules[position], argument)
            if isinstance(argument, BufferFields)
            else self._null(position, rules[position])
            if argument is None
            else self._scalar(position, rules[position], argument, position in declared)
            for position, argument in enumerate(arguments)
        ]

    def as_scalars(self, arguments: tuple[Any, ...], values: list[Any]) -> list[Any]:
        """Return the result of `bind` with each bytes object converted to a NumPy scalar."""
        scalars = list(values)
        for position, value in enumerate(values):
            if isinstance(value, bytes):
                argument = arguments[position]
                is_address = argument is None or isinstance(argument, BufferFields)
                dtype = _ADDRESS if is_address else self._rules[position].dtype
                scalars[position] = np.frombuffer(value, dtype)[0]
        return scalars

    def packer_for(
        self, arguments: tuple[Any, ...], values: list[Any], is_simulated: bool
    ) -> ArgumentPacker:
        """Return the packer for the result of `bind`, after checking the size of each value."""
        packer = self._packer
        if packer is None:
            layout, doubtful = assumed_layout(self.as_scalars(arguments, values))
            # On the simulator the offsets do not matter: a stand-in receives the values themselves.
            if doubtful is not None and not is_simulated:
                raise ArgumentError(
                    f"the offset of {self._label(doubtful)} depends on the alignment of its C "
                    "type, which neither PTX nor the driver gave. Use a driver for CUDA 12.4 or "
                    "later, make the Kernel from source, or pass that value in a DeviceBox"
                )
            return ArgumentPacker(layout)
        for position, value in enumerate(values):
            if not isinstance(value, bytes) and value.nbytes != packer.sizes[position]:
                is_packed = value.dtype.names and not value.dtype.isalignedstruct
                hint = "; for C's padding, make the dtype with align=True" if is_packed else ""
                raise DtypeError(
                    f"{self._label(position)} has size {packer.sizes[position]}, "
                    f"but was given {value.dtype}, of size {value.nbytes}{hint}"
                )
        return packer

    def _address(self, position: int, rule: _ParameterRule, buffer: BufferFields) -> Any:
        if not rule.takes_buffer:
            raise ArgumentError(f"{self._label(position)} takes a value, not a buffer")
        if not buffer._is_contiguous:
            raise LayoutError(
                f"{self._label(position)} takes contiguous memory, not a stepped slice"
            )
        wanted, given = rule.dtype, buffer._dtype
        if given is not wanted and rule.in_signature is not None:
            self._require_in_signature(position, rule.in_signature, given)
        # A pointer to a one-byte type accepts any buffer. A buffer of structs or complex numbers
        # suits any pointer, because the kernel may address their fields.
        fits = given is wanted or wanted is None or wanted.itemsize == 1 or given.kind in "cV"
        if not fits:
            self._require_same(position, wanted, given)
        return _pack_address(buffer._region.start)

    def _null(self, position: int, rule: _ParameterRule) -> Any:
        if not rule.takes_buffer:
            raise ArgumentError(f"{self._label(position)} takes a value, not None")
        if not rule.takes_null:
            raise ArgumentError(
                f"{self._label(position)} is {rule.in_signature}, and cannot be None unless the "
                f"signature says {rule.in_signature} | None"
            )
        return _NULL

    def _scalar(self, position: int, rule: _ParameterRule, value: Any, is_declared: bool) -> Any:
        wanted = rule.dtype
        if is_declared or not rule.takes_value:
            kind = _name_of(type(value))
            raise ArgumentError(f"{self._label(position)} takes a safecopy buffer, not {kind}")
        given = value.dtype if issubclass(type(value), _generic) else None
        if given is not None and given is wanted:
            return value
        if (
            given is not None
            and rule.in_signature is not None
            and (wanted is None or given != wanted)
        ):
            self._require_in_signature(position, rule.in_signature, given)
            if isinstance(value, float) and float in rule.in_signature.types:
                given = None  # to a type checker an `np.float64` is a `float`, so it is converted
        if given is not None and given.kind in "biufcV":
            if wanted is not None:
                self._require_same(position, wanted, given)
            if not given.isnative:
                raise DtypeError(f"{self._label(position)} takes native byte order: {given}")
            # A structured scalar is a view of its array, which may change later.
            return value.copy() if given.kind == "V" else value
        is_number = isinstance(value, int) or (rule.is_float and isinstance(value, float))
        if wanted is None or not is_number:
            example, kind = wanted or "float32", _name_of(type(value))
            raise ArgumentError(
                f"{self._label(position)} takes a NumPy scalar such as np.{example}(1), not {kind}"
            )
        if rule.pack_integer is None:
            return wanted.type(value)
        number: int = value
        if not rule.least <= number <= rule.most:
            raise DtypeError(f"{self._label(position)} is {wanted}, which cannot hold {value}")
        return rule.pack_integer(value)

    def _require_in_signature(self, position: int, wanted: ParameterType, given: Any) -> None:
        if not (wanted.admits(given) and given.isnative):
            raise DtypeError(f"{self._label(position)} is {wanted}, but was given {given}")

    def _require_same(self, position: int, wanted: Any, given: Any) -> None:
        """Raise unless `given` is native, and matches `wanted` in size and in being a float."""
        is_alike = wanted.itemsize == given.itemsize and (wanted.kind == "f") == (given.kind == "f")
        if not (is_alike and given.isnative):
            raise DtypeError(f"{self._label(position)} is {wanted}, but was given {given}")
