"""What is known of each compiled module and its kernels. PTX is read only when it is needed."""

from __future__ import annotations

import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from .._ptx import analysis
from .._ptx.compiler.recipes import Call, NoPtxError, Recipe, recording, to_ptx
from .._ptx.syntax import arguments, parser, signatures
from .._session import declarations, registry
from .._session.declarations import Declaration
from .._session.state import get_backend, session
from .._system.locks import ForkSafeLock
from .._tracking import MemorySpace, Mode

MAX_RECIPES = 1024  # compiled, and perhaps not loaded yet

_session: Final = session
_by_name: Final = declarations.by_name
_recipes: OrderedDict[bytes, Recipe] = OrderedDict()  # by the digest of the image


class ModuleInfo:
    """One module: from a recipe, from PTX as text, or with neither from machine code alone."""

    def __init__(self, recipe: Recipe | None = None, ptx: str | None = None) -> None:
        self.recipe = recipe
        self.globals: dict[str, int] = {}  # the address of each
        self._ptx = ptx
        self._is_requested = ptx is not None
        self._lock = ForkSafeLock()
        self._outline: parser.PtxModule | None = None
        self._analysed: analysis.ModuleAnalysis | None = None
        self.problem: str | None = None  # why there is no PTX, once that is known
        self.variables: dict[str, bool] = {}  # whether each is a `__constant__`
        if ptx is not None:
            self.variables = signatures.variables_in_ptx(ptx)
        elif recipe:
            self.variables, self.problem = signatures.variables(recipe.source), recipe.problem
        else:
            self.problem = "it was loaded as machine code, or before the hooks"

    def track_global(self, module: object, name: str, address: int, size: int) -> None:
        if name not in self.globals:
            owner = registry.MemoryOwner(name)
            vars(module).setdefault("_safecopy_globals", []).append(owner)
            registry.register(owner, registry.new_allocation(address, size, MemorySpace.DEVICE))
            self.globals = {**self.globals, name: address}

    def prefetch(self) -> None:
        """Have its PTX made in the background, in case a verdict comes to need it."""
        if self.recipe and not self._is_requested:
            self._is_requested = True
            self.recipe.compile_in_background()

    def _text(self) -> str | None:
        self._is_requested = True
        with self._lock.held():
            if self._ptx is None and self.problem is None and self.recipe:
                try:
                    self._ptx = to_ptx(self.recipe)
                except NoPtxError as error:
                    self.problem = str(error)
            return self._ptx

    def outline(self) -> parser.PtxModule:
        """Its PTX, cut into functions. With no PTX, it has none."""
        with self._lock.held():
            if self._outline is None:
                self._outline = parser.PtxModule(self._text() or "")
            return self._outline

    def parameters_of(self, kernel: str | None) -> list[parser.PtxParameter] | None:
        """As its PTX declares them."""
        return arguments.parameters_in(self.outline(), kernel or "")

    def analysed(self) -> analysis.ModuleAnalysis | None:
        with self._lock.held():
            if self._analysed is None and (ptx := self._text()) is not None:
                self._analysed = analysis.ModuleAnalysis(ptx)
            return self._analysed


