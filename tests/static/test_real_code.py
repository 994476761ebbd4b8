"""The corpus, our examples and PyCUDA's own source. PYCUDA_SOURCE names its unpacked archive."""

import inspect
import os
import re
from pathlib import Path

import pytest

import safecopy
from safecopy._ndarray import numpy_functions
from safecopy._static.accesses import arrays
from safecopy._static.checker import Checker
from safecopy._static.libraries import typed_api
from tests.static.support import flagged
from tests.support import ROOT

CASES = ROOT / "tests/corpus/cases"


# The analysis knows nothing of other libraries' waits.
WITHOUT_LIBRARIES = sorted({*CASES.glob("*/*.py")} - {*CASES.glob("foreign/*.py")})


@pytest.mark.parametrize("case", WITHOUT_LIBRARIES, ids=lambda case: case.stem)
def test_the_corpus(case, tmp_path):
    def version(without):
        lines = [each for each in case.read_text().splitlines() if f"# {without} only" not in each]
        second = [number for number, line in enumerate(lines, 1) if "# second" in line]
        return flagged(tmp_path, "\n".join(lines), rig=(CASES / "rig.py").read_text()), second

    assert version("racy")[0] == []
    found, second = version("clean")
    is_required = second and re.search("^# tags:.* static", case.read_text(), re.MULTILINE)
    # The first access may also be the second of a race in the next pass of a loop.
    assert (found[:1] == second and len(found) <= 2) or not (found or is_required)


def findings_in(folder):
    checker, files = Checker(), sorted(Path(folder).rglob("*.py"))
    verdicts = {file.name: checker.check(str(file)) for file in files}
    assert len(files) > 1 and not any(each.refusals for each in verdicts.values())
    return {
        name: [f.line for f in each.findings] for name, each in verdicts.items() if each.findings
    }


def test_our_examples_are_clean_but_for_the_races_that_they_show():
    assert findings_in(ROOT / "docs/examples") == {"infer.py": [24], "two_streams.py": [20]}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_only_the_races_that_the_manual_points_out_are_reported(page, tmp_path):
    source = "".join(
        re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    )
    lines = [source.split("\n")[number - 1] for number in flagged(tmp_path, source)]
    assert [line for line in lines if not re.search("# (raises|the report)", line)] == []


def test_each_call_of_the_typed_api_has_a_row():
    """One with none is taken for a wait, which hides races."""
    public = {name: getattr(safecopy, name) for name in safecopy.__all__}
    calls = {name for name, each in public.items() if inspect.isfunction(each)}
    for name in "Stream ForeignStream Event Pending Graph Kernel HostPool HostBuffer".split() + (
        "DeviceBuffer DeviceSlice DeviceBox ManagedBuffer PitchedBuffer DevicePool".split()
    ):
        methods = inspect.getmembers(public[name], inspect.isroutine)
        calls |= {f"{name}.{method}" for method, _ in methods if not method.startswith("_")}
    assert {each for each in calls if f"safecopy.{each}" not in typed_api.CALLS} == set()


@pytest.mark.skipif("PYCUDA_SOURCE" not in os.environ, reason="PYCUDA_SOURCE is not set")
def test_pycuda_is_clean():
    assert findings_in(os.environ["PYCUDA_SOURCE"]) == {}


def test_no_numpy_call_is_an_access_here_that_is_none_when_run():
    no_access = (
        arrays.NO_ACCESS | arrays.VIEWS | arrays.RESHAPES | arrays.REORDERINGS | arrays.LIKES
    )
    untouched = numpy_functions.FIRST_UNTOUCHED | numpy_functions.ALL_UNTOUCHED
    assert {name.rpartition(".")[2] for name in untouched} <= no_access
