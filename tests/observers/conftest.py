import ctypes
import subprocess
from pathlib import Path

import pytest

import safecopy as sc
from safecopy._observers import guard_control
from safecopy._session.state import session
from tests.observers.support import PyCudaApi, TypedApi


@pytest.fixture
def debug(fresh_start):
    sc.configure(debug=True)
    yield
    guard_control.report()  # raises any hazard that the test has left unreported
    session.tracker.forget_work_in_flight()
    guard_control.stop()


@pytest.fixture
def plain(debug, cuda):
    front_end = PyCudaApi(cuda)
    yield front_end
    cuda.Context.synchronize()


@pytest.fixture
def typed(debug):
    return TypedApi()


@pytest.fixture(params=["plain", "typed"])
def api(request):
    """Run the test with PyCUDA's API and with the typed API."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """The path of the library built from extension.c."""
    built = tmp_path_factory.mktemp("extension") / "extension.so"
    source = Path(__file__).with_name("extension.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", built, source], check=True)
    return str(built)


@pytest.fixture(params=[ctypes.CDLL, ctypes.PyDLL], ids=["without the GIL", "with the GIL"])
def c_code(request, extension):
    return request.param(extension)
