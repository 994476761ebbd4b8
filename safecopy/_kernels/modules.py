"""What is known about each compiled module and its kernels.

A `Recipe` is the source and the compiler options of a module, from which its PTX can be made. An
*image* is the machine code or PTX from which the driver loads a module. A *declaration* is the
program's statement of which parameters a kernel reads and writes.
"""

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

MAX_RECIPES = 1024  # how many recipes are kept for images that may yet be loaded

# Compiled code reads a `Final` name without a lookup.
_session: Final = session
_declarations: Final = declarations.by_name
_recipes: OrderedDict[bytes, Recipe] = OrderedDict()  # by the SHA-256 of the compiled image
_TEXTURE_OPCODE = re.compile(r"\b(tex|tld4|suld|sust|sured)\.")


class ModuleInfo:
    """What is known about one module: its recipe, its PTX, or for bare machine code, neither."""

    def __init__(self, recipe: Recipe | None = None, ptx: str | None = None) -> None:
        self.recipe = recipe
        self.globals: dict[str, int] = {}  # the address of each tracked variable
        self._ptx = ptx
        self._is_ptx_requested = ptx is not None  # if so, `prefetch` has nothing to do
        self._lock = ForkSafeLock()
        self._parsed_ptx: parser.PtxModule | None = None  # the cached result of `outline`
        self._analysis: analysis.ModuleAnalysis | None = None  # the cached result of `analyse`
        self.problem: str | None = None  # why there is no PTX, once that is known
        self.variables: dict[str, bool] = {}  # for each variable, whether it is `__constant__`
        if ptx is not None:
            self.variables = signatures.variables_in_ptx(ptx)
        elif recipe:
            self.variables, self.problem = signatures.variables(recipe.source), recipe.problem
        else:
            self.problem = "it was loaded as machine code, or before the hooks"

    def track_global(self, module: object, name: str, address: int, size: int) -> None:
        """Track a `__device__` or `__constant__` variable for as long as `module` lives."""
        if name not in self.globals:
            # The allocation is tracked until `owner` is collected, which is when the module is.
            owner = registry.MemoryOwner(signatures.demangled(name))
            vars(module).setdefault("_safecopy_globals", []).append(owner)
            registry.register(owner, registry.new_allocation(address, size, MemorySpace.DEVICE))
            # Replace the dictionary, since a launch in another thread may be iterating over it.
            self.globals = {**self.globals, name: address}

    def prefetch(self) -> None:
        """Start compiling the module's PTX in the background, ahead of the first launch."""
        if self.recipe and not self._is_ptx_requested:
            self._is_ptx_requested = True
            self.recipe.compile_in_background()

    def _ptx_text(self) -> str | None:
        """Return the PTX, compiling it if necessary. If there is none, `problem` says why."""
        self._is_ptx_requested = True
        with self._lock.held():
            if self._ptx is None and self.problem is None and self.recipe:
                try:
                    self._ptx = to_ptx(self.recipe)
                except NoPtxError as error:
                    self.problem = str(error)
            return self._ptx

    def outline(self) -> parser.PtxModule:
        """Return the module's PTX, split into functions. With no PTX, the result is empty."""
        with self._lock.held():
            if self._parsed_ptx is None:
                self._parsed_ptx = parser.PtxModule(self._ptx_text() or "")
            return self._parsed_ptx

    def parameters_of(self, kernel: str | None) -> list[parser.PtxParameter] | None:
        """Return a kernel's parameters as the PTX declares them."""
        return arguments.parameters_in(self.outline(), kernel or "")

    def analyse(self) -> analysis.ModuleAnalysis | None:
        with self._lock.held():
            if self._analysis is None and (ptx := self._ptx_text()) is not None:
                self._analysis = analysis.ModuleAnalysis(ptx)
            return self._analysis


