"""Reads the signature in `Kernel[Out[np.float32], float]`, and checks it against the kernel.

A signature's roles are claims that are checked. They are not declarations: what a launch accesses
is still inferred from the kernel, so a wrong role cannot hide a race.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from ..._errors import ArgumentError, DtypeError
from ..._kernels.modules import KernelInfo
from ..._ptx.syntax import signatures
from ..._ptx.syntax.arguments import Layout, offsets
from ..._ptx.syntax.signatures import UNKNOWN, Parameter
from ..._session.declarations import label
from ..._tracking import Mode
from ..buffers.base import Buffer, S

Role = Enum("Role", ["In", "Out", "InOut"])

# To a type checker each of these is a `Buffer`. The role is for run time, and for `_static`.
In: TypeAlias = Annotated[Buffer[S], Role.In]
Out: TypeAlias = Annotated[Buffer[S], Role.Out]
InOut: TypeAlias = Annotated[Buffer[S], Role.InOut]

_POINTER_SIZE = np.dtype(np.uintp).itemsize
# For each Python number, the dtype kinds of the C types that it stands for.
_NUMBERS: dict[type, str] = {bool: "biu", int: "iu", float: "f"}


@dataclass(frozen=True)
class ParameterType:
    """One item of a signature."""

    role: Role | None  # None for a value, as opposed to a pointer
    types: tuple[type, ...]  # the alternatives for the value's type, or for the elements' type
    is_optional: bool = False

    def admits(self, dtype: np.dtype[Any]) -> bool:
        """May a buffer's elements, or a NumPy scalar, have this dtype?"""
        # Two scalar types may have one dtype, as `np.int64` and `np.longlong` do.
        return any(issubclass(dtype.type, each) for each in self.types) or dtype in self.dtypes()

    def dtypes(self) -> list[np.dtype[Any]]:
        """Return the dtype of each alternative that has one."""
        return [dtype for dtype in map(_dtype_of, self.types) if dtype is not None]

    def __str__(self) -> str:
        text = " | ".join(
            ("" if each in _NUMBERS else "np.") + each.__name__ for each in self.types
        )
        text = f"{self.role.name}[{text}]" if self.role else text
        return f"{text} | None" if self.is_optional else text


def read(item: Any) -> ParameterType:
    """Read one of the types between a `Kernel`'s brackets."""
    alternatives = [each for each in _alternatives(item) if each is not NoneType]
    is_optional = len(alternatives) < len(_alternatives(item))
    if len(alternatives) == 1 and get_origin(alternatives[0]) is Annotated:
        buffer, role, *_ = get_args(alternatives[0])
        if isinstance(role, Role):
            elements = _alternatives(get_args(buffer)[0])
            return ParameterType(role, tuple(_numpy_type(each) for each in elements), is_optional)
    if is_optional:
        raise ArgumentError(f"only In, Out and InOut can be None in a signature, and not {item!r}")
    return ParameterType(
        None, tuple(each if each in tuple(_NUMBERS) else _numpy_type(each) for each in alternatives)
    )


def _alternatives(item: Any) -> list[Any]:
    if get_origin(item) in (Union, UnionType):
        return [each for member in get_args(item) for each in _alternatives(member)]
    # An alias that a `type` statement made, or a `NewType`, stands for another type.
    meaning = getattr(item, "__value__", None) or getattr(item, "__supertype__", None)
    return _alternatives(meaning) if meaning else [item]


def _numpy_type(item: Any) -> type:
    if item is Any or isinstance(item, TypeVar):
        return np.generic
    kind = get_origin(item) or item  # `np.floating[Any]` has an origin
    if not (isinstance(kind, type) and issubclass(kind, np.generic)):
        raise ArgumentError(
            f"{item!r} cannot be in a kernel's signature. Give a pointer as In[T], Out[T] or "
            "InOut[T], and a value as T, int, float or bool, where T is a NumPy type such as "
            "np.float32, or np.void for a struct"
        )
    return kind


def _dtype_of(kind: type) -> np.dtype[Any] | None:
    """Return the dtype of a NumPy number's type, or None for any other, such as `np.floating`."""
    is_concrete = kind in np.sctypeDict.values() and issubclass(kind, np.number | np.bool_)
    return np.dtype(kind) if is_concrete else None


def is_same_c_type(dtype: np.dtype[Any], c_type: np.dtype[Any]) -> bool:
    """Can memory whose elements have a plain C type be described as elements of `dtype`?

    The kernel may address the fields of a struct or a complex number. The one-byte types are
    interchangeable, since C programs use `char` for them all.
    """
    if dtype.kind == "c":
        return c_type.kind == "f" and dtype.itemsize == 2 * c_type.itemsize and dtype.isnative
    return dtype == c_type or dtype.kind == "V" or dtype.itemsize == c_type.itemsize == 1


