"""PyCUDA's `Linker`, for PTX. Linking joins the texts, once their private names are made unique."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._ptx.syntax.variables import NAME
from . import _errors
from ._constants import jit_input_type
from ._contexts import current
from ._kernels import Module, ptx_in

# A declaration, as far as its name. The groups are its linkage, its kind and its name.
_DECLARATION = re.compile(
    r"^[ \t]*(?:\.(visible|weak|common|extern)\s+)?\.(entry|func|global|const|shared)\b"
    rf"(?:\s|\.\w+\b|\d+\b|\([^()]*\))*({NAME})",
    re.MULTILINE,
)
_EXTERN_VARIABLE = re.compile(r"^[ \t]*\.extern\s+\.(?:global|const)\s[^;]*;", re.MULTILINE)
_LINE_INFO = re.compile(r"^[ \t]*\.(?:loc|file)\s.*", re.MULTILINE)


class Linker:
    def __init__(
        self,
        message_handler: Callable[[bool, str, str], object] | None = None,
        options: object = None,
        log_verbose: bool = False,
    ) -> None:
        current()
        self._message_handler = message_handler
        self._inputs: list[str] = []

    def add_data(self, data: Any, input_type: jit_input_type, name: str = "unknown") -> None:
        self._add(data, input_type)

    def add_file(self, filename: str, input_type: jit_input_type) -> None:
        # Only a kernel that launches kernels needs this library, and its launch is refused.
        if os.path.basename(filename) == "libcudadevrt.a":
            return
        try:
            data = Path(filename).read_bytes()
        except OSError:
            raise _errors.RuntimeError("cuLinkAddFile failed: file not found") from None
        self._add(data, input_type)

    def link_module(self) -> Module:
        problem = _why_unlinkable(self._inputs)
        if self._message_handler:
            self._message_handler(not problem, "", problem)
        if problem:
            raise _errors.LogicError(f"cuLinkComplete failed: {problem}")
        return Module(_joined(self._inputs))

    def _add(self, data: Any, input_type: jit_input_type) -> None:
        # The type is not checked against the data: the simulator's `compile` always gives PTX.
        if _errors.checked(input_type, jit_input_type) in (input_type.OBJECT, input_type.LIBRARY):
            raise _errors.not_simulated("Linking an object file or a library")
        self._inputs.append(ptx_in(data, "cuLinkAddData"))


def _why_unlinkable(inputs: list[str]) -> str:
    """Return the reason why the inputs cannot be linked, or "".

    A missing function may be built in, as `vprintf` is. If not, a launch that needs it is refused.
    """
    declared = [each for ptx in inputs for each in dict.fromkeys(_DECLARATION.findall(ptx))]
    defined = {name for linkage, _, name in declared if linkage not in ("", "extern")}
    counts = Counter(name for linkage, _, name in declared if linkage == "visible")
    for linkage, kind, name in declared:
        if linkage == "extern" and kind in ("global", "const") and name not in defined:
            return f"Undefined reference to '{name}'"
        if counts[name] > 1:
            return f"Multiple definition of '{name}'"
    return ""


def _joined(inputs: list[str]) -> str:
    names = [set(re.findall(NAME, ptx)) for ptx in inputs]
    texts = []
    for index, ptx in enumerate(inputs):
        private = {name for linkage, _, name in _DECLARATION.findall(ptx) if not linkage}
        clashing = private & set().union(*names[:index], *names[index + 1 :])
        for name in clashing:
            ptx = re.sub(rf"(?<![\w$%.]){re.escape(name)}(?![\w$])", f"{name}${index}", ptx)
        # Each input numbers its source files from 1, so only the first one's numbers are kept.
        texts.append(_EXTERN_VARIABLE.sub("", _LINE_INFO.sub("", ptx) if index else ptx))
    return "\n".join(texts)
