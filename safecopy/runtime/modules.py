"""What is known of each compiled module and its kernels. PTX is fetched only when it is needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..ptx import analysis, signatures
from ..ptx.compiling import NoPtxError, Recipe, to_ptx
from ..tracking import Mode, Place
from . import backend, declared, settings, twins
from .declared import Declaration
from .locks import new_lock
from .policy import coverage


class Code:
    """One module: from a recipe, from PTX as text, or with neither from machine code alone."""

    def __init__(self, recipe: Recipe | None = None, ptx: str | None = None) -> None:
        self.recipe = recipe
        self.globals: dict[str, int] = {}  # the address of each
        self._ptx = ptx
        self._lock = new_lock()
        self._analysed: analysis.Module | None = None
        self.problem: str | None = None  # why there is no PTX, once that is known
        if ptx is None and recipe is None:
            self.problem = "it was loaded as machine code, or before the hooks"

    def look_for_the_compiler(self) -> None:
        recipe = self.recipe
        if recipe and not (self._ptx or self._analysed or self.problem or recipe.compiler()):
            self.problem = f"{recipe.nvcc} is not on the PATH"

    @cached_property
    def variables(self) -> dict[str, bool]:
        if self._ptx:
            return signatures.variables_in_ptx(self._ptx)
        return signatures.variables(self.recipe.source) if self.recipe else {}

    def track_global(self, module: object, name: str, address: int, size: int) -> None:
        if name not in self.globals:
            owner = twins.Owner(name)
            vars(module).setdefault("_safecopy_globals", []).append(owner)
            twins.register(owner, twins.new_allocation(address, size, Place.DEVICE))
            self.globals = {**self.globals, name: address}

    def analysed(self) -> analysis.Module | None:
        with self._lock:
            if self._analysed is None and self.problem is None:
                try:
                    text = to_ptx(self.recipe) if self._ptx is None and self.recipe else self._ptx
                    self._analysed = analysis.Module(text or "")
                except NoPtxError as error:
                    self.problem = str(error)
            return self._analysed


class Profile:
    """One kernel."""

    def __init__(self, code: Code, name: str | None) -> None:
        self.code = code
        self.name = name
        self.noun = f"the kernel `{name}`" if name else "a kernel"
        self.offsets: tuple[int, ...] | None = None  # of its arguments, from its first launch
        self.launches: dict[object, Any] = {}  # the footprints of the latest
        self.problem = code.problem
        self.analysed: analysis.Kernel | None = None  # `kernel`, once something has needed it
        self.credit = 0  # work that suspicions have cost, and that early bounds may now spend
        self._declared: tuple[Declaration | None, dict[int, Mode | None]] = None, {}

    @cached_property
    def parameters(self) -> list[signatures.Parameter] | None:
        recipe = self.code.recipe
        return signatures.parameters(recipe.source, self.name) if recipe and self.name else None

    @cached_property
    def kernel(self) -> analysis.Kernel | None:
        module = self.code.analysed()
        kernel = module.kernel(self.name) if module and self.name else None
        if kernel is None:
            self.problem = self.code.problem or "its PTX cannot be read"
        if kernel is None or kernel.wild:
            self.note_unchecked()
        self.analysed = kernel
        return kernel

    def declared(self) -> dict[int, Mode | None]:
        """By position, what is declared under this kernel's name."""
        name = self.name or ""
        declaration = declared.by_name.get(name) or settings.current().kernels.get(name)
        if declaration is not self._declared[0]:
            modes = declaration.by_position(self.noun, self.parameters) if declaration else {}
            self._declared = declaration, modes
        return self._declared[1]

    def note_unchecked(self) -> None:
        coverage.unchecked_kernels.add(self.name or "(unnamed)")

    def may_write(self, root: analysis.Root) -> bool:
        """As far as `const` tells."""
        if isinstance(root, str):
            return not self.code.variables.get(root, False)
        pairs = zip(self.offsets or (), self.parameters or (), strict=False)
        return not any(offset == root and parameter.is_const for offset, parameter in pairs)


def code_of(module: Any, make: Callable[[], Code] = Code) -> Code:
    if "_safecopy_code" not in vars(module):
        recipe = vars(module).get("_recipe")  # which the simulator keeps
        vars(module).setdefault("_safecopy_code", Code(recipe) if recipe else make())
    code: Code = vars(module)["_safecopy_code"]
    return code


def introduce(function: Any, module: Any, name: str) -> None:
    """Note where a function came from. Its module's variables are tracked from now on."""
    code, loaded = code_of(module), backend.get()
    for variable in code.variables.keys() - code.globals.keys():
        try:
            address, size = loaded.plain["Module.get_global"](module, variable)
        except loaded.driver.Error:  # the name only looked like a variable's
            continue
        except NotImplementedError:  # the simulator has no memory for it
            coverage.unchecked_kernels.add(name)
        else:
            code.track_global(module, variable, address, size)
    profiles = vars(module).setdefault("_safecopy_profiles", {})
    if name not in profiles:
        code.look_for_the_compiler()
    vars(function)["_safecopy_profile"] = profiles.setdefault(name, Profile(code, name))


def profile_of(function: Any) -> Profile:
    profile: Profile | None = vars(function).get("_safecopy_profile")
    return profile or vars(function).setdefault("_safecopy_profile", Profile(Code(), None))
