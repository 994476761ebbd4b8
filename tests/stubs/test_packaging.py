"""Once safecopy is installed, type checkers find the stubs and Python does not."""

import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

from tests.stubs.checkers import CHECKERS, check
from tests.support import ROOT, python

PROGRAM = """\
import pycuda.driver as cuda
import pycuda.gl.autoinit
from pycuda import curandom

curandom.rand(8)
cuda.Event().record(cuda.Stream().handle)
"""
# A fake installed PyCUDA, with no types, and with modules that the stubs leave out.
UNTYPED_PYCUDA = {
    "__init__.py": "",
    "driver.py": "",
    "curandom.py": "def rand(shape): ...",
    "gl/__init__.py": "",
    "gl/autoinit.py": "",
}


def build(kind, folder, compile="0", **environment):
    pytest.importorskip("hatchling")
    done = python(
        "-c",
        f"from hatchling import build; build.build_{kind}({str(folder)!r})",
        cwd=ROOT,
        SAFECOPY_COMPILE=compile,
        **environment,
    )
    assert done.returncode == 0, done.stderr
    return zipfile.ZipFile(*folder.glob("*.whl"))


def output(interpreter, code):
    return subprocess.check_output([interpreter, "-I", "-c", code], text=True).strip()


def install(kind, folder):
    """Make a virtual environment with only safecopy. Return its Python and its site-packages."""
    venv.create(folder / "environment", symlinks=True)
    interpreter = folder / "environment/bin/python"
    site = Path(output(interpreter, "import site; print(site.getsitepackages()[0])"))
    with build(kind, folder) as wheel:
        wheel.extractall(site)
    return interpreter, site


def test_the_wheel_holds_every_stub_and_marks_them_partial(tmp_path):
    stubs = {f"pycuda-stubs/{path.name}" for path in (ROOT / "stubs/pycuda-stubs").glob("*.pyi")}
    with build("wheel", tmp_path) as wheel:
        assert {name for name in wheel.namelist() if name.endswith(".pyi")} == stubs
        assert wheel.read("pycuda-stubs/py.typed") == b"partial\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_with_no_c_compiler_the_build_is_pure_python(kind, tmp_path):
    with build(kind, tmp_path, compile="", CC="false") as wheel:
        assert wheel.filename.endswith("py3-none-any.whl")
        assert not [name for name in wheel.namelist() if name.endswith(".so")]


@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_the_stubs_do_not_make_pycuda_importable(kind, tmp_path):
    interpreter, _ = install(kind, tmp_path)
    code = "from importlib.util import find_spec as f; print(bool(f('safecopy')), f('pycuda'))"
    assert output(interpreter, code) == "True None"


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize(("kind", "with_pycuda"), [("wheel", False), ("editable", True)])
def test_checkers_find_the_stubs(checker, kind, with_pycuda, tmp_path):
    interpreter, site = install(kind, tmp_path)
    if with_pycuda:
        (site / "pycuda/gl").mkdir(parents=True)
        for name, text in UNTYPED_PYCUDA.items():
            (site / "pycuda" / name).write_text(text)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/program.py").write_text(PROGRAM)
    rejections = check(checker, tmp_path / "project", interpreter=interpreter)
    # Without PyCUDA, an error is expected on line 2, which imports a module that has no stubs.
    found = [each for each in rejections if with_pycuda or each.line != 2]
    assert [each.line for each in found] == [6] and "Stream" in found[0].message, rejections
