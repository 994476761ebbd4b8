import pytest

from tests.tracking.worlds import World


@pytest.fixture(autouse=True)
def fresh_start():
    """Overrides the suite's fixture, because these tests use no session and no back end."""


@pytest.fixture
def w():
    return World()
