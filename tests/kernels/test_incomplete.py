"""A run is incomplete only if deciding a conflict needed PTX that was not available."""

import numpy as np
import pytest

import safecopy as sc
from safecopy._kernels import modules
from safecopy._ptx.compiler.recipes import Recipe
from safecopy._session.state import session

SOURCE = "__global__ void add(int *out, const int *in) { out[threadIdx.x] += in[threadIdx.x]; }"
ONE = {"grid": 1, "block": 1}


def add_kernel(source=SOURCE, **declarations):
    return sc.Kernel(source, "add", stand_in=lambda *_: None, **declarations)


@pytest.fixture
def scene():
    return *(sc.DeviceBuffer.zeros(4, np.int32) for _ in range(3)), sc.Stream(), sc.Stream()


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setenv("PATH", "")


def race(kernel, scene, doubt):
    """Race a download against the kernel, and return the reason why the run is incomplete."""
    a, b, _, s, t = scene
    kernel(a, b, stream=s, **ONE)
    with pytest.warns(sc.HazardWarning, match=doubt):
        a.to_array(t)
    (reason,) = session.coverage.incomplete
    return reason


@pytest.mark.sim
def test_incomplete_with_no_compiler(no_nvcc, scene):
    assert race(add_kernel(), scene, "nvcc is not on the PATH") == (
        "races with kernels could not be decided, because nvcc is not on the PATH "
        "(it comes with the extra `safecopy-cuda[sim]`, and needs g++): "
        "install nvcc, or declare what they read and write"
    )


@pytest.mark.nvcc
def test_incomplete_after_a_failed_compile(scene):
    function, recipe = add_kernel().inner, Recipe(SOURCE.replace("+=", "+= typo +"), ())
    vars(function)["_safecopy_kernel"] = modules.KernelInfo(modules.ModuleInfo(recipe), "add")
    reason = race(sc.Kernel(function, stand_in=lambda *_: None), scene, "nvcc failed")
    assert "the kernel `add`" in reason and '"typo" is undefined' in reason


@pytest.mark.nvcc
def test_incomplete_with_machine_code_alone(scene):
    function = add_kernel().inner
    vars(function)["_safecopy_kernel"] = modules.KernelInfo(modules.ModuleInfo(), "add")
    reason = race(sc.Kernel(function, stand_in=lambda *_: None), scene, "machine code")
    assert "the kernel `add`" in reason and "load it from source or PTX" in reason


@pytest.mark.sim
def test_incomplete_when_only_const_rules_out_a_race(no_nvcc, scene):
    a, b, shared, s, t = scene
    add = add_kernel()
    add(a, shared, stream=s, **ONE)
    add(b, shared, stream=t, **ONE)
    assert session.coverage.incomplete and not session.findings


@pytest.mark.sim
def test_complete_when_all_the_work_is_ordered(no_nvcc, scene):
    a, b, _, s, t = scene
    add = add_kernel()
    for _ in range(20):
        add(a, b, stream=s, **ONE)
        t.wait_for(s)
        add(b, a, stream=t, **ONE)
        a.to_array(t)
    with sc.Graph.capture(s) as graph:
        add(a, b, stream=s, **ONE)
        add(b, a, stream=s, **ONE)
    graph.replay(s).wait()
    add(a, b, **ONE)
    a.free()
    assert not session.coverage.incomplete


@pytest.mark.sim
def test_complete_when_the_kernel_is_declared_in_full(no_nvcc, scene):
    a, b, shared, s, t = scene
    add = add_kernel(reads=["out", "in"], writes=["out"])
    add(a, shared, stream=s, **ONE)
    add(b, shared, stream=t, **ONE)
    with pytest.raises(sc.ReadAfterWriteError):
        a.to_array(t)
    assert not session.coverage.incomplete


@pytest.mark.nvcc
def test_complete_when_the_ptx_itself_leaves_a_doubt(scene):
    a, b, _, s, t = scene
    source = "__global__ void add(int *out, int **rows) { if (*rows) **rows = 1; }"
    add_kernel(source)(a, b, stream=s, **ONE)
    with pytest.warns(sc.HazardWarning, match="possible"):
        a.to_array(t)
    assert not session.coverage.incomplete
