"""Rules for the source that `lint-imports` cannot check."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import safecopy as sc
from safecopy.sim._pycuda import compiler, driver

PACKAGE = Path(sc.__file__).parent
TREES = {
    file.relative_to(PACKAGE): ast.parse(file.read_text(encoding="utf-8"))
    for file in PACKAGE.rglob("*.py")
}


def test_no_two_classes_have_one_name():
    """The simulator has to use PyCUDA's names, and the static analysis has its own model."""
    pycudas = {*vars(driver), *vars(compiler)}
    files = defaultdict(list)
    for file, tree in TREES.items():
        names = {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
        for name in names - pycudas if file.parts[0] == "sim" else names:
            if file.parts[0] != "_static":
                files[name.lstrip("_")].append(str(file))
    assert {name: each for name, each in files.items() if len(each) > 1} == {}


def test_no_private_module_is_named_in_a_string():
    """Neither mypy nor `lint-imports` would notice if that module moved."""
    found = [
        f"{file}:{node.lineno}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if re.fullmatch(r"(safecopy(\.sim)?|\.*)\._[a-z][\w.]*", node.value)
    ]
    assert found == []