def check(
    signature: list[ParameterType],
    kernel_info: KernelInfo,
    layout: Layout | None,
    declared: dict[int, Mode | None],
) -> list[Parameter]:
    """Raise unless the signature fits the kernel. Return the parameters, with the types it adds."""
    noun, in_source = kernel_info.noun, kernel_info.parameters
    count = len(next(each for each in (layout, in_source, signature) if each is not None))
    if len(signature) != count:
        raise ArgumentError(
            f"{noun} has {count} parameters, but its signature has {len(signature)}"
        )
    parameters = signatures.as_compiled(in_source, layout) or [UNKNOWN] * count
    function = kernel_info.module.outline().functions.get(kernel_info.symbol or "")
    kinds = signatures.kinds_in_ptx(function.parameters) if function and layout else [None] * count
    written = _written_inputs(signature, kernel_info, layout)
    checked = []
    for position, (given, parameter) in enumerate(zip(signature, parameters, strict=True)):
        size = None if layout is None else len(layout[position])
        subject = f"{label(position, noun, parameters)} is {given} in the signature, but"
        if given.role is None:
            checked.append(_check_value(subject, given, parameter, size, kinds[position]))
        else:
            checked.append(_check_pointer(subject, given, parameter, size, kinds[position]))
        if position in written:
            raise ArgumentError(f"{subject} the kernel writes through it: make it Out or InOut")
        if position in declared and given.role is None:
            raise ArgumentError(f"{subject} only a pointer can be declared")
        if given.role is Role.In and declared.get(position, Mode.READ) is not Mode.READ:
            raise ArgumentError(f"{subject} it is declared as written")
    return checked


def _check_pointer(
    subject: str, given: ParameterType, parameter: Parameter, size: int | None, kind: str | None
) -> Parameter:
    if parameter.is_pointer is False or size not in (None, _POINTER_SIZE) or kind == "f":
        raise ArgumentError(f"{subject} the kernel takes a value there, and not a pointer")
    if (c_type := parameter.dtype) is not None:
        for each in given.types:
            dtype = _dtype_of(each)
            is_abstract_match = issubclass(c_type.type, each) or each is np.void
            if not (is_abstract_match if dtype is None else is_same_c_type(dtype, c_type)):
                raise DtypeError(f"{subject} the kernel takes a pointer to {c_type}")
    if parameter.is_const and given.role is not Role.In:
        raise ArgumentError(f"{subject} the kernel takes a pointer to const: make it In")
    return replace(parameter, is_pointer=True)


def _check_value(
    subject: str, given: ParameterType, parameter: Parameter, size: int | None, kind: str | None
) -> Parameter:
    """`kind` is the PTX's: "f" for a floating-point number, and "i" for an integer or a pointer."""
    if parameter.is_pointer:
        raise ArgumentError(f"{subject} the kernel takes a pointer there: use In, Out or InOut")
    c_type = parameter.dtype
    if c_type is None:
        c_type = _assumed_c_type(subject, given, size)
        if c_type is not None and kind is not None and (kind == "f") != (c_type.kind == "f"):
            what = "a floating-point number" if kind == "f" else "an integer or a pointer"
            raise DtypeError(f"{subject} the kernel takes {what}")
    for each in given.types if c_type is not None else ():
        assert c_type is not None
        if each in _NUMBERS:
            fits = c_type.kind in _NUMBERS[each]
        elif (dtype := _dtype_of(each)) is None:
            fits = issubclass(c_type.type, each)
        else:
            fits = dtype == c_type or dtype.itemsize == c_type.itemsize == 1
        if not fits:
            raise DtypeError(f"{subject} the kernel takes {c_type}")
    return replace(parameter, is_pointer=False, dtype=c_type)


def _assumed_c_type(subject: str, given: ParameterType, size: int | None) -> np.dtype[Any] | None:
    """Return the dtype that the signature and the size give to a value whose C type is unknown."""
    if dtypes := given.dtypes():
        if size not in (None, dtypes[0].itemsize):
            raise DtypeError(f"{subject} the kernel's parameter has size {size}")
        return dtypes[0]
    number = next((each for each in given.types if each in _NUMBERS), None)
    if number is None:
        return None
    if size not in ((2, 4, 8) if number is float else (1, 2, 4, 8)):
        reason = "its C type is not known" if size is None else f"it has size {size}"
        raise DtypeError(f"{subject} {reason}: give a NumPy type, such as np.int32 or np.void")
    return np.dtype(f"{'f' if number is float else 'i'}{size}")


def _written_inputs(
    signature: list[ParameterType], kernel_info: KernelInfo, layout: Layout | None
) -> set[int]:
    """Return the positions of the `In` parameters through which the kernel's PTX writes."""
    if layout is None:
        return set()
    inputs = {layout[at].start: at for at, each in enumerate(signature) if each.role is Role.In}
    kernel_info.offsets = offsets(layout)  # which the analysis compares with those of the PTX
    analysis = kernel_info.try_analyse() if inputs else None
    return {
        position
        for roots in (analysis.written_roots() if analysis else ())
        for offset, position in inputs.items()
        if offset in roots and roots <= inputs.keys()
    }
