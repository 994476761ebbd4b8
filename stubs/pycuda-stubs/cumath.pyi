from typing import Any, Protocol, TypeVar, type_check_only

import numpy as np

from .driver import Stream
from .gpuarray import GPUArray

_T = TypeVar("_T", bound=np.generic)

@type_check_only
class _Unary(Protocol):
    # PyCUDA warns about `stream_or_out`, and then ignores it.
    def __call__(
        self,
        array: GPUArray[_T],
        stream_or_out: Stream | GPUArray[_T] | None = None,
        *,
        out: GPUArray[_T] | None = None,
        stream: Stream | None = None,
    ) -> GPUArray[_T]: ...

fabs: _Unary
ceil: _Unary
floor: _Unary
exp: _Unary
log: _Unary
log10: _Unary
sqrt: _Unary
sin: _Unary
cos: _Unary
tan: _Unary
asin: _Unary
acos: _Unary
atan: _Unary
sinh: _Unary
cosh: _Unary
tanh: _Unary

def fmod(arg: GPUArray[_T], mod: GPUArray[Any], stream: Stream | None = None) -> GPUArray[_T]: ...
def frexp(arg: GPUArray[_T], stream: Stream | None = None) -> tuple[GPUArray[_T], GPUArray[_T]]: ...
def ldexp(
    significand: GPUArray[_T], exponent: GPUArray[Any], stream: Stream | None = None
) -> GPUArray[_T]: ...
def modf(arg: GPUArray[_T], stream: Stream | None = None) -> tuple[GPUArray[_T], GPUArray[_T]]: ...
