"""What docs/recipes.md says of each way to test for a hazard."""

import re

import pytest

from tests.support import ROOT, python

OTHERS = """
def race():
    device, host = sc.DeviceBuffer.zeros(4, np.int32), sc.HostBuffer.zeros(4, np.int32)
    device.copy_to_async(host, sc.Stream())
    host[0]

def test_only_raises():
    with pytest.raises(sc.HazardError):
        race()

@pytest.mark.expects_hazard
def test_marked_with_no_hazard():
    pass

def test_another_error():
    with pytest.raises(sc.ShapeError):
        sc.HostBuffer.zeros(4, np.int32).reshape(3)

@pytest.mark.xfail(raises=sc.HazardError)
def test_to_be_fixed():
    race()
"""


@pytest.mark.slow
def test_expects_hazard_beside_pytest_raises(tmp_path):
    page = (ROOT / "docs/recipes.md").read_text()
    (tmp_path / "test_it.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1] + OTHERS)
    output = python("-m", "pytest", "--safecopy", "-v", cwd=tmp_path).stdout
    assert dict(re.findall(r"::(\w+) ([A-Z]+)", output)) == {
        "test_reading_too_early_is_refused": "PASSED",
        "test_only_raises": "FAILED",
        "test_marked_with_no_hazard": "PASSED",
        "test_another_error": "PASSED",
        "test_to_be_fixed": "XFAIL",
    }
