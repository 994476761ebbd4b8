import ctypes
import subprocess
from pathlib import Path

import pytest

import safecopy as sc
from safecopy._observers import debug_mode
from safecopy._session.state import session
from tests.observers.scenes import Plain, Typed


@pytest.fixture
def debug(fresh_start):
    sc.configure(debug=True)
    yield
    debug_mode.report()  # a test leaves nothing unreported
    session.tracker.forget_work_in_flight()
    debug_mode.stop()


@pytest.fixture
def plain(debug, cuda):
    scene = Plain(cuda)
    yield scene
    cuda.Context.synchronize()


@pytest.fixture
def typed(debug):
    return Typed()


@pytest.fixture(params=["plain", "typed"])
def api(request):
    """Each front end, behind one small interface."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """The path of a C library that does what other people's libraries do."""
    built = tmp_path_factory.mktemp("extension") / "extension.so"
    source = Path(__file__).with_name("extension.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", built, source], check=True)
    return str(built)


@pytest.fixture(params=[ctypes.CDLL, ctypes.PyDLL], ids=["without the GIL", "with the GIL"])
def c_code(request, extension):
    return request.param(extension)
