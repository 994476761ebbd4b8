"""The tests run on the GPU where there is one. SAFECOPY_BACKEND overrides that."""

import compileall
import gc
import os
import shutil
import signal
from importlib.machinery import PathFinder
from unittest import mock

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

import safecopy as sc
from safecopy import sim
from safecopy._cuda import backend, bindings, libraries
from safecopy._observers import sample_counts
from safecopy._ptx.compiler import nvidia_wheels
from safecopy._session import declarations, registry
from safecopy._session.state import get_backend, session
from safecopy.sim import _stand_ins
from tests.support import CHROMIUM, MPIEXEC, SOURCE

pytest_plugins = ["pytester"]

# Through the environment, so that xdist's workers and the programs under test agree with us.
if os.environ.get("SAFECOPY_BACKEND", "auto") == "auto":
    os.environ["WHY_NO_GPU"] = backend.gpu_problem() or ""
    os.environ["SAFECOPY_BACKEND"] = "sim" if os.environ["WHY_NO_GPU"] else "cuda"
NO_GPU = None
if os.environ["SAFECOPY_BACKEND"] == "sim":
    NO_GPU = os.environ.get("WHY_NO_GPU") or "SAFECOPY_BACKEND is sim."
# A background job or `nohup` ignores these, and the programs under test would inherit that.
for number in (each for each in signal.Signals if each.name in ("SIGINT", "SIGHUP", "SIGQUIT")):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
os.environ.pop("SAFECOPY_ON_HAZARD", None)
os.environ.pop("SAFECOPY_SIM_SEED", None)
MISSING = {
    "chromium": not CHROMIUM and "Chromium on the PATH",
    "curand": NO_GPU and not nvidia_wheels.find("include/curand.h") and "the extra `sim`",
    "mpi": not (PathFinder.find_spec("mpi4py") and MPIEXEC) and "mpi4py, and mpiexec on the PATH",
    "notebook": not all(map(PathFinder.find_spec, ["nbclient", "ipykernel"]))
    and "nbclient and ipykernel",
    "nvcc": not shutil.which("nvcc") and "nvcc on the PATH",
    "pycuda_modules": not (SOURCE or PathFinder.find_spec("pycuda")) and "PyCUDA's Python modules",
}

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 200)),
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile all the source.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(sc.__path__[0], quiet=2)


def pytest_report_header():
    return f"safecopy back end: {os.environ['SAFECOPY_BACKEND']}"


def pytest_collection_modifyitems(items):
    for item in items:
        if NO_GPU and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU. {NO_GPU}"))
        if not NO_GPU and item.get_closest_marker("sim"):
            item.add_marker(pytest.mark.skip(reason="needs SAFECOPY_BACKEND=sim"))
        for marker, what in MISSING.items():
            if what and item.get_closest_marker(marker):
                if os.environ.get("REQUIRE_TOOLS"):
                    raise pytest.UsageError(f"{item.nodeid} needs {what}")
                item.add_marker(pytest.mark.skip(reason=f"needs {what}"))


@pytest.fixture(autouse=True)
def fresh_start():
    gc.collect()  # PyCUDA warns if an earlier test's garbage is collected in another thread
    gc.freeze()  # later collections skip the objects that exist now, and so are quick
    session.load()
    session.findings.clear()
    session.accepted.clear()
    declarations.by_name.clear()
    session.coverage.__init__()
    session.unknown_order = None
    registry.exposed.clear()
    registry.exposed_beyond_cupti.clear()
    sample_counts._lines.clear()
    with mock.patch.dict(_stand_ins._by_name):  # a stand-in would replace a later test's kernel
        yield
    session.tracker.forget_work_in_flight()
    sim.set_schedule(None)
    if session.backend_in_use and get_backend().driver.Context.get_current():
        sc.synchronize()


@pytest.fixture
def driver():
    """The back end's `pycuda.driver` with a context current, and no hooks."""
    sc.Device.current()
    return get_backend().driver


@pytest.fixture
def cuda(driver):
    """The same, under the hooks."""
    sc.install()
    yield driver
    sc.uninstall()


@pytest.fixture
def no_other_library(monkeypatch):
    """Ignore the CUDA libraries that earlier tests have loaded into this process."""
    monkeypatch.setattr(libraries, "first_loaded", lambda: None)
    monkeypatch.setattr(libraries, "has_mpi", lambda: False)
    monkeypatch.setattr(bindings, "imported_by_safecopy", set())


@pytest.fixture
def no_cupti(monkeypatch):
    """Do not see other libraries' calls, here or in the programs that the test starts."""
    monkeypatch.setenv("SAFECOPY_CUPTI", "0")
    sc.configure(cupti=False)


@pytest.fixture
def ends():
    return sc.DeviceBuffer.from_array([1, 2]), sc.HostBuffer.from_array([0, 0])


@pytest.fixture
def stream():
    return sc.Stream()
