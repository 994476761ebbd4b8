"""The stubs describe the PyCUDA that is installed."""

import ast
import re
from pathlib import Path

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.gpu

STUBS = ROOT / "stubs/pycuda-stubs"


def test_stubtest_finds_no_difference(tmp_path):
    pytest.importorskip("mypy")
    modules = [f"pycuda.{path.stem}" for path in sorted(STUBS.glob("[a-z]*.pyi"))]
    allowlist = Path(__file__).with_name("allowlist.txt")
    command = "-m", "mypy.stubtest", "--allowlist", allowlist, *modules
    done = python(*command, cwd=tmp_path, PYTHONPATH=str(STUBS.parent))
    assert done.returncode == 0, done.stdout + done.stderr


def stub_functions(body, prefix=""):
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from stub_functions(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node


def test_the_keywords_of_the_compiled_functions():
    """stubtest cannot check these keywords, since Boost.Python lists them only in docstrings."""
    stubbed = {}
    for path in STUBS.glob("_[a-z]*.pyi"):
        for name, node in stub_functions(ast.parse(path.read_text()).body):
            keywords = [each.arg for each in node.args.args if each.arg != "self"]
            stubbed[name] = list(dict.fromkeys([*stubbed.get(name, []), *keywords]))

    # This runs in a new process, where safecopy's hooks have not replaced any function.
    code = """if True:
        import pycuda._driver as driver
        for name, each in vars(driver).items():
            members = [f"{name}.{key}" for key in vars(each)] if isinstance(each, type) else [name]
            for member in members:
                value = getattr(each, member.partition(".")[2], each)
                if type(value) is type(driver.init):
                    print(member, *(value.__doc__ or "").split())
    """
    done = python("-c", code)
    assert done.returncode == 0, done.stderr
    real = {}
    for name, _, text in (line.partition(" ") for line in done.stdout.splitlines()):
        parameters = re.findall(r"[(,\[] \(\w+\)(\w+)", text)
        real[name] = [each for each in parameters if not re.fullmatch(r"self|arg\d+", each)]

    shared = real.keys() & stubbed.keys()
    assert {"memcpy_htod_async", "Event.record"} <= shared
    assert {name: stubbed[name] for name in shared} == {name: real[name] for name in shared}
