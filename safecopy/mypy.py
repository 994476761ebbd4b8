"""The mypy plugin, which shows the findings of `safecopy check` as mypy errors.

Turn it on with `plugins = ["safecopy.mypy"]` in mypy's configuration. A hazard has the error code
`cuda-hazard`, and code that safecopy could not check has `cuda-unchecked`.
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
from ._static.checker import Checker
from ._static.project.sources import CODE
from ._static.races import Race, Wait, by_missing_wait
from ._static.results import Note, Place
from ._static.verdicts import Verdict

__all__ = ["plugin"]

_HAZARD_CODE = ErrorCode(CODE, "Check for races with asynchronous CUDA work", "safecopy")
_UNCHECKED_CODE = ErrorCode("cuda-unchecked", "Report code that safecopy cannot check", "safecopy")

_HOOKED = "builtins.str"  # the type of `__name__`
_HOOK_NOT_CALLED = (
    f"safecopy's plugin cannot report under mypy {mypy_version}: run `safecopy check` instead"
)


class _SafecopyPlugin(Plugin):
    """Runs the static analysis on each module that mypy reads, and reports what it finds.

    mypy has no documented hook that can report errors once for each module. But mypy analyses the
    type of every module's implicit `__name__`, which is `str`, at line -1, and the hook for that
    type can report at any line. A later mypy might stop doing so. The plugin therefore fails with
    an error if it finds that the hook has not been called.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        try:
            self._allows_incomplete = session.settings.allow_incomplete
        except ConfigError as error:
            raise CompileError([f"safecopy: {error}"]) from error
        self._checker = self._new_checker()
        self._reported_modules: set[str] = set()
        self._verdicts: dict[str, Verdict] = {}
        self._reported_waits: dict[Wait, Race] = {}  # each with the race that shows it
        self._is_inside_hook = False  # keeps `_on_type` from being called recursively

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return self._on_type if fullname == _HOOKED and not self._is_inside_hook else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        """Make every function call an error if mypy has not called the type hook by then."""
        return None if self._reported_modules else _report_hook_not_called

    def report_config_data(self, ctx: ReportConfigContext) -> object:
        """Make a module's findings part of its cache key.

        A change in another module or in the settings can change the findings, and mypy must then
        report them again. A module with a race gets a key that never matches, since whether it
        reports the race depends on the modules that mypy has read before it.
        """
        verdict = self._verdict(ctx.path)
        gaps = verdict.refusals, verdict.limits, verdict.notes
        if not (verdict.races or any(gaps)):
            return None
        if not ctx.is_check and ctx.id not in self._reported_modules:
            raise SystemExit(_HOOK_NOT_CALLED)
        return ctx.is_check if verdict.races else repr((gaps, self._allows_incomplete))

    def _on_type(self, ctx: AnalyzeTypeContext) -> Type:
        """Report a module's findings at its `__name__`, and let mypy analyse `str` as usual."""
        if ctx.context.line == -1:
            self._report_findings(getattr(ctx.api, "api"))  # noqa: B009
        self._is_inside_hook = True
        try:
            return ctx.api.analyze_type(ctx.type)
        finally:
            self._is_inside_hook = False

    def _report_findings(self, analyzer: Any) -> None:
        module: MypyFile = analyzer.cur_mod_node
        self._reported_modules.add(module.fullname)
        if "__name__" in module.names or not _is_user_source(module.path):
            return
        if self.options.fine_grained_incremental:
            self._add_daemon_dependencies(module, analyzer.modules)
        verdict = self._verdict(module.path)
        self._report_races(analyzer, verdict)
        report_unchecked = analyzer.note if self._allows_incomplete else analyzer.fail
        for unchecked in (*verdict.refusals, *verdict.limits):
            report_unchecked(unchecked.message, _context(unchecked.place), code=_UNCHECKED_CODE)
        for note in verdict.notes:
            analyzer.note(note.message, _context(note.place), code=_HAZARD_CODE)

    def _report_races(self, analyzer: Any, verdict: Verdict) -> None:
        """Report each missing wait as an error once, and its other places as notes."""
        notes: list[Note] = []
        errors = [race for race in verdict.races if race.is_type_ignored]  # to use the comments
        for group in by_missing_wait(verdict.races):
            waits = [wait for race in group for wait in race.waits]
            earlier = (self._reported_waits.get(wait) for wait in waits)
            main = next(
                (each for each in earlier if each and self._stands(each, group[0])), group[0]
            )
            if _reports_errors(analyzer):
                self._reported_waits.update(dict.fromkeys(waits, main))
            if not main.suppression:
                errors += [race for race in group if race is main]
                notes += [
                    main.finding.note_on(r.finding)
                    for r in group
                    if r is not main and not r.suppression
                ]
        for race in errors:
            analyzer.fail(race.message, _context(race.finding.second), code=_HAZARD_CODE)
        for note in notes:
            analyzer.note(note.message, _context(note.place), code=_HAZARD_CODE)

    def _stands(self, reported: Race, new: Race) -> bool:
        """Can a race that another module has reported stand for a new one?

        The daemon checks a module again only after a change in a module that it imports.
        """
        there, here = reported.finding.second.file, new.finding.second.file
        is_daemon = self.options.fine_grained_incremental
        return there != here and (not is_daemon or there in self._checker.project.reach(here))

    def _verdict(self, path: str) -> Verdict:
        if path not in self._verdicts:
            checker = self._checker
            is_due = _is_user_source(path) and checker.may_have_hazards(path)
            self._verdicts[path] = (
                checker.stored(path) or checker.check(path) if is_due else Verdict()
            )
        return self._verdicts[path]

    def _add_daemon_dependencies(self, module: MypyFile, modules: dict[str, MypyFile]) -> None:
        """Make the mypy daemon check `module` again when the text of a module that it uses changes.

        The daemon rechecks a module only if a name changes in a module that it depends on. So each
        module gets a hidden name that contains a checksum of its text, and depends on all the names
        of the modules that the analysis can reach from it.
        """
        if self._checker.project.is_stale():
            self._checker, self._verdicts = self._new_checker(), {}
            self._reported_waits = {
                wait: race
                for wait, race in self._reported_waits.items()
                if race in self._verdict(race.finding.second.file).races
            }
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
        return Checker(list(filter(None, folders)), shadows, uses_cache=self.options.incremental)


def _is_user_source(path: str) -> bool:
    """Return False for a stub, which has no code, or an installed file, where mypy is silent."""
    is_installed = f"{os.sep}site-packages{os.sep}" in path
    return not path.endswith(".pyi") and not is_installed and os.path.isfile(path)


def _reports_errors(analyzer: Any) -> bool:
    """Return False in a module where mypy's options hide a hazard."""
    errors = analyzer.errors
    return errors.file not in errors.ignored_files and errors.is_error_code_enabled(_HAZARD_CODE)


def _context(place: Place) -> Context:
    return Context(place.line, place.column - 1)


def _report_hook_not_called(ctx: FunctionContext) -> Type:
    ctx.api.fail(_HOOK_NOT_CALLED, ctx.context, code=_UNCHECKED_CODE)
    return ctx.default_return_type


def plugin(version: str) -> type[Plugin]:
    """Return the plugin's class. mypy calls this function, with its own version."""
    return _SafecopyPlugin
