"""The examples in the README, the manual and the docstrings run, and the reports shown are real.

The strict build of the site checks the links in the manual and the changelog.
"""

import doctest
import inspect
import re

import numpy as np
import pytest

import safecopy as sc
from safecopy import sim
from tests.support import ROOT, python, run

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (sc, sim)
    for name in module.__all__
}


def blocks(page, language):
    text = PAGES[page].read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


NEEDS = dict.fromkeys(["kernels.md", "typed-kernels.md", "safecopy.Kernel"], pytest.mark.nvcc)
WITH_PYTHON = [
    pytest.param(page, marks=NEEDS.get(page, ())) for page in PAGES if blocks(page, "python")
]


@pytest.mark.parametrize("page", WITH_PYTHON)
def test_the_python_on_a_page_runs(page, tmp_path):
    source = re.sub(
        r"^(\S.*)  # raises (\w+)$",
        r"with pytest.raises(safecopy.\2): \1",
        "".join(blocks(page, "python")),
        flags=re.MULTILINE,
    )
    (tmp_path / "page.py").write_text("import pytest, safecopy\n" + source)
    done = python("page.py", cwd=tmp_path)
    assert done.returncode == 0 and "HazardWarning" not in done.stderr, done.stderr


@pytest.mark.sim
def test_the_inference_walk_through(tmp_path):
    def output(source):
        (tmp_path / "infer.py").write_text(source)
        done = python("-m", "safecopy", "run", "infer.py", cwd=tmp_path)
        return done.stdout + done.stderr

    racy = (ROOT / "docs/examples/infer.py").read_text()
    record, wait = "    done.record(stream)\n", "    done.synchronize()\n"
    fixed = racy.replace(record, "").replace(wait, record + wait)
    before, after = (each.partition("\n")[2] for each in blocks("getting-started.md", "console"))
    assert output(racy).endswith(before) and output(fixed) == after
    assert blocks("README.md", "text")[0] in before


def test_the_settings_example_is_accepted(tmp_path):
    (tmp_path / "pyproject.toml").write_text(blocks("command.md", "toml")[0])
    assert run(tmp_path, "pass").returncode == 0


def own_members(public):
    """Return a class's members by name, except those that it inherits from outside safecopy."""
    bases = reversed(getattr(public, "__mro__", ()))
    own_bases = [base for base in bases if base.__module__.partition(".")[0] == "safecopy"]
    return {name: getattr(public, name) for base in own_bases for name in vars(base)}


def docstrings_with_examples():
    """Return each such docstring of a public name or its members, once even if it is inherited."""
    names = {}
    for name, public in PUBLIC.items():
        names.setdefault(inspect.getdoc(public), name)
        for member_name, member in own_members(public).items():
            if inspect.isroutine(member) or isinstance(member, property):
                names.setdefault(inspect.getdoc(member), f"{name}.{member_name}")
    return {name: text for text, name in names.items() if ">>> " in (text or "")}


DOCTESTS = docstrings_with_examples()


@pytest.mark.parametrize("name", [pytest.param(n, marks=NEEDS.get(n, ())) for n in DOCTESTS])
def test_the_examples_in_a_docstring_run(name):
    test = doctest.DocTestParser().get_doctest(DOCTESTS[name], {"np": np, "sc": sc}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failures = []
    try:
        runner.run(test, out=failures.append)
    finally:
        sc.uninstall()
    assert not failures, "".join(failures)


def test_the_main_classes_have_examples():
    main = "HostBuffer DeviceBuffer Stream Kernel Graph".split()
    assert {f"safecopy.{name}" for name in main} <= DOCTESTS.keys()


def test_the_api_reference_lists_every_public_name_once():
    listed = re.findall(
        r"^(?:\.\. [\w:]+::| +) (safecopy\S+)$", PAGES["api-reference.md"].read_text(), re.M
    )
    assert sorted(listed) == sorted(PUBLIC)


def test_the_api_reference_describes_every_public_member():
    """The reference shows a member if it has a docstring or is under its class's `Attributes:`."""

    def is_described(public, name, member):
        has_docstring = inspect.isroutine(member) or isinstance(member, property)
        if has_docstring and inspect.getdoc(member):
            return True
        return re.search(rf"^ +{name}\b.*:", inspect.getdoc(public), re.M)

    missing = [
        f"{public_name}.{name}"
        for public_name, public in PUBLIC.items()
        for name, member in own_members(public).items()
        if not name.startswith("_") and not is_described(public, name, member)
    ]
    assert missing == []


def test_the_links_in_the_readme_lead_somewhere():
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES["README.md"].read_text()):
        content = (ROOT / (target or "README.md")).read_bytes()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n".encode() in content.lower()
