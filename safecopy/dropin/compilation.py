"""Hooks that follow code from its source to a kernel, so that its PTX can be had later."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..ptx.compiling import Recipe
from ..runtime import modules
from ..runtime.modules import Code
from . import Call

MAX_RECIPES = 1024  # compiled, and perhaps not loaded yet

_recipes: OrderedDict[bytes, Recipe] = OrderedDict()


def compile_plain(original: Call) -> Call:
    def hook(source: Any, options: Any, keep: Any, nvcc: Any, *args: Any, **kwargs: Any) -> Any:
        image = original(source, options, keep, nvcc, *args, **kwargs)
        _recipes[hashlib.sha256(image).digest()] = Recipe(str(source), options, nvcc)
        if len(_recipes) > MAX_RECIPES:
            _recipes.popitem(last=False)
        return image

    return hook


def module_from_buffer(original: Call) -> Call:
    def hook(buffer: Any, *args: Any, **kwargs: Any) -> Any:
        module = original(buffer, *args, **kwargs)
        modules.code_of(module, partial(_code_in, buffer))
        return module

    return hook


def module_from_file(original: Call) -> Call:
    def hook(filename: Any, /) -> Any:
        module = original(filename)
        with suppress(OSError):
            modules.code_of(module, partial(_code_in, Path(filename).read_bytes()))
        return module

    return hook


def add_data(original: Call) -> Call:
    def hook(linker: Any, /, data: Any, *args: Any, **kwargs: Any) -> None:
        original(linker, data, *args, **kwargs)
        if not (code := _code_in(data)).problem:
            vars(linker).setdefault("_safecopy_inputs", []).append(code)

    return hook


def link_module(original: Call) -> Call:
    """With several inputs that have PTX, we cannot tell which a kernel is from."""

    def hook(linker: Any, /) -> Any:
        module, inputs = original(linker), vars(linker).pop("_safecopy_inputs", [])
        if len(inputs) == 1:
            modules.code_of(module, inputs.pop)
        return module

    return hook


def get_function(original: Call) -> Call:
    def hook(module: Any, /, name: Any) -> Any:
        function = original(module, name)
        modules.introduce(function, module, name if isinstance(name, str) else name.decode())
        return function

    return hook


def get_global(original: Call) -> Call:
    def hook(module: Any, /, name: Any) -> Any:
        address, size = original(module, name)
        modules.code_of(module).track_global(module, name, address, size)
        return address, size

    return hook


def _code_in(buffer: Any) -> Code:
    image = buffer.encode() if isinstance(buffer, str) else bytes(buffer)
    is_ptx = b".version" in image and b"\0" not in image.rstrip(b"\0")
    ptx = image.rstrip(b"\0").decode(errors="replace") if is_ptx else None
    return Code(_recipes.get(hashlib.sha256(image).digest()), ptx)


# These queue nothing, and so are not in the table of effects.
HOOKS = {
    "module_from_buffer": module_from_buffer,
    "module_from_file": module_from_file,
    "Linker.add_data": add_data,
    "Linker.link_module": link_module,
    "Module.get_function": get_function,
}
