"""The mypy plugin: `plugins = ["safecopy.mypy"]`. It relays the findings of `safecopy check`.

No documented hook can report once for each module. But mypy analyses the type of every module's
implicit `__name__`, at line -1, and the hook for that type can report at any line. In case a later
mypy stops doing so, the plugin fails loudly if it finds that it has not been called.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from typing import Any

from mypy.errorcodes import ErrorCode
from mypy.errors import CompileError
from mypy.nodes import GDEF, Context, MypyFile, SymbolTableNode, Var
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, FunctionContext, Plugin, ReportConfigContext
from mypy.server.trigger import make_wildcard_trigger
from mypy.types import Type
from mypy.version import __version__ as mypy_version

from ._errors import ConfigError
from ._session.state import session
from ._static.checker import Checker, Verdict
from ._static.findings import Finding
from ._static.sources import CODE

HAZARD = ErrorCode(CODE, "Check for races with asynchronous CUDA work", "safecopy")
UNCHECKED = ErrorCode("cuda-unchecked", "Report code that safecopy cannot check", "safecopy")

_HOOKED = "builtins.str"
_BROKEN = f"safecopy's plugin cannot report under mypy {mypy_version}: run `safecopy check` instead"


class SafecopyPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        try:
            self._allows_incomplete = session.settings.allow_incomplete
        except ConfigError as error:
            raise CompileError([f"safecopy: {error}"]) from error
        self._checker = self._new_checker()
        self._relayed: set[str] = set()
        self._is_passing_on = False

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return self._on_type if fullname == _HOOKED and not self._is_passing_on else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return None if self._relayed else _fail

    def report_config_data(self, ctx: ReportConfigContext) -> object:
        """A module's cache is stale once its findings change, as a change elsewhere can do."""
        verdict = self._verdict(ctx.path)
        if verdict == Verdict():
            return None
        if not ctx.is_check and ctx.id not in self._relayed:
            raise SystemExit(_BROKEN)
        return repr((verdict, self._allows_incomplete))

    def _on_type(self, ctx: AnalyzeTypeContext) -> Type:
        if ctx.context.line == -1:
            self._relay(getattr(ctx.api, "api"))  # noqa: B009
        self._is_passing_on = True
        try:
            return ctx.api.analyze_type(ctx.type)
        finally:
            self._is_passing_on = False

    def _relay(self, analyzer: Any) -> None:
        module: MypyFile = analyzer.cur_mod_node
        self._relayed.add(module.fullname)
        if "__name__" in module.names or not _is_own(module.path):
            return
        if self.options.fine_grained_incremental:
            self._follow_changes(module, analyzer.modules)
        verdict = self._verdict(module.path)
        for finding in verdict.findings:
            analyzer.fail(finding.message, _context(finding), code=HAZARD)
        report_gap = analyzer.note if self._allows_incomplete else analyzer.fail
        for gap in (*verdict.refusals, *verdict.limits):
            report_gap(gap.message, _context(gap), code=UNCHECKED)
        for note in verdict.notes:
            analyzer.note(note.message, _context(note), code=HAZARD)

    def _verdict(self, path: str) -> Verdict:
        return self._checker.check(path) if _is_own(path) else Verdict()

    def _follow_changes(self, module: MypyFile, modules: dict[str, MypyFile]) -> None:
        """The daemon looks at a module again only if a name changes in one that it depends on.

        So each module gets a hidden name that changes with its text.
        """
        if self._checker.project.is_stale():
            self._checker = self._new_checker()
        project, path = self._checker.project, os.path.abspath(module.path)
        name = f"safecopy-{zlib.crc32(project.text(path).encode())}"
        variable = Var(name)
        variable._fullname = f"{module.fullname}.{name}"
        module.names[name] = SymbolTableNode(GDEF, variable, module_public=False, no_serialize=True)
        reached = set(project.reach(path)) - {path}
        for other in modules.values() if reached else ():
            if os.path.abspath(other.path) in reached:
                trigger = make_wildcard_trigger(other.fullname)
                module.plugin_deps.setdefault(trigger, set()).add(module.fullname)

    def _new_checker(self) -> Checker:
        folders = [*os.environ.get("MYPYPATH", "").split(os.pathsep), *self.options.mypy_path]
        shadows = dict(self.options.shadow_file or ())
        return Checker(list(filter(None, folders)), shadows)


def _is_own(path: str) -> bool:
    """Stubs have no code, and mypy reports nothing in installed packages."""
    is_installed = f"{os.sep}site-packages{os.sep}" in path
    return not path.endswith(".pyi") and not is_installed and os.path.isfile(path)


def _context(finding: Finding) -> Context:
    return Context(finding.line, finding.column - 1)


def _fail(ctx: FunctionContext) -> Type:
    ctx.api.fail(_BROKEN, ctx.context, code=UNCHECKED)
    return ctx.default_return_type


def plugin(version: str) -> type[Plugin]:
    return SafecopyPlugin