class KernelInfo:
    """What is known about one kernel: its parameters, its declaration and its PTX analysis."""

    def __init__(self, module_info: ModuleInfo, name: str | None) -> None:
        self.module = module_info
        self.symbol = name  # as the PTX has it, which for a C++ name is mangled
        self.name = name
        self.noun = f"the kernel `{name}`" if name else "a kernel"  # what a report calls it
        self.offsets: tuple[int, ...] | None = None  # of the arguments; set by the first launch
        self.problem = module_info.problem  # why the kernel cannot be analysed, once that is known
        self.cached_analysis: analysis.KernelAnalysis | None = None  # set by `try_analyse`
        recipe = module_info.recipe
        # Whether the kernel may signal through a flag in memory, going only by its source text.
        self.may_signal = not recipe or any(map(_text_may_signal, (recipe.source, *recipe.options)))
        # The latest declaration that `declared` found, and the modes that it returned for it.
        self._declared: tuple[Declaration | None, dict[int, Mode | None]] = None, {}
        self._uses_textures: bool | None = None  # the cached result of `uses_textures`
        # The parameters as the CUDA C source declares them, or None if they are not known.
        self.parameters = signatures.parameters(recipe.source, name) if recipe and name else None
        self.has_had_conflict = False  # if so, its launches are logged with the formulas' regions
        # The roots and modes that are known to have an address that only the data decides.
        self.indexed_by_data: set[tuple[analysis.Root, Mode]] = set()
        # For the simulator: whether a launch had an inexact footprint, and the sizes that did not.
        self.has_been_inexact = False
        self.exact_shapes: set[tuple[int, ...]] = set()
        self.overrun_state: Any = None  # kept here by `overruns`
        self._lock = ForkSafeLock()

    def describe(self, name: str, parameters: list[signatures.Parameter] | None) -> None:
        """Give the kernel its name and its parameters as the program knows them."""
        self.name, self.noun, self.parameters = name, f"the kernel `{name}`", parameters

    def try_analyse(self) -> analysis.KernelAnalysis | None:
        """Analyse the kernel if necessary, and return the analysis, or None if there can be none.

        Unlike with the `kernel` property, a failure does not mark the run as incomplete.
        """
        if self.cached_analysis is None and self.problem is None:
            with self._lock.held():
                if self.cached_analysis is None and self.problem is None:
                    self._run_analysis()
        return self.cached_analysis

    @property
    def kernel(self) -> analysis.KernelAnalysis | None:
        """The analysis, for deciding a suspected conflict. For anything else, use `try_analyse`.

        If there is no analysis, this is None and the run is marked as incomplete.
        """
        if self.try_analyse() is None:
            session.coverage.incomplete.add(self._why_incomplete())
            self.note_unchecked()
        return self.cached_analysis

    def uses_textures(self) -> bool:
        """Does the kernel, or a function that it may call, use a texture or a surface?"""
        if self._uses_textures is None:
            functions = self.module.outline().reachable_from(self.symbol or "")
            self._uses_textures = any(_TEXTURE_OPCODE.search(each.text) for each in functions)
        return self._uses_textures

    def _run_analysis(self) -> None:
        """Set either `cached_analysis` or `problem`."""
        module = self.module.analyse()
        kernel = module.kernel(self.symbol) if module and self.symbol else None
        if kernel is None:
            self.problem = self.module.problem or "its PTX cannot be read"
        elif self._ptx_offsets_may_be_wrong():
            self.problem = "PTX does not give the offset of a parameter aligned to over 16 bytes"
        else:
            self.cached_analysis = kernel

    def _ptx_offsets_may_be_wrong(self) -> bool:
        """May the analysis look for an argument at another offset than a launch puts it?

        The offset of a parameter aligned to over 16 bytes depends on the GPU. With such a
        parameter, the offsets computed from the PTX count only if the first launch used the same.
        """
        parameters = self.module.parameters_of(self.symbol) or []
        assumed = arguments.offsets(arguments.ptx_layout(parameters))
        return not arguments.is_portable(parameters) and assumed != self.offsets

    def _why_incomplete(self) -> str:
        """Return the summary's message for a race that needed this kernel's missing analysis."""
        recipe, subject = self.module.recipe, self.noun
        remedy = "declare what it reads and writes"
        if recipe and not recipe.nvcc:  # the same text for every kernel, so it is printed once
            subject, remedy = "kernels", "install nvcc, or declare what they read and write"
        elif not recipe and self.module.problem:
            remedy = f"load it from source or PTX with the hooks installed, or {remedy}"
        return f"races with {subject} could not be decided, because {self.problem}: {remedy}"

    def declared(self) -> dict[int, Mode | None]:
        """Return the modes declared for this kernel's name, by parameter position."""
        name = self.name or ""
        declaration = _declarations.get(name) or _session.settings.kernels.get(name)
        cached_declaration, modes = self._declared
        if declaration is not cached_declaration:
            modes = declaration.by_position(self.noun, self.parameters) if declaration else {}
            self._declared = declaration, modes
        return modes

    def note_unchecked(self) -> None:
        session.coverage.unchecked_kernels.add(self.name or "(unnamed)")

    def may_write(self, root: analysis.Root) -> bool:
        """May the kernel write through this root, going only by `const` and `__constant__`?"""
        if isinstance(root, str):
            return not self.module.variables.get(root, False)
        pairs = zip(self.offsets or (), self.parameters or (), strict=False)
        return not any(offset == root and parameter.is_const for offset, parameter in pairs)


