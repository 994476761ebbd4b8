"""The simulator's `pycuda.compiler`. Source is kept as text, and never compiled."""

from __future__ import annotations

from typing import Any, NoReturn

from ..errors import not_simulated
from ..kernels import Function, Module

DEFAULT_NVCC_FLAGS: list[str] = []


class SourceModule:
    def __init__(self, source: str, *compiler_options: Any, **more_options: Any) -> None:
        self.module = Module(source)
        for name in ("get_global", "get_texref", "get_surfref"):
            setattr(self, name, getattr(self.module, name))

    def get_function(self, name: str) -> Function:
        return self.module.get_function(name)


def compile(*args: Any, **kwargs: Any) -> NoReturn:
    raise not_simulated("Compiling or linking, other than through SourceModule,")


compile_plain = DynamicModule = DynamicSourceModule = compile
