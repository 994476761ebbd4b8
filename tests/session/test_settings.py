"""Reading the settings from `[tool.safecopy]`, the environment and the command line."""

import re

import pytest

import safecopy as sc
from safecopy._session import settings
from safecopy._session.declarations import Declaration
from safecopy._session.state import session
from tests.support import RACE, ROOT, run_forked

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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[tool.safecopy]\non_hazard = 'warn'",
            "unknown key 'on_hazard'; did you mean 'on-hazard'",
        ),
        ("[tool.safecopy]\nbackend = 3", "backend has the bad value 3"),
        ("[tool.safecopy]\nignore = 'x'", "list of tables"),
        ("[tool.safecopy]\nignore = ['x']", "must be a table, not 'x'"),
        ("[[tool.safecopy.ignore]]\nfiles = 'a.py'", "files to be a list of strings, not 'a.py'"),
        ("[[tool.safecopy.ignore]]\nfile = ['a']", "unknown key 'file'"),
        ("[[tool.safecopy.ignore]]\nfiles = ['a']\nkinds = ['race']", "bad value 'race'"),
        ("[tool.safecopy", "not valid TOML"),
        pytest.param("[tool.safecopy]\nx = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (2 << 20), "larger than", id="large"),
    ],
)
def test_a_bad_setting_is_named_before_the_program_starts(text, message, tmp_path):
    (tmp_path / "pyproject.toml").write_text(text)
    done = run_forked(tmp_path, "print('started')")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "pyproject.toml" in done.stderr


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.safecopy]\non-hazard = 'warn'")
    source = RACE + "print('went on')"
    assert run_forked(tmp_path, source).stdout
    assert not run_forked(tmp_path, source, SAFECOPY_ON_HAZARD="raise").stdout
    assert run_forked(tmp_path, source, "--on-hazard", "warn", SAFECOPY_ON_HAZARD="raise").stdout
    assert (
        "SAFECOPY_ON_HAZARD has the bad value 'x'"
        in run_forked(tmp_path, source, SAFECOPY_ON_HAZARD="x").stderr
    )


def test_settings_load_in_a_working_directory_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert session.load().on_hazard == "raise"