class KernelInfo:
    """One kernel."""

    def __init__(self, code: ModuleInfo, name: str | None) -> None:
        self.module = code
        self.name = name
        self.noun = f"the kernel `{name}`" if name else "a kernel"
        self.offsets: tuple[int, ...] | None = None  # of its arguments, from its first launch
        self.problem = code.problem
        self.analysed: analysis.KernelAnalysis | None = (
            None  # `kernel`, once something has needed it
        )
        recipe = code.recipe
        self.may_signal = not recipe or any(map(_may_signal, (recipe.source, *recipe.options)))
        self._declared: tuple[Declaration | None, dict[int, Mode | None]] = None, {}
        self._searches: dict[re.Pattern[str], bool] = {}
        self.parameters = (
            signatures.parameters(code.recipe.source, name) if code.recipe and name else None
        )
        self._lock = ForkSafeLock()

    def kernel_if_known(self) -> analysis.KernelAnalysis | None:
        """Its analysis, for a verdict that can do without one."""
        with self._lock.held():
            if self.analysed is None and self.problem is None:
                self._analyse()
        return self.analysed

    @property
    def kernel(self) -> analysis.KernelAnalysis | None:
        """Its analysis. Ask only to settle a suspected conflict: None makes the run incomplete."""
        if self.kernel_if_known() is None:
            session.coverage.incomplete.add(self._why_incomplete())
        if self.analysed is None or self.analysed.wild:
            self.note_unchecked()
        return self.analysed

    def has_instruction(self, pattern: re.Pattern[str]) -> bool:
        """In its own PTX, or in that of a function that it may call."""
        if pattern not in self._searches:
            functions = self.module.outline().reachable_from(self.name or "")
            self._searches[pattern] = any(pattern.search(each.text) for each in functions)
        return self._searches[pattern]

    def _analyse(self) -> None:
        module = self.module.analysed()
        kernel = module.kernel(self.name) if module and self.name else None
        if kernel is None:
            self.problem = self.module.problem or "its PTX cannot be read"
        elif self._has_other_offsets_than_its_ptx():
            self.problem = "PTX does not give the offset of a parameter aligned to over 16 bytes"
        else:
            self.analysed = kernel

    def _has_other_offsets_than_its_ptx(self) -> bool:
        parameters = self.module.parameters_of(self.name) or []
        assumed = arguments.offsets(arguments.ptx_layout(parameters))
        return not arguments.is_portable(parameters) and assumed != self.offsets

    def _why_incomplete(self) -> str:
        recipe, subject = self.module.recipe, self.noun
        remedy = "declare what it reads and writes"
        if recipe and not recipe.nvcc:  # one reason for all kernels
            subject, remedy = "kernels", "install nvcc, or declare what they read and write"
        elif not recipe and self.module.problem:
            remedy = f"load it from source or PTX with the hooks installed, or {remedy}"
        return f"races with {subject} could not be decided, because {self.problem}: {remedy}"

    def declared(self) -> dict[int, Mode | None]:
        """By position, what is declared under this kernel's name."""
        name = self.name or ""
        declaration = _by_name.get(name) or _session.settings.kernels.get(name)
        if declaration is not self._declared[0]:
            modes = declaration.by_position(self.noun, self.parameters) if declaration else {}
            self._declared = declaration, modes
        return self._declared[1]

    def note_unchecked(self) -> None:
        session.coverage.unchecked_kernels.add(self.name or "(unnamed)")

    def may_write(self, root: analysis.Root) -> bool:
        """As far as `const` tells."""
        if isinstance(root, str):
            return not self.module.variables.get(root, False)
        pairs = zip(self.offsets or (), self.parameters or (), strict=False)
        return not any(offset == root and parameter.is_const for offset, parameter in pairs)


def recording_recipes(compile_plain: Call) -> Call:
    """PyCUDA's `compile_plain`, such that `module_info_in` knows the source of each image."""
    return recording(compile_plain, _remember)


def _remember(image: bytes, recipe: Recipe) -> None:
    _recipes[hashlib.sha256(image).digest()] = recipe
    if len(_recipes) > MAX_RECIPES:
        _recipes.popitem(last=False)


def module_info_in(buffer: Any) -> ModuleInfo:
    image = buffer.encode() if isinstance(buffer, str) else bytes(buffer)
    is_ptx = b".version" in image and b"\0" not in image.rstrip(b"\0")
    ptx = image.rstrip(b"\0").decode(errors="replace") if is_ptx else None
    return ModuleInfo(_recipes.get(hashlib.sha256(image).digest()), ptx)


@lru_cache(maxsize=1024)
def _may_signal(text: str) -> bool:
    """Source with none of these words cannot use a flag, which spares the wait for its PTX."""
    return bool(re.search(r"(?i)volatile|atomic|asm|__ldcv|__stwt|include(?!\s*<pycuda-)", text))


def module_info_of(module: Any, make: Callable[[], ModuleInfo] = ModuleInfo) -> ModuleInfo:
    if "_safecopy_module" not in vars(module):
        recipe = vars(module).get("_recipe")  # which the simulator keeps
        vars(module).setdefault("_safecopy_module", ModuleInfo(recipe) if recipe else make())
    code: ModuleInfo = vars(module)["_safecopy_module"]
    return code


def register_function(function: Any, module: Any, name: str) -> None:
    """Note where a function came from. Its module's variables are tracked from now on."""
    code, loaded = module_info_of(module), get_backend()
    for variable in code.variables.keys() - code.globals.keys():
        try:
            address, size = loaded.unhooked["Module.get_global"](module, variable)
        except loaded.driver.Error:  # the name only looked like a variable's
            continue
        except NotImplementedError:  # the simulator has no memory for it
            session.coverage.unchecked_kernels.add(name)
        else:
            code.track_global(module, variable, address, size)
    profiles = vars(module).setdefault("_safecopy_kernels", {})
    if name not in profiles:
        profiles.setdefault(name, KernelInfo(code, name))
    vars(function)["_safecopy_kernel"] = profiles[name]


def kernel_info_of(function: Any) -> KernelInfo:
    kernel_info: KernelInfo | None = getattr(function, "_safecopy_kernel", None)
    return kernel_info or vars(function).setdefault(
        "_safecopy_kernel", KernelInfo(ModuleInfo(), None)
    )
