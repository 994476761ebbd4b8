# mypy: disable-error-code="type-var"
"""CUDA modules, their kernels, and launches.

A kernel's arguments have the type `object`. mypy infers that type for the items of a mixed list, so
anything narrower would reject `kernel(*arguments)`.
"""

from collections.abc import Callable, Iterable
from typing import Any, overload

from numpy.typing import DTypeLike
from typing_extensions import Self

from ._constants import func_cache, function_attribute, jit_input_type
from ._contexts import Stream
from ._memory import DeviceAllocation
from ._textures import SurfaceReference, TextureReference
from ._types import BoostObject, Dimensions, HostMemory, JitOptions, MessageHandler, NoResult

class Module(BoostObject):
    def get_function(self, name: str) -> Function: ...
    def get_global(self, name: str) -> tuple[int, int]: ...
    def get_texref(self, name: str) -> TextureReference: ...
    def get_surfref(self, name: str) -> SurfaceReference: ...

def module_from_file(filename: str) -> Module: ...
def module_from_buffer(
    buffer: HostMemory, options: JitOptions = [], message_handler: MessageHandler | None = None
) -> Module: ...

class Linker(BoostObject):
    def __init__(
        self,
        message_handler: MessageHandler | None = None,
        options: JitOptions | None = None,
        log_verbose: bool = False,
        /,
    ) -> None: ...
    def add_data(
        self, data: HostMemory, input_type: jit_input_type, name: str = "unknown"
    ) -> NoResult: ...
    def add_file(self, filename: str, input_type: jit_input_type) -> NoResult: ...
    def link_module(self) -> Module: ...

class Function(BoostObject):
    @overload
    def __call__(
        self,
        *args: object,
        block: Dimensions,
        grid: Dimensions = (1, 1),
        stream: Stream | None = None,
        shared: int = 0,
        texrefs: Iterable[TextureReference] = [],
        time_kernel: bool = False,
    ) -> Any: ...  # seconds if `time_kernel`, or else None
    @overload
    def __call__(self, *args: object, _unpacked: object, **options: object) -> Any: ...
    def prepare(
        self,
        arg_types: Iterable[DTypeLike | None],
        texrefs: Iterable[TextureReference] | None = None,
    ) -> Self: ...
    def prepared_call(
        self, grid: Dimensions, block: Dimensions, *args: object, shared_size: int = 0
    ) -> NoResult: ...
    def prepared_timed_call(
        self, grid: Dimensions, block: Dimensions, *args: object, shared_size: int = 0
    ) -> Callable[[], float]: ...
    def prepared_async_call(
        self,
        grid: Dimensions,
        block: Dimensions,
        stream: Stream | None,
        *args: object,
        shared_size: int = 0,
    ) -> NoResult: ...
    def param_set_texref(self, texref: TextureReference, /) -> NoResult: ...
    def get_attribute(self, attribute: function_attribute, /) -> int: ...
    def set_attribute(self, attribute: function_attribute, value: int, /) -> NoResult: ...
    def set_cache_config(self, config: func_cache, /) -> NoResult: ...
    # Any member of `function_attribute`, in upper or lower case, and the attributes that `prepare`
    # sets.
    def __getattr__(self, name: str) -> Any: ...

class ArgumentHandler:
    array: Any
    dev_alloc: DeviceAllocation | None
    def __init__(self, ary: HostMemory) -> None: ...
    def get_device_alloc(self) -> DeviceAllocation: ...
    def pre_call(self, stream: Stream | None) -> NoResult: ...

class In(ArgumentHandler): ...

class Out(ArgumentHandler):
    def post_call(self, stream: Stream | None) -> NoResult: ...

class InOut(In, Out): ...
