import pytest

from tests.tracking.worlds import World


@pytest.fixture(autouse=True)
def fresh_start():
    """In place of the suite's: these tests share no tracker, and use no back end."""


@pytest.fixture
def w():
    return World()
