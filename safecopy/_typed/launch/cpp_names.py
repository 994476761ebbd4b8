"""Asks the compiler which kernel a C++ name stands for, and what its parameters' types are.

A *symbol* is the name by which the driver knows a kernel or a variable. Outside `extern "C"` it is
mangled. A *probe* is code that is added to the end of the source for each name. It instantiates the
kernel if that is a template, and leaves two things in the PTX: a function that returns the kernel's
address, and an empty kernel whose template arguments are codes for the parameters' types.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._errors import ArgumentError
from ..._ptx.syntax import signatures
from ..._ptx.syntax.parser import PtxModule
from ..._ptx.syntax.signatures import UNKNOWN, Parameter

# A type's code is its position here. 0 stands for any other type, such as a struct.
_TYPES = (
    "void,bool,float,double,__half,char,signed char,unsigned char,short,unsigned short,int,"
    "unsigned,long,unsigned long,long long,unsigned long long"
).split(",")
_CONST, _POINTER = 100, 1000  # added to a type's code for `const`, and for each `*`

_PREAMBLE = f"""
extern "C++" {{
struct __half;
namespace safecopy_probe {{
template <class T> struct Code {{ enum {{ value = 0 }}; }};
template <class T> struct Code<const T> {{ enum {{ value = Code<T>::value + {_CONST} }}; }};
template <class T> struct Code<volatile T> : Code<T> {{}};
template <class T> struct Code<const volatile T> : Code<const T> {{}};
template <class T> struct Code<T *> {{ enum {{ value = Code<T>::value + {_POINTER} }}; }};
template <class T> struct Code<T *__restrict__> : Code<T *> {{}};
%s
template <int... codes> __global__ void types() {{}}
template <int index, class... Parameters> void *describe(void (*)(Parameters...)) {{
    return (void *) types<index, Code<Parameters>::value...>;
}}
}}
}}
""" % "\n".join(
    f"template <> struct Code<{c_type}> {{ enum {{ value = {code} }}; }};"
    for code, c_type in enumerate(_TYPES)
)
# A name, its template arguments, and the parameter list that picks one overload.
_NAME = re.compile(r"\s*((?:::)?(?:\w+::)*\w+)\s*(<[^;{}#]*?>)?\s*(\([^;{}#]*\))?\s*", re.ASCII)
_HINT = (
    'Give a template its arguments, as in "scale<float>", and an overloaded kernel its '
    'parameters\' types, as in "scale(float *, int)".'
)


def _parts(name: str) -> tuple[str, ...]:
    if not (found := _NAME.fullmatch(name)):
        raise ArgumentError(f"{name!r} is not the name of a kernel. {_HINT}")
    return found.groups("")


def identifier(name: str) -> str:
    """Return a kernel's name without its namespace, template arguments and parameters."""
    return _parts(name)[0].rpartition("::")[2]


def with_probes(source: str, names: Sequence[str]) -> str:
    lines = [source, _PREAMBLE] if names else [source]
    for index, name in enumerate(names):
        qualified, arguments, overload = _parts(" ".join(name.split()))
        address = f"&{qualified}{arguments}"
        address = f"static_cast<void (*){overload}>({address})" if overload else address
        lines += [
            f'#line 1 "safecopy_name_{index}"',
            f"void *safecopy_types_{index} = safecopy_probe::describe<{index}>({address});",
            f'extern "C" __device__ __attribute__((used)) void *safecopy_symbol_{index}() {{',
            f"    return (void *) {address};",
            "}",
        ]
    return "\n".join(lines)


def error_in_name(compiler_output: str, names: Sequence[str]) -> ArgumentError | None:
    """Return the error to raise if the compiler's first error is in a probe, not in the source."""
    first = re.search(r"^(.*)\(\d+\): (?:\w+ )?error[^:\n]*: (.*)", compiler_output, re.MULTILINE)
    if not first or not (probe := re.search(r"safecopy_name_(\d+)$", first[1])):
        return None
    # For an overloaded name, nvcc's message is about the probe's own function.
    reason = "" if "safecopy_probe" in first[2] else f" ({first[2]})"
    name = names[int(probe[1])]
    return ArgumentError(f"the source has no single kernel called `{name}`{reason}. {_HINT}")


def probed(ptx: PtxModule, index: int, name: str) -> tuple[str, list[Parameter]]:
    """Return the symbol and the nameless parameters that the probe numbered `index` found."""
    words = re.findall(r"[\w$]+", ptx.functions[f"safecopy_symbol_{index}"].text)
    symbol = next((each for each in words if each in _kernels(ptx)), None)
    if symbol is None:
        raise ArgumentError(f"`{name}` is not a __global__ function")
    prefix = f"_ZN14safecopy_probe5typesIJLi{index}E"
    (types,) = (each.removeprefix(prefix) for each in ptx.functions if each.startswith(prefix))
    return symbol, [_parameter(int(code)) for code in re.findall(r"Li(\d+)E", types)]


def _parameter(code: int) -> Parameter:
    levels, rest = divmod(code, _POINTER)
    dtype = signatures.dtype_of(_TYPES[rest % _CONST]) if levels < 2 else None
    if not levels and dtype is None:
        return UNKNOWN
    return Parameter(None, levels > 0, dtype, is_const=levels == 1 and rest >= _CONST)


def kernel_symbol(ptx: PtxModule, name: str) -> str:
    """Return the symbol of a kernel that has no probe. Such a kernel cannot be a template."""
    if name in ptx.functions:
        return name
    _, arguments, overload = _parts(name)
    if arguments or overload:
        raise ArgumentError(f"list `{name}` in the Module's `names`, so that it is compiled")
    names = {symbol: signatures.demangled(symbol) for symbol in _kernels(ptx)}
    symbols = [symbol for symbol, each in names.items() if each == name]
    if len(symbols) == 1:
        return symbols[0]
    how_many = f"{len(symbols)} kernels" if symbols else "no kernel"
    qualified = [each for each in names.values() if each.endswith(f"::{name}")]
    hint = f"Did you mean `{qualified[0]}`?" if qualified and not symbols else _HINT
    raise ArgumentError(f"the source has {how_many} called `{name}`. {hint}")


def _kernels(ptx: PtxModule) -> list[str]:
    return [symbol for symbol, function in ptx.functions.items() if function.is_kernel]
