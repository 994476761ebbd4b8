"""Parses a kernel's parameters and a module's variables from CUDA C, without a compiler.

Macros are not expanded. Where the text is ambiguous, the result is None and never a guess.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .c_text import code_only

_QUALIFIERS = {"const", "volatile", "register", "__restrict__", "__restrict", "__grid_constant__"}

_C_TYPES: dict[str, Any] = {
    "bool": np.bool_,
    "float": np.float32,
    "double": np.float64,
    "half": np.float16,
    "__half": np.float16,
    "char": np.byte,
    "signed char": np.byte,
    "unsigned char": np.ubyte,
    "short": np.short,
    "unsigned short": np.ushort,
    "int": np.intc,
    "unsigned": np.uintc,
    "unsigned int": np.uintc,
    "long": "l",
    "unsigned long": "L",
    "long long": np.longlong,
    "unsigned long long": np.ulonglong,
    "size_t": np.uintp,
    "ptrdiff_t": np.intp,
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter, as declared in CUDA C."""

    name: str | None
    is_pointer: bool | None  # None for an unknown type, which may be or contain a pointer
    dtype: np.dtype[Any] | None  # the type of the value, or for a pointer, of its elements
    is_const: bool = False  # whether it is a pointer to const


UNKNOWN = Parameter(None, None, None)


def dtype_of(c_type: str) -> np.dtype[Any] | None:
    """Return the dtype of a scalar C type, or None if the type is not known."""
    words = [word for word in c_type.split() if word not in _QUALIFIERS]
    if words[-2:] in (["short", "int"], ["long", "int"]):
        words.pop()
    known = _C_TYPES.get(" ".join(words))
    return None if known is None else np.dtype(known)


def parameters(source: str, name: str) -> list[Parameter] | None:
    """Return the parameters of the `__global__` function `name`, or None if they are unclear."""
    code = code_only(source)
    macros = _macros(code)
    header = rf"\b__global__\b[^;{{}}]{{0,200}}?\b{re.escape(name)}\s*\(([^(){{}};]*)\)\s*\{{"
    definitions = set(re.findall(header, code))
    if len(definitions) != 1:
        return None
    text = definitions.pop().strip()
    if "#" in text:  # a directive such as `#ifdef` may add or remove parameters
        return None
    if text in ("", "void"):
        return []
    # Template arguments are dropped, since they may contain commas.
    declarations = re.sub(r"<[^<>]*>", "", text).split(",")
    if any(each.strip() in macros or "<" in each for each in declarations):
        return None  # a macro or a nested template leaves the number of parameters in doubt
    return [_parameter(each, macros) for each in declarations]


def as_compiled(
    parameters: list[Parameter] | None, layout: Sequence[range] | None
) -> list[Parameter] | None:
    """Return the source's parameters, without the types that the compiled layout contradicts.

    The two can disagree when a header or a macro redefines a type.
    """
    if layout is None:
        return parameters
    if parameters is None or len(parameters) != len(layout):
        return [UNKNOWN] * len(layout)
    return [
        replace(each, dtype=None)
        if not each.is_pointer and each.dtype is not None and each.dtype.itemsize != len(field)
        else each
        for each, field in zip(parameters, layout, strict=True)
    ]


def demangled(symbol: str) -> str:
    """Return a symbol's name, such as `filters::table`. An instance of a template stays mangled.

    By the Itanium C++ ABI, each part of a name follows its length, and the parts of a qualified
    name follow an `N`. An `I` after a part begins template arguments.
    """
    if not (start := re.match(r"_Z(N?)", symbol)):
        return symbol
    parts: list[str] = []
    rest = symbol[start.end() :]
    while (length := re.match(r"L?(\d+)", rest)) and (start[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    # nvcc gives these names to an unnamed namespace, and to the scope of what is `static`.
    parts = [each for each in parts if not each.startswith(("_GLOBAL__N_", "_INTERNAL_"))]
    return "::".join(parts) if parts and not rest.startswith("I") else symbol


def kinds_in_ptx(declarations: str) -> list[str | None]:
    """Return each `.param`'s kind: "f" for a float, "i" for an integer or a pointer, or None."""
    found = [re.search(r"\.([fsu])\d+\b", each) for each in declarations.split(",")]
    return [each and ("f" if each[1] == "f" else "i") for each in found]


def variable_dtype(source: str, name: str) -> np.dtype[Any] | None:
    """Return the dtype of a module variable's elements, or None if it is not a plain C type."""
    code = code_only(source)
    # The type is made of the words between the variable's state space and its first declarator.
    pattern = (
        r"\b__(?:device|constant|managed)__\b([\w\s]{0,200}?)"
        rf"(?:\b\w+\s*(?:\[[^\]]*\]\s*)*,\s*)*\b{re.escape(name)}\s*[\[;=,]"
    )
    found = re.findall(pattern, re.sub(r"#(?:.*\\\n)*.*", ";", code))  # outside directives
    c_types = {re.sub(r"\b(__\w+__|static)\b", "", each) for each in found}
    if len(c_types) != 1 or _macros(code).intersection((c_type := c_types.pop()).split()):
        return None
    return dtype_of(c_type)


def variables(source: str) -> dict[str, bool]:
    """Map each name that looks like a module variable to whether it is a `__constant__`."""
    found = {}
    for text in re.findall(
        r"\b__(?:device|constant|managed)__\b[^;(){}=]{0,400}(?=[;=])", code_only(source)
    ):
        for declarator in re.sub(r"\[[^\]]*\]", "", text).split(","):
            # The name is the last word, once array lengths are dropped.
            found.update(dict.fromkeys(re.findall(r"\w+", declarator)[-1:], "__constant__" in text))
    return found


def variables_in_ptx(ptx: str) -> dict[str, bool]:
    """Map each module variable that the PTX declares to whether it is a `__constant__`."""
    declaration = r"^(?:\.visible +)?\.(global|const) +(?:\.\S+ +|\d+ +)+(\w+)"
    return {name: space == "const" for space, name in re.findall(declaration, ptx, re.MULTILINE)}


def _macros(code: str) -> set[str]:
    return set(re.findall(r"#\s*define\s+(\w+)", code))


def _parameter(declaration: str, macros: set[str]) -> Parameter:
    """Parse one parameter, such as `const float *x`. A type that uses a macro gets no dtype."""
    levels = declaration.count("*") + ("[" in declaration)  # of indirection
    words = re.findall(r"[\w:]+", declaration.partition("[")[0])
    words = [word for word in words if word not in _QUALIFIERS]
    # The last word is the name, unless all the words make a type, as `unsigned int` does.
    is_named = len(words) > 1 and dtype_of(" ".join(words)) is None
    name = words.pop() if is_named else None
    dtype = None if levels > 1 or macros.intersection(words) else dtype_of(" ".join(words))
    is_const = levels == 1 and "const" in re.findall(r"\w+", declaration.partition("*")[0])
    is_pointer = None if dtype is None and not levels else levels > 0
    return Parameter(name, is_pointer, dtype, is_const)
