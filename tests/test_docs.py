"""Every example in the README and the manual runs, and every report in them is a real one."""

import re
from concurrent.futures import Future

import pytest

import safecopy as sc
from tests.support import ROOT, python, run

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    text = PAGES[page].read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


NEEDS = {"kernels.md": pytest.mark.nvcc}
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


def test_the_inference_walk_through(tmp_path):
    def output(source):
        (tmp_path / "infer.py").write_text(source)
        done = python("-m", "safecopy", "run", "infer.py", cwd=tmp_path)
        return done.stdout + done.stderr

    racy = (ROOT / "docs/examples/infer.py").read_text()
    record, wait = "    done.record(stream)\n", "    done.synchronize()\n"
    fixed = racy.replace(record, "").replace(wait, record + wait)
    before, after = (each.partition("\n")[2] for each in blocks("drop-in.md", "console"))
    assert output(racy).endswith(before) and output(fixed) == after
    assert blocks("README.md", "text")[0] in before


def test_the_settings_example_is_accepted(tmp_path):
    (tmp_path / "pyproject.toml").write_text(blocks("command.md", "toml")[0])
    assert run(tmp_path, "pass").returncode == 0


def test_every_public_name_is_in_the_manual():
    text = "".join(
        PAGES[f"{page}.md"].read_text() for page in "api rules async graphs interop".split()
    )
    classes = [getattr(sc, name) for name in sc.__all__ if not name.endswith(("Error", "Warning"))]
    members = {name for each in classes if isinstance(each, type) for name in dir(each)}
    members -= set(dir(Future))
    names = {*sc.__all__, *(name for name in members if not name.startswith("_"))}
    assert names - set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        content = (PAGES[page].parent / (target or page)).read_bytes()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n".encode() in content.lower()
