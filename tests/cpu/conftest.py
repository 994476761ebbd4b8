"""The simulator and PyCUDA side by side, whichever of them is the back end."""

import warnings
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace

import pytest


@contextmanager
def with_context(package):
    driver, compiler = (import_module(f"{package}.{name}") for name in ("driver", "compiler"))
    driver.init()
    context = driver.Device(0).make_context()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyCUDA warns of each miss in its compiler cache
        yield SimpleNamespace(driver=driver, compiler=compiler)
    context.detach()


@pytest.fixture(autouse=True)
def fresh_start():
    """These tests do not use the tracker, so this replaces the fixture that resets it."""


@pytest.fixture(scope="module")
def cpu():
    with with_context("safecopy.sim._pycuda") as backend:
        yield backend


@pytest.fixture(scope="module")
def gpu():
    with with_context("pycuda") as backend:
        yield backend


@pytest.fixture(scope="module")
def kernel(cpu):
    """A function from CUDA C to the simulator's `Function` for its kernel `k`."""
    return lambda source, **options: cpu.compiler.SourceModule(source, **options).get_function("k")
