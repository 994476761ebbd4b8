"""Choosing and loading the back end."""

import pytest

import safecopy as sc
from tests.support import python, run


def test_the_back_end_cannot_change_once_in_use(stream):
    other = "cuda" if sc.Device.current().name == "safecopy simulator" else "sim"
    with pytest.raises(sc.ConfigError, match="already"):
        sc.configure(backend=other)


def test_importing_changes_nothing_and_loads_nothing():
    code = "import sys, safecopy as sc, safecopy.pytest_plugin; print('numpy' in sys.modules)\n"
    done = python(
        "-c", code + "[getattr(sc, n) for n in sc.__all__]; print('pycuda' in sys.modules)"
    )
    assert (done.stdout, done.stderr) == ("False\nFalse\n", "")


def test_auto_with_no_pycuda_is_the_simulator_and_says_so_once():
    code = (
        "import sys; sys.modules['pycuda'] = None; import safecopy as sc; sc.Stream(); sc.Event()"
    )
    done = python("-c", code, SAFECOPY_BACKEND="auto")
    assert done.stderr == "safecopy: PyCUDA is not installed, so this runs on the simulator.\n"


@pytest.mark.parametrize("source", ["import pycuda.driver", "import safecopy as sc; sc.Stream()"])
def test_auto_with_a_broken_pycuda_is_an_error_that_names_the_simulator(source, tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/driver.py").write_text("raise ImportError('no libcuda.so.1')")
    done = run(tmp_path, source, "--backend", "auto")
    assert done.returncode == 1
    assert "no libcuda.so.1. To check the program without a GPU, use --backend sim" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["import pycuda.autoinit", "import safecopy as sc; sc.Stream()"])
def test_auto_with_no_device_is_an_error_that_names_the_simulator(source, tmp_path):
    done = run(tmp_path, source, "--backend", "auto", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "--backend sim" in done.stderr
