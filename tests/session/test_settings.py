"""Reading `[tool.safecopy]`."""

import re

import pytest

import safecopy as sc
from safecopy._session import settings
from safecopy._session.declarations import Declaration
from safecopy._session.state import session
from tests.support import ROOT

RELEASED = (ROOT / "tests/reports/saved/3ccb69a-settings.toml").read_text()


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in ("BACKEND", "DEBUG", "ALLOW_INCOMPLETE"):
        monkeypatch.delenv(f"SAFECOPY_{name}", raising=False)
    monkeypatch.chdir(tmp_path)
    before = session.settings

    def load(text, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes(text.encode(encoding))
        return session.load(tmp_path)

    yield load
    session.use(before)


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_every_setting_of_the_first_release_still_loads(load, tmp_path, newline, encoding):
    vendored = ("vendor/", "*/site-packages/oldlib/*"), ("free-in-flight", "pageable-copy")
    scatter = Declaration.of(reads=[1], writes=["out"], atomics=["count"], untouched=["flag"])
    assert load(RELEASED.replace("\n", newline), encoding) == settings.Settings(
        backend="sim",
        on_hazard="warn",
        debug=True,
        ignores=(
            settings.Ignore(tmp_path, *vendored),
            settings.Ignore(tmp_path, ("generated.py",), settings.KINDS),
        ),
        kernels={"scatter": scatter},
    )


@pytest.mark.parametrize(
    "name",
    [
        *("tool.safecopy-cuda", "tool.safecopy_cuda", "tool.SafeCopy", "tool.SAFECOPY"),
        *("tool.safe-copy", "tool.safecpy", "tool.savecopy", "Tool.safecopy", "tools.safecopy"),
        *("safecopy", "safecopy-cuda", "tool-safecopy", '"tool.safecopy"'),
    ],
)
@pytest.mark.parametrize("table", ["[{}]\ndebug = true", "[tool.safecopy]\n[[{}.ignore]]"])
def test_a_misnamed_table_is_an_error(load, name, table):
    hint = f"pyproject.toml: safecopy does not read [{name}]; name it [tool.safecopy]"
    with pytest.raises(sc.ConfigError, match=re.escape(hint)):
        load(table.format(name))


@pytest.mark.parametrize(
    "text",
    [
        "[tool.safety]\n[tool.scapy]\n[tool.copy]\n[tool.cuda]",
        "[tool.uv.sources]\nsafecopy-cuda = { path = '../safecopy' }",
        "[project.entry-points.pytest11]\nsafecopy = 'safecopy.pytest_plugin'",
        "tool = 3",
        "[tool.black\n",
    ],
)
def test_other_tools_tables_are_left_alone(load, text):
    assert load(text) == settings.Settings()


@pytest.mark.parametrize(
    ("text", "encoding"), [("[tool.SafeCopy\n", "utf-8"), ("[tool.safecopy]\n", "utf-16")]
)
def test_invalid_toml_that_mentions_safecopy_is_an_error(load, text, encoding):
    with pytest.raises(sc.ConfigError, match="is not valid TOML in UTF-8"):
        load(text, encoding)


def test_allow_incomplete_comes_from_the_file_or_the_environment(load, monkeypatch):
    text = "[tool.safecopy]\nallow-incomplete = true"
    assert load(text).allow_incomplete
    monkeypatch.setenv("SAFECOPY_ALLOW_INCOMPLETE", "0")
    assert not load(text).allow_incomplete
