"""The table of effects, and the simulator, must cover every public name of `pycuda.driver`."""

from pathlib import Path

import pytest

from safecopy._effects import EFFECTS, HARMLESS, PYTHON_WRAPPERS
from safecopy._session.state import get_backend
from safecopy.sim._pycuda import driver as simulated

NEEDS_NO_HOOK = HARMLESS | PYTHON_WRAPPERS


def recorded():
    lines = Path(__file__).with_name("pycuda_names.txt").read_text().splitlines()[1:]
    return {name: members for name, *members in map(str.split, lines)}


def installed():
    def is_public(name):
        return not name.startswith("_") or name == "__call__"

    return {
        name: list(filter(is_public, vars(value))) if isinstance(value, type) else []
        for name, value in vars(get_backend().driver).items()
        if is_public(name)
    }


@pytest.mark.parametrize("names", [recorded, pytest.param(installed, marks=pytest.mark.gpu)])
def test_every_public_name_is_handled_or_harmless(names):
    everything = {
        full
        for name, members in names().items()
        if name not in NEEDS_NO_HOOK
        for full in [f"{name}.{member}" for member in members] or [name]
    }
    assert len(everything) > 150
    assert everything - EFFECTS.keys() - NEEDS_NO_HOOK == set()
    assert EFFECTS.keys() & NEEDS_NO_HOOK == set()


def test_the_simulator_defines_every_public_name():
    missing = {name for name in recorded() if not hasattr(simulated, name)}
    assert (
        missing == {"annotations", "np", "os", "ManagedAllocationOrStub"} - vars(simulated).keys()
    )


def test_the_simulator_has_every_method_of_the_main_classes():
    classes = "Context Device Event Function Memcpy2D Memcpy3DPeer Module Stream DeviceMemoryPool"
    for name in classes.split():
        assert set(recorded()[name]) <= set(dir(getattr(simulated, name)))
