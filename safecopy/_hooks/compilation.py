"""Hooks that record which source or image each kernel came from, so that its PTX can be found."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._kernels import modules
from .._kernels.modules import module_info_from_image
from . import Call

compile_plain = modules.recording_recipes


def module_from_buffer(original: Call) -> Call:
    def hook(buffer: Any, *args: Any, **kwargs: Any) -> Any:
        module = original(buffer, *args, **kwargs)
        modules.module_info_of(module, partial(module_info_from_image, buffer))
        return module

    return hook


def module_from_file(original: Call) -> Call:
    def hook(filename: Any, /) -> Any:
        module = original(filename)
        with suppress(OSError):
            modules.module_info_of(
                module, partial(module_info_from_image, Path(filename).read_bytes())
            )
        return module

    return hook


def add_data(original: Call) -> Call:
    """Hook `Linker.add_data`, to save each input that has PTX for `link_module`."""

    def hook(linker: Any, /, data: Any, *args: Any, **kwargs: Any) -> None:
        original(linker, data, *args, **kwargs)
        if not (module_info := module_info_from_image(data)).problem:
            vars(linker).setdefault("_safecopy_inputs", []).append(module_info)

    return hook


def link_module(original: Call) -> Call:
    def hook(linker: Any, /) -> Any:
        module, inputs = original(linker), vars(linker).pop("_safecopy_inputs", [])
        # If several inputs have PTX, there is no telling which one a kernel comes from.
        if len(inputs) == 1:
            modules.module_info_of(module, inputs.pop)
        return module

    return hook


def get_function(original: Call) -> Call:
    def hook(module: Any, /, name: Any) -> Any:
        function = original(module, name)
        modules.register_function(
            function, module, name if isinstance(name, str) else name.decode()
        )
        modules.module_info_of(module).prefetch()
        return function

    return hook


def get_global(original: Call) -> Call:
    def hook(module: Any, /, name: Any) -> Any:
        address, size = original(module, name)
        modules.module_info_of(module).track_global(module, name, address, size)
        return address, size

    return hook


# These calls queue no work, and so are not in `EFFECTS`, from which the other hooks are made.
HOOKS = {
    "module_from_buffer": module_from_buffer,
    "module_from_file": module_from_file,
    "Linker.add_data": add_data,
    "Linker.link_module": link_module,
    "Module.get_function": get_function,
}