def recording_recipes(compile_plain: Call) -> Call:
    """Wrap PyCUDA's `compile_plain`, so that each compiled image's recipe is remembered."""
    return recording(compile_plain, _remember_recipe)


def _remember_recipe(image: bytes, recipe: Recipe) -> None:
    _recipes[hashlib.sha256(image).digest()] = recipe
    if len(_recipes) > MAX_RECIPES:
        _recipes.popitem(last=False)


def module_info_from_image(buffer: Any) -> ModuleInfo:
    """Describe the module that would be loaded from this image, which is PTX or machine code."""
    image = buffer.encode() if isinstance(buffer, str) else bytes(buffer)
    is_ptx = b".version" in image and b"\0" not in image.rstrip(b"\0")
    ptx = image.rstrip(b"\0").decode(errors="replace") if is_ptx else None
    return ModuleInfo(_recipes.get(hashlib.sha256(image).digest()), ptx)


@lru_cache(maxsize=1024)
def _text_may_signal(text: str) -> bool:
    """Could this source text or compiler option let a kernel use a flag in memory?

    If not, the search for signalling does not have to wait for the kernel's PTX.
    """
    return bool(re.search(r"(?i)volatile|atomic|asm|__ldcv|__stwt|include(?!\s*<pycuda-)", text))


def module_info_of(module: Any, make: Callable[[], ModuleInfo] = ModuleInfo) -> ModuleInfo:
    """Return the `ModuleInfo` stored on a PyCUDA module, creating it on first use."""
    if "_safecopy_module" not in vars(module):
        recipe = vars(module).get("_recipe")  # only the simulator's modules have this
        vars(module).setdefault("_safecopy_module", ModuleInfo(recipe) if recipe else make())
    module_info: ModuleInfo = vars(module)["_safecopy_module"]
    return module_info


def register_function(function: Any, module: Any, name: str) -> None:
    """Attach a `KernelInfo` to a PyCUDA function, and start tracking its module's variables."""
    module_info, backend = module_info_of(module), get_backend()
    for variable in module_info.variables.keys() - module_info.globals.keys():
        try:
            address, size = backend.unhooked["Module.get_global"](module, variable)
        except backend.driver.Error:  # the scan of the source mistook the name for a variable
            continue
        except NotImplementedError:  # the simulator cannot allocate this variable
            session.coverage.unchecked_kernels.add(name)
        else:
            module_info.track_global(module, variable, address, size)
    kernels = vars(module).setdefault("_safecopy_kernels", {})
    if name not in kernels:  # if two threads both get here, `setdefault` keeps one `KernelInfo`
        kernels.setdefault(name, KernelInfo(module_info, name))
    vars(function)["_safecopy_kernel"] = kernels[name]


def kernel_info_of(function: Any) -> KernelInfo:
    """Return a PyCUDA function's `KernelInfo`, which is blank if it was never registered."""
    kernel_info: KernelInfo | None = getattr(function, "_safecopy_kernel", None)
    return kernel_info or vars(function).setdefault(
        "_safecopy_kernel", KernelInfo(ModuleInfo(), None)
    )
