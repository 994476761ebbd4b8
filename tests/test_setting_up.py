"""Setting up with no CUDA toolkit: nvcc from NVIDIA's wheels, and `safecopy fetch-pycuda`."""

import sys
import tarfile
from importlib.machinery import PathFinder

import pytest

from safecopy._cli.main import main
from safecopy._ptx.compiler.recipes import Recipe
from tests.support import python, run

no_pycuda = pytest.mark.skipif(
    any(map(PathFinder.find_spec, ["pycuda", "safecopy_pycuda"])), reason="PyCUDA is installed"
)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def archive_of(folder, version="2026.1"):
    for name in "__init__.py", "gpuarray.py", "scan.py", "cuda/pycuda-helpers.hpp":
        write(folder / "source" / "pycuda" / name, "ORIGIN = 'fetched'")
    with tarfile.open(folder / "pycuda.tar.gz", "w:gz") as archive:
        archive.add(folder / "source", f"pycuda-{version}")
    return folder / "pycuda.tar.gz"


def test_the_wheels_nvcc_is_used_only_if_the_path_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    write(tmp_path / "bin" / "g++")
    assert "safecopy-cuda[sim]" in Recipe("", []).problem
    from_wheel = write(tmp_path / "nvidia" / "cu13" / "bin" / "nvcc")
    assert Recipe("", []).nvcc == from_wheel
    assert Recipe("", [], "nvcc-12").problem == "nvcc-12 is not on the PATH"
    (tmp_path / "bin" / "g++").unlink()
    assert "needs g++" in Recipe("", []).problem
    on_path = write(tmp_path / "bin" / "nvcc")
    assert Recipe("", []).nvcc == on_path


@no_pycuda
@pytest.mark.parametrize(
    "statement", ["import pycuda.gpuarray", "from pycuda.tools import DeviceData"]
)
def test_an_import_of_pycudas_modules_names_the_command_that_provides_them(statement, tmp_path):
    error = run(tmp_path, statement).stderr
    assert "ImportError: pycuda." in error and "`safecopy fetch-pycuda`" in error


@no_pycuda
@pytest.mark.slow
def test_only_the_simulator_sees_the_fetched_modules_and_it_prefers_a_real_pycuda(tmp_path):
    pytest.importorskip("pip")
    site = str(tmp_path / "site")
    offline = dict(PIP_TARGET=site, PIP_NO_DEPS="1", PIP_NO_INDEX="1")
    done = python("-m", "safecopy", "fetch-pycuda", archive_of(tmp_path), **offline)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "site/safecopy_pycuda/pycuda/cuda/pycuda-helpers.hpp").exists()

    program = "import pycuda.scan; print(pycuda.scan.ORIGIN)"
    assert run(tmp_path, program, PYTHONPATH=site, SAFECOPY_BACKEND="auto").stdout == "fetched\n"
    assert "No module named 'pycuda'" in python("-c", program, PYTHONPATH=site).stderr
    for name in "__init__.py", "scan.py":
        write(tmp_path / "site" / "pycuda" / name, "ORIGIN = 'real'")
    assert run(tmp_path, program, PYTHONPATH=site).stdout == "real\n"


def test_a_bad_archive_is_refused(tmp_path, capsys):
    other = archive_of(tmp_path, "2019.1")
    (tmp_path / "cut").write_bytes(other.read_bytes()[:100])
    for file, message in [
        (other, "is not the source archive of PyCUDA 2026.1"),
        (tmp_path / "cut", "cannot read"),
        (tmp_path / "absent", "No such file"),
    ]:
        assert main(["fetch-pycuda", str(file)]) == 2
        assert message in capsys.readouterr().err
