import linecache
import re
import textwrap
from dataclasses import dataclass, replace
from itertools import count

import pytest

import safecopy as sc
from safecopy._advice.advisor import Advisor
from safecopy._hooks import advising
from safecopy._hooks.startup import enable_checking
from safecopy._reports.model import WAIT_KINDS
from safecopy._session import foreign
from safecopy._session.state import session

_numbers = count()


@dataclass
class Outcome:
    source: str
    seen: list  # what the program has put in its list `seen`
    advice: dict  # each line's fix
    results: object

    def followed(self):
        """The source with all the advice followed."""
        lines = self.source.splitlines()
        for number, fix in self.advice.items():
            indent = re.match(" *", lines[number - 1])[0]
            if early := re.match(r"record an event just after line (\d+)", fix):
                work = lines[int(early[1]) - 1]
                stream = re.search(r"(?:stream=|, )(s\d)\)", work)
                stream = stream[1] if stream else "None"
                event = "sc.Event()" if "sc.Stream" in self.source else "cuda.Event()"
                call, _, _ = work.partition("  #")
                lines[int(early[1]) - 1] = f"{call}; early{number} = {event}.record({stream})"
                code = f"early{number}.synchronize()"
            else:
                code = "pass" if fix == "remove it." else fix[len("replace it with ") : -1]
            lines[number - 1] = indent + code
        return "\n".join(lines) + "\n"


@pytest.fixture
def advised(driver, no_other_library, monkeypatch):
    """A function that runs a program in this process, as `safecopy run --advise` would."""
    monkeypatch.setattr(foreign, "events", {})
    session.use(replace(session.settings, advise=True))
    disable = enable_checking()

    def run(source):
        source, file = textwrap.dedent(source), f"<program {next(_numbers)}>"
        linecache.cache[file] = len(source), None, source.splitlines(True), file
        session.reset_results()
        session.tracker.advisor = Advisor()
        variables = {"__name__": "program", "seen": []}
        try:
            exec(compile(source, file, "exec"), variables)
            results = session.results()
        finally:
            sc.synchronize()
            del linecache.cache[file]
        reports = (each.report for each in results.findings)
        advice = {each.second.line: each.fix for each in reports if each.kind in WAIT_KINDS}
        seen = variables["seen"]
        variables.clear()
        return Outcome(source, seen, advice, results)

    yield run
    disable()
    session.tracker.advisor = None
    session.listeners.remove(advising._on_finding)
