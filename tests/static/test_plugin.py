"""The mypy plugin, under the mypy that is installed. The first test is the canary for its hook."""

import re

import pytest

from tests.support import python

version = pytest.importorskip("mypy.version").__version__

FILES = {
    "mypy.ini": "[mypy]\nplugins = safecopy.mypy\nwarn_unused_ignores = True\n"
    "[mypy-pycuda.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    "ignore_missing_imports = True\n",
    "helper.py": """\
import pycuda.driver as cuda
def fetch():
    s, h = cuda.Stream(), cuda.pagelocked_empty(8, "i4")
    cuda.memcpy_dtoh_async(h, cuda.mem_alloc(32), s)
    h[0]  # type: ignore[cuda-hazard]
    s.synchronize(); cuda.memcpy_dtoh_async(h, cuda.mem_alloc(32), s)
    s.synchronize()
    return h
def racy(d, s):
    h = cuda.pagelocked_empty(8, "i4")
    cuda.memcpy_dtoh_async(h, d, s)
    return h[0]
""",
    "caller.py": "from helper import fetch\nname: str = 'best'\nprint(fetch().max())\n",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def errors(folder, *command):
    done = python("-m", *command, cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    return sorted(re.findall(r"^\S+\.py:\d+:\d+: error: .*", done.stdout, re.MULTILINE))


def agrees_as_the_helper_changes(folder, *command):
    helper, command = (
        folder / "helper.py",
        [*command, "--show-column-numbers", "caller.py", "helper.py"],
    )
    racy = FILES["helper.py"].replace("s.synchronize()\n", "pass\n")
    for text, count in ((FILES["helper.py"], 1), (racy, 2), (None, 2), (FILES["helper.py"], 1)):
        if text:
            helper.write_text(text)
        expected = errors(folder, "safecopy", "check", ".")
        assert len(expected) == count and errors(folder, *command) == expected


def test_cold_and_warm(project):
    agrees_as_the_helper_changes(project, "mypy")


@pytest.mark.slow
@pytest.mark.skipif(version.startswith("1."), reason="this mypy has no parallel mode")
def test_in_parallel(project):
    agrees_as_the_helper_changes(project, "mypy", "--num-workers=2", "--local-partial-types")


@pytest.mark.slow
def test_under_the_daemon(project):
    # With or without the plugin, the daemon hangs where one package's imports are skipped.
    (project / "mypy.ini").write_text(FILES["mypy.ini"].replace("= skip", "= normal"))
    try:
        agrees_as_the_helper_changes(project, "mypy.dmypy", "run", "--timeout=60", "--")
    finally:
        python("-m", "mypy.dmypy", "stop", cwd=project)


def test_it_fails_loudly_if_its_hook_is_never_called(project):
    broken = "import safecopy.mypy as real\nreal._HOOKED = 'nothing'\nplugin = real.plugin\n"
    (project / "broken.py").write_text(broken)
    (project / "mypy.ini").write_text(FILES["mypy.ini"].replace("safecopy.mypy", "broken.py"))
    done = python("-m", "mypy", "caller.py", cwd=project)
    assert done.returncode and "plugin cannot report" in done.stdout + done.stderr


def test_a_file_that_is_checked_in_part_fails_unless_that_is_allowed(project):
    recursive = FILES["helper.py"].replace("    return h[0]", "    return racy(d, s)")
    (project / "helper.py").write_text(recursive)
    for allowed, status, severity in ("0", 1, "error"), ("1", 0, "note"), ("0", 1, "error"):
        done = python("-m", "mypy", "helper.py", cwd=project, SAFECOPY_ALLOW_INCOMPLETE=allowed)
        assert done.returncode == status, done.stdout
        assert f"helper.py:12: {severity}: checked in part: a recursive call" in done.stdout


def test_a_bad_setting_is_named(project):
    done = python("-m", "mypy", "helper.py", cwd=project, SAFECOPY_ALLOW_INCOMPLETE="perhaps")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "SAFECOPY_ALLOW_INCOMPLETE has the bad value" in done.stderr


def test_one_missing_wait_is_one_error_and_one_comment_silences_it(project):
    helper = FILES["helper.py"].replace("s.synchronize()\n", "pass\n").partition("def racy")[0]
    callers = "from helper import fetch\nh = fetch()\nh[0]{}\nh[1]{}\n"
    (project / "helper.py").write_text(helper)
    (project / "other.py").write_text("import caller\n" + callers.format("", ""))
    ignore = "  # type: ignore[cuda-hazard]"
    for comments, severities in (
        (("", ""), ["error", "note", "note", "note"]),
        (("", ""), ["error", "note", "note", "note"]),
        (("", ignore), ["error", "note", "note"]),
        ((ignore, ""), []),
        ((ignore, ignore), []),
    ):
        (project / "caller.py").write_text(callers.format(*comments))
        done = python("-m", "mypy", "other.py", cwd=project)
        assert re.findall(r"^\S+ (error|note): ", done.stdout, re.MULTILINE) == severities


def test_a_module_whose_errors_are_hidden_does_not_hide_those_of_another(project):
    helper = FILES["helper.py"].replace("s.synchronize()\n", "h[1]\n")
    (project / "helper.py").write_text(helper)
    done = python("-m", "mypy", "--follow-imports=silent", "caller.py", cwd=project)
    assert "caller.py:3: error: read-after-write" in done.stdout


def test_a_changed_ignore_setting_is_noticed(project):
    for pattern, status in ("other.py", 1), ("helper.py", 0), ("other.py", 1):
        (project / "pyproject.toml").write_text(f"[[tool.safecopy.ignore]]\nfiles = ['{pattern}']")
        assert python("-m", "mypy", "helper.py", cwd=project).returncode == status
